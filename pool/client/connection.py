"""One blocking connection to a pool's control socket."""

import socket
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ipc import sockets
from ipc.frames import READ_SIZE, FrameParser
from pool.client.cancellation import call_on_cancellation
from pool.client.waiting import call_until_drained
from pool.core.protocol import AnyMessage, Closing, decode_message, encode_message, unwrap_response
from pool.errors import Refused, StoreError
from pool.process.lock import get_socket_path

_REQUEST_NUMBER = 1  # Only one request is in flight at a time. Notices have the number 0.


class Hangup(Refused):
    """The pool closed the connection before it responded."""


class ControlConnection:
    """Sends requests to a pool's parent, and buffers the notices that arrive between the responses."""

    def __init__(self, connected_socket: socket.socket) -> None:
        self.has_received_closing = False  # A parent sends `Closing` before it disconnects, unless it is killed.
        self._socket = connected_socket
        self._parser = FrameParser()
        self._notices: deque[AnyMessage] = deque()
        self._responses: deque[Any] = deque()
        call_on_cancellation(self._shut_down_socket)

    @classmethod
    def open(cls, directory: str) -> Self | None:
        """Connect to the control socket in `directory`. Return None if no pool listens there."""
        try:
            connected_socket = sockets.connect_unix(get_socket_path(directory))
        except OSError as error:
            raise StoreError(
                f"cannot reach the pool in {directory}: {error.strerror}. It is private to its user"
            ) from None
        return cls(connected_socket) if connected_socket else None

    @property
    def peer_pid(self) -> int:
        """The pid of the pool's parent."""
        return sockets.get_peer_pid(self._socket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. A fork of this process may hold a copy of the socket, which `close` alone would leave open."""
        self._shut_down_socket()
        self._socket.close()

    def send_request(self, request: AnyMessage, timeout: float | None = None, *, is_drainable: bool = False) -> Any:
        """Send `request` and return its result. With `is_drainable`, a drain of the calling run ends the wait."""
        self._write_request(request)
        read_response = partial(self._read_response, timeout)
        return call_until_drained(read_response) if is_drainable else read_response()

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        """Return at least one notice, or none after `timeout` seconds. A disconnection is returned as `Closing`."""
        with suppress(TimeoutError, BlockingIOError):
            while not self._notices:
                if not self._read_messages(timeout):
                    self._notices.append(Closing())
        notices = list(self._notices)
        self._notices.clear()
        return notices

    def flush_notices(self, idempotent_request: AnyMessage) -> list[AnyMessage]:
        """Return every notice so far, including those still in the parent's send buffer.

        The response to `idempotent_request`, or else `Closing`, marks the end of that buffer.
        """
        self._write_request(idempotent_request)
        while not (self._responses or self.has_received_closing) and self._read_messages(None):
            pass
        self._responses.clear()
        return self.wait_for_notices(0)

    def _read_response(self, timeout: float | None) -> Any:
        while not self._responses:
            if not self._read_messages(timeout):
                raise Hangup("the pool went away before it answered; try again, with an id if it must happen once")
        return unwrap_response(self._responses.popleft())

    def _write_request(self, request: AnyMessage) -> None:
        with suppress(ConnectionError):  # The next read reports the disconnection.
            self._socket.sendall(encode_message(request, _REQUEST_NUMBER), socket.MSG_NOSIGNAL)

    def _read_messages(self, timeout: float | None) -> bool:
        """Read from the socket once, and return whether it is still connected."""
        self._socket.settimeout(timeout)
        try:
            data = self._socket.recv(READ_SIZE)
        except ConnectionError:
            return False
        for message_id, request_number, body in self._parser.feed_data(data):
            message = decode_message(message_id, body)
            self.has_received_closing |= isinstance(message, Closing)
            (self._responses if request_number else self._notices).append(message)
        return bool(data)

    def _shut_down_socket(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
