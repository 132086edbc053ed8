"""Descendants that have lost their RLIMIT_LOCKS tag, or never had one, as after `su` and `runuser`."""

import os
import shutil
import signal

import pytest

from ipc.procfs import get_current_tick, read_stat
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, wait_until

# `runuser` resets the limits. With `env -i` as well, no trace of the tag is left.
RESET_LIMIT = "prlimit --locks=unlimited"
LAUNCHERS = {
    "runuser": "runuser -u root --",
    "no tag at all": f"{RESET_LIMIT} env -i MARKER_DIRECTORY=$MARKER_DIRECTORY",
}
APP = """
    def start_daemon(name):
        subprocess.run(
            f'''({launcher} setsid sh -c 'echo $$ >> $MARKER_DIRECTORY/{{name}}; exec sleep 1000' &)''',
            shell=True, check=True
        )

    @app.task
    def work(run):
        start_daemon(run.input)
        block_until_released(run.input + "-task")

    @app.task
    def idle(run):
        block_until_released("idle")
"""


@pytest.fixture(params=LAUNCHERS)
def launcher(request):
    if request.param == "runuser" and (os.geteuid() or not shutil.which("runuser")):
        pytest.skip("needs root and runuser")
    return LAUNCHERS[request.param]


def start_task(harness, name):
    """Submit `work`, and return the run's id and its daemon's pid."""
    run_id = harness.client.submit("work", name)
    harness.wait_for_marker(f"{name}-task")
    daemon_pid = int(harness.wait_for_marker(name)[0])
    # The pool compares start ticks, so the next run must start in a later tick than this daemon.
    wait_until(lambda: get_current_tick() > read_stat(daemon_pid).start_tick)
    return run_id, daemon_pid


def test_a_stop_terminates_untagged_descendants(harness, launcher):
    harness.write_app(APP.format(launcher=launcher))
    pool = harness.start_pool()
    _, daemon_pid = start_task(harness, "first")
    pool.terminate()
    harness.release_marker("first-task")
    assert pool.wait_for_exit() == 0
    assert not is_process_alive(daemon_pid)


def test_an_untagged_descendant_is_terminated_with_its_own_run_only(harness, launcher):
    harness.write_app(APP.format(launcher=launcher))
    pool = harness.start_pool()
    first_id, first_pid = start_task(harness, "first")
    second_id, second_pid = start_task(harness, "second")
    harness.release_marker("first-task")
    harness.wait_for_status(first_id, "done")
    wait_until(lambda: not is_process_alive(first_pid), "the first daemon to exit")
    assert is_process_alive(second_pid)
    harness.release_marker("second-task")
    wait_until(lambda: not is_process_alive(second_pid), "the second daemon to exit")
    harness.wait_for_status(second_id, "done")
    assert pool.terminate_and_wait() == 0


def test_a_descendant_of_unknown_origin_is_terminated_with_the_last_run_that_could_have_started_it(harness):
    harness.write_app(APP.format(launcher=LAUNCHERS["no tag at all"]))
    pool = harness.start_pool()
    harness.client.submit("idle")
    harness.wait_for_marker("idle")
    run_id, daemon_pid = start_task(harness, "first")
    harness.release_marker("first-task")
    harness.wait_for_status(run_id, "done")
    assert is_process_alive(daemon_pid)
    harness.release_marker("idle")
    wait_until(lambda: not is_process_alive(daemon_pid), "the daemon to exit")
    assert pool.terminate_and_wait() == 0


def test_an_orphan_that_the_pool_did_not_start_is_not_signalled(harness):
    harness.write_app(APP.format(launcher=LAUNCHERS["no tag at all"]))
    harness.write_file(
        "sidecar.sh",
        """
        until [ -e $MARKER_DIRECTORY/fork ]; do sleep 0.01; done
        (setsid sleep 1000 & echo $! > $MARKER_DIRECTORY/pid)
        mv $MARKER_DIRECTORY/pid $MARKER_DIRECTORY/foreign
        """,
    )
    pool = harness.start_process(["sh", "-c", f"sh sidecar.sh & exec {DRAINPOOL_EXECUTABLE} run app.py"])
    pool.wait_for_log("running app.py")
    _, daemon_pid = start_task(harness, "first")
    harness.write_marker("fork")
    foreign_pid = int(harness.wait_for_marker("foreign")[0])
    try:
        pool.terminate()
        harness.release_marker("first-task")
        assert pool.wait_for_exit() == 0
        assert (is_process_alive(daemon_pid), is_process_alive(foreign_pid)) == (False, True)
    finally:
        os.kill(foreign_pid, signal.SIGKILL)


def test_a_tagged_shell_that_waits_for_an_untagged_child_does_not_block_the_stop(harness, launcher):
    harness.write_file(
        "wait.sh", f"trap : TERM\n{launcher} sh -c 'echo $$ > $MARKER_DIRECTORY/inner; exec sleep 1000'\n"
    )
    harness.write_app("""
        @app.stream
        def agent(run):
            subprocess.Popen(["sh", "wait.sh"])
            run.sleep(1000)
    """)
    pool = harness.start_pool()
    inner_pid = int(harness.wait_for_marker("inner")[0])
    assert pool.terminate_and_wait() == 0
    assert not is_process_alive(inner_pid)


@pytest.mark.parametrize("prefix", [[], ["prlimit", "--rss=1000000000"]], ids=["default", "finite RLIMIT_RSS"])
def test_a_successor_terminates_the_descendants_of_a_dead_pool(harness, prefix):
    harness.write_app(APP.format(launcher=RESET_LIMIT))
    pool = harness.start_process([*prefix, DRAINPOOL_EXECUTABLE, "run", "app.py"])
    pool.wait_for_log("running app.py")
    _, daemon_pid = start_task(harness, "first")
    pids = [pool.pid, pool.wait_for_guardian().pid, int(harness.read_marker("first-task")[0])]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, signal_number)
    successor = harness.start_pool()
    assert not is_process_alive(daemon_pid)
    harness.release_marker("first-task")
    assert successor.terminate_and_wait() == 0
