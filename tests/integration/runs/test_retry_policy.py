"""Which exits count as failures, what resets the count, and which runs a new pool retries."""

import os
import signal
from contextlib import closing, suppress
from functools import partial

import psutil
import pytest

from pool.config.settings import DEFAULT_RETRIES
from pool.core.protocol import Commit, Job, RunOutcome, Submit
from pool.core.roles import ROLES
from pool.core.specs import Manifest, Spec
from pool.core.transitions import RunExit
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts, scheduling
from pool.store.operations.commits import MarkHealthy, Release
from tests.support.executables import TOML, start_toml_pool, write_script
from tests.support.polling import wait_until


def kill_every_process(any_harness, pool):
    """Simulate a container's OOM kill. SIGSTOP comes first so that no process reacts to the exit of another."""
    for signal_number in (signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL):
        for process in any_harness.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)
    pool.wait_for_exit()
    wait_until(lambda: not any_harness.list_live_processes())


@pytest.mark.parametrize("failure", ["raise ValueError('declined')", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_only_a_changed_state_resets_retries_and_max_failures_limits_the_total(any_harness, failure):
    any_harness.write_app(f"""
    @app.task(retries=2)
    def unchanged(run):
        write_marker("unchanged")
        run.checkpoint("started")
        {failure}

    @app.task(retries=2, max_failures=4)
    def changed(run):
        write_marker("changed")
        run.checkpoint((run.state or 0) + 1)
        {failure}
    """)
    for task in ("unchanged", "changed"):
        any_harness.client.submit(task, id=f"{task}-run")
    assert any_harness.launch_pool("--until-done").wait_for_exit() == 1
    assert any_harness.client.status()["counts"] == {"failed": 2}
    assert (len(any_harness.read_marker("unchanged")), len(any_harness.read_marker("changed"))) == (2, 4)
    any_harness.client.resume("changed-run")
    assert any_harness.launch_pool("--until-done").wait_for_exit() == 1
    assert len(any_harness.read_marker("changed")) == 8


def test_an_ended_turn_is_progress_although_the_state_is_unchanged(harness):
    harness.write_app("""
    @app.stream(retries=2)
    def agent(run):
        run.receive()
        run.end_turn(None)
        raise ValueError
    """)
    harness.start_pool()
    for index in range(3):
        harness.client.send("agent", index)
        wait_until(
            lambda index=index: (run := harness.get_run_status("agent"))["steps"] > index and run["status"] == "running"
        )


def test_whole_pool_kill_counts_as_a_failure_unless_the_attempt_made_progress(any_harness):
    any_harness.write_app("""
    app = App(retries=2)

    @app.task
    def exhaust_memory(run):
        block_until_released("allocating")

    @app.task
    def make_progress(run):
        run.checkpoint((run.state or 0) + 1)
        block_until_released("working")
    """)
    any_harness.client.submit("exhaust_memory", id="stalled")
    any_harness.client.submit("make_progress", id="progressing")
    for attempt_count in (1, 2):
        pool = any_harness.start_pool()
        any_harness.wait_for_marker("allocating", attempt_count)
        any_harness.wait_for_marker("working", attempt_count)
        kill_every_process(any_harness, pool)
    any_harness.release_marker("working")
    any_harness.start_pool().wait_for_log("stalled | failed: it died with its whole pool")
    assert "died with its whole pool" in any_harness.wait_for_status("stalled", "failed")["reason"]
    any_harness.wait_for_status("progressing", "done")
    assert len(any_harness.read_marker("allocating")) == 2


def test_whole_pool_kill_during_a_stop_does_not_count_as_a_failure(any_harness):
    any_harness.write_app("""
    @app.task(retries=1)
    def slow(run):
        block_until_released("step")
    """)
    any_harness.client.submit("slow", id="job")
    pool = any_harness.start_pool()
    any_harness.wait_for_marker("step")
    pool.terminate()
    with closing(open_database(StoreAddress(any_harness.store), writable=False)) as db:
        wait_until(lambda: db.run_read(lambda: db.query("SELECT state FROM hosts")) == [("draining",)])
    kill_every_process(any_harness, pool)
    any_harness.release_marker("step")
    assert any_harness.launch_pool("--until-done").wait_for_exit() == 0


def test_drain_without_parent_or_guardian_does_not_count_as_a_failure(harness):
    harness.write_app("""
    @app.task(retries=1)
    def sleeper(run):
        write_marker("started")
        if not has_marker("finish"):
            run.sleep(600)
    """)
    harness.client.submit("sleeper", id="job")
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    guardian = pool.wait_for_guardian()
    pool.send_signal(signal.SIGSTOP)
    guardian.kill()
    pool.kill()
    wait_until(lambda: not harness.is_store_locked())
    harness.write_marker("finish")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0


def test_death_of_a_draining_guardian_does_not_count_as_a_failure(harness):
    harness.write_app("""
    @app.task(retries=0)
    def job(run):
        block_until_released("step")
        return "finished"
    """)
    pool = harness.start_pool()
    harness.client.submit("job", id="one")
    (child_pid,) = harness.wait_for_marker("step")
    guardian = pool.wait_for_guardian()
    pool.kill()
    with closing(open_database(StoreAddress(harness.store), writable=False)) as db:
        wait_until(lambda: db.run_read(lambda: db.query("SELECT 1 FROM hosts WHERE state = 'draining'")))
    guardian.kill()
    os.kill(int(child_pid), signal.SIGKILL)
    harness.release_marker("step")
    harness.start_pool()
    assert harness.client.result("one", wait=True) == "finished"


def test_next_pool_retries_a_failed_command_and_logs_the_commands_that_it_skips(any_harness):
    write_script(
        any_harness, "bot.sh", 'write_marker "$DRAINPOOL_NAME"; [ -e "$MARKER_DIRECTORY/database" ] && exec sleep 1000'
    )
    config = """
    commands.bot = {argv = ["./bot.sh"], retries = 1}
    commands.once = {argv = ["./bot.sh"], restart = "never"}
    commands.migrate = {argv = ["true"], restart = "never"}
    """
    pool = start_toml_pool(any_harness, config)
    wait_until(lambda: any_harness.client.status()["counts"] == {"failed": 2, "done": 1})
    pool.terminate_and_wait()
    any_harness.write_marker("database")
    pool = any_harness.start_pool(target=TOML)
    any_harness.wait_for_marker("bot", 2)
    pool.wait_for_log("once | not started: it is failed (exit code 1); `drainpool resume once` runs it")
    pool.wait_for_log("migrate | not started: it is done; `drainpool restart migrate` runs it")
    assert len(any_harness.read_marker("once")) == 1


def test_runs_of_a_removed_task_stay_queued_with_a_reason_until_it_is_declared_again(any_harness):
    source = "@app.task\ndef retained(run): return 1\n@app.task\ndef other(run): return 2\n"
    any_harness.client.submit("removed", id="orphan", key="customer")
    any_harness.write_app(source)
    pool = any_harness.start_pool()
    pool.wait_for_log("the app has no task named 'removed', so its runs wait")
    assert any_harness.client.submit("retained", wait=True) == 1
    for run in (any_harness.get_run_status("orphan"), any_harness.client.describe("orphan")):
        assert (run["status"], run["reason"]) == (
            "queued",
            "the app has no task named 'removed'; declare it, or cancel this run",
        )
    any_harness.write_app(source + "@app.task\ndef removed(run): return 3\n")
    any_harness.client.reload()
    assert any_harness.client.result("orphan", wait=True) == 3


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    address = StoreAddress(
        request.getfixturevalue("database_url") if request.param == "postgres" else tmp_path / "store"
    )
    with closing(open_database(address, writable=True, create=True)) as db:
        yield db


def register_test_host(db, *specs):
    host = hosts.Host.from_manifest("a/lock/token", Manifest({spec.name: spec for spec in specs}, 3), 600)
    apply_one(db, partial(hosts.register_host, host=host))
    return host


def claim_runs(db, host):
    limits = scheduling.ClaimLimits(frozenset(ROLES), 3, frozenset(), frozenset())
    return [claim.row for claim in apply_one(db, partial(scheduling.schedule_runs, host=host, limits=limits)).claims]


def test_runs_of_several_tasks_are_claimed_in_submission_order(database):
    tasks = ["z", "removed", "a", "z", "removed", "z", "a"]
    apply_one(database, Submit([Job(f"run{index}", task, "null") for index, task in enumerate(tasks)]))
    host = register_test_host(database, *(Spec(name, "task") for name in ["a", *map(str, range(600)), "z"]))
    assert [row.name for row in claim_runs(database, host)] == ["run0", "run2", "run3"]


@pytest.mark.parametrize(("is_healthy", "failure_count"), [(True, 0), (False, 1)])
def test_whole_pool_kill_does_not_count_as_a_failure_of_a_resident_marked_healthy(database, is_healthy, failure_count):
    host = register_test_host(database, Spec("agent", "stream"))
    claim_runs(database, host)
    if is_healthy:
        apply_one(database, MarkHealthy("agent", 1))
    apply_one(database, partial(hosts.unregister_host, host_id=host.id, reason="crashed"))
    assert apply_one(database, lambda tx: tx.require_run("agent")).failures == failure_count


def test_permanent_failure_is_not_retried_when_the_process_is_then_killed(database):
    claim_runs(database, register_test_host(database, Spec("agent", "stream")))
    apply_one(
        database, Commit("agent", 1, 1, outcome=RunOutcome("failed", "Unstorable", "traceback", is_permanent=True))
    )
    row = apply_one(database, Release("agent", 1, RunExit(RunOutcome("killed"), retries=10)))
    assert (row.status, row.reason) == ("failed", "Unstorable")


def test_until_done_limits_the_retries_of_a_command_that_always_restarts(harness):
    pool = start_toml_pool(harness, 'commands.broken.argv = ["false"]', "--until-done")
    harness.wait_for_status("broken", "backoff")
    harness.client.drain(wait=True)

    def exhaust_retries(tx):
        row = tx.require_run("broken")
        row.failures, row.due = DEFAULT_RETRIES, 0

    with closing(open_database(StoreAddress(harness.store), writable=True)) as db:
        apply_one(db, exhaust_retries)
    harness.client.resume()
    assert pool.wait_for_exit() == 1
