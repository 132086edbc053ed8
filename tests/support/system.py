"""Installed programs, ports and processes of the machine that runs the tests."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from pool.process.constants import STACK_FD, STACK_SIGNAL
from tests.support.polling import wait_until


def require_program(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def reserve_port():
    """Return a port in TIME_WAIT: for a minute the kernel does not assign it, but a server can bind it explicitly."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def sample_stack(pid, expected):
    """Make `pid` dump its stack, and wait until the dump contains `expected`.

    A stop requests the dump just before the budget expires, which can be too late on a busy machine.
    """
    os.kill(pid, STACK_SIGNAL)
    wait_until(lambda: expected in Path(f"/proc/{pid}/fd/{STACK_FD}").read_text(), f"the stack of {pid}")
