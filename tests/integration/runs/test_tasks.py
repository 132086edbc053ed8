"""Durable task runs (`submit`) and ephemeral ones (`call`)."""

import pytest

from pool import Conflict, NotFound, RunFailed
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, wait_until

DOUBLE_TASK_APP = """
    @app.task
    def double(run):
        write_marker("ran", run.name)
        return run.input * 2
"""


def test_submit_is_idempotent_by_id_and_rejects_a_conflicting_request(harness):
    harness.write_app(DOUBLE_TASK_APP + "\n    @app.task\n    def other(run): ...")
    assert harness.run_cli("submit", "double", "21", "--id", "job").stdout == "job\n"
    harness.run_cli("submit", "double", "21", "--id", "job")
    harness.start_pool()
    assert harness.run_cli_json("submit", "double", "21", "--id", "job", "--wait") == 42
    assert harness.read_marker("ran") == ["job"]
    for task, task_input in (("double", 22), ("other", 21)):
        with pytest.raises(Conflict, match="another task, input or key"):
            harness.client.submit(task, task_input, id="job")
    harness.client.submit("other", {"a": 0, "b": 1}, id="flags")
    harness.client.submit("other", {"b": 1, "a": 0}, id="flags")
    with pytest.raises(Conflict):
        harness.client.submit("other", {"a": False, "b": True}, id="flags")
    with pytest.raises(NotFound, match="did you mean 'double'"):
        harness.client.submit("doubel", 1)


def test_workers_limits_the_count_of_concurrent_tasks(harness):
    harness.write_app("""
    app = App(workers=3)

    @app.task
    def job(run):
        block_until_released("job")

    @app.operation
    def ping(run): ...
    """)
    harness.client.submit_many("job", range(10))
    pool = harness.launch_pool("--until-done")
    harness.wait_for_marker("job", 3)
    harness.client.op("ping")
    assert harness.client.status()["counts"] == {"running": 3, "queued": 7, "done": 1}
    harness.release_marker("job")
    assert pool.wait_for_exit() == 0
    assert len(set(harness.read_marker("job"))) == 10


def test_runs_with_the_same_key_execute_serially_in_order_across_retries(harness):
    harness.write_app("""
    @app.task
    def job(run):
        key, number = run.input
        write_marker(key, f"start {number}")
        if number == 2 and run.state is None:
            run.checkpoint("retry")
            write_marker(key, f"end {number}")
            raise RuntimeError
        write_marker(key, f"end {number}")
    """)
    for number in range(6):
        for key in "abc":
            harness.client.submit("job", [key, number], key=key)
    harness.run_cli("run", "app.py", "--until-done")
    for key in "abc":
        assert harness.read_marker(key) == [
            f"{event} {number}" for number in (0, 1, 2, 2, 3, 4, 5) for event in ("start", "end")
        ]


def test_failed_run_blocks_its_key_until_it_is_cancelled(harness):
    harness.write_app("""
    @app.task(retries=1)
    def job(run):
        return 1 / run.input
    """)
    for run_id, task_input in (("failing", 0), ("next", 1)):
        harness.client.submit("job", task_input, id=run_id, key="k")
    assert "1 failed, 1 queued" in harness.run_cli("run", "app.py", "--until-done", code=1).stderr
    assert "key" in harness.get_run_status("next")["reason"]
    harness.client.cancel("failing")
    harness.start_pool()
    assert harness.client.result("next", wait=True) == 1


def test_waiting_submit_exits_75_on_a_stop_and_the_drained_run_resumes(harness):
    harness.write_app("""
    app = App(workers=1)

    @app.task
    def job(run):
        if run.state is None:
            run.checkpoint("halfway")
            write_marker("halfway")
            run.sleep(1000)
        return run.state
    """)
    harness.client.submit("job", id="first")
    pool = harness.launch_pool("--until-done")
    harness.wait_for_marker("halfway")
    waiter = harness.start_process([DRAINPOOL_EXECUTABLE, "submit", "job", "--id", "second", "--wait"])
    wait_until(lambda: harness.get_run_status("second"))
    assert pool.terminate_and_wait() == 75
    assert waiter.wait_for_exit() == 75
    assert "run second drained" in waiter.log
    harness.start_pool()
    assert harness.client.result("first", wait=True) == "halfway"


def test_call_is_cancelled_when_its_caller_disconnects(harness):
    harness.write_app(
        DOUBLE_TASK_APP
        + """
    @app.task
    def slow(run):
        run.append("started")
        run.checkpoint(1)
        write_marker("name", run.name)
        block_until_released("slow")
    """
    )
    assert "no pool is running" in harness.run_cli("call", "double", "1", code=1).stderr
    harness.start_pool()
    assert harness.run_cli_json("call", "double", '"ab"') == "abab"
    caller = harness.start_process([DRAINPOOL_EXECUTABLE, "call", "slow"])
    (pid,), (name,) = harness.wait_for_marker("slow"), harness.read_marker("name")
    caller.kill()
    assert "caller" in harness.wait_for_status(name, "cancelled")["reason"]
    wait_until(lambda: not is_process_alive(int(pid)))
    assert harness.get_history_entries(name) == ["started"]


def test_idle_call_times_out_and_failed_call_is_not_retried(harness):
    harness.write_app("""
    @app.task(idle_timeout=0.2)
    def idle(run):
        time.sleep(1000)

    @app.task
    def broken(run):
        write_marker("broken")
        raise KeyError("missing")
    """)
    pool = harness.start_pool()
    with pytest.raises(RunFailed, match=r"idle for 0\.2s"):
        harness.client.call("idle")
    with pytest.raises(RunFailed, match="KeyError") as raised:
        harness.client.call("broken")
    assert "in broken" in raised.value.error
    assert pool.terminate_and_wait() == 0
    assert len(harness.read_marker("broken")) == 1
    description = harness.client.describe(raised.value.id)  # the caller has disconnected by this point
    assert (description["status"], description.get("error")) == ("failed", raised.value.error)


def test_status_truncates_a_long_queue_and_counts_every_run(harness):
    harness.write_app("app = App(workers=1)\n@app.task\ndef job(run): run.sleep(1000)")
    run_ids = harness.client.submit_many("job", range(5000))
    pool = harness.start_pool()
    status = harness.client.status()
    assert status["counts"] == {"running": 1, "queued": 4999}
    assert [child["name"] for child in status["children"]] == run_ids[:101]
    assert status["omitted"] == 4899
    assert pool.terminate_and_wait() == 0


def test_prune_deletes_only_finished_runs_and_read_entries_past_the_age_limit(harness):
    harness.write_app("""
    @app.task(retries=1)
    def job(run):
        run.append("entry")
        return 1 / run.input

    @app.stream
    def agent(run):
        run.receive()
        run.append("reply")
        run.end_turn("saved")
    """)
    for run_id, task_input in (("done", 1), ("failed", 0)):
        harness.client.submit("job", task_input, id=run_id)
    harness.client.send("agent", "read")
    harness.run_cli("run", "app.py", "--until-done", code=1)
    harness.client.send("agent", "unread")
    assert harness.run_cli_json("prune", "--older-than", "1h") == {"runs": 0, "entries": 0}
    assert harness.run_cli_json("prune", "--older-than", "0") == {"runs": 1, "entries": 3}
    assert {child["name"] for child in harness.client.status()["children"]} == {"failed", "agent"}
    assert harness.client.state("agent") == "saved"
    assert harness.client.history("agent") == [{"seq": 3, "source": "message", "entry": "unread"}]
