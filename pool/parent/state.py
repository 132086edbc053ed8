"""The pool's phase, and the reasons why it takes no work. No I/O."""

from collections.abc import Callable

from pool.core.statuses import HostState, TextEnum
from pool.errors import DRAINING, STOPPING, Refused
from pool.store.operations.hosts import Host


class Phase(TextEnum):
    """Where a pool is between the start of its process and the exit."""

    LOADING = "loading"  # importing the app and opening the store
    STANDBY = "standby"  # loaded, and waiting for another pool's lock
    STARTING = "starting"  # servers and modules are starting
    RUNNING = "running"
    RECOVERING = "recovering"  # adopting the children of a parent that died
    STOPPING = "stopping"
    LEFTOVERS = "leftovers"  # the stop's waits have ended, but not every child has
    CLOSING = "closing"  # no child is left


TRANSITIONS: dict[Phase, set[Phase]] = {
    Phase.LOADING: {Phase.STANDBY, Phase.STARTING, Phase.RECOVERING, Phase.STOPPING},
    Phase.STANDBY: {Phase.STARTING, Phase.STOPPING},
    Phase.STARTING: {Phase.RUNNING, Phase.STOPPING},
    Phase.RUNNING: {Phase.STOPPING},
    Phase.RECOVERING: {Phase.STOPPING},
    Phase.STOPPING: {Phase.LEFTOVERS, Phase.CLOSING, Phase.STARTING},
    Phase.LEFTOVERS: {Phase.STOPPING, Phase.CLOSING, Phase.STARTING},
    Phase.CLOSING: set(),
}


class PoolState:
    """Read the attributes from any thread. Change them only through the methods, on the event loop."""

    def __init__(self, host: Host) -> None:
        self.phase = Phase.LOADING
        self.host = host  # this pool as the store sees it, with the current manifest
        self.stop_reason: str | None = None
        self.drain_reason: str | None = None  # of a pool-wide drain, in progress or complete
        self.is_registered = False  # the store has a row for `host`
        self.is_lease_valid = True  # false once the lease is lost, or about to be
        self.is_reloading = False
        self.is_awaiting_servers = False  # a reload's new servers are not ready, so nothing that may need them starts
        self._listeners: list[Callable[[], object]] = []

    @property
    def rejection_reason(self) -> str | None:
        """Why the pool rejects new work from outside, or None if it does not."""
        return self.stop_reason or self.drain_reason

    @property
    def can_start_runs(self) -> bool:
        """Whether runs other than services may start."""
        return self.phase is Phase.RUNNING and not self.drain_reason and self.is_lease_valid

    @property
    def can_use_store(self) -> bool:
        """Whether the pool is registered in the store and has not begun its last write."""
        return self.is_registered and self.phase is not Phase.CLOSING

    @property
    def host_state(self) -> HostState:
        """The state to publish. Peers leave streams only to a host that is running."""
        if self.rejection_reason:
            return HostState.DRAINING
        return HostState.RUNNING if self.phase is Phase.RUNNING else HostState.STARTING

    def make_rejection_error(self) -> Refused:
        """Return the error for a request that `rejection_reason` rules out."""
        return Refused(STOPPING if self.stop_reason else DRAINING)

    def add_listener(self, listener: Callable[[], object]) -> None:
        """Call `listener` after each change of the phase, `drain_reason`, `is_lease_valid` or `is_reloading`."""
        self._listeners.append(listener)

    def enter_phase(self, phase: Phase, stop_reason: str | None = None) -> None:
        """Move to `phase`, which `TRANSITIONS` must allow. The first `stop_reason` stands until the next start."""
        assert phase in TRANSITIONS[self.phase], f"the pool cannot go from {self.phase} to {phase}"
        self.phase = phase
        if phase is Phase.STARTING:
            self.stop_reason = self.drain_reason = None
        else:
            self.stop_reason = self.stop_reason or stop_reason
        self._notify_listeners()

    def set_drain_reason(self, reason: str | None) -> None:
        """Begin a pool-wide drain for `reason`, or with None end it."""
        self.drain_reason = reason
        self._notify_listeners()

    def set_lease_valid(self, is_valid: bool) -> None:
        self.is_lease_valid = is_valid
        self._notify_listeners()

    def set_reloading(self, is_reloading: bool) -> None:
        self.is_reloading, self.is_awaiting_servers = is_reloading, False
        self._notify_listeners()

    def set_awaiting_servers(self, is_awaiting: bool) -> None:
        self.is_awaiting_servers = is_awaiting

    def set_host(self, host: Host) -> None:
        self.host = host

    def set_registered(self, is_registered: bool) -> None:
        self.is_registered = is_registered

    def _notify_listeners(self) -> None:
        for listener in self._listeners:
            listener()
