"""A pool's stop: drain, report, wait for leftovers, release the lock, and end the event loop."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import orjson

from ipc.futures import Future, Task
from pool.core.reports import StopReport
from pool.core.statuses import BLOCKED_STATUSES, FINISHED_STATUSES, UNTIL_DONE_REASON, RunStatus, StopOutcome
from pool.errors import DrainpoolError, Refused, ShutdownTimeoutError, StoreError, select_exit_code
from pool.parent.children.fork_servers import ForkServerManager
from pool.parent.children.manager import ChildManager
from pool.parent.control_server import ControlServer
from pool.parent.drain.budgets import get_min_limit, get_usable_grace
from pool.parent.drain.executor import DrainExecutor, format_pending_waits
from pool.parent.host_lock import HostLock
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.observer import Observer
from pool.parent.options import PoolOptions
from pool.parent.scheduler import Scheduler
from pool.parent.state import Phase, PoolState
from pool.parent.store_writer import StoreWriter
from pool.store.operations import hosts, scheduling
from pool.store.transaction import Transaction

_FORCE_HINT = "SIGQUIT or `drainpool kill` ends them now"


class StopResult(NamedTuple):
    """How a stop's waits ended."""

    errors: list[DrainpoolError]
    report: StopReport | None
    exit_code: int


class _FinalReads(NamedTuple):
    deferred_writes: list[tuple[str, int, bool]]  # a run's name, their count, and whether it is still running
    status_counts: dict[str, int] | None  # only with `--until-done`


