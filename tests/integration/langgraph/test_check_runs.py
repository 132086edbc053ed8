"""The `check --runs` command. `test_changed_code` covers the incompatibilities that it detects in graphs."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until


def test_check_lists_runs_of_removed_tasks_without_modifying_the_store(any_harness):
    harness = any_harness
    harness.write_app("""
        print("imported")
        app.graph("kept", make_chain("a"))
    """)
    for name, task in (("orphan", "removed"), ("cancelled", "removed"), ("waiting", "kept")):
        harness.client.submit(task, id=name, key=name)
    harness.client.cancel("cancelled")
    status_before = harness.client.status(all=True)
    (run,) = harness.run_cli_json("check", "app.py", "--runs", "--store", harness.store, code=1)["runs"]
    assert (run["name"], run["task"], run["status"]) == ("orphan", "removed", "queued")
    assert (
        "orphan (removed, queued): the app has no task named 'removed'"
        in harness.run_cli("check", "app.py", "--runs", code=1).stdout
    )
    assert harness.client.status(all=True) == status_before
    harness.client.cancel("orphan")
    assert "every stored run can be resumed" in harness.run_cli("check", "app.py", "--runs").stdout


def test_check_reads_a_format_1_store_without_migrating_it(harness):
    harness.write_app("""app.graph("g", make_chain("a"))""")
    Path(harness.store).mkdir()
    path = Path(harness.store, "store.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((Path(__file__).parents[1] / "store/format1/sqlite.sql").read_text())
    bytes_before = path.read_bytes()
    assert {"ask", "slow", "chat"} <= {
        run["name"] for run in harness.run_cli_json("check", "app.py", "--runs", code=1)["runs"]
    }
    assert path.read_bytes() == bytes_before


def test_a_missing_store_is_an_error_and_is_not_created(harness):
    harness.write_app("""app.graph("g", make_chain("a"))""")
    assert "there is no store" in harness.run_cli("check", "app.py", "--runs", code=1).stderr
    assert not (harness.directory / "store").exists()


def test_a_factory_that_fails_crashes_or_hangs_leaves_no_process(harness):
    harness.write_app("""
        def make_graph():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            threading.Thread(target=time.sleep, args=[600]).start()
            if has_marker("hang"):
                block_until_released("factory")
            if has_marker("crash"):
                os._exit(3)
            raise ConnectionError("no database")
        app.graph("g", make_graph)
    """)
    harness.client.submit("g", id="r", key="k")
    assert "ConnectionError: no database" in harness.run_cli("check", "app.py", "--runs", code=1).stdout
    assert harness.list_live_processes() == []
    harness.write_marker("crash")
    assert "ended by exit code 3" in harness.run_cli("check", "app.py", "--runs", code=2).stderr
    assert harness.list_live_processes() == []
    harness.write_marker("hang")
    check_process = harness.start_process([DRAINPOOL_EXECUTABLE, "check", "app.py", "--runs"])
    harness.wait_for_marker("factory")
    assert check_process.terminate_and_wait() == 128 + signal.SIGTERM
    wait_until(lambda: not harness.list_live_processes())
