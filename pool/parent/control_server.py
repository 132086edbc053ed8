"""The control socket. A client's request goes to the store, to a subscription, or to `Supervisor.handle_request`."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipc import sockets
from ipc.channel import Channel
from ipc.frames import FrameError
from ipc.futures import Future
from pool.core import protocol
from pool.core.protocol import AnyMessage, Changed, Closing, Failure, Progress, Reply, RunCommandRequest, encode_message
from pool.core.roles import ROLES
from pool.core.statuses import RunCommand
from pool.errors import STOPPING, Refused, StoreError, UsageError
from pool.parent.children.manager import ChildManager
from pool.parent.decoding import decode_checked_message
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.state import Phase, PoolState
from pool.process.lock import get_file_identity, get_socket_path

_MAX_BACKLOG_BYTES = 4 * 1024 * 1024
_ACCEPT_RETRY_INTERVAL = 0.1
_NEW_WORK_REQUESTS = (protocol.Message, protocol.Submit, protocol.Kick)
_STORE_REQUESTS = (*_NEW_WORK_REQUESTS, protocol.Resume, protocol.Prune, RunCommandRequest)


class ControlServer:
    """Accepts clients on the Unix socket beside the lock."""

    def __init__(
        self,
        state: PoolState,
        logger: PoolLogger,
        children: ChildManager,
        handle_request: Callable[[AnyMessage], Future[Any]],
    ) -> None:
        """`handle_request` gets the requests that are about the pool itself."""
        self.has_pinned_runs = False  # a client has submitted a call or an operation for this host
        self._state = state
        self._logger = logger
        self._children = children
        self._handle_request = handle_request
        self._loop = children.loop
        self._connections: set[_ClientConnection] = set()
        self._is_listening = False

    def start_listening(self, directory: str, *, has_pinned_runs: bool = False) -> None:
        """Listen in `directory`. `has_pinned_runs` means that an earlier process may have taken calls for this host."""
        self.has_pinned_runs = has_pinned_runs
        self._path = get_socket_path(directory)
        try:
            self._socket = sockets.listen_unix(self._path)
            self._socket_identity = get_file_identity(self._path)
        except OSError as error:
            raise StoreError(f"cannot make a socket in {directory}: {error.strerror}") from None
        self._is_listening = True
        self._watch_socket()

    def stop_listening(self) -> None:
        """Remove the socket. Clients that have already connected are still served."""
        if self._is_listening:
            self._is_listening = False
            with suppress(OSError):
                if (
                    get_file_identity(self._path) == self._socket_identity
                ):  # In a replaced directory it is another pool's.
                    os.unlink(self._path)
            self._accept_clients()
            self._loop.close_fd(self._socket.detach())

    def send_closing_notices(self) -> None:
        for connection in self._connections:
            self._send_closing_notice(connection)

    def _send_closing_notice(self, connection: "_ClientConnection") -> None:
        """Notify `connection` that this pool will do no more for it, unless all that it follows are leftovers."""
        runs = self._children.runs
        if not runs or any(name not in runs for name in connection.subscribed_names):
            connection.send_message(Closing())

    def _watch_socket(self) -> None:
        if self._is_listening:
            self._loop.watch_fd(self._socket.fileno(), self._accept_clients)

    def _accept_clients(self) -> None:
        try:
            while True:
                self._add_connection(self._socket.accept()[0].detach())
        except BlockingIOError:
            pass
        except OSError as error:  # With no descriptors left the socket stays readable, and the loop would spin.
            self._logger.warning(POOL_LOG_NAME, f"a client has to wait: {error.strerror}")
            self._loop.watch_fd(self._socket.fileno(), self._accept_clients, events=0)
            self._loop.call_later(_ACCEPT_RETRY_INTERVAL, self._watch_socket)

    def _add_connection(self, fd: int) -> None:
        def on_frame(message_id: int, request_number: int, body: bytes) -> None:
            self._on_request(connection, message_id, request_number, body)

        def on_close(_: FrameError | None) -> None:
            self._remove_connection(connection)

        connection = _ClientConnection(Channel(self._loop, fd, on_frame, on_close))
        self._connections.add(connection)

    def _remove_connection(self, connection: "_ClientConnection") -> None:
        self._connections.discard(connection)
        subscriptions = self._children.subscriptions
        for name in connection.subscribed_names:
            subscriptions.changes.remove_listener(name, connection.forward_notice)
            subscriptions.output.remove_listener(name, connection.forward_notice)
        for name in connection.call_names:
            self._submit_write(RunCommandRequest(name, RunCommand.CANCEL, "its caller has gone"))

    def _on_request(self, connection: "_ClientConnection", message_id: int, request_number: int, body: bytes) -> None:
        try:
            request = decode_checked_message(message_id, body)
        except FrameError as error:
            cause = f"the pool, with protocol version {protocol.PROTOCOL_VERSION}, cannot read {error}"
            mismatch = UsageError(f"{cause}; use the same version of drainpool for the pool and its clients")
            connection.send_message(Failure.from_error(mismatch), request_number)
            raise
        self._dispatch_request(connection, request).add_callbacks(
            lambda result: connection.send_message(Reply(result), request_number),
            lambda error: connection.send_message(Failure.from_error(error), request_number),
        )
        if isinstance(request, protocol.Subscribe) and self._state.phase in (Phase.LEFTOVERS, Phase.CLOSING):
            self._send_closing_notice(connection)

    def _dispatch_request(self, connection: "_ClientConnection", request: AnyMessage) -> Future[Any]:
        if isinstance(request, _NEW_WORK_REQUESTS) and self._state.rejection_reason:
            return Future.from_error(self._state.make_rejection_error())
        if isinstance(request, protocol.Submit) and (role := ROLES[request.kind]).is_ephemeral:
            self.has_pinned_runs = True
            if role.ends_with_caller:
                connection.call_names += [job.id for job in request.jobs]
            return self._submit_write(request._replace(pin=self._state.host.id))
        if isinstance(request, _STORE_REQUESTS):
            return self._submit_write(request)
        if isinstance(request, protocol.Subscribe):
            subscriptions = self._children.subscriptions
            connection.subscribed_names.add(request.name)
            subscriptions.changes.add_listener(request.name, connection.forward_notice)
            if request.output:
                subscriptions.output.add_listener(request.name, connection.forward_notice)
            return Future.from_result(None)
        return self._handle_request(request)

    def _submit_write(self, request: AnyMessage) -> Future[Any]:
        if self._state.phase is Phase.CLOSING:
            return Future.from_error(Refused(STOPPING))
        return self._children.writer.submit_write(request)


class _ClientConnection:
    def __init__(self, channel: Channel) -> None:
        self.subscribed_names: set[str] = set()
        self.call_names: list[str] = []  # cancelled when the client disconnects
        self._channel = channel

    def send_message(self, message: AnyMessage, request_number: int = 0) -> None:
        self._channel.send_frame(encode_message(message, request_number))

    def forward_notice(self, progress: Progress | None) -> None:
        """Send `progress`, or `Changed` for None.

        A client that does not read misses only progress, since any later `Changed` makes it read the store again.
        """
        if len(self._channel.send_buffer) < _MAX_BACKLOG_BYTES:
            self.send_message(progress or Changed())
        elif not self._channel.send_buffer.endswith(encode_message(Changed())):
            self.send_message(Changed())
