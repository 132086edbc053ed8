"""Claims the runs that a host starts next, and reports what work remains for it."""

from typing import NamedTuple

import orjson

from pool.core.roles import ROLES, SERVICE_KINDS, list_kinds
from pool.core.specs import NEVER
from pool.core.statuses import ACTIVE_STATUSES, RUNNABLE_STATUSES, RunStatus
from pool.core.transitions import FailureCounts
from pool.store import queries
from pool.store.operations import residents
from pool.store.operations.balancing import compute_stream_share
from pool.store.operations.commits import transition_run
from pool.store.operations.compatibility import FORCE_KEY
from pool.store.operations.hosts import Host
from pool.store.operations.task_selection import IS_DELAYED_TASK, IS_READY_TASK, select_next_runs
from pool.store.predicates import IS_BALANCED, match_kinds, match_statuses, match_values
from pool.store.run_row import RunRow
from pool.store.shared_text import resolve_text
from pool.store.transaction import Transaction

_BALANCED_KINDS = frozenset(list_kinds(lambda role: role.is_balanced))
_TASK_KINDS = frozenset(list_kinds(lambda role: role.is_queued))
# Enum member access is slow, and these are used for each claimed row.
_RUNNING, _KILLED, _FAILED = RunStatus.RUNNING, RunStatus.KILLED, RunStatus.FAILED

_SELECT_COMMANDS = (
    "SELECT name, epoch, wanted, coalesce(reason, wanted) FROM runs WHERE owner = ? AND wanted IS NOT NULL"
)
_SELECT_NON_TASKS = (
    "SELECT name, kind, task, due, updated, pin FROM runs "
    f"WHERE claimable = 1 AND {match_kinds(lambda role: not role.is_queued)} ORDER BY position"
)
_IS_START_RECORD = match_values("key", "input", "state", "answers", FORCE_KEY)
_IS_WORK_IN_PROGRESS = (
    f"owner IS NOT NULL AND {match_statuses(*ACTIVE_STATUSES, *RUNNABLE_STATUSES)} "
    f"AND NOT ({match_kinds(lambda role: role.is_service or role.is_periodic)})"
)
_HAS_UNHANDLED_EVENTS = (
    f"{match_kinds(lambda role: role.handles_events)} AND (owner IS NOT NULL OR claimable = 1) "
    "AND EXISTS (SELECT 1 FROM events WHERE module = runs.name)"
)


class ClaimLimits(NamedTuple):
    """What a host is able to start."""

    allowed_kinds: frozenset[str]
    free_worker_count: int  # for tasks and calls
    running_names: frozenset[str]  # never claimed again, even if this host has lost its lease on them
    draining_names: frozenset[str]  # streams that it is already releasing


class Claim(NamedTuple):
    """A run that a host has become the owner of."""

    row: RunRow
    epoch: int
    records: dict[str, str]  # those of "input", "state", "answers" and `FORCE_KEY` that the run has


class Schedule(NamedTuple):
    """The result of `schedule_runs`."""

    claims: list[Claim]
    commands: list[tuple[str, int, str, str]]  # name, epoch, `RunCommand` and reason
    surplus_streams: list[str]  # streams to release to a host that has fewer
    next_due: float  # seconds until `schedule_runs` must be called again
    exhausted_runs: list[RunRow]  # runs that were failed instead of claimed, because they had no attempts left


def schedule_runs(tx: Transaction, host: Host, limits: ClaimLimits) -> Schedule:
    """Claim runs for `host` within `limits`, and read the pending commands for the runs that it already owns."""
    tx.flush_rows()
    commands = tx.query(_SELECT_COMMANDS, host.id)
    free_stream_count: float = NEVER
    surplus_streams: list[str] = []
    if tx.db.is_shared and not _BALANCED_KINDS.isdisjoint(limits.allowed_kinds):
        free_stream_count, surplus_streams = compute_stream_share(tx, host, limits.draining_names)

    candidates = tx.query(_SELECT_NON_TASKS)
    allowed_kinds = limits.allowed_kinds
    if any(ROLES[kind].is_dependency and name in host.residents for name, kind, *_ in candidates):
        allowed_kinds &= SERVICE_KINDS  # streams would exhaust their retries on a server that is about to restart
    free_worker_count, next_due, names = limits.free_worker_count, NEVER, []
    for name, kind, task, due, updated, pinned_host_id in candidates:
        role = ROLES[kind]
        is_declared = name in host.residents if role.is_resident else task in host.manifest.specs
        if (
            not is_declared
            or kind not in allowed_kinds
            or name in limits.running_names
            or pinned_host_id not in (None, host.id)
        ):
            continue
        if due >= NEVER and (every := host.manifest.specs[task].every) is not None:
            due = updated + every  # a guardian or another host released its last pass, without knowing `every`
        if due > tx.now:
            next_due = min(next_due, due)
        elif (free_worker_count > 0 or not role.uses_worker) and (free_stream_count > 0 or not role.is_balanced):
            free_worker_count -= role.uses_worker
            free_stream_count -= role.is_balanced
            names.append(name)
    rows = []
    if names:
        rows += tx.select_runs(
            f"name {tx.db.IN_ARRAY} AND claimable = 1 ORDER BY position, name", tx.db.make_array(names)
        )
        if len(rows) < len(names):  # another host claimed some of `names`, and a claim sends no schedule notice
            next_due = tx.now

    tasks = [spec.name for spec in host.manifest.specs.values() if spec.kind in _TASK_KINDS]
    if tasks and free_worker_count > 0 and not _TASK_KINDS.isdisjoint(allowed_kinds):
        task_rows, next_task_due = select_next_runs(tx, host.id, tasks, free_worker_count)
        next_due = min(next_due, next_task_due)
        rows += (row for row in task_rows if row.name not in limits.running_names)
        rows.sort(key=lambda row: (row.kind in _TASK_KINDS, row.position))

    claims = _claim_runs(tx, host, rows)
    exhausted_rows = [row for row in rows if row.status == _FAILED]
    return Schedule(claims, commands, surplus_streams, next_due - tx.now, exhausted_rows)


