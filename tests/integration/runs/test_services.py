"""Start order, stop order and failure handling of modules, servers, maintenance and operations."""

import os
import signal
import socket

import pytest

from pool import RunFailed, ServiceError
from tests.support.polling import run_in_background, wait_until


@pytest.mark.parametrize("async_prefix", ["", "async "])
def test_module_receives_entries_and_statuses_in_order_across_its_own_crash(harness, async_prefix):
    harness.write_app(f"""
    @app.stream
    def agent(run):
        for number in range(100):
            run.append(number)
            run.checkpoint(number)

    @app.module
    class audit:
        {async_prefix}def start(self, run):
            self.thread_id = threading.get_ident()

        {async_prefix}def on_event(self, run, event):
            assert self.thread_id == threading.get_ident()
            if event.entry == 70 and not has_marker("crashed"):
                write_marker("crashed")
                raise RuntimeError
            run.append([event.name, event.entry if event.type == "entry" else event.status])

        {async_prefix}def stop(self, run):
            run.append(self.thread_id == threading.get_ident())
    """)
    harness.run_cli("run", "app.py", "--until-done")
    *events, is_stopped_on_start_thread = harness.get_history_entries("audit")
    assert events == [["agent", value] for value in ("queued", "running", *range(100), "done")]
    assert is_stopped_on_start_thread is True


