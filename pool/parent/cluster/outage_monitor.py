"""Keeping a stop within its budgets while the database does not respond."""

from collections.abc import Callable
from dataclasses import dataclass

from pool.errors import StoreError
from pool.parent.children.manager import ChildManager
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.state import Phase, PoolState
from pool.store.address import StoreAddress

_PROBE_TIMEOUT = 1.0


@dataclass(kw_only=True)
class OutageMonitor:
    """A running pool waits for its database for as long as it takes. One that is stopping fails its writes instead."""

    logger: PoolLogger
    options: PoolOptions
    address: StoreAddress
    state: PoolState
    children: ChildManager
    is_lease_expired: Callable[[], bool]
    _is_disconnected: bool = False
    _is_probing: bool = False

    @property
    def is_disconnected(self) -> bool:
        return self._is_disconnected

    def on_connection_change(self, outage_cause: str | None) -> None:
        """Record that the connection was lost because of `outage_cause`, or with None that it is back."""
        self._is_disconnected = outage_cause is not None
        if outage_cause is None:
            self.logger.info(POOL_LOG_NAME, f"connected to {self.address} again")
            return
        self.logger.warning(POOL_LOG_NAME, f"lost {self.address} ({outage_cause}); commits wait while it reconnects")
        if not self.children.active_drains:
            self._probe_database()

    def on_waits_ended(self) -> None:
        """Limit the stop's last write. A stop that has no budget gives a slow database until the lease expires."""
        has_deadline = self.children.runs or self.options.budget is not None or self.options.grace is not None
        if has_deadline or self._is_disconnected:
            self._probe_database()

    def probe_if_expired(self) -> None:
        if self.is_lease_expired():
            self._probe_database()

    def _probe_database(self) -> None:
        """For the rest of a stop, fail all writes whenever one takes longer than `_PROBE_TIMEOUT`."""
        if self._is_probing or self.state.phase not in (Phase.STOPPING, Phase.CLOSING):
            return
        self._is_probing = True
        writer = self.children.writer
        probe = writer.flush_writes()

        def check_probe() -> None:
            self._is_probing = False
            if not probe.is_done:
                message = f"{self.address} does not answer; every acknowledged commit is kept"
                writer.fail_pending_writes(StoreError(message))
            if self.is_lease_expired() or not self.children.active_drains:
                self._probe_database()

        self.children.loop.call_later(_PROBE_TIMEOUT, check_probe)
