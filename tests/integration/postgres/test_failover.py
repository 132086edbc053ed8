"""Leases, fencing and failover when a host is slow, suspended or killed."""

import signal

from pool import Client
from tests.integration.postgres.hosts import (
    COUNTER_APP,
    SLOW_STEP_APP,
    assert_counted_once,
    kill_host_processes,
    wait_for_host,
    wait_for_host_removal,
)
from tests.support.polling import is_process_alive, wait_until


def wait_past_lease_expiry(harness, postgres, host):
    """Wait until the current lease of `host` has passed its expiry time, and `host` has renewed it after that."""
    sql = "SELECT lease, date_part('epoch', now()) FROM hosts WHERE starts_with(id, %s)"
    with postgres.connect(harness.store) as connection:

        def read_expiry_and_time():
            return connection.execute(sql, [f"{host}/"]).fetchone()

        first_expiry, _ = read_expiry_and_time()
        last_expiry, _ = wait_until(
            lambda: (row := read_expiry_and_time())[1] > first_expiry and row, "the first expiry time"
        )
        wait_until(lambda: read_expiry_and_time()[0] > last_expiry, "a renewal")


def test_a_leftover_keeps_its_lease_while_drained_streams_migrate(postgres_harness, postgres):
    postgres_harness.write_app(SLOW_STEP_APP)
    old_pool = postgres_harness.start_pool("--host", "old", "--lease", "3", "--budget", "0.2")
    postgres_harness.wait_for_marker("step")
    old_pool.send_signal(signal.SIGTERM)
    old_pool.wait_for_log("left running")
    postgres_harness.start_pool("--host", "new", "--lease", "3")
    wait_for_host(postgres_harness, "idle", "new")
    wait_past_lease_expiry(postgres_harness, postgres, "old")
    assert postgres_harness.get_run_status("slow")["host"] == "old"
    postgres_harness.write_marker("proceed")
    assert old_pool.wait_for_exit() == 3
    postgres_harness.wait_for_marker("resumed")
    assert len(postgres_harness.read_marker("step")) == 1
    assert postgres_harness.get_history_entries("slow") == ["the step"]


def test_streams_of_a_dead_host_fail_over_after_its_lease_expires(postgres_harness):
    postgres_harness.write_app(COUNTER_APP.format(replicas=1))
    postgres_harness.start_pool("--host", "failing", "--lease", "2", env={"HOST_NAME": "failing"})
    wait_until(lambda: postgres_harness.get_history_entries("counter"))
    postgres_harness.start_pool("--host", "standby")
    kill_host_processes(postgres_harness, "failing")
    step_count = wait_for_host(postgres_harness, "counter", "standby")["steps"]
    wait_until(lambda: postgres_harness.get_run_status("counter")["steps"] > step_count)
    assert_counted_once(postgres_harness, "counter")
    wait_until(lambda: postgres_harness.client.status()["hosts"] == [{"name": "standby", "state": "running"}])


def test_a_suspended_host_is_fenced_and_rejoins(postgres_harness):
    postgres_harness.write_app(
        """
        @app.stream
        def writer(run):
            write_marker("started")
            if os.environ["HOST_NAME"] == "suspended" and not has_marker("proceed"):
                wait_for_marker("proceed")
                run.append("stale")
                write_marker("committing")
                run.checkpoint("stale")
            run.append(os.environ["HOST_NAME"])
            run.checkpoint("fresh")
            run.sleep(600)
        """
    )
    suspended_pool = postgres_harness.start_pool("--host", "suspended", "--lease", "2", env={"HOST_NAME": "suspended"})
    postgres_harness.wait_for_marker("started")
    stale_pid = postgres_harness.wait_for_pid("writer")
    suspended_pool.send_signal(signal.SIGSTOP)
    standby_pool = postgres_harness.start_pool("--host", "standby", env={"HOST_NAME": "standby"})
    wait_until(lambda: postgres_harness.get_history_entries("writer"))
    postgres_harness.write_marker("proceed")
    postgres_harness.wait_for_marker("committing")
    suspended_pool.send_signal(signal.SIGCONT)
    suspended_pool.wait_for_log("other hosts have taken this one's work")
    suspended_pool.wait_for_log("taking work again")
    wait_until(lambda: not is_process_alive(stale_pid))
    assert postgres_harness.get_history_entries("writer") == ["standby"]
    assert standby_pool.terminate_and_wait() == 0
    wait_until(lambda: postgres_harness.get_history_entries("writer")[:2] == ["standby", "suspended"])