def test_a_module_is_stopped_after_the_streams_when_the_parent_is_killed(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
        write_marker("stop_order", "stream")

    @app.module
    class audit:
        def stop(self, run):
            write_marker("stop_order", "module")
            run.append(run.drain_reason)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    pool.kill()
    wait_until(lambda: "waiting for stream:agent" in pool.log)
    harness.release_marker("step")
    wait_until(lambda: not harness.is_store_locked())
    assert (harness.read_marker("stop_order"), harness.get_history_entries("audit")) == (
        ["stream", "module"],
        ["parent-lost"],
    )


def test_blocked_module_is_killed_only_after_its_stop_hook_has_run(harness):
    harness.write_app("""
    @app.stream
    def agent(run): ...

    @app.module(budget=3, kill=True)
    class audit:
        def on_event(self, run, event):
            block_until_released("event")

        def stop(self, run):
            run.append("stopped")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("event")
    assert pool.terminate_and_wait() == 3
    assert (harness.get_history_entries("audit"), harness.get_stop_outcomes()["module:audit"]) == (
        ["stopped"],
        "killed",
    )


def test_failed_startup_stops_the_started_services_and_releases_the_lock(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        write_marker("agent")

    @app.module
    class healthy:
        def start(self, run):
            write_marker("healthy")

    @app.module
    class broken:
        def start(self, run):
            wait_for_marker("healthy")
            if not has_marker("fixed"):
                raise RuntimeError("no credentials")
    """)
    pool = harness.make_embedded_pool()
    with pytest.raises(ServiceError, match="module:broken failed: RuntimeError: no credentials"):
        pool.start()
    assert (harness.read_marker("agent"), harness.list_live_processes(), harness.is_store_locked()) == ([], [], False)
    assert "no credentials" in harness.run_cli("run", "app.py", code=1).stderr
    harness.write_marker("fixed")
    with pool:
        harness.wait_for_marker("agent")


@pytest.fixture
def port():
    """Yield a port that stays bound, so that no other test gets it while the server under test is down."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


def test_server_starts_before_streams_restarts_after_a_kill_and_stops_after_streams(harness, port):
    harness.write_file(
        "server.py",
        f"""
        import http.server, markers
        markers.block_until_released("boot")
        http.server.test(http.server.SimpleHTTPRequestHandler, port={port}, bind="127.0.0.1")
        """,
    )
    harness.write_app(f"""
    import socket
    app.server("tools", [sys.executable, "server.py"], ready="http://127.0.0.1:{port}/")

    def connect_to_server():
        socket.create_connection(("127.0.0.1", {port})).close()
        write_marker("connected")

    @app.stream(retries=1)
    def agent(run):
        connect_to_server()
        try:
            run.sleep(1000)
        finally:
            block_until_released("last step")
            connect_to_server()
    """)
    pool = harness.launch_pool()
    (server_pid,) = map(int, harness.wait_for_marker("boot"))
    assert harness.get_run_status("agent")["status"] == "queued"
    harness.release_marker("boot")
    harness.wait_for_marker("connected")
    os.kill(server_pid, signal.SIGKILL)
    wait_until(lambda: pool.log.count("tools | ready") == 2)
    pool.terminate()
    harness.wait_for_marker("last step")
    harness.release_marker("last step")
    assert pool.wait_for_exit() == 0
    assert len(harness.read_marker("connected")) == 2
    assert harness.get_stop_outcomes() == {"stream:agent": "drained", "server:tools": "drained"}


def test_maintenance_keeps_its_state_between_passes_and_a_kick_during_one_is_not_lost(harness):
    harness.write_app("""
    @app.maintenance(every=0.01)
    def periodic(run):
        run.checkpoint((run.state or 0) + 1)

    @app.maintenance
    def manual(run):
        block_until_released("pass")
    """)
    harness.start_pool()
    wait_until(lambda: (harness.client.state("periodic") or 0) >= 3)
    assert harness.read_marker("pass") == []
    harness.run_cli("kick", "manual")
    harness.wait_for_marker("pass")
    harness.run_cli("kick", "manual")
    harness.release_marker("pass")
    harness.wait_for_marker("pass", 2)


HOLD_APP = """
    @app.stream
    def agent(run):
        try:
            write_marker("started", run.state)
            run.sleep(1000)
        except Drained as drained:
            run.checkpoint(drained.reason)

    @app.operation
    def compact(run):
        with run.hold("agent") as held:
            previous_state = held.state
            held.replace_state("compacted")
            block_until_released("held")
            if run.input == "raise":
                raise RuntimeError
            if run.input == "crash":
                os._exit(1)
        return previous_state
"""


def test_an_operation_holds_a_stream_and_replaces_its_state(harness):
    harness.write_app(HOLD_APP)
    harness.start_pool()
    harness.wait_for_marker("started")
    operation_future = run_in_background(harness.run_cli_json, "op", "compact")
    harness.wait_for_marker("held")
    assert (harness.get_run_status("agent")["status"], harness.get_run_status("agent")["pid"]) == ("drained", None)
    harness.release_marker("held")
    assert operation_future.result() == "operation:compact"
    assert harness.wait_for_marker("started", 2) == ["None", "compacted"]


@pytest.mark.parametrize("failure_mode", ["raise", "crash"])
def test_failed_operation_releases_its_hold_without_changing_the_state(harness, failure_mode):
    harness.write_app(HOLD_APP)
    harness.release_marker("held")
    harness.start_pool()
    harness.wait_for_marker("started")
    with pytest.raises(RunFailed):
        harness.client.op("compact", failure_mode)
    assert harness.wait_for_marker("started", 2) == ["None", "operation:compact"]


def test_two_operations_cannot_deadlock_on_each_others_holds(harness):
    harness.write_app("""
    @app.stream(replicas=2)
    def agent(run):
        run.sleep(1000)

    @app.operation
    def move(run):
        with run.hold(run.input[0]):
            block_until_released("first")
            with run.hold(run.input[1]):
                return "moved"
    """)
    harness.start_pool()
    move_futures = [
        run_in_background(harness.client.op, "move", names) for names in (["agent", "agent-1"], ["agent-1", "agent"])
    ]
    harness.wait_for_marker("first", 2)
    harness.release_marker("first")
    assert any("could deadlock" in str(future.exception()) for future in move_futures)
    wait_until(
        lambda: harness.get_run_status("agent")["status"] == harness.get_run_status("agent-1")["status"] == "running"
    )


def test_orphaned_module_suspended_during_its_stop_phase_stops_after_sigcont(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")

    @app.module
    class audit:
        def start(self, run):
            for _ in range(8):  # after SIGCONT, the kernel may deliver the pending signal to any thread
                threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()

        def stop(self, run):
            run.append("stopped")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    module_pid = harness.wait_for_pid("audit")
    pool.kill()
    wait_until(lambda: "waiting for stream:agent" in pool.log)
    os.kill(module_pid, signal.SIGSTOP)
    harness.release_marker("step")
    wait_until(lambda: "waiting for module:audit" in pool.log)
    os.kill(module_pid, signal.SIGCONT)
    wait_until(lambda: not harness.is_store_locked())
    assert harness.get_history_entries("audit") == ["stopped"]


FAILING_SERVICE_SOURCES = {
    "module:service": """
    @app.module(retries=1)
    class service:
        def on_event(self, run, event):
            if event.entry == "poison":
                raise RuntimeError("broken")
    """,
    "server:service": """
    app.server(
        "service", [sys.executable, "-c", "import markers; markers.wait_for_marker('poison'); exit(7)"], retries=1
    )
    """,
}


@pytest.mark.parametrize("label", FAILING_SERVICE_SOURCES)
def test_permanently_failed_service_leaves_the_pool_running_and_makes_stop_exit_1(harness, label):
    harness.write_app(f"""{FAILING_SERVICE_SOURCES[label]}
    @app.stream
    def agent(run):
        run.end_turn(run.receive())
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.write_marker("poison")
    harness.client.send("agent", "poison")
    harness.wait_for_status("service", "failed")
    wait_until(lambda: harness.client.state("agent"))
    assert harness.client.status()["pool"] == "running"
    assert f"{label} failed" in harness.run_cli("stop", code=1).stderr
    assert pool.wait_for_exit() == 1
    assert harness.get_stop_outcomes() == {"stream:agent": "drained"}


def test_prune_skips_a_finished_run_that_an_operation_holds(harness):
    harness.write_app("""
    @app.task
    def job(run): ...

    @app.operation
    def amend(run):
        with run.hold("job-1") as held:
            block_until_released("held")
            held.replace_state("amended")
    """)
    harness.start_pool()
    harness.client.submit("job", id="job-1", wait=True)
    operation_future = run_in_background(harness.client.op, "amend")
    harness.wait_for_marker("held")
    harness.client.prune(0)
    harness.release_marker("held")
    operation_future.result()
    assert harness.client.state("job-1") == "amended"
