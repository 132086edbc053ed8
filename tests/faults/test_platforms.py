"""Kernels, sandboxes and environments that differ from an ordinary Linux host."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.faults.counter import COUNTER, assert_no_commit_lost, wait_for_more_commits
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, wait_until

# Each is a sitecustomize.py, which every Python process of the pool runs as it starts.
REFUSE_SETRLIMIT = """
    import resource

    def setrlimit(limit, values, setrlimit=resource.setrlimit):
        if limit in (10, resource.RLIMIT_RSS):
            raise ValueError("not allowed to raise maximum limit")  # how Python reports EPERM
        setrlimit(limit, values)

    resource.setrlimit = setrlimit
"""
REMOVE_PIDFD = """
    import errno, os

    def pidfd_open(pid):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    os.pidfd_open = pidfd_open
"""
SIMULATE_MACOS = """
    import _signal, ctypes, os, resource, select, signal, socket, sys, sysconfig, time, psutil

    sysconfig.get_config_vars()
    sys.platform = "darwin"
    for module in (_signal, os, resource, select, signal, socket, time):
        for name in dir(module):
            if name.lower().startswith(("sigrt", "epoll", "pidfd", "memfd", "eventfd", "sched_", "prlimit", "pipe2")):
                delattr(module, name)
    del os.O_PATH, socket.SO_PEERCRED, time.CLOCK_BOOTTIME, signal.sigtimedwait
"""
SUBPROCESS_STREAM = """
    @app.stream
    def agent(run):
        if not (forked_pid := os.fork()):
            time.sleep(1000)
        executed_pid = subprocess.Popen(["sleep", "1000"], start_new_session=True).pid
        write_marker("pids", f"{os.getpid()} {forked_pid} {executed_pid}")
        run.sleep(1000)
"""


def customize_python(harness, source):
    (harness.directory / "site").mkdir()
    harness.write_file("site/sitecustomize.py", source)
    harness.env["PYTHONPATH"] = str(harness.directory / "site")


@pytest.fixture(params=["finite RLIMIT_LOCKS", "setrlimit refused", "subset=pid"])
def restricted_pool(request, harness):
    """A running pool with `counter` and `agent`, under one restriction."""
    harness.write_app(COUNTER + SUBPROCESS_STREAM)
    prefix = []
    if request.param == "finite RLIMIT_LOCKS":
        prefix = ["prlimit", "--locks=100000"]
    elif request.param == "setrlimit refused":
        customize_python(harness, REFUSE_SETRLIMIT)
    else:
        request.getfixturevalue("require_mount_namespaces")
        prefix = ["unshare", "--mount", "sh", "-c", 'mount -t proc -o subset=pid proc /proc && exec "$@"', "sh"]
    pool = harness.start_process([*prefix, DRAINPOOL_EXECUTABLE, "run", "app.py"])
    pool.wait_for_log("running app.py")
    wait_for_more_commits(harness)
    return pool


def get_pids(harness, attempt):
    return list(map(int, harness.wait_for_marker("pids", attempt)[attempt - 1].split()))


def test_a_crash_and_a_stop_leave_no_subprocess(harness, restricted_pool):
    first_pids = get_pids(harness, 1)
    psutil.Process(first_pids[0]).kill()
    second_pids = get_pids(harness, 2)
    assert not any(map(is_process_alive, first_pids))
    assert all(map(is_process_alive, second_pids))
    assert restricted_pool.terminate_and_wait() == 0
    assert not any(map(is_process_alive, second_pids))
    assert "Traceback" not in restricted_pool.log
    assert_no_commit_lost(harness)


def test_the_guardian_finds_the_children(harness, restricted_pool):
    pids = get_pids(harness, 1)
    restricted_pool.wait_for_guardian()
    restricted_pool.kill()
    restricted_pool.wait()
    wait_until(lambda: not harness.is_store_locked())
    assert not any(map(is_process_alive, pids))
    assert harness.get_stop_outcomes() == {"stream:agent": "drained", "stream:counter": "drained"}
    assert_no_commit_lost(harness)


@pytest.mark.parametrize("verb", ["run", "check"])
@pytest.mark.parametrize(
    ("source", "message"), [(REMOVE_PIDFD, "Linux 5.3"), (SIMULATE_MACOS, "needs Linux")], ids=["no pidfd", "macOS"]
)
def test_an_unsupported_system_is_refused_at_the_start(harness, verb, source, message):
    harness.write_app(COUNTER)
    customize_python(harness, source)
    assert message in harness.run_cli(verb, "app.py", code=1).stderr
    assert not os.path.exists(harness.store)


def test_imports_and_help_work_without_linux(harness):
    customize_python(harness, SIMULATE_MACOS)
    subprocess.run([sys.executable, "-c", "from pool import App, Client, Pool, Run"], env=harness.env, check=True)
    assert "status" in harness.run_cli("--help").stdout
    assert "--grace" in harness.run_cli("run", "--help").stdout


def test_loguru_variables_reach_the_app_and_do_not_affect_the_log(harness):
    variables = {"LOGURU_LEVEL": "ERROR", "LOGURU_SERIALIZE": "1", "LOGURU_ENQUEUE": "1", "LOGURU_INFO_NO": "bad"}
    harness.write_app("""
        @app.stream
        def agent(run):
            print("level", os.environ["LOGURU_LEVEL"])
    """)
    pool = harness.launch_pool("--until-done", env=variables)
    assert pool.wait_for_exit() == 0
    assert "OUTPUT  agent | level ERROR\n" in pool.log
    assert "INFO    pool | finished: 1 done\n" in pool.log


def test_a_pool_has_one_process_for_each_stream_and_two_helpers(harness):
    harness.write_app(COUNTER)
    pool = harness.start_pool(env={"PYTHONWARNINGS": "always::DeprecationWarning"})
    wait_for_more_commits(harness)
    expected_pids = {pool.wait_for_fork_server().pid, pool.wait_for_guardian().pid, harness.wait_for_pid("counter")}
    assert {process.pid for process in psutil.Process(pool.pid).children(recursive=True)} == expected_pids
    assert pool.terminate_and_wait() == 0
    assert "Warning" not in pool.log
