"""A proxy's idle connection stays open."""

from contextlib import suppress

from pool.integrations.http import limits
from tests.support.http import read_to_end
from tests.support.polling import wait_until
from tests.support.streams import COUNTER

ENVOY_IDLE_TIMEOUT = 3600
REQUEST = b"GET /livez HTTP/1.1\r\nHost: test\r\n\r\n"


def test_an_idle_connection_outlasts_the_timeout_for_slow_clients(harness, start_http_pool):
    assert limits.KEEP_ALIVE_TIMEOUT > ENVOY_IDLE_TIMEOUT
    harness.write_app(COUNTER)
    api = start_http_pool(CLIENT_TIMEOUT=1)

    def open_used_connection():
        with suppress(ConnectionError):  # On a busy machine this client may itself exceed the timeout.
            return b"alive" in (sock := api.open_socket(REQUEST)).recv(4096) and sock

    proxy_socket = wait_until(open_used_connection)
    assert read_to_end(api.open_socket()) == ""  # CLIENT_TIMEOUT has elapsed since the proxy's request
    proxy_socket.sendall(REQUEST)
    assert b" 200 " in proxy_socket.recv(4096)