@dataclass(kw_only=True)
class Shutdown:
    """A pool may be stopped several times: each later stop waits for the leftovers again."""

    logger: PoolLogger
    options: PoolOptions
    state: PoolState
    writer: StoreWriter
    host_lock: HostLock
    fork_servers: ForkServerManager
    children: ChildManager
    scheduler: Scheduler
    control_server: ControlServer
    observers: list[Observer]
    get_prestop_drain: Callable[[], DrainExecutor | None]
    end_ephemeral_runs: Callable[[], None]
    on_started: Callable[[], None]
    on_waits_ended: Callable[[], None]
    on_result: Callable[[StopResult], None]  # may start the pool again, if it has leftovers

    def __post_init__(self) -> None:
        self.errors: list[DrainpoolError] = []  # the failures of the pool itself
        self._exit_codes: set[int] = set()
        self._task: Task[None] | None = None
        self._drain: DrainExecutor | None = None  # while a stop has not given its result
        self._result: Future[StopResult] = Future()

    @property
    def exit_code(self) -> int:
        return select_exit_code({*self._exit_codes, *(error.exit_code for error in self.errors)})

    # The sequence

    async def _run_stop(self, reason: str, budget: float | None, started_at: float | None) -> None:
        state, children = self.state, self.children

        # Drain. The messages go out before anything else is done.
        is_first_stop = state.stop_reason is None
        prestop_drain = self.get_prestop_drain() if is_first_stop else None
        origin = prestop_drain.started_at if prestop_drain else started_at or time.monotonic()
        grace = self.options.grace if is_first_stop else None
        grace_deadline = None if grace is None else origin + get_usable_grace(grace)
        runs = list(children.runs.values())
        drain = self._drain = children.create_drain(
            runs, reason, get_min_limit(budget, self.options.budget), grace_deadline
        )
        drain.end_ephemeral_runs = self.end_ephemeral_runs
        if prestop_drain:
            drain.inherit_deadlines(prestop_drain)
        drain.start_drain(started_at)
        state.enter_phase(Phase.STOPPING, reason)
        self.on_started()
        if runs:
            self.logger.info(POOL_LOG_NAME, f"stopping ({reason}): draining {len(runs)}")
        await drain.finished
        self.on_waits_ended()
        await self.scheduler.wait_for_round()  # A claim on its way back from the store must be released first.

        # Report. With no leftovers, the same write unregisters the host.
        report = _build_report(drain, prestop_drain, origin) if state.is_registered else None
        for run in children.runs.values():
            children.record_service_failure(run)
        if children.runs:
            final_reads = await self._save_stop(report)
        else:
            final_reads = await self._close_pool(report)
        self._deliver_result(self._summarize_stop(drain, report, final_reads))
        if state.phase is Phase.STARTING:
            return

        # Leftovers keep the store open and locked.
        if state.phase is Phase.STOPPING:
            state.enter_phase(Phase.LEFTOVERS)
            if children.runs:
                message = f"the store stays locked until these have exited: {self._join_labels()}; {_FORCE_HINT}"
                self.logger.warning(POOL_LOG_NAME, message)
            await children.changed.wait_until(lambda: not children.runs)
            children.loop.call_soon(self.on_waits_ended)
            await self._close_pool(report=None)
            self.logger.info(POOL_LOG_NAME, "the last leftover has exited, and the store is free")
            errors: list[DrainpoolError] = [*children.failed_services.values(), *self.errors]
            self._deliver_result(StopResult(errors, None, select_exit_code(error.exit_code for error in errors)))

        await self.fork_servers.wait_until_closed()
        children.loop.is_running = False

    async def _close_pool(self, report: StopReport | None) -> _FinalReads:
        """Save `report`, unregister the host, and release the lock. The helpers exit while the write goes to disk."""
        self.state.enter_phase(Phase.CLOSING)
        self.fork_servers.close_servers()
        self.host_lock.stop_guardian()
        final_reads = await self._save_stop(report)
        self.state.set_registered(False)
        self.control_server.stop_listening()  # Once the lock is free, the socket's path is the successor's.
        self.host_lock.release_lock()
        return final_reads

    async def _save_stop(self, report: StopReport | None) -> _FinalReads:
        state = self.state
        if state.is_registered:
            write = partial(_write_stop, state.host, report, state.phase is Phase.CLOSING, self.options.until_done)
            with suppress(StoreError):  # The writer has reported it through `record_error`.
                return await self.writer.submit_write(write)
        return _FinalReads([], None)

    def _summarize_stop(self, drain: DrainExecutor, report: StopReport | None, final_reads: _FinalReads) -> StopResult:
        """Log how `drain` ended, and work out the errors and the exit code."""
        logger, failed_services = self.logger, self.children.failed_services.values()
        for name, count, is_running in final_reads.deferred_writes:
            cause = "it is still running, in a turn" if is_running else "its turn is open and will resume"
            logger.warning(name, f"{count} deferred write(s) stay queued: {cause}; they are kept for the next start")
        errors = [*drain.list_timeout_errors(), *failed_services, *self.errors]
        exit_codes = {error.exit_code for error in errors}
        if self.options.until_done:
            exit_codes.add(self._summarize_remaining_work(final_reads.status_counts))
        if report:
            outcomes = Counter(entry["outcome"] for entry in report["children"])
            if outcomes[StopOutcome.KILLED] or outcomes[StopOutcome.OVERRAN]:
                exit_codes.add(ShutdownTimeoutError.exit_code)
            counts = _format_counts(outcomes) or "nothing was running"
            logger.info(POOL_LOG_NAME, f"stopped in {report['seconds']:.3f}s ({report['reason']}): {counts}")
            for error in failed_services:
                logger.error(POOL_LOG_NAME, str(error))
            for observer in self.observers:
                observer.on_stop_finished(report)
        return StopResult(errors, report, select_exit_code(exit_codes))

    def _summarize_remaining_work(self, status_counts: dict[str, int] | None) -> int:
        """Log `status_counts` for `--until-done`, and return its exit code. None means that it never began."""
        if status_counts is None:
            return Refused.exit_code
        unfinished_statuses = status_counts.keys() - {RunStatus.DONE}
        counts = _format_counts(status_counts) or "there was no work"
        if not unfinished_statuses:
            self.logger.info(POOL_LOG_NAME, f"finished: {counts}")
            return 0
        if self.state.stop_reason == UNTIL_DONE_REASON or unfinished_statuses <= {
            *BLOCKED_STATUSES,
            *FINISHED_STATUSES,
        }:
            self.logger.warning(POOL_LOG_NAME, f"not everything is done: {counts}; `drainpool status` lists them")
            return DrainpoolError.exit_code
        self.logger.info(POOL_LOG_NAME, f"work is left: {counts}; the same command resumes it")
        return Refused.exit_code

    def _deliver_result(self, result: StopResult) -> None:
        self._exit_codes.add(result.exit_code)
        pending_result, self._result, self._drain = self._result, Future(), None
        pending_result.set_result(result)
        self.children.failed_services.clear()
        self.control_server.send_closing_notices()
        self.on_result(result)

    # Requests

    def request_stop(
        self, reason: str, budget: float | None = None, started_at: float | None = None
    ) -> Future[StopResult]:
        """Stop for `reason`, or join the stop in progress. The future completes when its waits have ended.

        `budget` caps every wait. `started_at` is when the stop really began, if that was before this call.
        """
        result = self._result
        if self._drain:
            if budget is not None:
                self._drain.tighten_budget(budget)
        elif self.state.phase is not Phase.CLOSING:
            self._cancel_task()
            self._task = Task(self._run_stop(reason, budget, started_at))
            self._task.start()
        elif not self.host_lock.is_held:
            return Future.from_result(StopResult([], None, 0))
        return result

    def record_error(self, error: DrainpoolError) -> None:
        """Log `error` and count it in the exit code, unless one of its type has been."""
        if not any(type(earlier) is type(error) for earlier in self.errors):
            self.errors.append(error)
            self.logger.error(POOL_LOG_NAME, str(error))

    def log_repeated_signal(self, signal_name: str) -> None:
        if self._drain:
            pending = format_pending_waits(self._drain.list_pending_waits())
        else:
            pending = f"waiting for {self._join_labels() or 'the store'}"
        self.logger.info(POOL_LOG_NAME, f"{signal_name}: already stopping, and {pending}; {_FORCE_HINT}")

    def reset_for_start(self) -> None:
        """Stop waiting for leftovers and forget the last stop's failures, because the pool starts again."""
        self._cancel_task()
        self.errors.clear()
        self._exit_codes.clear()
        self.children.failed_services.clear()

    def _cancel_task(self) -> None:
        if self._task:
            self._task.cancel()

    def _join_labels(self) -> str:
        return ", ".join(run.label for run in self.children.runs.values())


def _build_report(drain: DrainExecutor, prestop_drain: DrainExecutor | None, origin: float) -> StopReport:
    """Return the report of `drain`. The orchestrator's stop began with `prestop_drain`, and so does the report."""
    entries = drain.list_report_entries(origin)
    if prestop_drain:
        names = {entry["name"] for entry in entries}
        entries[:0] = [entry for entry in prestop_drain.list_report_entries(origin) if entry["name"] not in names]
    seconds = round(time.monotonic() - origin, 6)
    return {"reason": drain.reason, "seconds": seconds, "children": entries, "at": time.time()}


def _write_stop(
    host: hosts.Host, report: StopReport | None, is_closing: bool, counts_statuses: bool, transaction: Transaction
) -> _FinalReads:
    if report:
        hosts.save_report(transaction, host.id, orjson.dumps(report).decode())
    if is_closing:
        hosts.unregister_host(transaction, host.id, "its pool stopped")
    status_counts = scheduling.count_statuses(transaction, host) if counts_statuses else None
    return _FinalReads(hosts.list_deferred_writes(transaction, host), status_counts)


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {key}" for key, count in sorted(counts.items()))
