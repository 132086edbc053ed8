"""Builds SQL conditions on kinds and statuses from the role table and the enums.

The values are literals rather than parameters, because a prepared statement's plan is chosen without its parameters.
A planner can then match a partial index, and estimate how many rows each value has.
"""

from collections.abc import Callable

from pool.core.roles import Role, list_kinds
from pool.core.statuses import HostState


def match_values(column: str, *values: str) -> str:
    """Return the condition that `column` is one of `values`, which are not escaped and so must be constants."""
    literals = ", ".join(f"'{value}'" for value in values)
    return f"{column} = {literals}" if len(values) == 1 else f"{column} IN ({literals})"


def match_kinds(predicate: Callable[[Role], object]) -> str:
    """Return the condition that a run's role satisfies `predicate`."""
    return match_values("kind", *list_kinds(predicate))


def match_statuses(*statuses: str) -> str:
    """Return the condition that a run has one of `statuses`."""
    return match_values("status", *statuses)


IS_BALANCED = match_kinds(lambda role: role.is_balanced)
IS_RESIDENT = match_kinds(lambda role: role.is_resident)
IS_TASK = match_kinds(lambda role: role.is_queued)
IS_NOT_DRAINING_HOST = f"NOT ({match_values('state', HostState.DRAINING)})"
