"""The sd_notify protocol: readiness, reloads, stop timeouts and the watchdog."""

import os
import signal
import socket
import time
from contextlib import suppress

from tests.support.executables import TOML, start_toml_pool
from tests.support.http import TOKEN_ENV
from tests.support.orchestrators import FakeNotifySocket
from tests.support.polling import wait_until
from tests.support.streams import COUNTER, make_slow_stream


def test_ready_comes_after_the_modules_and_stopping_before_the_exit(harness, systemd):
    harness.write_app(
        COUNTER
        + """
@app.module
class slow_start:
    def start(self, run):
        block_until_released("start")
"""
    )
    pool = harness.launch_pool(env=systemd.env)
    harness.wait_for_marker("start")
    assert systemd.read_states() == []
    harness.release_marker("start")
    assert systemd.wait_for_message("READY")["STATUS"].startswith("running: app.py on ")
    harness.wait_for_pid("counter")

    harness.client.drain(reason="one\nREADY=1" + "🙂" * 1000, wait=True)
    assert systemd.wait_for_message("STATUS", "draining")["STATUS"].startswith("draining (one\\nREADY=1")
    harness.client.resume()
    assert systemd.terminate_and_wait(pool) == 0
    assert systemd.read_states() == ["READY", "STOPPING"]
    assert systemd.messages[-1]["STATUS"].startswith("stopped in ")


def test_an_app_that_does_not_load_is_never_ready(harness, systemd):
    harness.write_app("raise ValueError('expected failure')")
    assert harness.launch_pool(env=systemd.env).wait_for_exit() == 2
    assert systemd.read_states() == ["STOPPING"]
    assert "expected failure" in systemd.messages[-1]["STATUS"]


