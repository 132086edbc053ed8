"""The interfaces that `Client` uses to reach pools and to follow runs."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from pool.client.connection import ControlConnection
from pool.client.store_access import StoreAccess
from pool.client.waiting import call_until_drained
from pool.core.protocol import AnyMessage, Closing, Submit


class Subscription(Protocol):
    """The notices about one run: `Changed`, `Progress`, and `Closing` once its pool has stopped."""

    def submit_ephemeral(self, request: Submit) -> None:
        """Submit the subscribed run as a call or an operation. A call is cancelled when the subscription ends."""

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        """Wait up to `timeout` seconds for notices. The result can be empty, even before the timeout."""

    def flush_notices(self) -> list[AnyMessage]:
        """Return the notices that have been sent so far, without waiting for new ones."""


class Transport(ABC):
    """A route to the pools on the store of `access`: to the one named `host`, if that is not None."""

    def __init__(self, access: StoreAccess, host: str | None) -> None:
        self.access = access
        self.host = host

    @abstractmethod
    def send_request(self, request: AnyMessage, *, create: bool = False) -> Any:
        """Commit `request` to the store, with or without a running pool. With `create`, create a missing store."""

    @abstractmethod
    def subscribe(self, name: str, *, include_output: bool) -> AbstractContextManager[Subscription]:
        """Follow the status of the run `name`, and with `include_output` also its entries and progress.

        Subscribe before reading the store, or a change between the two is missed.
        """

    @abstractmethod
    def broadcast(self, request: AnyMessage, *, all_hosts: bool = True, is_drainable: bool = False) -> Any:
        """Send `request` to the pool on `host`, or else to every live pool, and return their combined reply.

        Raises `UsageError` if that would be several pools, unless `all_hosts`. With `is_drainable`, a drain of the
        calling run ends the wait for the reply.
        """

    @abstractmethod
    def connect(self) -> ControlConnection | None:
        """Connect to the parent that this transport's requests go through, if it has one and that one listens."""

    def connect_to_local_pool(self) -> ControlConnection | None:
        """Connect to the pool on this machine, for a request that is never broadcast."""
        return self.connect()

    def close(self) -> None:
        """Close all connections. A later call reopens them."""
        self.access.close()


class DrainableSubscription:
    """Wraps `subscription` so that its waits go through `call_until_drained`, which gets the other arguments."""

    def __init__(
        self, subscription: Subscription, awaited_name: str | None = None, can_finish: Callable[[], bool] | None = None
    ) -> None:
        self.submit_ephemeral = subscription.submit_ephemeral
        self.flush_notices = subscription.flush_notices
        self._subscription = subscription
        self._awaited_name = awaited_name
        self._can_finish = can_finish

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        return call_until_drained(
            lambda: self._subscription.wait_for_notices(timeout), self._awaited_name, self._can_finish
        )


def iterate_notices(subscription: Subscription, timeout: float | None = None) -> Iterator[list[AnyMessage]]:
    """Yield an empty list at once, then each batch of notices up to and including the one with `Closing`.

    Raises `TimeoutError` after `timeout` seconds in total.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    notices: list[AnyMessage] = []
    while True:
        yield notices
        if any(isinstance(notice, Closing) for notice in notices):
            return
        remaining_seconds = None if deadline is None else deadline - time.monotonic()
        if remaining_seconds is not None and remaining_seconds <= 0:
            raise TimeoutError
        notices = subscription.wait_for_notices(remaining_seconds)
