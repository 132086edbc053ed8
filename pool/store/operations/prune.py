"""Deletes finished runs and old history. Nothing is deleted except by a `Prune` request."""

from typing import TypedDict

from pool.core.protocol import Prune
from pool.core.roles import ROLES
from pool.core.statuses import FINISHED_STATUSES, RunStatus
from pool.store.predicates import IS_RESIDENT, IS_TASK, match_kinds, match_statuses
from pool.store.run_row import NO_TURN, RunRow
from pool.store.shared_text import release_chains
from pool.store.transaction import Transaction

_MAX_RUNS = 2000
_MAX_ENTRIES = 20_000
# A failed task can still be resumed; a failed call or operation cannot.
_IS_DELETABLE = (
    f"{match_kinds(lambda role: not role.is_resident)} AND {match_statuses(*FINISHED_STATUSES, RunStatus.FAILED)} "
    f"AND NOT ({IS_TASK} AND {match_statuses(RunStatus.FAILED)}) AND holder IS NULL AND owner IS NULL"
)


class PruneReply(TypedDict):
    """The numbers of runs and of history entries that one `Prune` deleted."""

    runs: int
    entries: int


def prune_store(tx: Transaction, request: Prune) -> PruneReply:
    """Delete a bounded amount of the data that is older than `request.older_than` seconds."""
    cutoff = tx.now - request.older_than
    finished_rows = tx.select_runs(f"{_IS_DELETABLE} AND updated < ? LIMIT ?", cutoff, _MAX_RUNS)
    entry_count = sum(row.entries for row in finished_rows)
    tx.delete_runs(finished_rows)
    release_chains(tx.flush_statements(), finished_rows)
    for row in tx.select_runs(f"{IS_RESIDENT} ORDER BY name"):
        if ROLES[row.kind].handles_events and row.name not in tx.catalog and row.updated < cutoff:
            tx.queue_statement("DELETE FROM events WHERE module = ?", row.name)  # of a module that left the app
        tx.queue_statement("DELETE FROM message_ids WHERE name = ? AND at < ?", row.name, cutoff)
        oldest_entry = tx.query("SELECT at FROM history WHERE name = ? ORDER BY seq LIMIT 1", row.name)
        if not oldest_entry or oldest_entry[0][0] >= cutoff:
            continue
        entry_count += _delete_history(tx, row, cutoff)
        if entry_count >= _MAX_ENTRIES:
            break
    return {"runs": len(finished_rows), "entries": entry_count}


def _delete_history(tx: Transaction, row: RunRow, cutoff: float) -> int:
    """Delete entries of `row` from before `cutoff`, except unconsumed messages and an open turn. Return how many."""
    sql = (
        "DELETE FROM history WHERE name = ? AND seq IN (SELECT seq FROM history WHERE name = ? AND at < ? "
        "AND (seq <= ? OR (source = 'run' AND ?)) ORDER BY seq LIMIT ?) RETURNING 1"
    )
    return len(tx.query(sql, row.name, row.name, cutoff, row.consumed_seq, row.turn == NO_TURN, _MAX_ENTRIES))
