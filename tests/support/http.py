"""An HTTP client for a pool, and fixtures that start a pool with `--http`."""

import re
import socket
import sys
import textwrap
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import WAIT_TIMEOUT, wait_until

TOKEN = "test-token"
TOKEN_ENV = {"DRAINPOOL_TOKEN": TOKEN}


def launch_with_limits(harness, *arguments, env=(), patch="", **limits):
    """Start `drainpool run` with the HTTP `limits` overridden, after executing the source `patch`.

    Timeouts that a busy machine could exceed are raised unless `limits` sets them.
    """
    limits = {"EXIT_TIMEOUT": 1000, "SCRAPE_TIMEOUT": 1000, "HEARTBEAT_INTERVAL": 1000, **limits}
    program = f"""
import sys
from markers import block_until_released
from pool.integrations.http import limits
for name, value in {limits}.items():
    getattr(limits, name)  # Overriding a limit that does not exist would have no effect.
    setattr(limits, name, value)
{textwrap.dedent(patch)}
from pool.cli import main
del sys.argv[0]
main()
"""
    return harness.start_process(
        [sys.executable, "-c", program, DRAINPOOL_EXECUTABLE, "run", "app.py", *arguments], env=env
    )


class ApiClient(httpx.Client):
    """An authenticated client for the HTTP API of the process `pool`."""

    def __init__(self, pool):
        pool.wait_for_log("serving http://")
        self.pool = pool
        self.port = int(re.search(r"serving http://\S+:(\d+)", pool.log)[1])
        self.address = f"127.0.0.1:{self.port}"
        self._sockets = []
        super().__init__(
            base_url=f"http://{self.address}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=WAIT_TIMEOUT,
            trust_env=False,
            verify=False,  # No test uses TLS, and loading the certificates is slow.
        )

    def wait_for_state(self, state):
        def get_matching_response():
            with suppress(httpx.TransportError):  # The server may close an idle connection as it is reused.
                return (response := self.get("/readyz")).json()["status"] == state and response

        return wait_until(get_matching_response, state)

    def get_metrics(self):
        """Return each sample's value, keyed by its name and label values joined with spaces."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    def open_socket(self, data=b""):
        """Open a raw connection with a small receive buffer, and send `data`."""
        self._sockets.append(sock := socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.settimeout(WAIT_TIMEOUT)
        sock.connect(("127.0.0.1", self.port))
        sock.sendall(data)
        return sock

    def start_request(self, request_line, *headers, body=b""):
        """Send a request and return its socket, with the response unread."""
        head = [
            f"{request_line} HTTP/1.1",
            "Host: test",
            f"Authorization: Bearer {TOKEN}",
            "Connection: close",
            *headers,
        ]
        return self.open_socket("\r\n".join([*head, "", ""]).encode() + body)

    def close(self):
        for sock in self._sockets:
            sock.close()
        super().close()


def read_to_end(sock):
    data = b""
    with suppress(ConnectionResetError):
        while chunk := sock.recv(65536):
            data += chunk
    return data.decode()


@pytest.fixture
def connect_api():
    """Return a function that makes an `ApiClient` for a pool started with `--http`."""
    with ExitStack() as stack:
        yield lambda pool: stack.enter_context(closing(ApiClient(pool)))


@pytest.fixture
def start_http_pool(harness, connect_api):
    """Return a function that runs app.py with HTTP on a free port, waits for `state`, and returns an `ApiClient`."""

    def start_pool(*arguments, env=TOKEN_ENV, state="running", **limits):
        api = connect_api(launch_with_limits(harness, "--http", "127.0.0.1:0", *arguments, env=env, **limits))
        api.wait_for_state(state)
        return api

    return start_pool
