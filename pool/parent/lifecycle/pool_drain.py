"""A pool-wide drain: streams, tasks and maintenance drain, and the pool stays up until it is resumed or stopped."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pool.core.reports import DrainReply
from pool.core.roles import StopPhase
from pool.core.statuses import PRESTOP_REASON
from pool.errors import STOPPING, Refused, StoreError
from pool.parent.children.manager import ChildManager
from pool.parent.drain.budgets import get_usable_grace
from pool.parent.drain.executor import DrainExecutor
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.state import PoolState


@dataclass(kw_only=True)
class PoolDrain:
    logger: PoolLogger
    options: PoolOptions
    state: PoolState
    children: ChildManager
    end_ephemeral_runs: Callable[[], None]
    on_started: Callable[[], None]
    _drain: DrainExecutor | None = None

    def get_prestop_drain(self) -> DrainExecutor | None:
        """Return the pool-wide drain if it is the beginning of the orchestrator's stop."""
        return self._drain if self.state.drain_reason == PRESTOP_REASON else None

    async def drain_pool(self, reason: str, wait: bool) -> DrainReply:
        """Drain for `reason`, or join the drain that has begun. With `wait`, return when it has ended."""
        state, children = self.state, self.children
        runs = children.list_runs(StopPhase.STREAMS, StopPhase.MAINTENANCE)
        drain = self._drain
        if drain is None or state.drain_reason is None or reason == PRESTOP_REASON != state.drain_reason:
            grace = self.options.grace if reason == PRESTOP_REASON else None
            grace_deadline = None if grace is None else time.monotonic() + get_usable_grace(grace)
            later_runs = children.list_runs(StopPhase.OPERATIONS, StopPhase.SERVICES)
            drain = self._drain = children.create_drain(runs, reason, self.options.budget, grace_deadline, later_runs)
            drain.end_ephemeral_runs = self.end_ephemeral_runs
            drain.start_drain()
            if not state.stop_reason:
                self.logger.info(POOL_LOG_NAME, f"draining {len(runs)} ({reason}); `drainpool resume` continues")
            state.set_drain_reason(reason)
            self.on_started()
        if wait:
            await drain.finished
        reply: DrainReply = {"active": len(runs), "pending": drain.list_overrun_labels()}
        with suppress(StoreError):  # The writer has reported it, which stops the pool.
            await children.writer.flush_writes()  # Each drained run's status is then on disk.
        return reply

    def resume_pool(self) -> None:
        """End the pool-wide drain, if there is one. Raise `Refused` during a stop."""
        if self.state.stop_reason:
            raise Refused(STOPPING)
        if self._drain and self.state.drain_reason:
            self._drain.end_ephemeral_runs = lambda: None
            self._drain = None
            self.logger.info(POOL_LOG_NAME, "resumed")
            self.state.set_drain_reason(None)
            self.children.request_scheduling()
