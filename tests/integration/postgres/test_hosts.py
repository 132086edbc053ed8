"""Several pools on one database: host names, and the distribution of runs over hosts."""

import pytest

from pool import Client, Refused
from tests.integration.postgres.hosts import (
    COUNTER_APP,
    SLOW_STEP_APP,
    assert_counted_once,
    count_runs_by_host,
)
from tests.support.polling import wait_until


def test_pools_started_concurrently_on_an_empty_database_balance_the_streams(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=6))
    pools = [postgres_harness.launch_pool("--host", name) for name in "abc"]
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"a": 2, "b": 2, "c": 2})
    wait_until(lambda: postgres_harness.get_history_entries("counter-5"))
    assert [pool.terminate_and_wait() for pool in pools] == [0, 0, 0]
    assert_counted_once(postgres_harness, "counter-5")
    assert postgres_harness.client.status()["pool"] == "stopped"


def test_streams_rebalance_when_a_host_joins_and_when_a_host_stops(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=5))
    old_pool = postgres_harness.start_pool("--host", "old")
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"old": 5})
    postgres_harness.start_pool("--host", "new")
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"old": 3, "new": 2})
    assert old_pool.terminate_and_wait() == 0
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"new": 5})
    for child in postgres_harness.client.status()["children"]:
        wait_until(lambda name=child["name"]: postgres_harness.get_history_entries(name))
        assert_counted_once(postgres_harness, child["name"])


def test_pools_on_one_machine_get_distinct_default_host_names(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=2))
    postgres_harness.start_pool()
    postgres_harness.start_pool()
    first_host, second_host = sorted(
        wait_until(lambda: len(run_counts := count_runs_by_host(postgres_harness)) == 2 and run_counts)
    )
    assert second_host == f"{first_host}-2"
    assert "--host" in postgres_harness.run_cli("stop", code=2).stderr
    assert "is held by" in postgres_harness.run_cli("run", "app.py", "--host", first_host, "--no-wait", code=75).stderr


def test_a_starting_host_is_assigned_no_streams(postgres_harness):
    postgres_harness.write_app(
        COUNTER_APP.format(replicas=2) + 'app.server("tools", ["sleep", "600"], '
        'ready=["test", "-e", os.environ["MARKER_DIRECTORY"] + "/" + os.environ["HOST_NAME"]])'
    )
    postgres_harness.write_marker("a")
    postgres_harness.start_pool("--host", "a", env={"HOST_NAME": "a"})
    pids = postgres_harness.wait_for_pid("counter"), postgres_harness.wait_for_pid("counter-1")
    postgres_harness.launch_pool("--host", "b", env={"HOST_NAME": "b"})
    postgres_harness.wait_for_pid("tools@b")
    step_count = postgres_harness.get_run_status("counter-1")["steps"]
    wait_until(lambda: postgres_harness.get_run_status("counter-1")["steps"] > step_count + 3)
    assert (
        postgres_harness.get_run_status("counter")["pid"],
        postgres_harness.get_run_status("counter-1")["pid"],
    ) == pids
    postgres_harness.write_marker("b")
    wait_until(lambda: count_runs_by_host(postgres_harness) == {"a": 1, "b": 1})


def test_tasks_are_distributed_and_tasks_of_one_key_run_in_order_across_hosts(postgres_harness):
    postgres_harness.write_app(
        """
        app = App(workers=1)

        @app.task
        def wait_at_barrier(run):
            write_marker("arrived")
            wait_for_marker("proceed")

        @app.task
        def record_order(run):
            write_marker("order", f"begin {run.input}")
            run.checkpoint(1)
            write_marker("order", f"end {run.input}")
        """
    )
    postgres_harness.start_pool("--host", "a")
    postgres_harness.start_pool("--host", "b")
    postgres_harness.client.submit_many("wait_at_barrier", [1, 2, 3])
    postgres_harness.wait_for_marker("arrived", 2)
    wait_until(lambda: count_runs_by_host(postgres_harness, "task") == {"a": 1, "b": 1})
    postgres_harness.write_marker("proceed")
    run_ids = [postgres_harness.client.submit("record_order", number, key="k") for number in range(12)]
    postgres_harness.client.result(run_ids[-1], wait=True)
    assert postgres_harness.read_marker("order") == [
        f"{event} {number}" for number in range(12) for event in ("begin", "end")
    ]


def test_tasks_of_both_app_versions_are_accepted_during_a_deploy(postgres_harness):
    postgres_harness.write_app("@app.task\ndef old_task(run):\n    return 'old'", "old.py")
    postgres_harness.write_app("@app.task\ndef new_task(run):\n    return 'new'", "new.py")
    old_pool = postgres_harness.start_pool("--host", "old", target="old.py")
    postgres_harness.start_pool("--host", "new", target="new.py")
    assert [postgres_harness.client.submit(task, wait=True) for task in ("old_task", "new_task")] == ["old", "new"]
    assert old_pool.terminate_and_wait() == 0
    assert "no task named 'old_task'" in postgres_harness.run_cli("submit", "old_task", "1", code=1).stderr


