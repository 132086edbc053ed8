"""Reaches one pool on this machine through its control socket, and the store directly while no pool runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from pool.client.cancellation import CancellationToken, current_token
from pool.client.connection import ControlConnection
from pool.client.transports.base import Subscription, Transport
from pool.core.protocol import AnyMessage, Changed, Closing, Submit, Subscribe, Wake
from pool.errors import Refused

_CONNECT_INTERVAL = 0.05


class SocketTransport(Transport):
    """The transport for a SQLite store, which has at most one pool."""

    def connect(self) -> ControlConnection | None:
        return ControlConnection.open(self.access.address.get_host_directory(self.host or ""))

    def send_request(self, request: AnyMessage, *, create: bool = False) -> Any:
        if connection := self.connect():
            with connection:
                return connection.send_request(request)
        result = self.access.apply_write(request, create=create)
        if connection := self.connect():  # A pool has started since the first attempt, and may have missed the write.
            with connection, suppress(Refused):
                connection.send_request(Wake())
        return result

    @contextmanager
    def subscribe(self, name: str, *, include_output: bool) -> Iterator[Subscription]:
        # Fail before the caller submits a run whose result it cannot read, or its retry would create a duplicate.
        self.access.check_readable()
        with open_socket_subscription(self, Subscribe(name, include_output)) as subscription:
            yield subscription

    def broadcast(self, request: AnyMessage, *, all_hosts: bool = True, is_drainable: bool = False) -> Any:
        if (connection := self.connect()) is None:
            raise self.access.make_no_pool_error()
        with connection:
            return connection.send_request(request, is_drainable=is_drainable)


@contextmanager
def open_socket_subscription(transport: Transport, request: Subscribe) -> Iterator[Subscription]:
    """Send `request` to the parent that `transport` connects to, as soon as one listens."""
    with closing(_SocketSubscription(transport, request)) as subscription:
        subscription.try_connect()
        yield subscription


class _SocketSubscription:
    def __init__(self, transport: Transport, request: Subscribe) -> None:
        self._transport = transport
        self._request = request
        self._connection: ControlConnection | None = None

    def try_connect(self) -> None:
        if connection := self._transport.connect():
            self._connection = connection
            with suppress(Refused):
                connection.send_request(self._request)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def submit_ephemeral(self, request: Submit) -> None:
        if self._connection is None:
            raise self._transport.access.make_no_pool_error()
        self._connection.send_request(request)

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        if self._connection:
            return self._connection.wait_for_notices(timeout)
        # Nothing announces the start of a pool, so poll for its socket.
        token = current_token.get() or CancellationToken()
        if token.cancelled_event.wait(min(_CONNECT_INTERVAL, timeout or _CONNECT_INTERVAL)):
            return [Closing()]
        self.try_connect()
        return [Changed()]

    def flush_notices(self) -> list[AnyMessage]:
        return self._connection.flush_notices(self._request) if self._connection else []
