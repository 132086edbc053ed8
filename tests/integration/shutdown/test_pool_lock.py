"""The store lock admits one pool at a time, even after the parent is killed."""

import os
import signal

import psutil
import pytest

from tests.support.polling import is_process_alive, wait_until

TWO_REPLICA_APP = """
    @app.stream(replicas=2)
    def agent(run):
        if run.state:
            write_marker("resumed", run.state)
            return
        try:
            write_marker("started")
            run.sleep(1000)
        except Drained as drained:
            print("printed after parent exit")
            block_until_released(run.name)
            run.append("final output")
            run.checkpoint(drained.reason)
"""


def test_orphans_checkpoint_and_the_successor_starts_after_the_last_one_exits(harness):
    harness.write_app(TWO_REPLICA_APP)
    first_pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    second_pool = harness.launch_pool("--until-done")
    second_pool.wait_for_log(f"held by pid {first_pool.pid}")
    first_pool.kill()
    (first_replica_pid,) = map(int, harness.wait_for_marker("agent"))
    (second_replica_pid,) = map(int, harness.wait_for_marker("agent-1"))
    harness.release_marker("agent")
    wait_until(lambda: not is_process_alive(first_replica_pid))
    harness.wait_for_status("agent", "drained")
    assert harness.client.status()["pool"] == "draining"
    assert is_process_alive(second_replica_pid)
    assert harness.is_store_locked()
    assert harness.read_marker("resumed") == []
    harness.release_marker("agent-1")
    assert second_pool.wait_for_exit() == 0
    assert harness.read_marker("resumed") == ["parent-lost"] * 2
    assert harness.get_history_entries("agent-1") == ["final output"]
    wait_until(lambda: "agent-1 | printed after parent exit" in first_pool.log)


def test_orphans_commit_and_keep_the_lock_without_guardian_or_fork_server(harness):
    harness.write_app(TWO_REPLICA_APP)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    helper_processes = [pool.wait_for_guardian(), pool.wait_for_fork_server()]
    pool.send_signal(signal.SIGSTOP)
    for process in (*helper_processes, pool):
        process.kill()
    harness.wait_for_marker("agent")
    harness.wait_for_marker("agent-1")
    assert harness.is_store_locked()
    harness.release_marker("agent")
    harness.release_marker("agent-1")
    wait_until(lambda: not harness.is_store_locked())
    assert [harness.client.state(name) for name in ("agent", "agent-1")] == ["parent-lost"] * 2
    assert harness.client.status()["pool"] == "stopped"
    assert harness.launch_pool("--until-done").wait_for_exit() == 0


def test_stop_policies_apply_after_the_parent_is_killed(harness):
    harness.write_app("""
    @app.stream(budget=0.5, kill=True)
    def killable(run):
        subprocess.Popen(["sleep", "1000"], start_new_session=True)
        block_until_released("started")

    @app.stream(cancel_after=0)
    def cancellable(run):
        block_until_released("started")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    pool.kill()
    wait_until(lambda: not harness.list_live_processes())
    assert harness.client.report()["reason"] == "parent-lost"
    assert harness.get_stop_outcomes()["stream:killable"] == "killed"
    assert [harness.get_run_status(name)["status"] for name in ("killable", "cancellable")] == ["killed", "drained"]


def test_commit_in_flight_when_the_parent_is_killed_is_applied_once(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
        run.append("once")
        write_marker("committing")
        run.checkpoint(1)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    pool.send_signal(signal.SIGSTOP)
    harness.release_marker("step")
    harness.wait_for_marker("committing")
    pool.kill()
    wait_until(lambda: not harness.is_store_locked())
    assert (harness.client.state("agent"), harness.get_history_entries("agent")) == (1, ["once"])


def test_standby_pool_exits_0_on_sigterm_without_affecting_the_lock_holder(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        run.sleep(1000)
    """)
    first_pool = harness.start_pool()
    second_pool = harness.launch_pool()
    second_pool.wait_for_log("waiting to take over")
    assert second_pool.terminate_and_wait() == 0
    assert harness.is_store_locked()
    assert harness.client.status()["pool"] == "running"
    assert first_pool.terminate_and_wait() == 0