def has_pending_work(tx: Transaction, host: Host) -> bool:
    """Return whether any run that `--until-done` on `host` waits for can proceed without an operator."""
    tx.flush_rows()
    tasks, resident_names = tx.db.make_array(host.manifest.specs), tx.db.make_array(host.residents)
    return any(
        tx.query(f"SELECT 1 FROM runs WHERE {condition} LIMIT 1", *parameters)
        for condition, *parameters in (
            (_IS_WORK_IN_PROGRESS,),
            (f"{IS_READY_TASK} AND task {tx.db.IN_ARRAY}", tasks),
            (f"{IS_DELAYED_TASK} AND task {tx.db.IN_ARRAY}", tasks),
            (f"claimable = 1 AND {IS_BALANCED} AND name {tx.db.IN_ARRAY}", resident_names),
            (f"{_HAS_UNHANDLED_EVENTS} AND name {tx.db.IN_ARRAY}", resident_names),
        )
    )


def count_statuses(tx: Transaction, host: Host) -> dict[str, int]:
    """Return the number of runs in each status, among the streams that `host` declares and all tasks' runs."""
    tx.flush_rows()
    totals = {status: count for kind, status, count in queries.count_runs(tx.db) if kind in _TASK_KINDS}
    for name, status in tx.query(f"SELECT name, status FROM runs WHERE {IS_BALANCED}"):
        if name in host.residents:
            totals[status] = totals.get(status, 0) + 1
    return totals


def list_undeclared_tasks(tx: Transaction) -> list[str]:
    """Return the tasks that have runs ready to start, and that no host declares."""
    tx.flush_rows()
    sql = f"SELECT task FROM runs WHERE {IS_READY_TASK} AND task > ? ORDER BY task LIMIT 1"
    tasks: list[str] = []
    while results := tx.query(sql, tasks[-1] if tasks else ""):
        tasks += results[0]
    return [task for task in tasks if tx.catalog.get(task) not in _TASK_KINDS]


def _claim_runs(tx: Transaction, host: Host, rows: list[RunRow]) -> list[Claim]:
    if not rows or (tx.db.is_shared and not _can_claim(tx, host)):
        return []
    rows = [row for row in rows if not _fail_if_exhausted(tx, host, row)]
    records: dict[str, dict[str, str]] = {row.name: {} for row in rows}
    sql = f"SELECT scope, key, value FROM records WHERE scope {tx.db.IN_ARRAY} AND {_IS_START_RECORD}"
    for name, key, value in tx.query(sql, tx.db.make_array(records)):
        records[name][key] = (key == "state" and resolve_text(tx.db, value)) or value
    for row in rows:
        row.owner, row.epoch = host.id, row.epoch + 1
        row.last_commit_seq, row.due, row.made_progress = 0, 0, 0
        spec = host.manifest.specs[row.task]
        row.policy = orjson.dumps((spec.policy, spec.log_file), default=tuple).decode()
        if row.kind in residents.COMMAND_KINDS and spec.program:
            residents.record_argv(tx, row, spec.program)
        tx.set_status(row, _RUNNING, None)
    return [Claim(row, row.epoch, records[row.name]) for row in rows]


def _fail_if_exhausted(tx: Transaction, host: Host, row: RunRow) -> bool:
    """Fail `row`, and return True, if being killed with its pool was its last attempt.

    `unregister_host` counts that failure, but does not have the declaration's limits.
    """
    spec = host.manifest.specs[row.task]
    failures = FailureCounts(row.failures, row.total_failures)
    if row.status != _KILLED or not failures.reaches_limit(spec.retries, spec.max_failures):
        return False
    reason = f"it died with its whole pool, as when memory runs out, and has no attempts left ({row.reason})"
    tx.put_record(row.name, "error", reason)
    transition_run(tx, row, _FAILED, reason)
    return True


def _can_claim(tx: Transaction, host: Host) -> bool:
    """Lock the row of `host`, and return whether it has a valid lease and no unread pool command.

    Without the lock, a concurrent `reap_expired_hosts` would miss these claims and leave them with a dead owner. An
    unread command may be a drain, and `host` would then start the runs that the other hosts have just drained.
    """
    sql = (
        "SELECT 1 FROM hosts WHERE id = ? AND lease > ? "
        f"AND NOT EXISTS (SELECT 1 FROM orders WHERE host = hosts.id AND taken = 0) {tx.db.FOR_UPDATE}"
    )
    return bool(tx.query(sql, host.id, tx.now))
