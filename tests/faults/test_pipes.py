"""A log that is never read, and a child that writes invalid data to its pipe."""

import subprocess

import pytest

from ipc.frames import pack_frame
from tests.faults.counter import COUNTER, assert_no_commit_lost, wait_for_more_commits
from tests.support.polling import wait_until

PIPE_CORRUPTER = """
    def find_pipe_fd():
        paths = {{fd: f"/proc/self/fd/{{fd}}" for fd in map(int, os.listdir("/proc/self/fd"))}}
        (fd,) = (fd for fd, path in paths.items() if os.path.lexists(path) and "socket" in os.readlink(path))
        return fd

    @app.stream(retries=1)
    def corrupter(run):
        run.checkpoint("before")
        os.write(find_pipe_fd(), {data!r})
        write_marker("written")
        {final_statement}
"""


def test_a_stalled_log_reader_blocks_neither_commits_nor_the_stop(harness):
    harness.write_app(
        COUNTER
        + """
    @app.stream
    def printer(run):
        for _ in range(20_000):
            print("x" * 1000)
        write_marker("printed")
    """
    )
    pool = harness.launch_pool(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with pool.stdout:
        harness.wait_for_marker("printed")
        wait_for_more_commits(harness)
        assert pool.terminate_and_wait() == 0
    assert_no_commit_lost(harness)


@pytest.mark.parametrize(
    "data", [b"hello\n", pack_frame(255, 1, b"[]"), pack_frame(1, 1, b"{not json")], ids=["text", "tag", "body"]
)
def test_invalid_data_fails_only_the_child_that_wrote_it(harness, data):
    harness.write_app(COUNTER + PIPE_CORRUPTER.format(data=data, final_statement="run.sleep(1000)"))
    pool = harness.start_pool()
    pool.wait_for_log("to its pipe")
    wait_for_more_commits(harness)
    assert pool.terminate_and_wait() == 0
    assert harness.client.state("corrupter") == "before"
    assert_no_commit_lost(harness)


@pytest.mark.parametrize("final_statement", ["os._exit(7)", "run.sleep(1000)"])
def test_a_partial_frame_blocks_no_other_run(harness, final_statement):
    harness.write_app(
        COUNTER + PIPE_CORRUPTER.format(data=pack_frame(1, 1, bytes(1000))[:500], final_statement=final_statement)
    )
    pool = harness.start_pool()
    harness.wait_for_marker("written")
    if "exit" in final_statement:
        wait_until(lambda: "exit code 7" in pool.log)
    wait_for_more_commits(harness)
    assert pool.terminate_and_wait() == 0
    assert harness.client.state("corrupter") == "before"
    assert_no_commit_lost(harness)