def test_only_the_draining_host_refuses_work(postgres_harness):
    postgres_harness.write_app("@app.task\ndef double(run):\n    return 2 * run.input")
    postgres_harness.start_pool("--host", "a")
    with Client(postgres_harness.store, host="a") as client_a:
        client_a.drain()
        with pytest.raises(Refused):
            client_a.submit("double", 1)
    run_id = postgres_harness.client.submit("double", 2)
    with pytest.raises(Refused):
        postgres_harness.client.call("double", 3)
    postgres_harness.start_pool("--host", "b")
    assert postgres_harness.client.result(run_id, wait=True) == 4
    assert postgres_harness.client.call("double", 3) == 6


def test_connection_count_of_a_host_is_independent_of_its_child_count(postgres_harness, postgres):
    postgres_harness.write_app(COUNTER_APP.format(replicas=12))
    postgres_harness.start_pool("--host", "a")
    wait_until(
        lambda: count_runs_by_host(postgres_harness) == {"a": 12} and postgres_harness.get_history_entries("counter-11")
    )
    postgres_harness.client.close()
    wait_until(lambda: len(postgres.list_session_pids(postgres_harness.store)) == 2)


def test_maintenance_and_modules_have_one_owner_and_servers_run_on_every_host(postgres_harness):
    postgres_harness.write_app(
        """
        app.server("tools", ["sleep", "600"])

        @app.maintenance(every=600)
        def sweep(run):
            write_marker("passes", "begin " + os.environ["HOST_NAME"])
            wait_for_marker("proceed")
            write_marker("passes", "end " + os.environ["HOST_NAME"])

        @app.module
        class Audit:
            def start(self, run):
                write_marker("module", "start " + os.environ["HOST_NAME"])

            def stop(self, run):
                write_marker("module", "stop " + os.environ["HOST_NAME"])

        @app.task
        def noop(run):
            pass
        """
    )
    old_pool = postgres_harness.start_pool("--host", "a", env={"HOST_NAME": "a"})
    postgres_harness.client.kick("sweep")
    postgres_harness.wait_for_marker("passes")
    postgres_harness.start_pool("--host", "b", env={"HOST_NAME": "b"})
    wait_until(lambda: count_runs_by_host(postgres_harness, "server") == {"a": 1, "b": 1})
    old_pool.terminate()
    wait_until(lambda: {"name": "a", "state": "draining"} in postgres_harness.client.status()["hosts"])
    postgres_harness.client.kick("sweep")
    postgres_harness.client.submit("noop", wait=True)  # proves that host b has scheduled since the kick
    assert (postgres_harness.read_marker("passes"), postgres_harness.read_marker("module")) == (
        ["begin a"],
        ["start a"],
    )
    postgres_harness.write_marker("proceed")
    assert old_pool.wait_for_exit() == 0
    assert postgres_harness.wait_for_marker("passes", 4) == ["begin a", "end a", "begin b", "end b"]
    assert postgres_harness.wait_for_marker("module", 3) == ["start a", "stop a", "start b"]
    assert count_runs_by_host(postgres_harness, "server") == {"b": 1}


def test_status_shows_hosts_and_no_output_contains_the_password(postgres_harness, postgres):
    postgres_harness.write_app(COUNTER_APP.format(replicas=1))
    pool = postgres_harness.start_pool("--host", "alpha")
    postgres_harness.wait_for_pid("counter")
    postgres_harness.start_pool("--host", "beta")  # `status` omits the host column for a single host
    assert any("counter" in line and "alpha" in line for line in postgres_harness.run_cli("status").stdout.splitlines())
    results = [
        postgres_harness.run_cli("status"),
        postgres_harness.run_cli("status", "--json"),
        postgres_harness.run_cli("stop", "--host", "alpha"),
    ]
    assert pool.wait_for_exit() == 0
    results += [
        postgres_harness.run_cli("report"),
        postgres_harness.run_cli("report", "--json"),
        postgres_harness.run_cli("state", "nobody", code=1),
    ]
    assert postgres.password in postgres_harness.store
    assert not any(postgres.password in result.stdout + result.stderr for result in results)
    report_rows = postgres.execute_sql(postgres_harness.store, "SELECT * FROM reports")
    assert report_rows
    assert postgres.password not in str(report_rows)


def test_a_draining_host_claims_no_new_tasks(postgres_harness):
    postgres_harness.write_app(
        SLOW_STEP_APP
        + """
@app.task
def get_host_name(run):
    return os.environ["HOST_NAME"]
"""
    )
    old_pool = postgres_harness.start_pool("--host", "old", env={"HOST_NAME": "old"})
    postgres_harness.wait_for_marker("step")
    old_pool.terminate()
    old_pool.wait_for_log("stopping")
    run_ids = postgres_harness.client.submit_many("get_host_name", range(3))
    postgres_harness.start_pool("--host", "new", env={"HOST_NAME": "new"})
    assert [postgres_harness.client.result(run_id, wait=True) for run_id in run_ids] == ["new"] * 3
    assert postgres_harness.get_run_status("slow")["host"] == "old"
    postgres_harness.write_marker("proceed")
    assert old_pool.wait_for_exit() == 0