def test_children_of_a_killed_parent_commit_and_fail_over_before_the_lease_expires(postgres_harness):
    postgres_harness.write_app(SLOW_STEP_APP)
    old_pool = postgres_harness.start_pool("--host", "old", "--lease", "600")
    postgres_harness.wait_for_marker("step")
    postgres_harness.wait_for_pid("idle")
    old_pool.wait_for_guardian()
    old_pool.kill()
    postgres_harness.start_pool("--host", "new")
    wait_for_host(postgres_harness, "idle", "new")
    assert postgres_harness.get_run_status("slow")["host"] == "old"
    postgres_harness.write_marker("proceed")
    wait_for_host(postgres_harness, "slow", "new")
    assert postgres_harness.get_history_entries("slow") == ["the step"]
    assert len(postgres_harness.read_marker("step")) == 1
    with Client(postgres_harness.store, host="old") as client:
        assert wait_until(client.report)["reason"] == "parent-lost"


def test_the_guardian_enforces_a_kill_policy(postgres_harness):
    postgres_harness.write_app(
        "@app.stream(budget=0.2, kill=True)\ndef blocked(run):\n    block_until_released('blocked')"
    )
    pool = postgres_harness.start_pool()
    [pid] = postgres_harness.wait_for_marker("blocked")
    pool.wait_for_guardian()
    pool.kill()
    wait_until(lambda: not is_process_alive(int(pid)))
    assert wait_until(postgres_harness.get_stop_outcomes) == {"stream:blocked": "killed"}


def test_orphans_of_a_removed_host_keep_its_lock(postgres_harness, postgres):
    postgres_harness.write_app(
        """
        @app.stream
        def slow(run):
            if os.environ["HOST_NAME"] == "old":
                with run.shield():
                    block_until_released("step")
            run.append(os.environ["HOST_NAME"])
            run.checkpoint(1)
            run.sleep(600)
        """
    )
    old_pool = postgres_harness.start_pool("--host", "old", "--lease", "2", env={"HOST_NAME": "old"})
    [orphan_pid] = postgres_harness.wait_for_marker("step")
    guardian = old_pool.wait_for_guardian()
    old_pool.send_signal(signal.SIGSTOP)
    postgres_harness.start_pool("--host", "standby", env={"HOST_NAME": "standby"})
    wait_for_host_removal(postgres_harness, postgres, "old")
    wait_until(lambda: postgres_harness.get_history_entries("slow"))
    old_pool.kill()
    wait_until(lambda: not is_process_alive(guardian.pid))
    run_arguments = ("run", "app.py", "--host", "old", "--no-wait")
    assert "is held by" in postgres_harness.run_cli(*run_arguments, code=75).stderr
    successor = postgres_harness.launch_pool("--host", "old", env={"HOST_NAME": "successor"})
    successor.wait_for_log("is held by")
    postgres_harness.release_marker("step")
    successor.wait_for_log("running app.py")
    wait_until(lambda: not is_process_alive(int(orphan_pid)))
    assert postgres_harness.get_history_entries("slow") == ["standby"]


