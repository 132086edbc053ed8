"""Servers: each form of the `ready` probe, startup failures, and restarts."""

import signal
import socket
import sys

import psutil
import pytest

from tests.support.executables import launch_toml_pool, start_toml_pool, write_script
from tests.support.polling import wait_until
from tests.support.system import reserve_port

SERVER_SOURCE = """
    import sys
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from markers import block_until_released, has_marker, write_marker

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_ready = has_marker("ready")
            write_marker("requests", self.path)
            self.send_error(406 if is_ready else 503)

    block_until_released("server")
    write_marker("listening")
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
CONSUMER_CONFIG = '\n[commands.consumer]\nargv = ["./consumer.sh"]\n'


@pytest.mark.parametrize(
    "ready_format", ["{port}", '"127.0.0.1:{port}"', '"http://127.0.0.1:{port}/mcp?a=1"', '["./probe.sh"]']
)
def test_streams_start_after_the_server_is_ready(harness, ready_format):
    port = reserve_port()
    harness.write_file("server.py", SERVER_SOURCE)
    write_script(harness, "probe.sh", '[ -e "$MARKER_DIRECTORY/listening" ]')
    write_script(harness, "consumer.sh", 'write_marker consumer "$(ls -m "$MARKER_DIRECTORY")"; idle')
    ready = ready_format.format(port=port)
    pool = launch_toml_pool(
        harness,
        f'[servers.tools]\nargv = ["{sys.executable}", "server.py", "{port}"]\nready = {ready}{CONSUMER_CONFIG}',
    )
    harness.wait_for_marker("server")
    assert harness.get_run_status("consumer")["status"] == "queued"
    harness.release_marker("server")
    if "http" in ready_format:
        assert harness.wait_for_marker("requests", 2)[0] == "/mcp?a=1"
        assert harness.get_run_status("consumer")["status"] == "queued"
        harness.write_marker("ready")
    assert "listening" in "".join(harness.wait_for_marker("consumer"))
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:consumer": "drained", "server:tools": "drained"}


@pytest.mark.parametrize(
    ("body", "settings", "expected_error"),
    [
        ("idle", "ready = {port}\nready_timeout = 0.1", "Connection refused"),
        ("idle", 'ready = ["sleep", "1000"]\nready_timeout = 0.1', "'sleep' did not return"),
        ("exit 0", "ready = {port}", "exit code 0 before it was ready"),
        ("setsid sleep 1000 & exit 4", "ready = {port}", "exit code 4 before it was ready"),
        ("trap '' TERM; idle", "ready = {port}\nready_timeout = 0.2\nbudget = 0.1\nkill = true", "not ready after"),
    ],
    ids=["closed port", "probe hangs", "exits", "leaves a subprocess", "ignores the signal"],
)
def test_a_server_that_never_becomes_ready_fails_startup(harness, body, settings, expected_error):
    write_script(harness, "server.sh", body)
    write_script(harness, "consumer.sh", "write_marker consumer")
    pool = launch_toml_pool(
        harness, '[servers.tools]\nargv = ["./server.sh"]\n' + settings.format(port=reserve_port()) + CONSUMER_CONFIG
    )
    assert pool.wait_for_exit() == 1
    assert "server:tools failed" in pool.log and expected_error in pool.log
    assert not harness.read_marker("consumer")


def test_another_listener_on_the_ready_port_fails_startup(harness):
    write_script(harness, "consumer.sh", "write_marker consumer")
    with socket.create_server(("127.0.0.1", 0)) as other_listener:
        pool = launch_toml_pool(
            harness,
            f'[servers.tools]\nargv = ["sleep", "1000"]\nready = {other_listener.getsockname()[1]}{CONSUMER_CONFIG}',
        )
        assert pool.wait_for_exit() == 1
    assert "something else already answers on 127.0.0.1:" in pool.log and not harness.read_marker("consumer")


def test_a_killed_server_restarts_and_a_direct_sigterm_to_it_does_not_fail_the_stop(harness):
    write_script(harness, "server.sh", "write_marker server $$; exec sleep 1000")
    write_script(
        harness,
        "consumer.sh",
        "trap 'write_marker sigterm; until [ -e \"$MARKER_DIRECTORY/may_exit\" ]; do sleep 0.01; done; exit' TERM; "
        "write_marker started; idle",
    )
    pool = start_toml_pool(harness, '[servers.tools]\nargv = ["./server.sh"]' + CONSUMER_CONFIG)
    psutil.Process(int(harness.wait_for_marker("server")[0])).kill()
    restarted_server = psutil.Process(int(harness.wait_for_marker("server", 2)[1]))
    harness.wait_for_marker("started")
    pool.terminate()
    harness.wait_for_marker("sigterm")
    restarted_server.send_signal(signal.SIGTERM)
    wait_until(lambda: harness.get_run_status("tools")["pid"] is None, "the server to exit")
    harness.write_marker("may_exit")
    assert pool.wait_for_exit() == 0