def test_a_reload_sends_reloading_then_ready_even_if_it_fails(harness, systemd):
    harness.write_app(COUNTER)
    pool = harness.start_pool(env=systemd.env)
    systemd.wait_for_message("READY")
    for source in (COUNTER, "syntax error"):
        harness.write_app(source)
        start_usec = time.monotonic_ns() // 1000
        pool.send_signal(signal.SIGHUP)
        assert start_usec <= int(systemd.wait_for_message("RELOADING")["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        systemd.wait_for_message("READY")

    harness.write_app("block_until_released('import')")
    pool.send_signal(signal.SIGHUP)
    harness.wait_for_marker("import")
    assert systemd.terminate_and_wait(pool) == 0
    assert systemd.read_states() == ["READY", *["RELOADING", "READY"] * 2, "RELOADING", "STOPPING"]


def test_a_reload_of_invalid_toml_is_acknowledged_once(harness, systemd):
    pool = start_toml_pool(harness, 'commands.bot.argv = ["sleep", "1000"]', env=systemd.env)
    systemd.wait_for_message("READY")
    harness.write_file(TOML, "invalid =")
    pool.send_signal(signal.SIGHUP)
    pool.wait_for_log("the reload failed")
    assert systemd.terminate_and_wait(pool) == 0
    assert systemd.read_states() == ["READY", "RELOADING", "READY", "STOPPING"]


def test_a_standby_is_ready_and_acknowledges_a_reload(harness, systemd):
    harness.write_app(COUNTER)
    active_pool = harness.start_pool()
    standby = harness.launch_pool(env=systemd.env)
    assert systemd.wait_for_message("READY")["STATUS"].startswith("standby")
    standby.send_signal(signal.SIGHUP)
    systemd.wait_for_message("RELOADING")
    systemd.wait_for_message("READY")
    assert active_pool.terminate_and_wait() == 0
    standby.wait_for_log("reloaded")


def test_a_stop_extends_the_timeout_while_a_child_is_within_its_budget(harness, systemd):
    harness.write_app(make_slow_stream("budget=600"))
    pool = harness.start_pool(env=systemd.env)
    harness.wait_for_marker("step")
    pool.terminate()
    first_message, second_message = (
        systemd.wait_for_message("STOPPING"),
        systemd.wait_for_message("EXTEND_TIMEOUT_USEC"),
    )
    assert 560e6 < int(second_message["EXTEND_TIMEOUT_USEC"]) < int(first_message["EXTEND_TIMEOUT_USEC"]) <= 605e6
    assert "waiting for stream:slow" in first_message["STATUS"]

    harness.run_cli("stop", "--budget", "0.05", code=3)
    assert "EXTEND_TIMEOUT_USEC" not in systemd.wait_for_message("STATUS", "left running: stream:slow")
    harness.release_marker("step")
    assert pool.wait_for_exit() == 3


def test_a_child_with_no_budget_does_not_extend_the_timeout_and_watchdog_pings_continue(harness, systemd):
    harness.write_app(make_slow_stream())
    pool = harness.launch_pool(env={**systemd.env, "WATCHDOG_USEC": "200000"})
    systemd.wait_for_message("WATCHDOG")
    harness.wait_for_marker("step")
    pool.terminate()
    systemd.wait_for_message("STOPPING")
    assert "no budget" in systemd.wait_for_message("STATUS")["STATUS"]
    systemd.wait_for_message("WATCHDOG")
    harness.release_marker("step")
    assert pool.wait_for_exit() == 0
    assert not any("EXTEND_TIMEOUT_USEC" in message for message in systemd.read_messages())


def test_an_abstract_socket_works_and_the_watchdog_of_another_pid_is_ignored(harness):
    harness.write_app(COUNTER)
    systemd = FakeNotifySocket(f"@drainpool-test-{os.urandom(8).hex()}")
    with systemd.socket:
        pool = harness.launch_pool(env={**systemd.env, "WATCHDOG_USEC": "1000", "WATCHDOG_PID": str(os.getpid())})
        systemd.wait_for_message("READY")
        assert pool.terminate_and_wait() == 0
        assert not any("WATCHDOG" in message for message in systemd.read_messages())


def test_a_full_socket_delays_notifications_and_not_the_pool(harness, systemd):
    harness.write_app(COUNTER)
    with suppress(BlockingIOError):
        while True:  # Use a new socket each time, or the sender's buffer would fill before the receiver's queue.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"OTHER=1", socket.MSG_DONTWAIT, systemd.path)
    pool = harness.start_pool(env={**systemd.env, "WATCHDOG_USEC": "2000"})
    wait_until(lambda: (harness.client.state("counter") or 0) > 3)
    systemd.wait_for_message("READY")
    assert pool.terminate_and_wait() == 0  # The socket's queue fills again during the stop.


def test_a_missing_socket_causes_one_warning(harness):
    harness.write_app(COUNTER)
    pool = harness.start_pool(env={"NOTIFY_SOCKET": str(harness.directory / "missing"), "WATCHDOG_USEC": "soon"})
    assert pool.terminate_and_wait() == 0
    assert pool.log.count("cannot notify systemd") == 1


def test_children_inherit_neither_the_socket_nor_the_token(harness, systemd):
    harness.write_app("""
        app.command("program", ["sh", "-c", "env > program.env; echo >> $MARKER_DIRECTORY/up; exec sleep 1000"])

        @app.stream
        def function(run):
            with open("function.env", "w") as file:
                print(dict(os.environ), file=file)
            write_marker("up")
            run.sleep(1000)
    """)
    env = {**systemd.env, **TOKEN_ENV, "WATCHDOG_USEC": "30000000", "WATCHDOG_PID": str(os.getpid())}
    pool = harness.start_pool(env=env)
    harness.wait_for_marker("up", 2)
    child_environments = [(harness.directory / name).read_text() for name in ("program.env", "function.env")]
    for environment in (*child_environments, pool.wait_for_fork_server().environ(), pool.wait_for_guardian().environ()):
        assert "MARKER_DIRECTORY" in environment
        assert not [name for name in env if name in environment]
