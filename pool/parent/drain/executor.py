"""Carries out the actions of a `DrainStateMachine` on real runs, and records what happened."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from ipc.event_loop import EventLoop, Timer
from ipc.futures import Future
from pool.core.reports import PendingWait, StopReportEntry
from pool.core.roles import EVENT_LOOP_LABEL, StopPhase
from pool.errors import ShutdownTimeoutError
from pool.parent.children.active_run import ActiveRun
from pool.parent.drain.budgets import list_stop_phases
from pool.parent.drain.state_machine import DrainAction, DrainStateMachine, DrainTarget
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger

_MAX_NAMED_WAITS = 8


class DrainExecutor:
    """One drain: of a single run, of the pool, or for a stop."""

    def __init__(
        self,
        loop: EventLoop,
        logger: PoolLogger,
        runs: Iterable[ActiveRun],
        reason: str,
        max_budget: float | None = None,
        grace_deadline: float | None = None,
        later_runs: Iterable[ActiveRun] = (),
    ) -> None:
        """Prepare to drain `runs` for `reason`, giving none more than `max_budget` seconds.

        Runs with no budget share the time until `grace_deadline`. `later_runs` are not drained, but a stop that
        follows will need their share of it.
        """
        self.reason = reason
        self.started_at = time.monotonic()
        self.finished: Future[None] = Future()
        self.end_ephemeral_runs: Callable[[], None] = lambda: None
        self._loop = loop
        self._logger = logger
        self._timer = Timer()
        self._runs = _build_targets(runs)
        self._overrun_stacks: dict[DrainTarget, str | None] = {}
        self._machine = DrainStateMachine(self._runs, max_budget, grace_deadline, _build_targets(later_runs))

    def start_drain(self, started_at: float | None = None) -> None:
        """Send the first drain messages. Budgets count from `started_at`, if the drain really began earlier."""
        self.started_at = started_at or self.started_at
        for target, run in self._runs.items():
            run.phase_waiters.append((target.phase, partial(self._on_target_done, target)))
        self._advance_machine(self.started_at)

    def inherit_deadlines(self, earlier_drain: "DrainExecutor") -> None:
        """Keep the start time and the deadline of each wait that began in `earlier_drain`."""
        earlier_targets = {(run, target.phase): target for target, run in earlier_drain._runs.items()}
        for target, run in self._runs.items():
            if earlier := earlier_targets.get((run, target.phase)):
                target.started_at, target.deadline = earlier.started_at, earlier.deadline

    def tighten_budget(self, max_budget: float) -> None:
        """Limit every wait to `max_budget` seconds, counted from now for those in progress."""
        for target in self._machine.tighten_budget(max_budget, time.monotonic()):
            self._apply_action(DrainAction.DRAIN, target)
        self._advance_machine()

    def list_pending_waits(self) -> list[PendingWait]:
        now = time.monotonic()
        return [
            {
                "name": target.name,
                "label": target.label,
                "waited": round(now - target.started_at, 6),
                "budget": None if target.deadline is None else round(target.deadline - target.started_at, 6),
            }
            for target in self._machine.pending_targets
            if target.started_at is not None
        ]

    def list_timeout_errors(self) -> list[ShutdownTimeoutError]:
        """Return one error for each phase in which a budget ran out, in order."""
        labels_by_phase: dict[StopPhase, dict[str, None]] = {}
        for target in self._overrun_stacks:
            labels_by_phase.setdefault(target.phase, {})[target.label] = None
        return [ShutdownTimeoutError(list(labels)) for labels in labels_by_phase.values()]

    def list_overrun_labels(self) -> list[str]:
        return [label for error in self.list_timeout_errors() for label in error.pending]

    def list_report_entries(self, origin: float) -> list[StopReportEntry]:
        """Return an entry for each target, with times counted from the monotonic time `origin`."""
        now = time.monotonic()
        entries: list[StopReportEntry] = []
        for target, run in self._runs.items():
            ended = target.ended_at or now
            started = target.started_at or ended
            entries.append(
                {
                    "label": target.label,
                    "outcome": run.get_stop_outcome(target.phase, target.has_overrun),
                    "seconds": round(ended - started, 6),
                    "stack": self._overrun_stacks.get(target),
                    "name": target.name,
                    "started": round(started - origin, 6),
                    "budget": None if target.deadline is None else round(target.deadline - started, 6),
                }
            )
        return entries

    def _on_target_done(self, target: DrainTarget) -> None:
        self._machine.record_exit(target, time.monotonic())
        if not self._machine.pending_targets:
            self._loop.call_soon(self._advance_machine)

    def _advance_machine(self, now: float | None = None) -> None:
        self._timer.cancel()
        for action, target in self._machine.advance_to(now or time.monotonic()):
            if target is not None:
                self._apply_action(action, target)
            elif action is DrainAction.LOG_PENDING:
                self._logger.info(POOL_LOG_NAME, format_pending_waits(self.list_pending_waits()))
            elif action is DrainAction.END_EPHEMERAL:
                self.end_ephemeral_runs()
            else:
                self.finished.set_result(None)
        if (deadline := self._machine.next_deadline) is not None:
            self._timer = self._loop.call_at(deadline, self._advance_machine)

    def _apply_action(self, action: DrainAction, target: DrainTarget) -> None:
        run = self._runs[target]
        match action:
            case DrainAction.DRAIN:
                run.begin_stop_phase(target.phase, self.reason, target.deadline)
            case DrainAction.CANCEL:
                run.cancel_step(self.reason)
            case DrainAction.REQUEST_STACK:
                run.process.tree.request_stack()
            case DrainAction.OVERRUN:
                self._overrun_stacks[target] = run.process.tree.read_stack()
            case DrainAction.KILL:
                run.kill_process(self.reason)
                self._logger.warning(run.name, f"{target.label} ran out of its budget: killed, as its policy says")
            case DrainAction.ABANDON:
                if target.started_at is not None and (cancel_after := target.policy.cancel_after) is not None:
                    cancel_step = partial(run.cancel_step, self.reason)  # The wait is over, but the policy still holds.
                    run.timers_until_drain.append(self._loop.call_at(target.started_at + cancel_after, cancel_step))
                remedy = f"`drainpool kill {run.name}` ends and pauses it"
                self._logger.warning(run.name, f"{target.label} ran out of its budget and is left running; {remedy}")


def format_pending_waits(waits: list[PendingWait]) -> str:
    """Return one line that names the first few of `waits`, with the time that each has left."""
    parts = [
        f"{wait['label']} ({wait['waited']:.1f}s so far, "
        + ("no budget)" if wait["budget"] is None else f"{max(wait['budget'] - wait['waited'], 0):.1f}s left)")
        for wait in waits[:_MAX_NAMED_WAITS]
    ]
    omitted_count = len(waits) - len(parts)
    return f"waiting for {', '.join(parts) or 'the store'}" + (f" and {omitted_count} more" if omitted_count else "")


def _build_targets(runs: Iterable[ActiveRun]) -> dict[DrainTarget, ActiveRun]:
    return {
        DrainTarget(run.name, EVENT_LOOP_LABEL if phase is StopPhase.EVENT_LOOP else run.label, phase, policy): run
        for run in runs
        for phase, policy in list_stop_phases(run.kind, run.spec.policy)
        if phase in run.pending_phases
    }
