"""The stop as a state machine with no I/O: its inputs are exits and the time, and its outputs are actions.

It drives every way of ending children: the pool's stop, a pool-wide drain, one child's drain, and the guardian's
stop after the parent has died.
"""

import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from pool.core.roles import StopPhase
from pool.core.specs import StopPolicy
from pool.parent.drain.budgets import compute_grace_share, get_min_limit

# A stack is requested this long before a deadline, so that a kill need not wait for it; twice, for a busy machine.
_STACK_LEAD_TIMES = (1.0, 0.05)
_KILL_TIMEOUT = 2.0  # a process that outlasts SIGKILL for this long is stuck in the kernel, and becomes a leftover
_FIRST_LOG_DELAY = 1.0
_LOG_INTERVAL = 3.0


class DrainAction(Enum):
    """What the state machine requires its executor to do."""

    DRAIN = auto()  # send the drain request, with the target's deadline
    CANCEL = auto()  # cancel the step in progress
    REQUEST_STACK = auto()  # signal the process to write its stack dump
    OVERRUN = auto()  # record that the budget has run out
    KILL = auto()
    ABANDON = auto()  # stop waiting, which makes the target a leftover
    LOG_PENDING = auto()  # log the pending targets
    END_EPHEMERAL = auto()
    FINISH = auto()  # flush, report, and free the lock if there is no leftover


# The complete sequence of a stop.
STEPS: tuple[StopPhase | DrainAction, ...] = (
    StopPhase.STREAMS,
    StopPhase.MAINTENANCE,
    StopPhase.EVENT_LOOP,
    DrainAction.END_EPHEMERAL,
    StopPhase.OPERATIONS,
    StopPhase.SERVICES,
    DrainAction.FINISH,
)


@dataclass(eq=False, slots=True)
class DrainTarget:
    """One run in one phase of a stop, with the monotonic times of its wait."""

    name: str
    label: str
    phase: StopPhase
    policy: StopPolicy
    started_at: float | None = None
    deadline: float | None = None
    ended_at: float | None = None
    has_overrun: bool = False


Action = tuple[DrainAction, DrainTarget | None]


class DrainStateMachine:
    """Goes through `STEPS`. It leaves a phase once every target of that phase has exited or been abandoned."""

    def __init__(
        self,
        targets: Iterable[DrainTarget],
        max_budget: float | None = None,
        grace_deadline: float | None = None,
        later_targets: Iterable[DrainTarget] = (),
    ) -> None:
        """Prepare to wait for `targets`, giving none more than `max_budget` seconds.

        Targets with no budget share the time until `grace_deadline`. `later_targets` are not waited for, but a stop
        that follows will need their share of it.
        """
        self.targets = list(targets)
        self.pending_targets: dict[DrainTarget, None] = {}  # an ordered set: those that the current phase waits for
        self.is_finished = False
        self._later_targets = list(later_targets)
        self._max_budget = max_budget
        self._grace_deadline = grace_deadline
        self._steps = iter(STEPS)
        self._timers: list[tuple[float, int, DrainAction, DrainTarget | None]] = []
        self._timer_sequence = itertools.count()

    @property
    def next_deadline(self) -> float | None:
        """The time at which `advance_to` must next be called, if any."""
        return self._timers[0][0] if self._timers and not self.is_finished else None

    def record_exit(self, target: DrainTarget, now: float) -> None:
        """Record that `target` was observed to exit at `now`. Call `advance_to` if no target is pending afterwards."""
        if target.ended_at is None:
            target.ended_at = now
            self.pending_targets.pop(target, None)

    def tighten_budget(self, max_budget: float, now: float) -> list[DrainTarget]:
        """Apply a later caller's `max_budget`, counted from `now`. Return the targets whose deadline it has moved."""
        self._max_budget = get_min_limit(self._max_budget, max_budget)
        moved_targets = [
            target for target in self.pending_targets if target.deadline is None or now + max_budget < target.deadline
        ]
        for target in moved_targets:
            self._set_deadline(target, now, max_budget)
        return moved_targets

    def advance_to(self, now: float) -> list[Action]:
        """Fire the timers that are due at `now`, take every step that needs no wait, and return the actions."""
        actions: list[Action] = []
        while not self.is_finished:
            if self.pending_targets and self._timers and self._timers[0][0] <= now:
                _, _, action, target = heapq.heappop(self._timers)
                actions += self._on_timer(action, target, now)
            elif self.pending_targets:
                break
            elif isinstance(step := next(self._steps), StopPhase):
                actions += self._begin_phase(step, now)
            else:
                self.is_finished = step is DrainAction.FINISH
                actions.append((step, None))
        return actions

    def _begin_phase(self, phase: StopPhase, now: float) -> list[Action]:
        """Start waiting for the targets of `phase`. Their timers count from `now`, however long earlier phases took."""
        live_targets = [target for target in self.targets if target.ended_at is None and target.phase >= phase]
        self.pending_targets = {target: None for target in live_targets if target.phase is phase}
        self._timers.clear()
        self._add_timer(now + _FIRST_LOG_DELAY, DrainAction.LOG_PENDING, None)
        grace_share = self._compute_grace_share(live_targets, now)
        for target in self.pending_targets:
            if target.started_at is None:
                target.started_at = now
            cancel_after, budget, _ = target.policy
            if cancel_after is not None:
                self._add_timer(now + cancel_after, DrainAction.CANCEL, target)
            if self._max_budget is not None:
                budget = get_min_limit(budget, self._max_budget)
            if budget is None:
                budget = grace_share
            if target.deadline is not None:  # Its wait began in the pre-stop drain, and its budget does not restart.
                budget = get_min_limit(budget, target.deadline - now)
            if budget is not None:
                self._set_deadline(target, now, budget)
        return [(DrainAction.DRAIN, target) for target in self.pending_targets]

    def _compute_grace_share(self, live_targets: list[DrainTarget], now: float) -> float | None:
        if self._grace_deadline is None:
            return None
        targets = live_targets + self._later_targets
        phase_budgets = [
            [get_min_limit(target.policy.budget, self._max_budget) for target in targets if target.phase is phase]
            for phase in StopPhase
        ]
        return compute_grace_share(phase_budgets, self._grace_deadline - now)

    def _on_timer(self, action: DrainAction, target: DrainTarget | None, now: float) -> list[Action]:
        if target is None:
            self._add_timer(now + _LOG_INTERVAL, action, None)
            return [(action, None)]
        if target not in self.pending_targets or (target.has_overrun and action is not DrainAction.ABANDON):
            return []
        if action is DrainAction.OVERRUN:
            target.has_overrun = True
            if target.policy.kill:
                self._add_timer(now + _KILL_TIMEOUT, DrainAction.ABANDON, target)
                return [(action, target), (DrainAction.KILL, target)]
            del self.pending_targets[target]
            return [(action, target), (DrainAction.ABANDON, target)]
        if action is DrainAction.ABANDON:
            del self.pending_targets[target]
        return [(action, target)]

    def _set_deadline(self, target: DrainTarget, now: float, budget: float) -> None:
        target.deadline = now + budget
        for lead_time in {min(lead_time, budget / 2) for lead_time in _STACK_LEAD_TIMES}:
            self._add_timer(target.deadline - lead_time, DrainAction.REQUEST_STACK, target)
        self._add_timer(target.deadline, DrainAction.OVERRUN, target)

    def _add_timer(self, deadline: float, action: DrainAction, target: DrainTarget | None) -> None:
        heapq.heappush(self._timers, (deadline, next(self._timer_sequence), action, target))
