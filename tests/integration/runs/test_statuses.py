"""Status transitions of a stream, and the commands that cause them."""

import json
import subprocess

import pytest

from pool import RunFailed, UsageError
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, wait_until

SLEEPING_APP = """
    @app.stream
    def agent(run):
        try:
            run.checkpoint((run.state or 0) + 1)
            write_marker("started")
            run.sleep(1000)
        except Drained as drained:
            write_marker("reason", drained.reason)
            raise
"""


def test_a_drained_stream_stays_paused_across_restarts_until_resumed(harness):
    harness.write_app(SLEEPING_APP)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    harness.run_cli("drain", "agent", "--reason", "für Wartung", "--wait")
    assert harness.read_marker("reason") == ["für Wartung"]
    pool.terminate_and_wait()
    pool = harness.start_pool()
    child = harness.run_cli_json("status")["children"][0]
    assert child.keys() >= {"name", "kind", "status", "reason", "pid", "steps", "deferred"}
    assert (child["status"], child["reason"], child["pid"]) == ("paused", "für Wartung", None)
    pool.terminate_and_wait()
    harness.run_cli("resume", "agent")
    harness.start_pool()
    harness.wait_for_marker("started", 2)
    assert harness.run_cli_json("state", "agent") == 2


def test_pool_wide_drain_rejects_messages_and_is_not_persisted_across_restarts(harness):
    harness.write_app(SLEEPING_APP)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    assert harness.run_cli_json("drain", "--wait") == {"active": 1}
    assert (harness.client.status()["pool"], harness.get_run_status("agent")["status"]) == ("draining", "drained")
    assert "refused" in harness.run_cli("send", "agent", "1", code=75).stderr
    harness.run_cli("resume")
    harness.wait_for_marker("started", 2)
    harness.run_cli("drain", "--wait")
    assert pool.terminate_and_wait() == 0
    harness.start_pool()
    harness.wait_for_marker("started", 3)
    assert harness.get_history_entries("agent") == []


def test_kill_pauses_cancel_blocks_resume_and_fresh_restart_clears_the_state(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        run.checkpoint((run.state or 0) + 1)
        block_until_released("step")
    """)
    pool = harness.start_pool()
    (pid,) = map(int, harness.wait_for_marker("step"))
    harness.run_cli("kill", "agent")
    assert not is_process_alive(pid)
    assert harness.get_run_status("agent")["status"] == "paused"
    harness.run_cli("resume", "agent")
    harness.wait_for_marker("step", 2)
    harness.run_cli("cancel", "agent", "--wait")
    assert harness.get_run_status("agent")["status"] == "cancelled"
    assert "drainpool restart agent" in harness.run_cli("resume", "agent", code=2).stderr
    assert harness.client.state("agent") == 2
    harness.run_cli("restart", "agent", "--fresh")
    harness.wait_for_marker("step", 3)
    assert harness.client.state("agent") == 1
    harness.run_cli("kill")
    assert pool.wait_for_exit() == 3


def test_restart_drains_a_running_stream(harness):
    harness.write_app(SLEEPING_APP)
    harness.start_pool()
    harness.wait_for_marker("started")
    harness.run_cli("restart", "agent")
    harness.wait_for_marker("started", 2)
    assert harness.read_marker("reason") == ["restart"]


def test_request_drain_from_a_thread_pauses_the_run_with_the_first_reason(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        request_drain = run.control.request_drain
        threading.Thread(target=lambda: (request_drain("out of credit"), request_drain("second"))).start()
        run.sleep(1000)
    """)
    harness.start_pool()
    assert harness.wait_for_status("agent", "paused")["reason"] == "out of credit"


