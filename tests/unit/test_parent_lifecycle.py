"""The sequences of startup, shutdown and reload, each on a real `PoolState` with mocks in place of a supervisor."""

import inspect
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from ipc.futures import Condition, Future, Task
from pool.core.roles import ROLES, Kind
from pool.core.specs import Manifest, Spec
from pool.errors import AppError, Refused, ServiceError
from pool.parent.children.fork_servers import AppVersion
from pool.parent.lifecycle.reload import Reloader
from pool.parent.lifecycle.shutdown import Shutdown
from pool.parent.lifecycle.startup import Startup
from pool.parent.options import PoolOptions
from pool.parent.state import TRANSITIONS, Phase, PoolState
from pool.store.operations.hosts import Host

MANIFEST = Manifest({"agent": Spec("agent", Kind.STREAM, replicas=2)}, 1)
HOST_ID = "host/0000test/token"


@pytest.fixture
def components():
    """Every collaborator. Each wait on one completes at once, and `mock_calls` has the calls in order."""
    components = MagicMock()
    components.state = PoolState(Host.from_manifest(HOST_ID, MANIFEST, None))
    components.options = PoolOptions("app.py", "store")
    components.observers = []
    components.host_lock.host_id = HOST_ID
    children = components.children
    children.runs, children.failed_services, children.pending_forks, children.changed = {}, {}, set(), Condition()
    children.list_runs.return_value = []
    children.create_drain.side_effect = lambda runs, reason, *_: make_drain(reason)
    components.get_prestop_drain.return_value = None
    components.fork_servers.load_app = AsyncMock(return_value=AppVersion(MANIFEST, Mock(), []))
    components.host_lock.acquire_lock = AsyncMock()
    components.store_connector.prepare_locked_store = AsyncMock()
    components.scheduler.run_round = AsyncMock()
    components.writer.submit_write.return_value = Future.from_result(MagicMock())
    for method in (
        components.writer.flush_writes,
        components.store_connector.connect_writer,
        components.scheduler.wait_for_round,
        components.fork_servers.wait_until_closed,
    ):
        method.return_value = Future.from_result(None)
    return components


def build_sequence(sequence_type, components):
    return sequence_type(**{name: getattr(components, name) for name in inspect.signature(sequence_type).parameters})


def make_drain(reason):
    drain = Mock(reason=reason, finished=Future.from_result(None))
    drain.list_report_entries.return_value = drain.list_timeout_errors.return_value = []
    return drain


def add_run(components, name):
    run = Mock(role=ROLES[Kind.STREAM], label=f"stream:{name}", drain_reason=None)
    run.name, run.spec = name, MANIFEST.specs["agent"]  # Mock reserves both keywords
    components.children.runs[name] = run
    return run


def assert_call_order(components, *expected_names):
    assert [name for name, _, _ in components.mock_calls if name in expected_names] == list(expected_names)


def enter_running_phase(components):
    components.state.set_registered(True)
    components.state.enter_phase(Phase.STARTING)
    components.state.enter_phase(Phase.RUNNING)


def test_every_phase_can_reach_closing_and_no_other_transition_is_allowed(components):
    reachable = {Phase.CLOSING}
    for _ in Phase:
        reachable |= {phase for phase, successors in TRANSITIONS.items() if successors & reachable}
    assert reachable == set(Phase)
    with pytest.raises(AssertionError, match="from loading to running"):
        components.state.enter_phase(Phase.RUNNING)


def test_the_first_stop_reason_stands_until_the_next_start(components):
    state = components.state
    for phase, reason in ((Phase.STOPPING, "SIGTERM"), (Phase.LEFTOVERS, None), (Phase.STOPPING, "shutdown")):
        state.enter_phase(phase, reason)
    assert state.rejection_reason == "SIGTERM"
    state.enter_phase(Phase.STARTING)
    assert state.rejection_reason is None


def test_startup_takes_the_lock_after_loading_and_before_listening(components):
    assert Task(build_sequence(Startup, components).start_pool()).start().get_result() is True
    assert components.state.phase is Phase.RUNNING
    assert_call_order(
        components,
        "fork_servers.load_app",
        "store_connector.connect_writer",
        "host_lock.acquire_lock",
        "control_server.start_listening",
        "scheduler.run_round",
        "on_running",
    )


def test_startup_starts_no_stream_after_a_service_has_failed(components):
    components.children.list_runs.return_value = [Mock(is_ready=False, drain_reason=None)]
    task = Task(build_sequence(Startup, components).start_pool()).start()
    assert not task.is_done
    components.children.failed_services["tools"] = ServiceError("server:tools failed")
    components.children.changed.notify_waiters()
    assert (task.get_result(), components.state.phase) == (False, Phase.STARTING)


def test_shutdown_keeps_the_lock_until_the_last_leftover_has_exited(components):
    enter_running_phase(components)
    add_run(components, "agent")
    result = build_sequence(Shutdown, components).request_stop("SIGTERM").get_result()
    assert (result.report["reason"], components.state.phase) == ("SIGTERM", Phase.LEFTOVERS)
    components.host_lock.release_lock.assert_not_called()
    components.children.runs.clear()
    components.children.changed.notify_waiters()
    assert (components.state.phase, components.children.loop.is_running) == (Phase.CLOSING, False)
    assert_call_order(components, "control_server.stop_listening", "host_lock.release_lock")


def test_a_second_stop_joins_the_first_with_its_own_budget(components):
    drain = make_drain("SIGTERM")
    drain.finished = Future()
    components.children.create_drain.side_effect = [drain]
    shutdown = build_sequence(Shutdown, components)
    assert shutdown.request_stop("SIGTERM") is shutdown.request_stop("shutdown", budget=2)
    drain.tighten_budget.assert_called_once_with(2)


def test_a_reload_that_does_not_load_drains_nothing(components):
    enter_running_phase(components)
    add_run(components, "agent")
    components.fork_servers.load_app.side_effect = AppError("SyntaxError")
    with pytest.raises(AppError):
        build_sequence(Reloader, components).request_reload().get_result()
    components.children.create_drain.assert_not_called()
    assert not components.state.is_reloading


def test_a_reload_drains_one_run_at_a_time_and_a_stop_ends_it(components):
    enter_running_phase(components)
    first_run, _ = add_run(components, "agent"), add_run(components, "agent-1")
    drain = Mock(finished=Future())
    components.children.create_drain.side_effect = [drain]
    reloader = build_sequence(Reloader, components)
    response = reloader.request_reload()
    components.state.enter_phase(Phase.STOPPING, "SIGTERM")
    reloader.abort_reloads()
    drain.finished.set_result(None)
    components.children.create_drain.assert_called_once_with([first_run], "reload")
    with pytest.raises(Refused):
        response.get_result()
