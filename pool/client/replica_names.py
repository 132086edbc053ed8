"""Translates the name that a user gives into the names of runs, since one declaration can have several replicas."""

from pool.client.reading import read_run_row
from pool.client.store_access import StoreAccess
from pool.core.validation import check_name
from pool.errors import UsageError
from pool.store.operations import replicas
from pool.store.transaction import is_first_replica, strip_zero_index


def resolve_run_name(access: StoreAccess, name: str) -> str:
    """Validate `name`, and return the stored name of its run: `worker` for the first replica, `worker-0`."""
    if strip_zero_index(check_name(name)) == name:
        return name
    return access.run_query(lambda db: replicas.resolve_run_name(db, name))


def select_replicas(access: StoreAccess, name: str, host: str | None) -> list[str]:
    """Return the names of every replica of the declaration `name`, or else of the one run `name`."""
    check_name(name)
    return access.run_query(lambda db: replicas.select_replica_names(db, name, host))


def select_one_replica(access: StoreAccess, name: str, host: str | None, command_name: str) -> str:
    """Return the one run that `name` selects. If it selects several, raise a `UsageError` about `command_name`."""
    first_name, *other_names = select_replicas(access, name, host)
    if other_names:
        row = read_run_row(access, first_name)
        if is_first_replica(row):
            first_name = f"{row.task}-0{first_name.removeprefix(row.task)}"
        raise UsageError(
            f"{name!r} names {len(other_names) + 1} replicas, and `{command_name}` takes one; "
            f"name it, as in {first_name} or {other_names[-1]}"
        )
    return first_name
