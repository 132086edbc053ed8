"""Reads from the store and decodes what `Client` returns. Every `name` here is a run's stored name."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from pool.client.return_types import HistoryLine, RunDescription
from pool.client.store_access import StoreAccess
from pool.core.codec import decode_value
from pool.core.protocol import ReadHistory
from pool.core.reports import StopReport
from pool.core.statuses import RunStatus
from pool.core.validation import check_name
from pool.errors import NotFound
from pool.process.lock import is_locked
from pool.store import queries
from pool.store.database import Database
from pool.store.run_row import RunRow
from pool.store.shared_text import resolve_text


def is_pool_running(access: StoreAccess) -> bool:
    """Return whether a host has a valid lease on a shared store, or a process holds the lock of a SQLite store."""
    if access.address.is_shared:
        return bool(access.run_query(queries.list_live_hosts))
    return is_locked(access.address.dsn)


def read_run_row(access: StoreAccess, name: str) -> RunRow:
    """Return the row of the run `name`, or raise `NotFound`."""
    return access.run_query(lambda db: queries.get_run(db, check_name(name)))


def describe_run(access: StoreAccess, name: str) -> RunDescription:
    """Return the description of the run `name`, with its `result` or `error` if it has one."""

    def read_description(db: Database) -> RunDescription:
        row = queries.get_run(db, name)
        description = cast(RunDescription, queries.describe_run(db, row))
        if row.status == RunStatus.DONE:
            description["result"] = decode_value(resolve_text(db, db.get_record(name, "result")) or "null")
        elif row.status in (RunStatus.FAILED, RunStatus.BACKOFF):
            description["error"] = db.get_record(name, "error") or row.reason
        return description

    return access.run_query(read_description)


def read_state(access: StoreAccess, name: str) -> Any:
    """Return the last checkpoint of the run `name`, or None if it has none."""
    text = access.run_query(lambda db: resolve_text(db, db.get_record(queries.get_run(db, name).name, "state")))
    return decode_value(text or "null")


def read_history_pages(access: StoreAccess, name: str, after_seq: int) -> Iterator[list[HistoryLine]]:
    """Yield the lines of the run `name` whose `seq` is above `after_seq`, in pages that are never empty."""
    read_run_row(access, name)  # An unknown name is an error, not an empty history.
    while rows := access.run_query(partial(queries.read_history, request=ReadHistory(name, after_seq))):
        yield [{"seq": seq, "source": source, "entry": decode_value(entry)} for seq, source, entry in rows]
        after_seq = rows[-1][0]


def read_stop_report(access: StoreAccess, host: str | None) -> StopReport:
    """Return the last stop's report. On a shared store: of `host`, else of a pool on this machine, else of any."""
    address = access.address
    preferred_hosts = [host] if host else address.list_local_hosts() if address.is_shared else []
    report: StopReport | None = access.run_query(lambda db: queries.get_report(db, preferred_hosts, bool(host)))
    if report is None:
        raise NotFound(f"no pool on {address} has stopped yet, so there is no report")
    return report
