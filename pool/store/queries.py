"""Read-only queries. Call them inside `Database.run_read`, or in a write after `Transaction.flush_statements`."""

from collections.abc import Iterable
from itertools import starmap
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from pool.core.codec import decode_value
from pool.core.protocol import ReadHistory, ReadRecords
from pool.core.roles import ROLES
from pool.core.statuses import ACTIVE_STATUSES, FINISHED_STATUSES, RUNNABLE_STATUSES, STATUSES, RunStatus
from pool.store.database import Database
from pool.store.predicates import IS_RESIDENT
from pool.store.run_row import SELECT_RUNS, RunRow
from pool.store.transaction import make_not_found_error

if TYPE_CHECKING:  # a client would import it only for this annotation
    from pool.core.reports import StopReport

_MAX_LISTED_PER_STATUS = 100
_NO_LIMIT = 2**62
_PAGE_ROWS = 4096
_PAGE_BYTES = 4 * 1024 * 1024
_MAX_CHARACTER = "\U0010ffff"
_INTERRUPTED = RunStatus.INTERRUPTED  # enum member access is slow, and `describe_run` is called for each row
# The `counts` table omits residents.
_COUNT_RUNS = (
    f"SELECT kind, status, count(*) FROM runs WHERE {IS_RESIDENT} GROUP BY kind, status UNION ALL "
    "SELECT kind, status, CAST(sum(n) AS BIGINT) FROM counts GROUP BY kind, status HAVING sum(n) != 0 "
    "ORDER BY kind, status"
)


class RunDescription(TypedDict):
    """A run as `status` shows it."""

    name: str
    kind: str
    status: str
    reason: str | None
    pid: int | None
    steps: int
    deferred: int
    task: str
    key: str | None
    host: str | None
    question: NotRequired[Any]  # only while it is interrupted


def find_run(db: Database, name: str) -> RunRow | None:
    """Return the run `name` as it is stored, or None if there is none."""
    return next(starmap(RunRow, db.query(f"{SELECT_RUNS} WHERE name = ?", name)), None)


def get_run(db: Database, name: str) -> RunRow:
    """Return the run `name`, with a reason if its task is undeclared. Raises `NotFound`."""
    if row := find_run(db, name):
        return _explain_undeclared(db, [row])[0]
    raise make_not_found_error(name, _read_catalog(db))


def count_runs(db: Database) -> list[tuple[str, str, int]]:
    """Return (kind, status, count) for each combination that has any runs."""
    return db.query(_COUNT_RUNS)


def list_runs(db: Database, totals: list[tuple[str, str, int]], is_complete: bool) -> list[RunRow]:
    """Return the runs that `status` lists, given the `totals` from `count_runs`.

    Those are all residents and active runs. Of the others, unless `is_complete`, each status has at most
    `_MAX_LISTED_PER_STATUS`: the last by `position` for a finished status, and otherwise the first.
    """
    rows: list[RunRow] = []
    for kind, status, _ in sorted(totals, key=lambda total: STATUSES.index(total[1])):
        is_unlimited = is_complete or ROLES[kind].is_resident or status in ACTIVE_STATUSES
        is_newest_first = status in FINISHED_STATUSES and not is_unlimited
        # BETWEEN, so that only `runs_status` gives this order. With `=`, PostgreSQL scans all runs by their position.
        order = "status DESC, position DESC" if is_newest_first else "status, position"
        sql = f"{SELECT_RUNS} WHERE kind = ? AND status BETWEEN ? AND ? ORDER BY {order} LIMIT ?"
        limit = _NO_LIMIT if is_unlimited else _MAX_LISTED_PER_STATUS
        rows += starmap(RunRow, db.query(sql, kind, status, status, limit))
    return sorted(_explain_undeclared(db, rows), key=lambda row: (row.position, row.task, len(row.name), row.name))


def describe_run(db: Database, row: RunRow) -> RunDescription:
    """Return the public fields of `row`."""
    description: RunDescription = {
        "name": row.name,
        "kind": row.kind,
        "status": row.status,
        "reason": row.reason,
        "pid": row.pid,
        "steps": row.steps,
        "deferred": row.deferred,
        "task": row.task,
        "key": row.key,
        "host": row.owner and get_host_name(row.owner),
    }
    if row.status == _INTERRUPTED:
        description["question"] = decode_value(db.get_record(row.name, "question") or "null")
    return description


