"""Roles and verbs on PostgreSQL, from a client that accesses the database directly."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pool import Client, Refused
from tests.integration.postgres.hosts import COUNTER_APP, count_runs_by_host
from tests.support.polling import WAIT_TIMEOUT, run_in_background, wait_until


def test_pool_wide_verbs_reach_every_host(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=2))
    pools = [postgres_harness.start_pool("--host", name) for name in "ab"]
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"a": 1, "b": 1})
    assert postgres_harness.client.reload()["reloaded"] >= 2
    postgres_harness.client.drain(wait=True, all_hosts=True)
    assert {host["state"] for host in postgres_harness.client.status()["hosts"]} == {"draining"}
    assert not count_runs_by_host(postgres_harness)
    postgres_harness.client.resume()
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"a": 1, "b": 1})
    postgres_harness.client.kill(all_hosts=True)
    assert [pool.wait_for_exit() for pool in pools] == [3, 3]


def test_a_waiting_submit_survives_a_migration_and_a_call_through_the_old_host_is_refused(postgres_harness):
    postgres_harness.write_app(
        """
        @app.task
        def job(run):
            write_marker("job")
            while not has_marker("proceed"):
                run.sleep(0.01)
        """
    )
    old_pool = postgres_harness.start_pool("--host", "old")
    with ThreadPoolExecutor() as executor, Client(postgres_harness.store, host="old") as old_client:
        submit_future = executor.submit(postgres_harness.client.submit, "job", wait=True)
        call_future = executor.submit(old_client.call, "job")
        postgres_harness.wait_for_marker("job", 2)
        postgres_harness.start_pool("--host", "new")
        assert old_pool.terminate_and_wait() == 0
        postgres_harness.write_marker("proceed")
        assert submit_future.result() is None
        assert isinstance(call_future.exception(), Refused)


def test_watch_modules_operations_and_maintenance_work_through_the_database(postgres_harness):
    postgres_harness.write_app(
        """
        @app.stream
        def reporter(run):
            while True:
                run.progress("é" * 9000)
                run.sleep(0.02)

        @app.operation
        def echo(run):
            return run.input

        @app.maintenance(every=600)
        def sweep(run):
            write_marker("swept")

        @app.module
        class Audit:
            def on_event(self, run, event):
                write_marker("events", event.entry)
        """
    )
    postgres_harness.start_pool()
    assert next(postgres_harness.client.watch("reporter"))["entry"] == "é" * 9000
    assert postgres_harness.client.op("echo", 7) == 7
    postgres_harness.client.kick("sweep")
    postgres_harness.wait_for_marker("swept")
    postgres_harness.client.send("reporter", "hello")
    wait_until(lambda: "hello" in postgres_harness.read_marker("events"))
    assert postgres_harness.client.drain("reporter", wait=True) == {"active": 1}
    assert postgres_harness.client.stop()["exit_code"] == 0


def test_no_task_starts_while_a_server_is_restarting(postgres_harness):
    postgres_harness.write_app(
        'app.server("tools", ["sleep", "600"], ready=["test", "-e", os.environ["MARKER_DIRECTORY"] + "/ready"])\n'
        "@app.task\ndef job(run):\n    return has_marker('ready')"
    )
    postgres_harness.write_marker("ready")
    postgres_harness.start_pool("--host", "a")
    first_pid = postgres_harness.wait_for_pid("tools@a")
    (postgres_harness.marker_directory / "ready").unlink()
    postgres_harness.client.restart("tools@a")
    wait_until(lambda: postgres_harness.wait_for_pid("tools@a") != first_pid)
    run_id = postgres_harness.client.submit("job")
    postgres_harness.run_cli("status")
    assert postgres_harness.get_run_status(run_id)["status"] == "queued"
    postgres_harness.write_marker("ready")
    assert postgres_harness.client.result(run_id, wait=True) is True


def test_copy_requires_a_stopped_source_and_an_empty_target_and_copies_all_data(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=1))
    pool = postgres_harness.start_pool("--store", "old")
    with Client(postgres_harness.directory / "old") as source_client:
        wait_until(lambda: source_client.history("counter"))
        assert "stop that pool" in postgres_harness.run_cli("copy", "old", code=75).stderr
        assert pool.terminate_and_wait() == 0
        postgres_harness.run_cli("copy", "old")
        assert postgres_harness.client.history("counter") == source_client.history("counter")
        assert postgres_harness.client.state("counter") == source_client.state("counter")
        assert postgres_harness.client.status() == source_client.status()
    assert "already holds" in postgres_harness.run_cli("copy", "old", code=2).stderr


@pytest.mark.parametrize(
    ("pattern", "code"),
    [
        ("u:s3cret@{}/postgres", 1),
        ("{}/postgres?user=u&password=s3cret", 1),
        ("u:s3cret/s3cret@{}/postgres", 2),
        ("u:s3cret@s3cret@{}/postgres", 2),
        ("u:s3cret%zz@{}/postgres", 2),
        ("{}?password=s3cret@s3cret", 2),
        ("{}/postgres?password=a&s3cret", 2),
    ],
)
def test_no_error_shows_the_password(harness, postgres, pattern, code):
    result = harness.run_cli(
        "status", "--store", "postgresql://" + pattern.format(f"127.0.0.1:{postgres.port}"), code=code
    )
    assert "s3cret" in pattern and result.stderr
    assert "s3cret" not in result.stdout + result.stderr


def test_a_waiting_submit_creates_the_store_and_waits_for_the_first_host(postgres_harness):
    postgres_harness.write_app("@app.task\ndef job(run):\n    return 'ran'")
    with Client(postgres_harness.store) as client:
        submit_future = run_in_background(lambda: client.submit("job", id="first", wait=True))
        wait_until(lambda: submit_future.done() or postgres_harness.get_run_status("first"))
        postgres_harness.start_pool()
        assert submit_future.result(WAIT_TIMEOUT) == "ran"
    assert "only maintenance can be kicked" in postgres_harness.run_cli("kick", "job", code=2).stderr
