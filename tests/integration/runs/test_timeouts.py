"""Runs that block past their `timeout`, and runs whose process has not exited after they finish."""

import socket

import pytest

from tests.support.polling import is_process_alive, wait_until

DELAYED_EXIT_APP = """
    import atexit
    app = App(workers=1)

    @app.task
    def answer(run):
        write_marker("started", run.name)
        if run.input == "thread":
            threading.Thread(target=block_until_released, args=["exit_blocked"]).start()
        elif run.input == "exit handler":
            atexit.register(block_until_released, "exit_blocked")
        return "answered"
"""


@pytest.mark.parametrize("is_stopping", [False, True])
def test_timeout_cancels_a_task_that_is_blocked_on_a_socket(harness, is_stopping):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        harness.write_app(f"""
        import socket

        @app.task(timeout=1)
        def download(run):
            socket.create_connection({unresponsive_server.getsockname()!r}).recv(1)
        """)
        harness.client.submit("download", id="job")
        pool = harness.start_pool()
        with unresponsive_server.accept()[0]:
            if is_stopping:
                assert pool.terminate_and_wait() == 0
                harness.start_pool()
            assert harness.wait_for_status("job", "paused")["reason"] == "timeout"


@pytest.mark.parametrize("cause", ["thread", "exit handler"])
def test_done_run_releases_its_key_and_worker_while_restart_and_stop_wait_for_its_process(harness, cause):
    harness.write_app(DELAYED_EXIT_APP)
    harness.client.submit("answer", cause, id="first", key="chat")
    harness.client.submit("answer", id="second", key="chat")
    pool = harness.start_pool()
    harness.wait_for_status("second", "done")
    assert harness.client.result("first") == "answered"
    (pid,) = map(int, harness.read_marker("exit_blocked"))
    harness.client.restart("first")
    assert harness.client.submit("answer", id="third", wait=True) == "answered"
    assert harness.read_marker("started") == ["first", "second", "third"]
    pool.terminate()
    pool.wait_for_log("waiting for stream:first")
    assert is_process_alive(pid)
    harness.release_marker("exit_blocked")
    assert pool.wait_for_exit() == 0
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.read_marker("started")[3:] == ["first"]


def test_kill_pauses_a_failed_run_whose_retry_waits_for_its_process(harness):
    harness.write_app("""
    @app.task
    def fail(run):
        threading.Thread(target=block_until_released, args=["exit_blocked"]).start()
        raise ValueError
    """)
    harness.client.submit("fail", id="job")
    harness.start_pool().wait_for_log("job | starts again once its process has exited")
    harness.client.kill("job")
    assert (harness.get_run_status("job")["status"], harness.get_run_status("job")["pid"]) == ("paused", None)
    assert len(harness.read_marker("exit_blocked")) == 1


def test_kill_terminates_the_process_of_a_done_run_and_keeps_its_result(harness):
    harness.write_app(DELAYED_EXIT_APP)
    harness.start_pool()
    assert harness.client.submit("answer", "thread", id="job", wait=True) == "answered"
    (pid,) = map(int, harness.read_marker("exit_blocked"))
    harness.client.kill("job")
    wait_until(lambda: not is_process_alive(pid))
    assert (harness.client.result("job"), harness.get_run_status("job")["pid"]) == ("answered", None)
