"""Listens on and connects to Unix sockets, at paths of any length."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def _open_short_address(path: str) -> Iterator[str]:
    """Yield an alias of `path` through a descriptor of its directory, since a socket address holds only 108 bytes."""
    directory, name = os.path.split(path)
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)


def listen_unix(path: str) -> socket.socket:
    """Listen at `path`, accessible only to this user. It replaces any socket there, so the caller must own `path`."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    sock = socket.socket(socket.AF_UNIX)
    with _open_short_address(path) as address:
        sock.bind(address)
    os.chmod(path, 0o600)
    sock.listen(socket.SOMAXCONN)
    sock.setblocking(False)
    return sock


def connect_unix(path: str) -> socket.socket | None:
    """Return a blocking socket connected to `path`, or None if no process is listening there."""
    if not hasattr(os, "O_PATH"):  # `listen_unix` works only on Linux
        return None
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(None)
    try:
        with _open_short_address(path) as address:
            sock.connect(address)
    except OSError as error:
        sock.close()
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
            return None
        raise
    return sock


def get_peer_pid(sock: socket.socket) -> int:
    """Return the pid of the process at the other end of `sock`."""
    pid: int = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    return pid
