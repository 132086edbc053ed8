"""Resolves replicas' names: `worker` is a declaration and also its first replica; `worker-0` is that replica alone."""

from collections.abc import Iterable
from itertools import starmap

from pool.core.roles import ROLES
from pool.core.specs import Spec
from pool.store import queries
from pool.store.database import Database
from pool.store.predicates import IS_RESIDENT
from pool.store.run_row import SELECT_RUNS, RunRow
from pool.store.transaction import Transaction, is_first_replica, strip_zero_index

_COUNT_KEY = "replicas"


def save_replica_counts(tx: Transaction, specs: Iterable[Spec]) -> None:
    """Record each declaration's `replicas`. The runs alone do not show it, since scaled-down ones keep their rows."""
    for spec in specs:
        if ROLES[spec.kind].is_resident:
            tx.put_record(spec.name, _COUNT_KEY, str(spec.replicas))


def resolve_run_name(db: Database, name: str) -> str:
    """Return `worker` for `worker-0`, unless a run has that very name. Return any other `name` unchanged."""
    first_replica = None if queries.find_run(db, name) else queries.find_run(db, strip_zero_index(name))
    return first_replica.name if first_replica and is_first_replica(first_replica) else name


def select_replica_names(db: Database, name: str, host: str | None) -> list[str]:
    """Return the runs that a command for `name` applies to: all replicas of a declaration, or else one run.

    On a shared store each host has its own `web@HOST`, `web-1@HOST` and so on for a server. A `name` without `@HOST`
    means those of `host`, or of every host if that is None. Raises `NotFound` if `name` matches no run.
    """
    if (row := queries.find_run(db, name)) and not is_first_replica(row):
        return [name]
    residents = starmap(RunRow, db.query(f"{SELECT_RUNS} WHERE {IS_RESIDENT} ORDER BY name"))
    matches = [
        replica for replica in residents if _is_named(replica, name, host) and (row is None or replica.task == row.task)
    ]
    if not matches:
        return [queries.get_run(db, name).name]
    matches.sort(key=_get_index)
    replica_count = db.get_record(matches[0].task, _COUNT_KEY)
    current_replicas = [
        replica
        for replica in matches
        if replica.owner or replica_count is None or _get_index(replica) < int(replica_count)
    ]
    return [replica.name for replica in current_replicas or matches[:1]]


def _get_index(replica: RunRow) -> int:
    index = replica.name.removeprefix(replica.task).partition("@")[0].removeprefix("-")
    return int(index) if index.isdecimal() else 0


def _is_named(replica: RunRow, name: str, host: str | None) -> bool:
    replica_host = replica.name.removeprefix(replica.task).partition("@")[2]
    aliases = [replica.task, f"{replica.task}-{_get_index(replica)}"]
    if replica_host and host not in (None, replica_host):
        return name in (f"{alias}@{replica_host}" for alias in aliases)
    return name in aliases or name in (f"{alias}@{replica_host}" for alias in aliases if replica_host)
