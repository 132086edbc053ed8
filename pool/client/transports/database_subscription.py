"""Follows a run on a shared store, whichever host executes it, through PostgreSQL's notifications."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from pool.client.cancellation import call_on_cancellation
from pool.client.store_access import StoreAccess
from pool.client.transports.base import Subscription
from pool.core.protocol import AnyMessage, Changed, Closing, Progress, RunCommandRequest, Submit
from pool.core.roles import ROLES
from pool.core.statuses import HostState, RunCommand
from pool.errors import DRAINING, Refused, StoreError
from pool.store import queries
from pool.store.address import StoreAddress
from pool.store.operations import hosts, queue
from pool.store.postgres.notifications import NotificationListener, Notifications
from pool.store.transaction import HOSTS_NOTICE, Transaction

_POLL_INTERVAL = queue.CALLER_LEASE / 5
_MAX_BUFFERED_PROGRESS = 10_000

NotificationCallback = Callable[[Notifications | None], None]  # None means that notifications may have been missed


class NotificationDispatcher:
    """Shares one listening connection between all of a client's subscriptions."""

    def __init__(self, address: StoreAddress) -> None:
        self.callbacks: set[NotificationCallback] = set()  # called on the listener's thread
        self.connected_event = threading.Event()
        self._listener = NotificationListener(address, self._dispatch_notifications)

    def close(self) -> None:
        self._listener.close()

    def _dispatch_notifications(self, notifications: Notifications | None) -> None:
        self.connected_event.set()
        for callback in self.callbacks.copy():
            callback(notifications)


class DatabaseSubscription:
    """A `Subscription` that follows the run `name` from host to host. It reports `Closing` when no host is left."""

    def __init__(
        self, access: StoreAccess, get_dispatcher: Callable[[], NotificationDispatcher], name: str, include_output: bool
    ) -> None:
        self._access = access
        self._get_dispatcher = get_dispatcher
        self._name = name
        self._includes_output = include_output
        self._is_caller = False  # it submitted a run that must end with its caller
        self._has_seen_live_host = False
        self._no_live_host_since: float | None = None
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL
        self._condition = threading.Condition()  # guards the attributes below
        self._progress: deque[Progress] = deque(maxlen=_MAX_BUFFERED_PROGRESS)
        self._has_run_changed = self._has_host_changed = self._is_closed = False

    def __enter__(self) -> Self:
        self._have_all_hosts_stopped()  # Query first, so that an unreachable store raises instead of blocking.
        self._dispatcher = self._get_dispatcher()
        if self._includes_output:
            self._dispatcher.connected_event.wait(_POLL_INTERVAL)  # Progress is not stored, so cannot be read later.
            _renew_watch(self._access, self._name)
        self._dispatcher.callbacks.add(self._on_notifications)
        call_on_cancellation(self._end_waits)
        return self

    def __exit__(self, *_: object) -> None:
        self._dispatcher.callbacks.discard(self._on_notifications)
        self._end_waits()  # After `Drained`, a thread is still in `wait_for_notices`.
        if self._is_caller:
            with suppress(StoreError):  # The run is then cancelled when its caller's lease expires.
                self._access.apply_write(RunCommandRequest(self._name, RunCommand.CANCEL, "its caller has gone"))

    def submit_ephemeral(self, request: Submit) -> None:
        """Submit a call or an operation for whichever host has capacity."""

        def submit_if_accepted(tx: Transaction) -> int:
            if not (host_states := set(queries.list_live_hosts(tx.db).values())):
                raise self._access.make_no_pool_error()
            if host_states == {HostState.DRAINING}:
                raise Refused(DRAINING)
            return queue.submit_jobs(tx, request)

        self._access.apply_write(submit_if_accepted)
        self._has_seen_live_host = True
        self._is_caller = ROLES[request.kind].ends_with_caller

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        seconds_until_poll = self._next_poll_time - time.monotonic()
        with self._condition:
            self._condition.wait_for(
                lambda: self._has_run_changed or self._progress or self._is_closed,
                seconds_until_poll if timeout is None else min(timeout, seconds_until_poll),
            )
            notices: list[AnyMessage] = list(self._progress)
            has_run_changed, has_host_changed = self._has_run_changed, self._has_host_changed
            self._progress.clear()
            self._has_run_changed = self._has_host_changed = False
        if time.monotonic() >= self._next_poll_time:  # A host that crashes sends no notification.
            self._next_poll_time = time.monotonic() + _POLL_INTERVAL
            has_run_changed = has_host_changed = True
            if self._includes_output or self._is_caller:
                _renew_watch(self._access, self._name)
        if self._is_closed or (has_host_changed and self._have_all_hosts_stopped()):
            return [*notices, Closing()]
        return [*notices, Changed()] if has_run_changed else notices

    def flush_notices(self) -> list[AnyMessage]:
        return self.wait_for_notices(0)

    def _on_notifications(self, notifications: Notifications | None) -> None:
        with self._condition:
            self._has_host_changed |= notifications is None or HOSTS_NOTICE in notifications.notices
            self._has_run_changed |= (
                self._has_host_changed or notifications is None or self._name in notifications.notices
            )
            if notifications and self._includes_output:
                self._progress.extend(
                    Progress(name, value) for name, value in notifications.progress if name == self._name
                )
            if self._has_run_changed or self._progress:
                self._condition.notify()

    def _end_waits(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _have_all_hosts_stopped(self) -> bool:
        """Return whether this subscription has seen a live host, and none is left."""
        live_hosts, has_registered_hosts = self._access.run_query(
            lambda db: (queries.list_live_hosts(db), queries.has_registered_hosts(db))
        )
        if live_hosts:
            self._has_seen_live_host, self._no_live_host_since = True, None
            return False
        # After a database outage every lease has expired, so a registered host gets time to renew its lease.
        self._no_live_host_since = self._no_live_host_since or time.monotonic()
        is_renewal_overdue = time.monotonic() - self._no_live_host_since > _POLL_INTERVAL / 2
        return self._has_seen_live_host and (not has_registered_hosts or is_renewal_overdue)


class RelayedSubscription:
    """Extends `local_subscription` to other hosts' output, which the local parent relays while `name` is watched."""

    def __init__(self, access: StoreAccess, name: str, local_subscription: Subscription) -> None:
        self.submit_ephemeral = local_subscription.submit_ephemeral
        self.flush_notices = local_subscription.flush_notices
        self._local_subscription = local_subscription
        self._renew_watch = partial(_renew_watch, access, name)
        self._renew_watch()
        self._next_renewal_time = time.monotonic() + _POLL_INTERVAL

    def wait_for_notices(self, timeout: float | None) -> list[AnyMessage]:
        if (seconds_until_renewal := self._next_renewal_time - time.monotonic()) > 0:
            return self._local_subscription.wait_for_notices(
                seconds_until_renewal if timeout is None else min(timeout, seconds_until_renewal)
            )
        self._renew_watch()
        self._next_renewal_time = time.monotonic() + _POLL_INTERVAL
        return [Changed()]


def _renew_watch(access: StoreAccess, name: str) -> None:
    """Record that a client follows the run `name`, so that its host publishes its output and keeps a call alive."""
    access.apply_write(partial(hosts.renew_watch, name=name))
