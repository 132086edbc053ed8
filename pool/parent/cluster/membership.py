"""Acts on the events of the lease, and exchanges notifications and progress with other machines."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ipc.futures import Future
from pool.core.protocol import AnyMessage, Failure, Progress, Reply
from pool.errors import DrainpoolError
from pool.parent.children.manager import ChildManager
from pool.parent.cluster.lease import DRAIN_THRESHOLD, Lease
from pool.parent.cluster.outage_monitor import OutageMonitor
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.scheduler import Scheduler
from pool.parent.state import Phase, PoolState
from pool.store.address import StoreAddress
from pool.store.database import Database
from pool.store.operations import hosts, pool_commands
from pool.store.operations.queue import CALLER_LEASE
from pool.store.transaction import HOSTS_NOTICE, WATCH_NOTICE_PREFIX

_LEASE_LOST_REASON = "lease-lost"


@dataclass(kw_only=True)
class ClusterMembership:
    """`on_notices` gets the names that have changed in the store, or None if anything may have."""

    logger: PoolLogger
    options: PoolOptions
    address: StoreAddress
    state: PoolState
    children: ChildManager
    scheduler: Scheduler
    handle_request: Callable[[AnyMessage], Future[Any]]
    on_notices: Callable[[set[str] | None], None]
    on_failure: Callable[[DrainpoolError], None]

    def __post_init__(self) -> None:
        self._loop, self._writer = self.children.loop, self.children.writer
        self._database: Database | None = None
        self._has_started = False
        self._has_logged_loss = False
        self._watch_deadlines: dict[str, float] = {}  # until when each run's progress goes to other machines
        self.outage_monitor = OutageMonitor(
            logger=self.logger,
            options=self.options,
            address=self.address,
            state=self.state,
            children=self.children,
            is_lease_expired=lambda: self._lease.is_expired,
        )
        self._lease: Lease = Lease(
            loop=self._loop,
            state=self.state,
            writer=self._writer,
            duration=self.options.lease,
            on_expiring=self._on_lease_expiring,
            on_expired=self.outage_monitor.probe_if_expired,
            on_lost=self._on_lease_lost,
            on_renewed=self._on_lease_renewed,
            on_command=self._on_pool_command,
        )
        self.state.add_listener(self.outage_monitor.probe_if_expired)
        self.children.publish_progress = self._publish_progress
        self.scheduler.on_watched_run = self._extend_watch

    def attach_database(self, database: Database) -> None:
        """Make `database` reconnect after any outage. Call it on the writer's thread."""
        self._database = database
        on_change = self.outage_monitor.on_connection_change
        database.enable_reconnect(
            self.options.lease, lambda cause: self._loop.call_soon_threadsafe(partial(on_change, cause))
        )

    def start_membership(self) -> None:
        """Begin to renew the lease and to listen, now that the host is registered."""
        from pool.store.postgres.notifications import NotificationListener, Notifications

        def forward_notifications(notifications: Notifications | None) -> None:
            callback = partial(self._on_notifications, *notifications) if notifications else self._on_listener_connected
            self._loop.call_soon_threadsafe(callback)

        if self._has_started:
            self._lease.request_renewal()
            return
        self._has_started = True
        NotificationListener(
            self.address, forward_notifications, lambda: self._database.pid if self._database else None
        )
        self._lease.start_renewing()

    # Notifications

    def _on_listener_connected(self) -> None:
        self._lease.request_renewal()
        self.on_notices(None)

    def _on_notifications(self, notices: set[str], progress_values: list[tuple[str, str]]) -> None:
        if HOSTS_NOTICE in notices:
            self._lease.request_renewal()
        for notice in notices:
            if notice.startswith(WATCH_NOTICE_PREFIX):
                self._extend_watch(notice.removeprefix(WATCH_NOTICE_PREFIX))
        for name, value in progress_values:
            self.children.subscriptions.output.notify_listeners([name], Progress(name, value))
        self.on_notices(notices)

    def _extend_watch(self, name: str) -> None:
        self._watch_deadlines[name] = time.monotonic() + CALLER_LEASE

    def _publish_progress(self, progress: Progress) -> None:
        is_watched = self._watch_deadlines.get(progress.name, 0) > time.monotonic()
        if is_watched and not self.outage_monitor.is_disconnected:
            self._writer.submit_write(lambda transaction: transaction.db.publish_progress(*progress))

    def _on_pool_command(self, command_id: int, request: AnyMessage) -> None:
        def save_response(response: Reply | Failure) -> None:
            if self.state.phase is not Phase.CLOSING:  # Otherwise the host's unregistration is the response.
                self._writer.submit_write(lambda tx: pool_commands.save_response(tx, command_id, response))

        self.handle_request(request).add_callbacks(
            lambda result: save_response(Reply(result)), lambda error: save_response(Failure.from_error(error))
        )
        self.scheduler.request_scheduling()

    # Events of the lease

    def _on_lease_renewed(self, is_recent: bool) -> None:
        now = time.monotonic()
        self._watch_deadlines = {name: deadline for name, deadline in self._watch_deadlines.items() if deadline > now}
        self._has_logged_loss = False
        if is_recent and not self.state.is_lease_valid:
            suffix = "" if self.state.rejection_reason else "; taking work again"
            self.logger.info(POOL_LOG_NAME, f"the lease is renewed{suffix}")
            self.state.set_lease_valid(True)
            self.scheduler.request_scheduling()

    def _on_lease_expiring(self) -> None:
        if self.state.is_lease_valid and self.state.phase is not Phase.CLOSING:
            seconds = self.options.lease * DRAIN_THRESHOLD
            self.logger.warning(
                POOL_LOG_NAME, f"the lease has not been renewed for {seconds:g}s: draining before it ends"
            )
            self.state.set_lease_valid(False)
            for run in list(self.children.runs.values()):
                if not run.role.is_per_host:  # No other host will take those over.
                    self.children.drain_run(run, _LEASE_LOST_REASON)

    def _on_lease_lost(self) -> None:
        if not self._has_logged_loss:
            self._has_logged_loss = True
            self.logger.warning(
                POOL_LOG_NAME,
                "the lease ran out, and other hosts have taken this one's work; what its children write is rejected",
            )
        self.state.set_lease_valid(False)
        for run in list(self.children.runs.values()):
            self.children.drain_run(run, _LEASE_LOST_REASON)
            if not run.role.is_executable:
                run.cancel_step(_LEASE_LOST_REASON)  # Nothing that its step does can be committed now.
        if not self.state.stop_reason:
            registration = self._writer.submit_write(partial(hosts.register_host, host=self.state.host))
            registration.add_callbacks(on_error=self.on_failure)
            self._lease.request_renewal()
