"""Selects the runs at the front of the task queue. Every query here uses the partial index `runs_queue`."""

from collections import Counter

from pool.core.specs import NEVER
from pool.store.predicates import IS_TASK
from pool.store.run_row import RunRow
from pool.store.transaction import Transaction

IS_READY_TASK = f"claimable = 1 AND {IS_TASK} AND due = 0"
IS_DELAYED_TASK = f"claimable = 1 AND {IS_TASK} AND due > 0"

_LOCKED_RETRY_INTERVAL = 0.1  # seconds, for rows that another transaction had locked
# One task's queue, so that a host never scans the runs of tasks that it lacks. With `task = ?`, PostgreSQL may scan all
# runs by their position instead of using `runs_queue`.
_NEXT_RUNS = f"{IS_READY_TASK} AND task BETWEEN ? AND ? AND (pin IS NULL OR pin = ?) ORDER BY task, position LIMIT ?"
_TASKS_PER_QUERY = 100  # SQLite limits the terms of a compound SELECT


def select_next_runs(tx: Transaction, host_id: str, tasks: list[str], limit: int) -> tuple[list[RunRow], float]:
    """Lock and return the first `limit` runs of `tasks` that `host_id` may claim, and the time to select again."""
    next_due = _end_backoffs(tx)
    rows: list[RunRow] = []
    for task, task_limit in _allocate_slots(tx, host_id, tasks, limit).items():
        parameters = task, task, host_id, task_limit
        task_rows = tx.select_runs(_NEXT_RUNS, *parameters, skip_locked=True)
        # The transaction that locks a skipped row may only be sending it a message, and then sends no schedule notice.
        if (
            tx.db.is_shared
            and len(task_rows) < task_limit
            and len(tx.query(f"SELECT 1 FROM runs WHERE {_NEXT_RUNS}", *parameters)) > len(task_rows)
        ):
            next_due = min(next_due, tx.now + _LOCKED_RETRY_INTERVAL)
        rows += task_rows
    return rows, next_due


def _allocate_slots(tx: Transaction, host_id: str, tasks: list[str], slot_count: int) -> dict[str, int]:
    """Return how many of the first `slot_count` runs in the queue belong to each of `tasks`."""
    if len(tasks) == 1:
        return {tasks[0]: slot_count}
    first_runs = []
    for start in range(0, len(tasks), _TASKS_PER_QUERY):
        chunk = tasks[start : start + _TASKS_PER_QUERY]
        term = f"SELECT * FROM (SELECT position, task FROM runs WHERE {_NEXT_RUNS}) AS queue"
        parameters = (parameter for task in chunk for parameter in (task, task, host_id, slot_count))
        first_runs += tx.query(" UNION ALL ".join([term] * len(chunk)), *parameters)
    return Counter(task for _, task in sorted(first_runs)[:slot_count])


def _end_backoffs(tx: Transaction) -> float:
    """Reset each `due` that has passed, which returns its run to the queue's order. Return the earliest other `due`."""
    sql = f"SELECT min(due) FROM runs WHERE {IS_DELAYED_TASK}"
    while (due := tx.query(sql)[0][0]) is not None and due <= tx.now:
        if not (due_rows := tx.select_runs(f"{IS_DELAYED_TASK} AND due <= ?", tx.now, skip_locked=True)):
            return tx.now + _LOCKED_RETRY_INTERVAL
        for row in due_rows:
            row.due = 0
        tx.flush_rows()
    return NEVER if due is None else float(due)
