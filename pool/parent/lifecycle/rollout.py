"""Watching the runs that a reload starts, so that a bad version replaces as few of the old ones as possible."""

from functools import partial

from ipc.event_loop import EventLoop
from ipc.futures import Future
from pool.parent.children.active_run import ActiveRun

MIN_UPTIME = 1.0


class RolloutMonitor:
    """A watched run is unverified until it has run for `min_uptime` seconds without failing.

    No more runs may be unverified than have been verified, so a rollout of N takes about log2(N) of those waits.
    """

    def __init__(self, loop: EventLoop, min_uptime: float) -> None:
        self.unverified_runs: set[ActiveRun] = set()
        self.next_verification: Future[None] = Future()
        self._loop = loop
        self._min_uptime = min_uptime
        self._verified_names: set[str] = set()
        self._verified_declarations: set[str] = set()

    def watch_run(self, run: ActiveRun) -> None:
        """Begin to time `run`. Only its first start counts, or one that keeps exiting would never end the reload."""
        if run.name not in self._verified_names:
            self.unverified_runs.add(run)
            self._loop.call_later(self._min_uptime, partial(self._mark_verified, run))

    def can_replace(self, declaration: str) -> bool:
        """Return whether an old run of `declaration` may be replaced now."""
        is_first_pending = any(run.spec.name == declaration for run in self.unverified_runs)
        if is_first_pending and declaration not in self._verified_declarations:
            return False
        return len(self.unverified_runs) < max(len(self._verified_names), 1)

    def _mark_verified(self, run: ActiveRun) -> None:
        self.unverified_runs.discard(run)
        self._verified_names.add(run.name)
        self._verified_declarations.add(run.spec.name)
        verification, self.next_verification = self.next_verification, Future()
        verification.set_result(None)