def test_killed_fork_server_and_guardian_are_replaced_while_children_keep_running(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        write_marker("started", os.getpid())
        run.sleep(1000)

    @app.task
    def job(run):
        return "forked"
    """)
    pool = harness.start_pool()
    (pid,) = map(int, harness.wait_for_marker("started"))
    guardian = pool.wait_for_guardian()
    for process in (guardian, pool.wait_for_fork_server()):
        process.kill()
    assert harness.client.submit("job", wait=True) == "forked"
    wait_until(lambda: pool.wait_for_guardian().pid != guardian.pid)
    assert harness.wait_for_pid("agent") == pid
    os.kill(pid, signal.SIGKILL)
    harness.wait_for_marker("started", 2)
    pool.wait_for_log("signal 9")
    wait_until(lambda: not psutil.pid_exists(pid))
    assert pool.terminate_and_wait() == 0


def test_standby_pool_exits_0_when_the_lock_is_released_during_its_stop(harness):
    harness.write_app("""
    import atexit
    atexit.register(lambda: os.environ.get("BLOCK_AT_EXIT") and block_until_released("exit"))

    @app.stream
    def agent(run):
        run.sleep(1000)
    """)
    first_pool = harness.start_pool()
    second_pool = harness.launch_pool(env={"BLOCK_AT_EXIT": "1"})
    second_pool.wait_for_log("waiting to take over")
    second_pool.terminate()
    harness.wait_for_marker("exit")
    assert first_pool.terminate_and_wait() == 0
    harness.release_marker("exit")
    assert second_pool.wait_for_exit() == 0


@pytest.mark.parametrize("is_stream_killed", [False, True])
def test_successor_waits_for_a_subprocess_that_outlived_parent_and_guardian(harness, is_stream_killed):
    harness.write_app("""
    @app.stream
    def agent(run):
        write_marker("start", os.getpid())
        if not has_marker("subprocess"):
            script = (
                "import signal, markers; "
                "signal.signal(15, lambda *_: markers.write_marker('terminated')); "
                "markers.block_until_released('subprocess')"
            )
            subprocess.Popen([sys.executable, "-c", script], start_new_session=True)
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("subprocess")
    guardian = pool.wait_for_guardian()
    pool.send_signal(signal.SIGSTOP)
    if is_stream_killed:
        os.kill(int(harness.read_marker("start")[0]), signal.SIGKILL)
    guardian.kill()
    wait_until(lambda: not is_process_alive(guardian.pid))
    pool.kill()
    successor_pool = harness.launch_pool()
    harness.wait_for_marker("terminated")
    successor_pool.wait_for_log("waiting for subprocesses" if is_stream_killed else "waiting to take over")
    assert len(harness.read_marker("start")) == 1
    harness.release_marker("subprocess")
    harness.wait_for_marker("start", 2)


def test_run_commands_apply_after_every_process_of_the_pool_is_killed(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        run.checkpoint("saved")
        block_until_released("step")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    processes = harness.list_live_processes()
    for signal_process in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            signal_process(process)
    pool.wait()
    wait_until(lambda: not harness.is_store_locked())
    assert harness.get_run_status("agent")["status"] == "killed"
    harness.run_cli("restart", "agent", "--fresh")
    assert (harness.get_run_status("agent")["status"], harness.client.state("agent")) == ("queued", None)


def test_final_output_of_an_orphan_is_written_to_its_log_file(harness):
    harness.write_app("""
    @app.stream(log_file="agent.log")
    def agent(run):
        block_until_released("step")
        print("final output")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    pool.kill()
    wait_until(lambda: "waiting for stream:agent" in pool.log)
    harness.release_marker("step")
    wait_until(lambda: not harness.list_live_processes())
    assert "agent | final output" in (harness.directory / "agent.log").read_text()
