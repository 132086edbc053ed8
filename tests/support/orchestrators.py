"""Substitutes for systemd and for a container runtime."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress

import pytest

from tests.support.polling import WAIT_TIMEOUT, wait_until


class FakeNotifySocket:
    """Receives a service's sd_notify messages at `address`."""

    def __init__(self, address):
        self.env = {"NOTIFY_SOCKET": address}
        self.path = "\0" + address[1:] if address.startswith("@") else address
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(self.path)
        self.messages = []

    def wait_for_message(self, key, containing=""):
        """Return the next message that has the field `key` with `containing` in its value."""
        self.socket.settimeout(WAIT_TIMEOUT)
        while key not in (message := self._receive_message()) or containing not in message[key]:
            pass
        return message

    def read_messages(self):
        """Read the queued messages, and return every message received so far."""
        self.socket.settimeout(0)
        with suppress(BlockingIOError):
            while True:
                self._receive_message()
        return self.messages

    def terminate_and_wait(self, pool):
        """Send SIGTERM to `pool` and return its exit code. Keep reading, since the socket queues only ten messages."""
        self.read_messages()
        pool.terminate()
        wait_until(lambda: self.read_messages() and pool.poll() is not None, "the pool to exit")
        return pool.returncode

    def read_states(self):
        return [key for message in self.read_messages() for key in message if key in ("READY", "RELOADING", "STOPPING")]

    def _receive_message(self):
        data = self.socket.recv(65536)
        assert len(data) <= 4096, f"systemd would drop a message of {len(data)} bytes"
        self.messages.append(dict(line.split("=", 1) for line in data.decode().split("\n")))
        return self.messages[-1]


@pytest.fixture
def systemd():
    with tempfile.TemporaryDirectory() as directory:  # `tmp_path` can be too long for a socket address.
        notify_socket = FakeNotifySocket(f"{directory}/notify")
        with notify_socket.socket:
            yield notify_socket


@pytest.fixture(scope="session")
def container_argv():
    """Return an argv prefix that runs a command as PID 1 in new PID and mount namespaces."""
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare`, and permission to create user and PID namespaces")
    return command
