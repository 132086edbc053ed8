"""Renewing this host's lease, and releasing the runs of hosts whose leases have expired."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ipc.event_loop import EventLoop, Timer
from ipc.futures import Future
from pool.core.protocol import AnyMessage
from pool.core.specs import NEVER
from pool.core.statuses import HostState
from pool.parent.coalesced_request import CoalescedRequest
from pool.parent.state import Phase, PoolState
from pool.parent.store_writer import StoreWriter
from pool.store.operations import hosts, pool_commands
from pool.store.operations.hosts import Host
from pool.store.transaction import Transaction

# Fractions of the lease's duration
_RENEWAL_INTERVAL = 1 / 5
DRAIN_THRESHOLD = 3 / 5

_REAP_DELAY = 0.02


class _Renewal(NamedTuple):
    requested_at: float  # on this machine's clock, and no later than the database began to count
    is_still_held: bool
    commands: list[tuple[int, AnyMessage]]  # requests for the whole pool, each with its id
    seconds_to_next_expiry: float  # of any host's lease


@dataclass(kw_only=True)
class Lease:
    """Keeps the times of a lease of `duration` seconds. What follows from them is up to the callbacks."""

    loop: EventLoop
    state: PoolState
    writer: StoreWriter
    duration: float
    on_expiring: Callable[[], None]  # it has not been renewed for `DRAIN_THRESHOLD` of `duration`
    on_expired: Callable[[], None]
    on_lost: Callable[[], None]  # another host has released this one's runs
    on_renewed: Callable[[bool], None]  # gets whether the renewal is more recent than `DRAIN_THRESHOLD`
    on_command: Callable[[int, AnyMessage], None]

    def __post_init__(self) -> None:
        self.is_expired = False
        self._renewal = CoalescedRequest(self.loop, self._submit_renewal, self._on_renewal, self._on_renewal_error)
        self._renewed_at = 0.0
        self._earliest_reap_at = 0.0
        self._published_state: HostState | None = None
        self._renewal_timer = Timer()
        self._deadline_timers: list[Timer] = []

    def start_renewing(self) -> None:
        """Count the lease from now, and renew it whenever it is due or the host's state changes."""
        self._set_deadlines(time.monotonic())
        self.state.add_listener(self._publish_state_change)
        self.request_renewal()

    def request_renewal(self) -> None:
        self._renewal.send_request()

    def _publish_state_change(self) -> None:
        if self.state.host_state is not self._published_state:
            self.request_renewal()

    def _submit_renewal(self) -> Future[_Renewal] | None:
        state = self.state
        if not state.can_use_store:
            return None
        self._published_state = state.host_state
        # After an outage every lease has expired. The first host back gives the others time to renew theirs.
        reap_window = self._earliest_reap_at, self._get_drain_deadline()
        return self.writer.submit_write(partial(_renew_and_reap, state.host, state.host_state, reap_window))

    def _on_renewal_error(self, _: Exception) -> None:
        self._schedule_renewal(time.monotonic() + self.duration * _RENEWAL_INTERVAL)  # A leftover may need the lease.

    def _on_renewal(self, renewal: _Renewal) -> None:
        if self.state.phase is Phase.CLOSING:
            return
        interval = self.duration * _RENEWAL_INTERVAL
        until_reap = max(renewal.seconds_to_next_expiry, 0) + _REAP_DELAY
        self._schedule_renewal(renewal.requested_at + min(interval, until_reap))
        if renewal.requested_at > self._get_drain_deadline():
            self._earliest_reap_at = renewal.requested_at + 2 * interval
        self._set_deadlines(renewal.requested_at)
        if renewal.is_still_held:
            self.on_renewed(time.monotonic() < self._get_drain_deadline())
        else:
            self.on_lost()
        for command_id, request in renewal.commands:
            self.on_command(command_id, request)

    def _schedule_renewal(self, due_at: float) -> None:
        self._renewal_timer.cancel()
        self._renewal_timer = self.loop.call_at(due_at, self.request_renewal)

    def _get_drain_deadline(self) -> float:
        return self._renewed_at + self.duration * DRAIN_THRESHOLD

    def _set_deadlines(self, renewed_at: float) -> None:
        self._renewed_at, self.is_expired = renewed_at, False
        for timer in self._deadline_timers:
            timer.cancel()
        self._deadline_timers = [
            self.loop.call_at(self._get_drain_deadline(), self.on_expiring),
            self.loop.call_at(renewed_at + self.duration, self._mark_expired),
        ]

    def _mark_expired(self) -> None:
        self.is_expired = True
        self.on_expired()


def _renew_and_reap(
    host: Host, host_state: HostState, reap_window: tuple[float, float], transaction: Transaction
) -> _Renewal:
    """Renew the lease of `host`. Expired hosts are released only if `transaction` began within `reap_window`."""
    is_still_held = hosts.renew_lease(transaction, host, host_state)
    may_reap = reap_window[0] <= transaction.started_at <= reap_window[1]
    seconds_to_next_expiry = hosts.reap_expired_hosts(transaction) if may_reap else NEVER
    commands = pool_commands.receive_commands(transaction, host.id)
    return _Renewal(transaction.started_at, is_still_held, commands, seconds_to_next_expiry)
