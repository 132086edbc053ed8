"""Reassigns runs that the loaded code cannot resume. Each host tries one once for each version that it loads."""

import orjson

from pool.core.statuses import INCOMPATIBLE, RUNNABLE_STATUSES, RunStatus
from pool.store.predicates import IS_NOT_DRAINING_HOST
from pool.store.run_row import RunRow
from pool.store.transaction import Transaction

FORCE_KEY = "force"  # the record that `resume --force` sets


def is_incompatible(row: RunRow) -> bool:
    """Return whether `row` is paused because no host's code can resume it."""
    return row.status == RunStatus.PAUSED and row.rejected_by is not None


def record_rejection(tx: Transaction, row: RunRow, host_id: str) -> None:
    """If `row` has just paused as incompatible on `host_id`, queue it for a host that has not tried it."""
    if row.status == RunStatus.PAUSED and (row.reason or "").startswith(INCOMPATIBLE):
        _assign_host(tx, row, {*orjson.loads(row.rejected_by or "[]"), host_id}, _read_host_catalogs(tx))
    elif row.status == RunStatus.PAUSED:
        clear_rejections(tx, row)


def reassign_runs(tx: Transaction, reloaded_host_id: str | None = None) -> None:
    """Choose a host again for every rejected run that is waiting. `reloaded_host_id` has new code, so it may retry."""
    rows = tx.select_runs("rejected_by IS NOT NULL AND owner IS NULL ORDER BY name")
    hosts = _read_host_catalogs(tx) if rows else {}
    for row in rows:
        if is_incompatible(row) or (row.status == RunStatus.QUEUED and row.pinned_host_id is not None):
            _assign_host(tx, row, set(orjson.loads(row.rejected_by or "[]")) - {reloaded_host_id}, hosts)


def force_resume(tx: Transaction, row: RunRow) -> None:
    """Let any host resume `row` without checking it, until it next makes progress."""
    row.rejected_by, row.pinned_host_id = "[]", None
    tx.put_record(row.name, FORCE_KEY, "true")


def clear_rejections(tx: Transaction, row: RunRow) -> None:
    """Undo `record_rejection` and `force_resume` for `row`."""
    if row.rejected_by is not None:
        row.rejected_by = row.pinned_host_id = None
        tx.put_record(row.name, FORCE_KEY, None)


def _read_host_catalogs(tx: Transaction) -> dict[str, dict[str, str]]:
    """Return the catalog of each live host that is not draining, by host id."""
    sql = f"SELECT id, catalog FROM hosts WHERE {IS_NOT_DRAINING_HOST} AND lease > ? ORDER BY id"
    return {host_id: orjson.loads(catalog) for host_id, catalog in tx.query(sql, tx.now)}


def _assign_host(tx: Transaction, row: RunRow, rejected_by: set[str], hosts: dict[str, dict[str, str]]) -> None:
    """Pin `row` to the first of `hosts` that declares it and is not in `rejected_by`, or pause it if there is none."""
    row.rejected_by = orjson.dumps(sorted(rejected_by & hosts.keys())).decode()
    untried_ids = (host_id for host_id, catalog in hosts.items() if host_id not in rejected_by and row.task in catalog)
    row.pinned_host_id = next(untried_ids, None)
    if (row.pinned_host_id is not None) != (row.status in RUNNABLE_STATUSES):
        tx.set_status(row, RunStatus.PAUSED if row.pinned_host_id is None else RunStatus.QUEUED, row.reason)
