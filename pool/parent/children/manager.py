"""The runs that a pool has now: starting them, applying commands and limits to them, and releasing them."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from ipc.futures import Condition
from pool.core.protocol import Progress, RunCommandRequest, RunOutcome, SetTags
from pool.core.roles import StopPhase
from pool.core.specs import Spec
from pool.core.statuses import ExitKind, RunCommand, RunStatus
from pool.core.transitions import HEALTHY_SECONDS, RunExit
from pool.errors import STOPPING, ServiceError
from pool.parent.children.active_run import ActiveRun
from pool.parent.children.fork_server import ForkServer
from pool.parent.children.process import ChildProcess
from pool.parent.drain.executor import DrainExecutor
from pool.parent.logging.logger import PoolLogger
from pool.parent.observer import Observer
from pool.parent.state import Phase, PoolState
from pool.parent.store_writer import StoreWriter
from pool.parent.subscriptions import Subscriptions
from pool.process.reaper import ProcessReaper
from pool.process.tags import compute_lock_mark, compute_tag
from pool.store.operations.commits import MarkHealthy, Release
from pool.store.operations.scheduling import Claim
from pool.store.run_row import RunRow

_BATCH_DELAY_PER_RUN = 0.0005
_MAX_BATCH_DELAY = 0.05  # Without the writer's delays, a stop of 320 streams takes about 12% longer.
_MAX_TIMEOUT_GRACE = 30.0  # between a `timeout` and the cancellation that enforces it


class ChildManager:
    """Gives each claimed run a process, and follows it until the store has its next status."""

    def __init__(
        self,
        reaper: ProcessReaper,
        logger: PoolLogger,
        writer: StoreWriter,
        state: PoolState,
        subscriptions: Subscriptions,
        observers: list[Observer],
    ) -> None:
        self.loop = reaper.loop
        self.writer = writer
        self.subscriptions = subscriptions
        self.runs: dict[str, ActiveRun] = {}
        self.pending_forks: set[ChildProcess] = set()
        self.active_drains: set[DrainExecutor] = set()
        self.failed_services: dict[str, ServiceError] = {}
        self.changed = Condition()  # of `runs`, their readiness, `pending_forks` and `failed_services`
        self.request_scheduling: Callable[[], None] = lambda: None  # for a change that the store gives no notice of
        self.on_run_started: Callable[[ActiveRun], None] = lambda run: None
        self.on_run_failed: Callable[[ActiveRun], None] = lambda run: None  # not for a failure during a drain
        self.publish_progress: Callable[[Progress], None] = lambda progress: None
        self._reaper = reaper
        self._logger = logger
        self._state = state
        self._observers = observers
        reaper.get_scan_delay = self._get_batch_delay

    def list_runs(self, *stop_phases: StopPhase) -> list[ActiveRun]:
        """Return the runs that end in one of `stop_phases`."""
        return [run for run in self.runs.values() if run.role.stop_phase in stop_phases]

    # Starting

    def start_run(self, claim: Claim, spec: Spec, fork_server: ForkServer, store_dsn: str, lock_fd: int) -> None:
        """Execute `claim` under `spec` in a new process from `fork_server`, which shares the lock `lock_fd`."""
        run = self._add_run(claim.row, claim.epoch, spec)
        process = run.process
        self.pending_forks.add(process)
        set_tags = SetTags(process.tree.tag, compute_lock_mark(self._state.host.id))
        start = run.build_start_message(claim, store_dsn)
        process.request_fork(fork_server, lock_fd, run.name, spec.log_file, set_tags, start)
        self._start_limit_timers(run, claim.row.elapsed_seconds)
        self.on_run_started(run)

    def adopt_run(self, row: RunRow, spec: Spec, pid: int | None, output_fd: int | None) -> None:
        """Take over the run `row` of a dead parent, whose process is `pid` and prints to `output_fd`."""
        run = self._add_run(row, row.epoch, spec)
        run.mark_adopted()
        run.process.adopt_process(pid, output_fd, run.name, spec.log_file)

    def release_claim(self, claim: Claim, reason: str) -> None:
        """Return `claim` to the store as drained for `reason`, since admission closed before it could start."""
        self.writer.submit_write(Release(claim.row.name, claim.epoch, RunExit(RunOutcome(ExitKind.DRAINED, reason))))

    def _add_run(self, row: RunRow, epoch: int, spec: Spec) -> ActiveRun:
        process = ChildProcess(self._reaper, self._logger, self.writer, compute_tag(row.owner, row.name, epoch))
        process.on_fork_resolved = self._on_fork_resolved
        run = self.runs[row.name] = ActiveRun(self, process, row, epoch, spec)
        return run

    def _start_limit_timers(self, run: ActiveRun, seconds_spent: float) -> None:
        spec, call_later, submit_write = run.spec, self.loop.call_later, self.writer.submit_write
        if spec.timeout is not None:
            remaining = max(spec.timeout - seconds_spent, 0)
            pause = RunCommandRequest(run.name, RunCommand.PAUSE, "timeout")
            run.timers_until_drain.append(call_later(remaining, partial(submit_write, pause)))
            if spec.policy.cancel_after is None:  # Otherwise a blocked call would never see the drain.
                cancel_after = remaining + min(spec.timeout, _MAX_TIMEOUT_GRACE)
                run.timers_until_gone.append(call_later(cancel_after, partial(run.cancel_step, "timeout")))
        if run.role.is_resident:
            mark_healthy = partial(submit_write, MarkHealthy(run.name, run.epoch), _MAX_BATCH_DELAY)
            run.timers_until_drain.append(call_later(HEALTHY_SECONDS, mark_healthy))
        if run.role.ends_with_caller and spec.idle_timeout is not None:
            self._check_idle_timeout(run, spec.idle_timeout)

    def _check_idle_timeout(self, run: ActiveRun, timeout: float) -> None:
        if time.monotonic() >= (deadline := run.last_message_at + timeout):
            self.end_call(run, f"timeout: it was idle for {timeout:g}s")
        else:
            run.timers_until_drain.append(self.loop.call_at(deadline, partial(self._check_idle_timeout, run, timeout)))

    # Draining

    def create_drain(
        self,
        runs: Iterable[ActiveRun],
        reason: str,
        max_budget: float | None = None,
        grace_deadline: float | None = None,
        later_runs: Iterable[ActiveRun] = (),
    ) -> DrainExecutor:
        """Return a drain of `runs` that has not started. `DrainExecutor` describes the parameters."""
        drain = DrainExecutor(self.loop, self._logger, runs, reason, max_budget, grace_deadline, later_runs)
        self.active_drains.add(drain)
        drain.finished.add_done_callback(partial(self._on_drain_finished, drain))
        return drain

    def drain_run(self, run: ActiveRun, reason: str) -> None:
        """Drain `run` for `reason` under its own policy, unless a drain is already waiting for it."""
        if not run.phase_waiters:
            self.create_drain([run], reason).start_drain()

    def apply_run_command(self, name: str, epoch: int, command: RunCommand, reason: str) -> None:
        """Carry out `command` on the run `name`, once, if `epoch` is the attempt that this host has."""
        run = self.runs.get(name)
        if run is None or run.epoch != epoch or command in run.applied_commands or command is RunCommand.KICK:
            return
        run.applied_commands.add(command)
        self._logger.info(name, f"{'killing' if command is RunCommand.KILL else 'draining'}: {reason}")
        if command is RunCommand.KILL:
            run.kill_process(reason)
        elif run.role.ends_with_caller:
            self.end_call(run, reason)
        else:
            self.drain_run(run, reason)
            if not run.role.is_executable and (command is RunCommand.CANCEL or run.role.is_ephemeral):
                run.cancel_step(reason)

    def end_call(self, run: ActiveRun, reason: str = STOPPING) -> None:
        """Give the caller of `run` its error now, and fence out later writes. The process is still waited for."""
        self.writer.submit_write(Release(run.name, run.epoch, RunExit(RunOutcome(ExitKind.PAUSED, reason))))
        self.drain_run(run, reason)
        run.cancel_step(reason)

    def record_service_failure(self, run: ActiveRun) -> None:
        """Add `run` to `failed_services` if it is a service that has failed."""
        if run.role.is_service and run.outcome and run.has_failed:
            self.failed_services[run.name] = ServiceError(f"{run.label} failed: {run.outcome.reason}")

    def _on_drain_finished(self, drain: DrainExecutor) -> None:
        self.active_drains.discard(drain)
        for observer in self._observers:
            observer.on_drain_finished(time.monotonic() - drain.started_at, len(drain.list_overrun_labels()))

    # Events of runs

    def on_run_ready(self, run: ActiveRun) -> None:
        self.failed_services.pop(run.name, None)
        self._logger.info(run.name, "ready")
        self._notify_waiters()
        self.request_scheduling()

    def on_run_progress(self, progress: Progress) -> None:
        self.subscriptions.output.notify_listeners([progress.name], progress)
        self.publish_progress(progress)

    def on_capacity_change(self) -> None:
        self.request_scheduling()

    def on_run_still_running(self, run: ActiveRun) -> None:
        """Apply the stop policy of `run`, whose work has ended while its processes have not."""
        if self._state.phase is not Phase.RUNNING:  # While the pool starts or stops, a service is not retried.
            self.record_service_failure(run)
        self.drain_run(run, "shutdown")
        self._notify_waiters()

    def on_exit_overdue(self, run: ActiveRun, cause: str) -> None:
        """Release `run`, whose process is alive because of `cause`. A stop still waits for that process."""
        if run.outcome and not run.is_released:
            summary = f"failed ({run.outcome.reason})" if run.has_failed else "ended"
            self._logger.warning(run.name, f"it has {summary}, but {cause}; `drainpool kill {run.name}` ends it")
            self._release_run(run, is_process_alive=True)

    def on_run_gone(self, run: ActiveRun) -> None:
        del self.runs[run.name]
        if run.is_released:  # It has its status, and only this host's ownership is left to end.
            self.writer.submit_write(Release(run.name, run.epoch, run.build_exit()))
        else:
            self._release_run(run, is_process_alive=False)
        self._notify_waiters()

    def _on_fork_resolved(self, process: ChildProcess) -> None:
        self.pending_forks.discard(process)
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        if self.changed.waiters:
            self.loop.call_soon(self.changed.notify_waiters)

    # Releasing

    def _release_run(self, run: ActiveRun, *, is_process_alive: bool) -> None:
        run.is_released = True
        run_exit = run.build_exit()
        if run.has_failed:
            self._logger.error(run.name, run_exit.outcome.detail or run_exit.outcome.reason or "failed")
            if self._state.phase is not Phase.RUNNING:
                self.record_service_failure(run)
            if not run_exit.is_draining:
                self.on_run_failed(run)
        release = Release(run.name, run.epoch, run_exit, is_process_alive)
        self.writer.submit_write(release, self._get_batch_delay()).add_callbacks(partial(self._on_run_released, run))

    def _get_batch_delay(self) -> float:
        """Return how long an exit's release and search for descendants may wait to be batched with later exits.

        In a stop more exits are on their way, and a search and a commit for each would take processors from them.
        """
        if self._state.phase is Phase.RUNNING:
            return 0
        expected_exit_count = max(len(self.runs) - len(self._reaper.pending_scans), 0)
        return min(expected_exit_count * _BATCH_DELAY_PER_RUN, _MAX_BATCH_DELAY)

    def _on_run_released(self, run: ActiveRun, row: RunRow | None) -> None:
        if row is None:  # It had been released before, so the store gives no notice.
            self.request_scheduling()
            return
        for observer in self._observers:
            observer.on_run_released(row.kind, row.status)
        name, status, logger = run.name, row.status, self._logger
        if status == RunStatus.FAILED:
            self.record_service_failure(run)
            if not run.role.is_ephemeral:
                logger.error(name, f"failed; `drainpool resume {name}` tries again")
        elif status == RunStatus.BACKOFF and self._state.phase is Phase.RUNNING:
            when = "once its process has exited" if row.owner else f"in {max(row.due - row.updated, 0):.1f}s"
            logger.warning(name, f"starts again {when}: {row.reason}")
        elif status == RunStatus.INTERRUPTED:
            logger.info(name, f"asks {row.reason}; answer with `drainpool resume {name} VALUE`")
        elif status in (RunStatus.PAUSED, RunStatus.CANCELLED) or (status == RunStatus.DONE and run.role.is_resident):
            logger.info(name, f"{status}: {row.reason}" if row.reason else status)
