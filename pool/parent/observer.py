"""The interface between a pool and its integrations: systemd, Kubernetes, HTTP and the progress bar."""

from typing import Any, NamedTuple, Protocol

from ipc.event_loop import EventLoop
from ipc.futures import Future
from pool.core.protocol import AnyMessage
from pool.core.reports import PendingWait, StopReport
from pool.errors import DrainpoolError
from pool.parent.logging.logger import PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.state import Phase
from pool.store.address import StoreAddress


class PoolSnapshot(NamedTuple):
    """The fields of `PoolState` at one moment, and the failures so far."""

    phase: Phase
    host_id: str  # empty until the pool has chosen its lock
    stop_reason: str | None
    drain_reason: str | None
    rejection_reason: str | None
    can_use_store: bool
    is_lease_valid: bool
    is_reloading: bool
    errors: tuple[DrainpoolError, ...]
    exit_code: int


class RunSnapshot(NamedTuple):
    """A run that has a process."""

    kind: str
    label: str
    is_draining: bool
    is_leftover: bool


class Observer:
    """Receives a pool's events. The calls come on the event loop, and must not block."""

    def on_state_change(self) -> None:
        """The phase has changed, or a reload or a pool-wide drain has begun or ended."""

    def on_reload_deferred(self) -> None:
        """SIGHUP came while there was nothing to reload yet."""

    def on_drain_finished(self, seconds: float, overrun_count: int) -> None:
        """A drain of one child or of the pool took `seconds`, and `overrun_count` budgets ran out in it."""

    def on_batch_committed(self, write_count: int, seconds: float) -> None:
        """A batch of `write_count` writes is on disk. Its oldest write waited for `seconds`."""

    def on_run_released(self, kind: str, status: str) -> None:
        """A run of `kind` has ended an attempt, and now has `status`."""

    def on_stop_finished(self, report: StopReport) -> None:
        """A stop's waits have ended with `report`."""

    def on_exit(self) -> None:
        """The event loop has ended, and the process is about to. This one call may block briefly."""


class PoolHandle(Protocol):
    """The part of `Supervisor` that integrations use. Call it on `loop`, except where a method says otherwise."""

    loop: EventLoop
    logger: PoolLogger
    options: PoolOptions
    address: StoreAddress

    def add_observer(self, observer: Observer) -> None: ...

    def take_snapshot(self) -> PoolSnapshot:
        """Return the pool's state. Any thread may call it."""

    def list_down_servers(self) -> list[str]:
        """Return the declared servers of which no replica is ready on this host. Any thread may call it."""

    def list_runs(self) -> list[RunSnapshot]: ...

    def list_pending_waits(self) -> list[list[PendingWait]]:
        """Return, for each drain that is waiting for children, which ones."""

    def count_statuses(self) -> Future[tuple[dict[str, int], float]]:
        """Count the app's streams and task runs by status. The result also has the seconds that counting took."""

    def handle_request(self, request: AnyMessage) -> Future[Any]:
        """Carry out `request`, one of the messages from a client to the parent."""

    def report_failure(self, error: DrainpoolError) -> None:
        """Stop the pool because of `error`."""
