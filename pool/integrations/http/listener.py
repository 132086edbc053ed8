"""The listening socket, and its handover from a draining pool to its successor.

SO_REUSEPORT would distribute requests between the two pools, pre-stop requests included, so the successor waits
instead. To distinguish a predecessor from an unrelated process on the port, each pool also binds a marker: an abstract
socket named after its store and address. It is in the port's network namespace, and closes when the process exits.
"""

import errno
import re
import socket
import time
import zlib
from contextlib import suppress
from typing import Any

from pool.errors import UsageError
from pool.integrations.http import limits

_RELEASE_TIMEOUT = 2.0
_RETRY_INTERVAL = 0.005
_REMEDIES = {
    errno.EADDRINUSE: "stop what listens there, or choose another port",
    errno.EACCES: "choose a port above 1023",
}


class ListenAddress:
    """The HOST:PORT `text`, resolved, for a pool on `store`. Raises `UsageError` if it is invalid."""

    def __init__(self, text: str, store: str) -> None:
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
        if not match or int(match[3]) > 65535:
            raise UsageError(f"--http takes HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::]:8080, not {text!r}")
        self._text = text
        self._store = store
        self._marker = socket.socket(socket.AF_UNIX)
        try:
            candidates = socket.getaddrinfo(match[1] or match[2], int(match[3]), type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise self._build_error(error) from None
        # IPv4 is preferred because most clients resolve "localhost" to 127.0.0.1.
        chosen = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
        self._address_family: int = chosen[0]
        self._address: tuple[Any, ...] = chosen[4]

    @property
    def _marker_name(self) -> str:
        return f"\0drainpool-http-{zlib.crc32(ascii((self._store, self._address[:2])).encode()):08x}"

    def try_listen(self) -> socket.socket | None:
        """Return a listening socket, or None if another pool on the same store has the address."""
        if self._address[1]:
            return self._create_listener(timeout=10 * _RETRY_INTERVAL) if self._try_bind_marker() else None
        listener = self._create_listener(timeout=0)
        self._address = listener.getsockname()  # The port was 0, so the kernel has chosen one.
        self._try_bind_marker()
        return listener

    def listen_after_predecessor(self) -> socket.socket:
        """Block until the pool that has the address has exited, and return a listening socket."""
        while not self._try_bind_marker():
            with socket.socket(socket.AF_UNIX) as watcher, suppress(ConnectionError):
                watcher.connect(self._marker_name)
                watcher.recv(1)  # The connection is never accepted, so it is reset when the marker closes.
        return self._create_listener(_RELEASE_TIMEOUT)

    def _try_bind_marker(self) -> bool:
        try:
            self._marker.bind(self._marker_name)
        except OSError as error:
            if _is_in_use(error):
                return False
            raise self._build_error(error) from None
        self._marker.listen()
        return True

    def _create_listener(self, timeout: float) -> socket.socket:
        """Listen, retrying for `timeout` seconds: a predecessor may release its marker before its port."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                listener = socket.create_server(
                    self._address, family=self._address_family, dualstack_ipv6=self._address[0] == "::"
                )
                break
            except (OSError, ValueError) as error:
                if not _is_in_use(error) or time.monotonic() > deadline:
                    raise self._build_error(error) from None
            time.sleep(_RETRY_INTERVAL)
        # Accepted connections inherit the option, so the kernel disconnects any client that has stopped reading.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(limits.CLIENT_TIMEOUT * 1000))
        return listener

    def _build_error(self, error: OSError | ValueError) -> UsageError:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        remedy = _REMEDIES.get(getattr(error, "errno", 0), "name an address of this machine, such as 127.0.0.1")
        return UsageError(f"cannot serve HTTP on {self._text}: {cause}; {remedy}")


def _is_in_use(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EADDRINUSE