def test_a_successor_terminates_and_waits_for_a_subprocess_whose_run_failed_over(postgres_harness, postgres):
    postgres_harness.write_app(
        """
        @app.stream
        def agent(run):
            if os.environ["HOST_NAME"] == "old":
                script = (
                    "import signal, markers; signal.signal(15, lambda *_: markers.write_marker('term')); "
                    "markers.block_until_released('tool')"
                )
                subprocess.Popen([sys.executable, "-c", script], env={**os.environ, "HOST_NAME": "tool"})
            run.sleep(600)
        """
    )
    postgres_harness.start_pool("--host", "old", "--lease", "2", env={"HOST_NAME": "old"})
    [tool_pid] = postgres_harness.wait_for_marker("tool")
    postgres_harness.start_pool("--host", "standby", env={"HOST_NAME": "standby"})
    kill_host_processes(postgres_harness, "old")
    standby_status = wait_for_host(postgres_harness, "agent", "standby")
    successor = postgres_harness.launch_pool("--host", "old", env={"HOST_NAME": "successor"})
    successor.wait_for_log(f"a dead pool left, pid {tool_pid}")
    postgres_harness.wait_for_marker("term")
    assert "running app.py" not in successor.log
    postgres_harness.release_marker("tool")
    successor.wait_for_log("running app.py")
    assert not is_process_alive(int(tool_pid))
    assert postgres_harness.get_run_status("agent")["host"] == standby_status["host"]


def test_maintenance_keeps_its_period_when_a_pass_outlives_its_parent(postgres_harness):
    postgres_harness.write_app("@app.maintenance(every=0.05)\ndef sweep(run):\n    block_until_released('pass')")
    old_pool = postgres_harness.start_pool("--host", "old")
    postgres_harness.wait_for_marker("pass")
    postgres_harness.start_pool("--host", "new")
    old_pool.wait_for_guardian()
    old_pool.kill()
    wait_until(lambda: "draining its children" in old_pool.log)
    postgres_harness.release_marker("pass")
    assert len(set(postgres_harness.wait_for_marker("pass", 3))) >= 3


def test_the_default_lease_is_15_seconds(postgres_harness, postgres):
    postgres_harness.write_app("@app.task\ndef job(run): ...")
    postgres_harness.client.submit("job")
    # A host sets `lease` and `declared` from one timestamp. Each renewal advances `lease`, so record its first value.
    create_trigger_sql = """
        CREATE TABLE first_leases (seconds FLOAT);
        CREATE FUNCTION record_lease() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO first_leases VALUES (new.lease - new.declared);
            RETURN NULL;
        END $$;
        CREATE TRIGGER record_lease AFTER UPDATE OF declared ON hosts FOR EACH ROW WHEN (old.declared = 0)
        EXECUTE FUNCTION record_lease()
    """
    postgres.execute_sql(postgres_harness.store, create_trigger_sql)
    postgres_harness.start_pool("--host", "command")
    with postgres_harness.make_embedded_pool(host="embedded"):
        assert postgres.execute_sql(postgres_harness.store, "SELECT round(seconds::numeric, 3) FROM first_leases") == [
            (15,),
            (15,),
        ]


def test_a_step_longer_than_several_leases_stays_on_its_host_and_runs_once(postgres_harness, postgres):
    postgres_harness.write_app(SLOW_STEP_APP)
    owner = postgres_harness.start_pool("--host", "owner", "--lease", "4")
    [pid] = postgres_harness.wait_for_marker("step")
    postgres_harness.client.drain("idle", wait=True)  # leaves no stream to rebalance
    postgres_harness.start_pool("--host", "standby")
    for _ in range(4):
        wait_past_lease_expiry(postgres_harness, postgres, "owner")
    assert [postgres_harness.get_run_status("slow")[key] for key in ("status", "host", "pid")] == [
        "running",
        "owner",
        int(pid),
    ]
    postgres_harness.write_marker("proceed")
    postgres_harness.wait_for_marker("resumed")
    assert (postgres_harness.read_marker("step"), postgres_harness.get_history_entries("slow")) == ([pid], ["the step"])
    assert owner.terminate_and_wait() == 0