def test_request_drain_during_a_stop_does_not_pause_the_run(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
        run.control.request_drain("self-requested")
        run.checkpoint(1)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    pool.terminate()
    harness.wait_for_status("agent", "draining")
    harness.release_marker("step")
    pool.wait_for_exit()
    assert (harness.get_run_status("agent")["status"], harness.get_run_status("agent")["reason"]) == (
        "drained",
        "SIGTERM",
    )


def test_max_steps_and_timeout_pause_the_run_and_resume_resets_them(harness):
    harness.write_app("""
    @app.stream(max_steps=3)
    def step_limited(run):
        while True:
            run.checkpoint((run.state or 0) + 1)
            if run.state == 2:
                os._exit(1)

    @app.stream(timeout=0.3)
    def time_limited(run):
        write_marker("time_limited")
        run.sleep(1000)
    """)
    harness.start_pool()
    assert harness.wait_for_status("step_limited", "paused")["reason"] == "max_steps"
    assert harness.wait_for_status("time_limited", "paused")["reason"] == "timeout"
    assert harness.client.state("step_limited") == 3
    start_count = len(harness.read_marker("time_limited"))
    for name in ("step_limited", "time_limited"):
        harness.client.resume(name)
        harness.wait_for_status(name, "paused")
    assert (harness.client.state("step_limited"), len(harness.read_marker("time_limited"))) == (6, start_count + 1)


def test_consecutive_failures_fail_the_run_and_a_checkpoint_resets_the_count(harness):
    harness.write_app("""
    @app.stream(retries=3)
    def broken(run):
        write_marker("broken")
        secret = "hunter" + "2"
        if not has_marker("fixed"):
            raise ValueError("invalid value")

    @app.stream(retries=2)
    def progressing(run):
        if (run.state or 0) < 4:
            run.checkpoint((run.state or 0) + 1)
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    pool = harness.launch_pool("--until-done")
    assert pool.wait_for_exit() == 1
    assert (len(harness.read_marker("broken")), harness.get_run_status("progressing")["status"]) == (3, "done")
    stderr = harness.run_cli("result", "broken", code=1).stderr
    assert 'app.py", line' in stderr
    assert "ValueError: invalid value" in stderr
    assert "hunter2" not in stderr + pool.log
    harness.write_marker("fixed")
    assert harness.run_cli_json("resume", "--failed") == {"resumed": 1}
    assert harness.launch_pool("--until-done").wait_for_exit() == 0


@pytest.mark.parametrize("await_prefix", ["", "await "])
def test_interrupted_run_has_no_process_and_each_answer_is_consumed_once(harness, await_prefix):
    harness.write_app(f"""
    @app.stream
    {"async " if await_prefix else ""}def agent(run):
        {await_prefix}run.checkpoint("before")
        run.append("asking")
        first_answer = {await_prefix}run.interrupt({{"approve": "v2" if has_marker("changed") else "v1"}})
        second_answer = {await_prefix}run.interrupt("sure?")
        return [first_answer, second_answer]
    """)
    harness.start_pool()

    def assert_interrupted_with(question):
        child = harness.wait_for_status("agent", "interrupted")
        assert (child["question"], child["pid"]) == (question, None)

    assert_interrupted_with({"approve": "v1"})
    with pytest.raises(RunFailed, match="interrupted"):
        harness.client.result("agent", wait=True)
    assert "answer it with" in harness.run_cli("resume", "agent", code=2).stderr
    harness.write_marker("changed")
    harness.run_cli("resume", "agent", '"stale"')
    assert_interrupted_with({"approve": "v2"})
    harness.run_cli("resume", "agent", "-1")
    assert_interrupted_with("sure?")
    harness.client.resume("agent", False)
    assert harness.client.result("agent", wait=True) == [-1, False]
    assert harness.get_history_entries("agent") == ["asking"]
    with pytest.raises(UsageError):
        harness.client.resume("agent", "again")


def test_same_question_after_a_checkpoint_interrupts_again(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        while True:
            run.checkpoint([*(run.state or []), run.interrupt("next?")])
    """)
    harness.start_pool()
    for answer in (1, 2):
        harness.wait_for_status("agent", "interrupted")
        harness.client.resume("agent", answer)
    harness.wait_for_status("agent", "interrupted")
    assert harness.client.state("agent") == [1, 2]


def test_watch_prints_history_then_live_entries_and_progress(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        run.append("old")
        run.checkpoint(1)
        wait_for_marker("send_progress")
        run.progress({"tokens": "hel"})
        wait_for_marker("append_entry")
        run.append("new")
    """)
    harness.start_pool()
    wait_until(lambda: harness.get_history_entries("agent"))
    watcher = harness.start_process([DRAINPOOL_EXECUTABLE, "watch", "agent", "--json"], stdout=subprocess.PIPE)
    with watcher.stdout as lines:
        assert json.loads(lines.readline()) == {"seq": 1, "source": "run", "entry": "old"}
        harness.write_marker("send_progress")
        assert json.loads(lines.readline()) == {"seq": None, "source": "progress", "entry": {"tokens": "hel"}}
        harness.write_marker("append_entry")
        assert [json.loads(line)["entry"] for line in lines] == ["new"]
    assert watcher.wait_for_exit() == 0
    assert [json.loads(line)["seq"] for line in harness.run_cli("history", "agent").stdout.splitlines()] == [1, 2]


def test_a_slow_watcher_gets_the_last_progress_of_a_run_that_has_ended(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        wait_for_marker("send_progress")
        for token in range(5000):
            run.progress(token)
    """)
    harness.start_pool()
    batches = harness.client.watch_batches("agent")
    assert next(batches) == []
    harness.write_marker("send_progress")
    harness.wait_for_status("agent", "done")
    assert [line["entry"] for batch in batches for line in batch] == list(range(5000))
