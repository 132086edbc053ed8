"""The sequence of hooks and signals with which each orchestrator, or a terminal, stops a process."""

import os
import pty
from contextlib import suppress

import psutil
import pytest

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, run_in_background, wait_until
from tests.support.streams import COUNTER, assert_counted_once, make_slow_stream

MODULE = """
@app.module
class stop_recorder:
    def stop(self, run):
        write_marker("module stopped")
"""


def wait_for_running_streams(harness):
    harness.wait_for_marker("step")
    wait_until(lambda: harness.client.state("counter"))


def test_kubernetes_pre_stop_twice_then_term(harness, start_http_pool):
    harness.write_app(COUNTER + make_slow_stream() + MODULE)
    api = start_http_pool("--grace", "100")
    wait_for_running_streams(harness)
    first_request = run_in_background(api.get, "/lifecycle/pre-stop")
    assert api.wait_for_state("draining").status_code == 503
    harness.wait_for_status("counter", "drained")
    assert not first_request.done()
    harness.release_marker("step")
    assert first_request.result().json() == {"active": 2, "pending": []}
    assert harness.client.state("slow") == "k8s-prestop"
    assert api.post("/lifecycle/pre-stop").json() == {"active": 0, "pending": []}
    assert api.get("/readyz").status_code == 503 and not harness.read_marker("module stopped")

    assert api.pool.terminate_and_wait() == 0
    assert set(harness.get_stop_outcomes().values()) == {"drained"} and "stream:slow" in harness.get_stop_outcomes()
    assert harness.read_marker("module stopped")
    assert_counted_once(harness)


def test_a_pre_stop_request_gets_a_response_although_sigterm_arrives_first(harness, start_http_pool):
    harness.write_app(make_slow_stream())
    api = start_http_pool()
    harness.wait_for_marker("step")
    pre_stop_request = run_in_background(api.get, "/lifecycle/pre-stop")
    api.wait_for_state("draining")
    api.pool.terminate()
    api.wait_for_state("stopping")
    harness.release_marker("step")
    assert api.pool.wait_for_exit() == 0
    assert pre_stop_request.result().json() == {"active": 1, "pending": []}


@pytest.mark.parametrize("is_already_draining", [False, True])
def test_kubernetes_pre_stop_then_term_then_kill(harness, start_http_pool, is_already_draining):
    harness.write_app(COUNTER + make_slow_stream())
    api = start_http_pool("--grace", "1")
    wait_for_running_streams(harness)
    if is_already_draining:
        harness.client.drain()
    assert "stream:slow" in api.get("/lifecycle/pre-stop").json()["pending"]
    api.pool.terminate()
    api.pool.wait_for_log("the store stays locked")
    assert harness.get_stop_outcomes()["stream:slow"] == "overran"
    for process in harness.list_live_processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not harness.is_store_locked())

    harness.release_marker("step")
    previous_count = harness.client.state("counter")
    pool = harness.start_pool("--no-wait")
    harness.wait_for_marker("step", 2)
    wait_until(lambda: harness.client.state("counter") > previous_count)
    assert pool.terminate_and_wait() == 0
    assert_counted_once(harness)


def test_a_budget_used_in_the_pre_stop_hook_is_not_granted_again_at_sigterm(harness, start_http_pool):
    harness.write_app(make_slow_stream("budget=1") + MODULE)
    api = start_http_pool("--grace", "100")
    harness.wait_for_marker("step")
    assert api.get("/lifecycle/pre-stop").json()["pending"] == ["stream:slow"]
    api.pool.terminate()
    api.pool.wait_for_log("the store stays locked")
    (entry,) = [entry for entry in harness.client.report()["children"] if entry["name"] == "slow"]
    assert entry["outcome"] == "overran"
    assert entry["started"] + entry["budget"] < 2, "the budget was granted twice, which could exceed the grace period"
    assert harness.read_marker("module stopped")


def test_a_pre_stop_leaves_the_modules_their_share_of_the_grace(harness, start_http_pool):
    harness.write_app(make_slow_stream() + MODULE)
    api = start_http_pool("--grace", "90")
    harness.wait_for_marker("step")
    pre_stop_request = run_in_background(api.get, "/lifecycle/pre-stop")
    assert wait_until(lambda: harness.get_run_status("slow").get("budget")) == pytest.approx(30, abs=5)
    harness.release_marker("step")
    assert pre_stop_request.result().json()["pending"] == []


def test_heroku_sends_sigterm_to_every_process_twice(harness):
    harness.write_app(COUNTER + make_slow_stream() + MODULE)
    pool = harness.start_pool()
    wait_for_running_streams(harness)
    for expected_log in ("stopping (SIGTERM)", "already stopping"):
        parent = psutil.Process(pool.pid)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        pool.wait_for_log(expected_log)
    assert not harness.read_marker("module stopped")
    harness.release_marker("step")
    assert pool.wait_for_exit() == 0
    assert harness.client.state("slow") == "SIGTERM"
    assert harness.get_run_status("slow")["status"] == harness.get_run_status("counter")["status"] == "drained"
    assert harness.read_marker("module stopped")
    assert_counted_once(harness)


