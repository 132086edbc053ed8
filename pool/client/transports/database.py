"""Reaches pools on any machine through the PostgreSQL database that they share.

Subscriptions and broadcasts are imported on first use, because read-only commands such as `status` need neither.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pool.client.connection import ControlConnection
from pool.client.store_access import StoreAccess
from pool.client.transports.base import Subscription, Transport
from pool.client.transports.socket import open_socket_subscription
from pool.core.protocol import AnyMessage, Subscribe
from pool.errors import UsageError

if TYPE_CHECKING:
    from pool.client.transports.database_subscription import NotificationDispatcher


class DatabaseTransport(Transport):
    """The transport for a shared store when no `host` is named. No single parent represents the pools."""

    def __init__(self, access: StoreAccess, host: str | None) -> None:
        super().__init__(access, host)
        self._dispatchers_lock = threading.Lock()
        self._dispatchers: dict[int, NotificationDispatcher] = {}  # by pid, since a fork has no listener thread

    def connect(self) -> ControlConnection | None:
        return None

    def connect_to_local_pool(self) -> ControlConnection | None:
        with ExitStack() as stack:
            connections = {
                host: stack.enter_context(connection)
                for host in self.access.address.list_local_hosts()
                if (connection := self._connect_to_host(host))
            }
            if len(connections) > 1:
                raise UsageError(
                    f"this machine runs several pools on the store; add --host with one of {sorted(connections)}"
                )
            stack.pop_all()
        return next(iter(connections.values()), None)

    def send_request(self, request: AnyMessage, *, create: bool = False) -> Any:
        return self.access.apply_write(request, create=create)

    @contextmanager
    def subscribe(self, name: str, *, include_output: bool) -> Iterator[Subscription]:
        from pool.client.transports.database_subscription import DatabaseSubscription

        with DatabaseSubscription(self.access, self._get_dispatcher, name, include_output) as subscription:
            yield subscription

    def broadcast(self, request: AnyMessage, *, all_hosts: bool = True, is_drainable: bool = False) -> Any:
        from pool.client.transports.database_broadcast import broadcast_command

        return broadcast_command(
            self.access, self._get_dispatcher, request, self.host, all_hosts=all_hosts, is_drainable=is_drainable
        )

    def close(self) -> None:
        super().close()
        with self._dispatchers_lock:
            if dispatcher := self._dispatchers.pop(os.getpid(), None):
                dispatcher.close()

    def _connect_to_host(self, host: str) -> ControlConnection | None:
        return ControlConnection.open(self.access.address.get_host_directory(host))

    def _get_dispatcher(self) -> "NotificationDispatcher":
        from pool.client.transports.database_subscription import NotificationDispatcher

        with self._dispatchers_lock:
            if (pid := os.getpid()) not in self._dispatchers:
                self._dispatchers[pid] = NotificationDispatcher(self.access.address)
                weakref.finalize(self, self._dispatchers[pid].close)  # Its thread prevents its garbage collection.
            return self._dispatchers[pid]


class NamedHostTransport(DatabaseTransport):
    """The transport for a shared store when `host` is named.

    It uses that pool's control socket. If the socket is not on this machine, writes and broadcasts use the database.
    """

    def connect(self) -> ControlConnection | None:
        return self._connect_to_host(self.host or "")

    def connect_to_local_pool(self) -> ControlConnection | None:
        return self.connect()

    def send_request(self, request: AnyMessage, *, create: bool = False) -> Any:
        if (connection := self.connect()) is None:
            return super().send_request(request, create=create)
        with connection:
            return connection.send_request(request)

    @contextmanager
    def subscribe(self, name: str, *, include_output: bool) -> Iterator[Subscription]:
        with open_socket_subscription(self, Subscribe(name, include_output)) as subscription:
            if include_output:
                from pool.client.transports.database_subscription import RelayedSubscription

                yield RelayedSubscription(self.access, name, subscription)
            else:
                yield subscription

    def broadcast(self, request: AnyMessage, *, all_hosts: bool = True, is_drainable: bool = False) -> Any:
        if (connection := self.connect()) is None:
            return super().broadcast(request, all_hosts=all_hosts, is_drainable=is_drainable)
        with connection:
            return connection.send_request(request, is_drainable=is_drainable)
