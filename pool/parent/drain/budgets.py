"""Computes how long each phase of a stop may take. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pool.core.roles import ROLES, StopPhase
from pool.core.specs import Manifest, StopPolicy

_MAX_RESERVED_SECONDS = 0.25


def get_usable_grace(grace: float) -> float:
    """Return `grace` minus the time that is reserved for writing the report before the orchestrator's SIGKILL."""
    return grace - min(_MAX_RESERVED_SECONDS, grace / 20)


def get_min_limit(*limits: float | None) -> float | None:
    """Return the smallest of `limits`, where None means unlimited."""
    return min((limit for limit in limits if limit is not None), default=None)


def compute_grace_share(phase_budgets: Sequence[Sequence[float | None]], grace: float | None) -> float | None:
    """Return the seconds of `grace` that a child with no budget gets, given the budgets in each remaining phase.

    Every phase with such a child gets an equal share, unless it also has a budget that is longer than the share.
    """
    if grace is None:
        return None
    remaining_grace = grace - sum(_get_max_budget(budgets) for budgets in phase_budgets if None not in budgets)
    sharing_phase_seconds = sorted(_get_max_budget(budgets) for budgets in phase_budgets if None in budgets)
    while len(sharing_phase_seconds) > 1 and sharing_phase_seconds[-1] > remaining_grace / len(sharing_phase_seconds):
        remaining_grace -= sharing_phase_seconds.pop()
    return max(remaining_grace / max(len(sharing_phase_seconds), 1), 0.0)


def list_stop_phases(kind: str, policy: StopPolicy) -> list[tuple[StopPhase, StopPolicy]]:
    """Return each phase that waits for a run of `kind`, with the part of `policy` that applies in it.

    Where there are two phases, as for a module, `cancel_after` applies only in the first and `kill` only in the last.
    """
    phases = ROLES[kind].stop_phases
    if len(phases) == 1:
        return [(phases[0], policy)]
    first_phase, last_phase = phases
    return [(first_phase, policy._replace(kill=False)), (last_phase, policy._replace(cancel_after=None))]


class PlannedPhase(NamedTuple):
    """The worst case of one phase of a stop."""

    phase: StopPhase
    seconds: float | None  # None if it is unlimited
    longest_names: list[str]  # the names of the declarations that may take `seconds`
    shares_grace: bool  # `seconds` is a share of the grace, not a budget


class StopPlan(NamedTuple):
    """The worst case of a whole stop."""

    phases: list[PlannedPhase]
    budgeted_seconds: float  # the sum of each phase's longest budget, without shares of the grace

    @property
    def seconds(self) -> float | None:
        """The total duration, or None if a phase is unlimited."""
        durations = [phase.seconds for phase in self.phases]
        return None if None in durations else sum(filter(None, durations))

    def fits_grace(self, grace: float | None) -> bool:
        """Return whether the budgets fit in `grace`, and leave some of it for each phase that has no budget."""
        if grace is None:
            return True
        has_empty_share = any(phase.shares_grace and not phase.seconds for phase in self.phases)
        return self.budgeted_seconds <= grace and not has_empty_share


def plan_worst_case(manifest: Manifest, max_budget: float | None, grace: float | None) -> StopPlan:
    """Return the plan of a stop in which every child of `manifest` uses its whole budget, up to `max_budget`."""
    budgets_by_phase: dict[StopPhase, dict[str, float | None]] = {}
    for spec in manifest.specs.values():
        for phase, policy in list_stop_phases(spec.kind, spec.policy) if spec.replicas else ():
            budgets_by_phase.setdefault(phase, {})[spec.name] = get_min_limit(policy.budget, max_budget)
    phase_budgets = [list(budgets.values()) for budgets in budgets_by_phase.values()]
    grace_share = compute_grace_share(phase_budgets, grace and get_usable_grace(grace))
    phases = [_plan_phase(phase, budgets_by_phase[phase], grace_share) for phase in sorted(budgets_by_phase)]
    return StopPlan(phases, sum(map(_get_max_budget, phase_budgets)))


def _plan_phase(phase: StopPhase, budgets: Mapping[str, float | None], grace_share: float | None) -> PlannedPhase:
    limits = {name: grace_share if budget is None else budget for name, budget in budgets.items()}
    seconds = None if None in limits.values() else _get_max_budget(limits.values())
    longest_names = [name for name, limit in limits.items() if limit == seconds]
    shares_grace = grace_share is not None and any(budgets[name] is None for name in longest_names)
    return PlannedPhase(phase, seconds, longest_names, shares_grace)


def _get_max_budget(budgets: Iterable[float | None]) -> float:
    """Return the longest of `budgets` that is not None, or 0."""
    return max(filter(None, budgets), default=0.0)