def search_runs(db: Database, prefix: str, statuses: Iterable[str], limit: int) -> list[tuple[str, str]]:
    """Return (name, status) of the first `limit` runs whose name starts with `prefix`, in one of `statuses`."""
    sql = f"SELECT name, status FROM runs WHERE name >= ? AND name < ? AND status {db.IN_ARRAY} ORDER BY name LIMIT ?"
    return db.query(sql, prefix, prefix + _MAX_CHARACTER, db.make_array(statuses), limit)


def search_catalog(db: Database, prefix: str, kinds: Iterable[str], limit: int) -> list[tuple[str, str]]:
    """Return (name, kind) of the first `limit` declarations whose name starts with `prefix`, of one of `kinds`."""
    sql = f"SELECT name, kind FROM catalog WHERE name >= ? AND name < ? AND kind {db.IN_ARRAY} ORDER BY name LIMIT ?"
    return db.query(sql, prefix, prefix + _MAX_CHARACTER, db.make_array(kinds), limit)


def read_records(db: Database, request: ReadRecords) -> tuple[list[tuple[str, str]], bool]:
    """Return one page of (key, value), and whether more records may follow it."""
    direction = "DESC" if request.descending else "ASC"
    sql = f"SELECT key, value FROM records WHERE scope = ? AND key >= ? AND key < ? ORDER BY key {direction}"
    bounds, row_limit = (request.scope, request.low, request.high), request.limit or _PAGE_ROWS
    return db.query_page(sql, *bounds, size_column="value", row_limit=row_limit, byte_limit=_PAGE_BYTES)


def read_history(db: Database, request: ReadHistory) -> list[tuple[int, str, str]]:
    """Return one page of (seq, source, entry), which is empty after the last entry."""
    sql = "SELECT seq, source, entry FROM history WHERE name = ? AND seq > ? ORDER BY seq"
    return read_entry_page(db, sql, request.name, request.after)


def read_entry_page(db: Database, sql: str, *parameters: object, row_limit: int = _PAGE_ROWS) -> list[Any]:
    """Return the first page of `sql`, an ordered SELECT whose last column is `entry`."""
    return db.query_page(sql, *parameters, size_column="entry", row_limit=row_limit, byte_limit=_PAGE_BYTES)[0]


def get_report(db: Database, preferred_hosts: list[str], is_strict: bool) -> "StopReport | None":
    """Return the latest stop report of one of `preferred_hosts`, or else of any host.

    With `is_strict`, a shared store returns None rather than another host's report.
    """
    sql = f"SELECT report, host {db.IN_ARRAY} AS preferred FROM reports ORDER BY preferred DESC, at DESC LIMIT 1"
    for text, is_preferred in db.query(sql, db.make_array(preferred_hosts)):
        if is_preferred or not (is_strict and db.is_shared):
            report: StopReport = decode_value(text)
            return report
    return None


def list_live_hosts(db: Database) -> dict[str, str]:
    """Return the state of each host whose lease has not expired, by host id."""
    return dict(db.query("SELECT id, state FROM hosts WHERE lease > ? ORDER BY id", db.get_time()))


def has_registered_hosts(db: Database) -> bool:
    """Return whether any host has a row, whether or not its lease has expired."""
    return bool(db.query("SELECT 1 FROM hosts LIMIT 1"))


def get_host_name(host_id: str) -> str:
    """Return the first part of `host_id`, which is the name that users see."""
    return host_id.partition("/")[0]


def _read_catalog(db: Database) -> dict[str, str]:
    return dict(db.query("SELECT name, kind FROM catalog"))


def _explain_undeclared(db: Database, rows: list[RunRow]) -> list[RunRow]:
    """Set `reason` in those of `rows` that wait because no host declares their task. The store is not changed."""
    waiting_rows = [row for row in rows if ROLES[row.kind].is_queued and row.status in RUNNABLE_STATUSES]
    if waiting_rows and (catalog := _read_catalog(db)):
        for row in waiting_rows:
            if catalog.get(row.task) != row.kind:
                row.reason = f"the app has no task named {row.task!r}; declare it, or cancel this run"
    return rows
