"""A pool as PID 1 of a real PID namespace, and its termination log."""

import re
import signal

import psutil
import pytest

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until
from tests.support.streams import COUNTER, assert_counted_once, make_slow_stream
from tests.support.system import sample_stack


def wait_for_init_process(unshare_process):
    """Return the `drainpool` process that `unshare_process` started as PID 1."""

    def find_init_process():
        return next(
            (
                child
                for child in psutil.Process(unshare_process.pid).children()
                if DRAINPOOL_EXECUTABLE in child.cmdline()[:2]
            ),
            None,
        )

    return wait_until(find_init_process, "drainpool in the namespace")


@pytest.fixture
def termination_log(harness):
    (path := harness.directory / "termination-log").touch()
    harness.env["DRAINPOOL_TERMINATION_LOG"] = str(path)
    return path


def test_a_pool_as_pid_one_reaps_orphans_and_drains_on_sigterm(harness, container_argv):
    harness.write_app(
        COUNTER
        + """
@app.stream
def create_orphans(run):
    orphans = subprocess.check_output("for n in 1 2 3; do sleep 0.05 >/dev/null & echo $!; done", shell=True).split()
    while any(os.path.exists(b"/proc/" + pid) for pid in orphans):  # A zombie keeps its /proc entry.
        run.sleep(0.01)
    write_marker("reaped")
    run.sleep(1000)
"""
    )
    unshare_process = harness.start_process([*container_argv, DRAINPOOL_EXECUTABLE, "run", "app.py"])
    harness.wait_for_marker("reaped")
    assert (harness.directory / "store/lock").read_text().startswith("pid 1 ")
    wait_until(lambda: harness.client.state("counter"))
    wait_for_init_process(unshare_process).terminate()
    assert unshare_process.wait_for_exit() == 0
    assert harness.get_stop_outcomes() == {"stream:counter": "drained", "stream:create_orphans": "drained"}
    assert_counted_once(harness)


def test_a_pool_as_pid_one_handles_sigterm_while_the_app_loads(harness, container_argv):
    harness.write_app("block_until_released('import')")
    unshare_process = harness.start_process([*container_argv, DRAINPOOL_EXECUTABLE, "run", "app.py"])
    harness.wait_for_marker("import")
    wait_for_init_process(unshare_process).terminate()
    assert unshare_process.wait_for_exit() == 0


def test_runs_of_a_killed_container_resume_in_the_next(harness, container_argv, termination_log):
    harness.write_app(COUNTER + make_slow_stream())
    unshare_process = harness.start_process([*container_argv, DRAINPOOL_EXECUTABLE, "run", "app.py"])
    harness.wait_for_marker("step")
    wait_until(lambda: harness.client.state("counter"))
    (init_process := wait_for_init_process(unshare_process)).terminate()
    wait_until(lambda: "waiting for stream:slow" in termination_log.read_text())
    init_process.send_signal(signal.SIGKILL)  # This kills the whole namespace, including the guardian.
    unshare_process.wait_for_exit()
    assert termination_log.read_text().startswith("stopping (SIGTERM): waiting for stream:slow")

    harness.release_marker("step")
    previous_count = harness.client.state("counter")
    unshare_process = harness.start_process([*container_argv, DRAINPOOL_EXECUTABLE, "run", "app.py", "--no-wait"])
    harness.wait_for_marker("step", 2)
    wait_until(lambda: harness.client.state("counter") > previous_count)
    wait_for_init_process(unshare_process).terminate()
    assert unshare_process.wait_for_exit() == 0
    assert_counted_once(harness)


def test_the_termination_log_defaults_to_the_kubernetes_path(harness, container_argv):
    harness.write_app("@app.stream\ndef short_lived(run): pass")
    (mounted_log := harness.directory / "mounted").touch()
    (harness.directory / "dev").mkdir()
    script = """
        touch dev/null dev/termination-log && mount --bind /dev/null dev/null &&
        mount --bind mounted dev/termination-log && mount --rbind dev /dev &&
        unset DRAINPOOL_TERMINATION_LOG && exec "$0" run app.py --until-done
    """
    assert harness.start_process([*container_argv, "sh", "-c", script, DRAINPOOL_EXECUTABLE]).wait_for_exit() == 0
    assert mounted_log.read_text().startswith("exit code 0: stopped in ")


def test_the_termination_log_lists_killed_runs_and_their_stacks_within_its_size_limit(harness, termination_log):
    harness.write_app("""
        @app.stream(name="é" * 100, replicas=20, budget=0.1, kill=True)
        def stuck(run):
            block_until_released("step")
    """)
    pool = harness.start_pool()
    for pid in harness.wait_for_marker("step", 20):
        sample_stack(int(pid), "markers.py")
    assert pool.terminate_and_wait() == 3
    first_line, second_line, *_ = termination_log.read_text().splitlines()
    assert first_line.startswith("exit code 3: stopped in ") and first_line.endswith("(SIGTERM): 20 killed")
    assert second_line.startswith("stream:éé") and " killed after " in second_line
    assert "markers.py" in termination_log.read_text()
    assert 4000 < termination_log.stat().st_size <= 4096


def test_the_termination_log_names_the_apps_own_stack_frame(harness, termination_log):
    harness.write_app("""
        @app.stream(budget=0.1, kill=True)
        def in_c(run):
            os.system("echo $PPID >> $MARKER_DIRECTORY/in_c; exec sleep 1000")

        @app.stream(budget=0.1, kill=True)
        async def in_library(run):
            asyncio.get_running_loop().call_soon(write_marker, "in_library", os.getpid())
            await asyncio.sleep(1000)
    """)
    pool = harness.start_pool()
    for name in ("in_c", "in_library"):
        sample_stack(int(harness.wait_for_marker(name)[0]), f"in {name}")
    assert pool.terminate_and_wait() == 3
    for name in ("in_c", "in_library"):
        assert re.search(
            rf'^stream:{name} killed .*, at File ".*/app.py", .* in {name}$', termination_log.read_text(), re.M
        )


def test_the_termination_log_reports_a_startup_failure(harness, termination_log):
    harness.write_app("raise ValueError('expected failure')")
    assert harness.launch_pool().wait_for_exit() == 2
    first_line = termination_log.read_text().splitlines()[0]
    assert first_line.startswith("exit code 2: failed: ") and "expected failure" in first_line


def test_the_termination_log_is_cleared_when_a_drain_is_resumed(harness, termination_log):
    harness.write_app(COUNTER)
    harness.start_pool()
    harness.client.drain(reason="upgrade")
    wait_until(lambda: "draining (upgrade)" in termination_log.read_text())
    harness.client.resume()
    wait_until(lambda: termination_log.read_text() == "")


def test_a_missing_termination_log_is_not_created(harness, termination_log):
    harness.write_app(COUNTER)
    termination_log.unlink()
    assert harness.start_pool().terminate_and_wait() == 0
    assert not termination_log.exists()
