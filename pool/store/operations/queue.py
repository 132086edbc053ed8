"""Adds submitted jobs to the queue: validates their ids, assigns positions, and serializes runs that share a key."""

from collections.abc import Sequence

from pool.core.protocol import Job, Submit
from pool.core.roles import ROLES
from pool.core.statuses import RunStatus
from pool.errors import Conflict, NotFound, suggest_name
from pool.store.operations.messages import canonicalize_json
from pool.store.run_row import RunRow
from pool.store.transaction import SCHEDULE_NOTICE, Transaction

CALLER_LEASE = 15.0  # seconds for which a call continues after its remote caller's last renewal


def submit_jobs(tx: Transaction, request: Submit) -> int:
    """Queue those of `request.jobs` that are not in the store, and return how many they are."""
    new_jobs = validate_jobs(tx, request.jobs, request.kind)
    for row in enqueue_jobs(tx, new_jobs, request.kind):
        row.pinned_host_id = request.pin
        if not ROLES[request.kind].is_queued and request.pin is None:
            row.watched_until = tx.now + CALLER_LEASE
    return len(new_jobs)


def validate_jobs(tx: Transaction, jobs: Sequence[Job], kind: str) -> list[Job]:
    """Return those of `jobs` that are not in the store. Raises `NotFound` or `Conflict` if any cannot be queued."""
    declared_kind = ROLES[kind].declared_kind
    tx.load_runs(job.id for job in jobs)
    new_jobs: dict[str, Job] = {}
    for job in jobs:
        if tx.catalog and tx.catalog.get(job.task) != declared_kind:
            declared_names = [name for name in tx.catalog if tx.catalog[name] == declared_kind]
            hint = suggest_name(job.task, declared_names) or f"; it has {', '.join(sorted(declared_names)) or 'none'}"
            raise NotFound(f"the app that last ran here has no {declared_kind} named {job.task!r}{hint}", job.id)
        if job.id in tx.catalog:
            raise Conflict(f"the id {job.id!r} is the name of a {tx.catalog[job.id]}; choose another", job.id)
        if row := tx.get_run(job.id):
            existing_job = Job(row.name, row.task, tx.get_record(row.name, "input") or "null", row.key)
        else:
            existing_job = new_jobs.setdefault(job.id, job)
        if existing_job is not job and _get_comparison_key(existing_job) != _get_comparison_key(job):
            raise Conflict(f"the id {job.id!r} is taken by a run with another task, input or key", job.id)
    return list(new_jobs.values())


def enqueue_jobs(tx: Transaction, jobs: list[Job], kind: str) -> list[RunRow]:
    """Add a run of `kind` at the end of the queue for each of `jobs`, which `validate_jobs` has returned."""
    if not jobs:
        return []
    heads = _lock_keys(tx, {job.key for job in jobs if job.key is not None})
    position = _read_last_position(tx)
    rows = []
    for job in jobs:
        row = RunRow(job.id, kind, job.task)
        row.key = job.key
        row.position = position = position + 1
        _acquire_key(tx, row, heads)
        tx.put_record(job.id, "input", job.input)
        rows.append(tx.add_run(row))
    return rows


def requeue_run(tx: Transaction, row: RunRow) -> None:
    """Move the finished run `row` to the end of the queue, after any other run with its key."""
    heads = _lock_keys(tx, {row.key} if row.key is not None else set())
    row.position = _read_last_position(tx) + 1
    _acquire_key(tx, row, heads)


def prioritize_run(tx: Transaction, name: str) -> None:
    """Move the run `name`, which another run is waiting for, ahead of those that nobody is waiting for.

    Otherwise each freed worker slot would go to the next queued parent, and all of them would have a process at once.
    """
    if (row := tx.get_run(name)) and ROLES[row.kind].is_queued and row.status == RunStatus.QUEUED and not row.blocked:
        row.position = -abs(row.position)


def release_key(tx: Transaction, row: RunRow) -> None:
    """Unblock the next run with the key of `row`, which has finished."""
    if row.key is None:
        return
    row.blocked = 0
    if _lock_keys(tx, {row.key})[row.key] not in (row.name, None):
        return
    for next_row in tx.select_runs("blocked = 1 AND key = ? ORDER BY position LIMIT 1", row.key):
        next_row.blocked, next_row.reason = 0, None
        tx.query("UPDATE keys SET head = ? WHERE key = ?", next_row.name, row.key)
        tx.notices.add(SCHEDULE_NOTICE)
        return
    tx.query("DELETE FROM keys WHERE key = ?", row.key)


def _get_comparison_key(job: Job) -> object:
    return job.task, job.key, canonicalize_json(job.input)


def _read_last_position(tx: Transaction) -> int:
    tx.flush_rows()
    return max(int(tx.query("SELECT coalesce(max(position), 0) FROM runs")[0][0]), 0)


def _lock_keys(tx: Transaction, keys: set[str]) -> dict[str, str | None]:
    """Lock `keys`, and return the name of each one's unblocked run. An upsert locks even a key that has no row yet."""
    if not keys:
        return {}
    for key in sorted(keys):
        tx.queue_statement("INSERT INTO keys VALUES (?, NULL) ON CONFLICT (key) DO UPDATE SET head = keys.head", key)
    return dict(tx.query(f"SELECT key, head FROM keys WHERE key {tx.db.IN_ARRAY}", tx.db.make_array(keys)))


def _acquire_key(tx: Transaction, row: RunRow, heads: dict[str, str | None]) -> None:
    """Make `row` the head of its key in `heads`, or block it if the key has a head."""
    if row.key is None:
        return
    if heads[row.key] is None:
        heads[row.key] = row.name
        tx.queue_statement("UPDATE keys SET head = ? WHERE key = ?", row.name, row.key)
    else:
        row.blocked, row.reason = 1, "waits for an earlier run with its key"