class ControllingTerminal:
    """A process whose controlling terminal is a pseudo-terminal, so that control characters signal it."""

    def __init__(self, harness, command):
        self.master_fd, slave_fd = pty.openpty()
        self.process = harness.start_process(
            ["setsid", "--ctty", *command], stdin=slave_fd, stdout=slave_fd, stderr=slave_fd
        )
        os.close(slave_fd)
        os.set_blocking(self.master_fd, False)
        self.output = ""

    def has_output(self, text):
        with suppress(OSError):
            self.output += os.read(self.master_fd, 65536).decode()
        return text in self.output

    def close(self):
        if self.master_fd >= 0:
            os.close(self.master_fd)
            self.master_fd = -1


@pytest.fixture
def open_terminal(harness):
    terminals = []
    yield lambda *command: terminals.append(ControllingTerminal(harness, command)) or terminals[-1]
    for terminal in terminals:
        terminal.close()


def test_ctrl_c_twice_on_a_terminal(harness, open_terminal):
    harness.write_app(COUNTER + make_slow_stream())
    terminal = open_terminal(DRAINPOOL_EXECUTABLE, "run", "app.py")
    wait_for_running_streams(harness)
    os.write(terminal.master_fd, b"\x03")
    wait_until(lambda: terminal.has_output("stopping (SIGINT)"))
    os.write(terminal.master_fd, b"\x03")
    wait_until(lambda: terminal.has_output("SIGQUIT or `drainpool kill`"))
    harness.release_marker("step")
    assert terminal.process.wait_for_exit() == 0
    wait_until(lambda: terminal.has_output("stopped in"))
    assert "Traceback" not in terminal.output
    assert harness.client.state("slow") == "SIGINT"
    assert_counted_once(harness)


def test_ctrl_backslash_kills_a_drain_that_does_not_end(harness, open_terminal):
    harness.write_app(make_slow_stream())
    terminal = open_terminal(DRAINPOOL_EXECUTABLE, "run", "app.py")
    harness.wait_for_marker("step")
    os.write(terminal.master_fd, b"\x03")
    wait_until(lambda: terminal.has_output("stopping (SIGINT)"))
    os.write(terminal.master_fd, b"\x1c")
    assert terminal.process.wait_for_exit() == 3
    assert harness.get_stop_outcomes() == {"stream:slow": "killed"}


def test_a_closed_terminal_is_a_reload_and_the_pool_still_stops(harness, open_terminal):
    harness.write_app(COUNTER.replace("count += 1", "count += 1; print(count, flush=True)"))
    terminal = open_terminal(DRAINPOOL_EXECUTABLE, "run", "app.py")
    wait_until(lambda: terminal.has_output("counter | 1"))
    first_pid = harness.wait_for_pid("counter")
    terminal.close()
    wait_until(lambda: harness.wait_for_pid("counter") != first_pid)
    previous_count = harness.client.state("counter")
    wait_until(lambda: harness.client.state("counter") > previous_count + 2)
    harness.run_cli("stop")
    assert terminal.process.wait_for_exit() == 0
    assert_counted_once(harness)


@pytest.mark.parametrize("reader", ["never reads", "closed"])
def test_unread_output_blocks_neither_commits_nor_the_stop(harness, reader):
    harness.write_app(COUNTER.replace("count += 1", "count += 1; print('x' * 100_000, flush=True)"))
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe:
        pool = harness.launch_pool(stdout=write_end, stderr=write_end)
        os.close(write_end)
        if reader == "closed":
            pipe.close()
        wait_until(lambda: (harness.client.state("counter") or 0) > 10)
        assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:counter": "drained"}
    assert_counted_once(harness)


def test_a_new_pool_waits_for_the_old_one_to_drain(harness):
    harness.write_app(COUNTER + make_slow_stream())
    old_pool = harness.start_pool()
    wait_for_running_streams(harness)
    old_pool.terminate()
    new_pool = harness.launch_pool()
    new_pool.wait_for_log(f"held by pid {old_pool.pid}")
    (first_pid,) = harness.read_marker("step")
    previous_count = harness.client.state("counter")

    harness.release_marker("step")
    harness.wait_for_marker("step", 2)
    assert not is_process_alive(int(first_pid))
    assert old_pool.wait_for_exit() == 0
    wait_until(lambda: harness.client.state("counter") > previous_count)
    assert new_pool.terminate_and_wait() == 0
    assert_counted_once(harness)
