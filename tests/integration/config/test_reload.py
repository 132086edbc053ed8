"""Reloading code and configuration, one stream at a time."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool import Refused
from tests.support.executables import TOML, start_toml_pool, write_script
from tests.support.polling import wait_until
from tests.support.system import reserve_port

COUNTER_SOURCE = """
    @app.stream(replicas={replicas})
    def counter(run):
        count = run.state or 0
        write_marker("events", f"start {{run.name}} {version}")
        try:
            while True:
                run.append(count)
                run.checkpoint(count := count + 1)
                run.sleep(0.02)
        except Drained as drained:
            write_marker("events", f"drain {{run.name}} {{drained.reason}}")
            if has_marker("block_drain"):
                block_until_released("draining")
"""


def write_counter_app(harness, version, replicas=1, prelude=""):
    """Write an app whose `counter` stream records `version` at each start. `prelude` runs at import."""
    harness.write_app(prelude + COUNTER_SOURCE.format(version=version, replicas=replicas))


@pytest.fixture
def background_executor():
    """Yield an executor whose teardown does not wait for a blocked call."""
    executor = ThreadPoolExecutor()
    yield executor
    executor.shutdown(wait=False)


def test_streams_reload_one_at_a_time_and_resume_from_their_checkpoints(harness):
    write_counter_app(harness, "v1", replicas=2)
    pool = harness.start_pool()
    harness.wait_for_marker("events", 2)
    harness.write_marker("block_drain")
    write_counter_app(harness, "v2", replicas=2)
    pool.send_signal(signal.SIGHUP)
    harness.wait_for_marker("draining")
    assert sorted(child["status"] for child in harness.client.status()["children"]) == ["draining", "running"]
    harness.release_marker("draining")
    assert sorted(harness.wait_for_marker("events", 6)[2:]) == [
        *("drain counter reload", "drain counter-1 reload"),
        *("start counter v2", "start counter-1 v2"),
    ]
    assert pool.terminate_and_wait() == 0
    for name in ("counter", "counter-1"):
        assert harness.get_history_entries(name) == list(range(harness.client.state(name)))


def test_a_scaled_down_replica_resumes_from_its_state_after_a_scale_up(harness):
    write_counter_app(harness, "v1")
    config = 'app = "app.py"\n[streams.counter]\nreplicas = {}'
    start_toml_pool(harness, config.format(2))
    wait_until(lambda: harness.client.state("counter-1"))
    harness.write_file(TOML, config.format(1))
    assert harness.run_cli_json("reload") == {"reloaded": 1, "scaled_down": 1}
    assert (harness.get_run_status("counter-1")["status"], harness.get_run_status("counter-1")["reason"]) == (
        "drained",
        "scale-down",
    )
    saved_count = harness.client.state("counter-1")
    harness.write_file(TOML, config.format(2))
    harness.client.reload()
    wait_until(lambda: harness.client.state("counter-1") > saved_count)
    entries = harness.get_history_entries("counter-1")
    assert entries == list(range(len(entries)))


def test_invalid_code_or_config_leaves_the_old_version_running(harness):
    write_counter_app(harness, "v1")
    start_toml_pool(harness, 'app = "app.py"')
    harness.wait_for_marker("events")
    for source, expected_error in (("def (", "SyntaxError"), ("os._exit(9)", "exit code 9")):
        harness.write_app(source)
        assert expected_error in harness.run_cli("reload", code=2).stderr
    harness.write_file(TOML, 'app = "app.py"\nbudgte = 1')
    assert "did you mean 'budget'" in harness.run_cli("reload", code=2).stderr
    assert harness.read_marker("events") == ["start counter v1"]
    harness.client.restart("counter")
    assert harness.wait_for_marker("events", 3)[2] == "start counter v1"


def test_an_edit_with_the_same_size_and_mtime_second_bypasses_stale_bytecode(harness):
    helper_path = harness.write_file("helper.py", "VERSION = 'v1'")
    write_counter_app(harness, "{helper.VERSION}", prelude="    import helper")
    harness.start_pool(env={"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""})
    harness.wait_for_marker("events")
    harness.write_file("helper.py", "VERSION = 'v2'")
    # Set both mtimes within the second that the bytecode header records, so that the test does not depend on timing.
    (bytecode_path,) = harness.directory.glob("__pycache__/helper.*.pyc")
    source_mtime = int.from_bytes(bytecode_path.read_bytes()[8:12], "little")
    os.utime(bytecode_path, (source_mtime + 0.3, source_mtime + 0.3))
    os.utime(helper_path, (source_mtime + 0.6, source_mtime + 0.6))
    harness.client.reload()
    assert harness.wait_for_marker("events", 3)[2] == "start counter v2"


def test_sigterm_aborts_a_reload_during_the_import(harness, background_executor):
    write_counter_app(harness, "v1")
    pool = harness.start_pool()
    harness.wait_for_marker("events")
    write_counter_app(harness, "v2", prelude="    block_until_released('import')")
    reload_future = background_executor.submit(harness.client.reload)
    harness.wait_for_marker("import")
    assert pool.terminate_and_wait() == 0
    assert isinstance(reload_future.exception(), Refused)
    assert harness.read_marker("events") == ["start counter v1", "drain counter SIGTERM"]


def test_sigterm_aborts_a_reload_while_streams_are_being_replaced(harness, background_executor):
    write_counter_app(harness, "v1", replicas=2)
    pool = harness.start_pool()
    harness.wait_for_marker("events", 2)
    harness.write_marker("block_drain")
    write_counter_app(harness, "v2", replicas=2)
    reload_future = background_executor.submit(harness.client.reload)
    harness.wait_for_marker("draining")
    pool.terminate()
    harness.wait_for_marker("draining", 2)
    assert isinstance(reload_future.exception(), Refused)
    harness.release_marker("draining")
    assert pool.wait_for_exit() == 0
    assert [event.split()[2] for event in harness.read_marker("events")] == ["v1", "v1", "reload", "SIGTERM"]


def test_a_second_reload_supersedes_one_whose_import_is_blocked(harness, background_executor):
    write_counter_app(harness, "v1")
    harness.start_pool()
    harness.wait_for_marker("events")
    write_counter_app(harness, "v2", prelude="    block_until_released('import')")
    blocked_reload = background_executor.submit(harness.client.reload)
    harness.wait_for_marker("import")
    write_counter_app(harness, "v3")
    assert harness.client.reload() == blocked_reload.result() == {"reloaded": 1, "scaled_down": 0}
    assert harness.wait_for_marker("events", 3)[2] == "start counter v3"


def test_a_stream_that_exceeds_its_budget_is_replaced_when_it_exits(harness):
    write_counter_app(harness, "v1")
    start_toml_pool(harness, 'app = "app.py"\nbudget = 0.05')
    harness.wait_for_marker("events")
    harness.write_marker("block_drain")
    write_counter_app(harness, "v2")
    assert harness.client.reload() == {"reloaded": 0, "scaled_down": 0, "still_draining": 1}
    harness.release_marker("draining")
    assert harness.wait_for_marker("events", 3)[2] == "start counter v2"


def test_a_reload_starts_added_servers_first_and_stops_removed_servers_last(harness, background_executor):
    write_script(
        harness,
        "program.sh",
        "trap 'write_marker events \"stop $DRAINPOOL_NAME\"; exit' TERM; "
        'write_marker events "start $DRAINPOOL_NAME"; idle',
    )
    write_script(harness, "probe.sh", 'write_marker probed; [ -e "$MARKER_DIRECTORY/probe_succeeds" ]')
    common_config = 'servers.unchanged.argv = ["./program.sh"]\ncommands.bot.argv = ["./program.sh"]\n'
    start_toml_pool(harness, common_config + 'servers.old.argv = ["./program.sh"]')
    harness.wait_for_marker("events", 3)
    harness.write_file(
        TOML,
        common_config
        + 'servers.new = {argv = ["./program.sh"], ready = ["./probe.sh"]}\ncommands.added.argv = ["./program.sh"]',
    )
    reload_future = background_executor.submit(harness.client.reload)
    harness.wait_for_marker("probed", 3)
    assert (harness.get_run_status("added")["status"], harness.get_run_status("bot")["status"]) == ("queued", "running")
    harness.write_marker("probe_succeeds")
    assert reload_future.result() == {"reloaded": 1, "scaled_down": 1}
    assert [event for event in harness.read_marker("events") if "stop" in event] == ["stop bot", "stop old"]
    harness.wait_for_status("added", "running")


def test_a_reload_fails_until_a_failing_changed_server_is_fixed(harness):
    config = 'commands.bot.argv = ["sleep", "1000"]\n[servers.tools]\nretries = 1\n'
    start_toml_pool(harness, config + 'argv = ["sleep", "1000"]')
    harness.write_file(TOML, config + f'argv = ["false"]\nready = {reserve_port()}')
    assert "server:tools failed: exit code 1" in harness.run_cli("reload", code=1).stderr
    assert harness.get_run_status("bot")["status"] == "running"
    harness.wait_for_status("tools", "failed")
    harness.write_file(TOML, config + 'argv = ["sleep", "999"]')
    assert harness.client.reload()["reloaded"] == 1
    assert harness.get_run_status("tools")["status"] == "running"
