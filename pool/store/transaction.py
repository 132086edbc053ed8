"""`Transaction`, the unit of work that a batch's handlers share, and helpers for resolving run names."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import compress
from operator import ne
from typing import Any

from pool.core.roles import ROLES, StopPhase, list_kinds
from pool.core.statuses import RunStatus
from pool.errors import NotFound, suggest_name
from pool.store.database import Database
from pool.store.run_row import COLUMNS, SELECT_RUNS, RunRow

# A notice is a run's name or one of these. They are sent between hosts, so the values are fixed.
SCHEDULE_NOTICE = "*"  # a run may have become claimable
RUN_COMMAND_NOTICE = "!"  # an active run has a pending command
HOSTS_NOTICE = "&"  # a host has joined or left, or has a pool command to execute
RESPONSE_NOTICE = "%"  # a host has responded to a pool command
WATCH_NOTICE_PREFIX = "?"  # precedes the name of a run whose progress a client on another machine subscribes to

_INSERT_RUN = f"INSERT INTO runs ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
_UPSERT_RECORD = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value"
_INSERT_EVENT = "INSERT INTO events (module, name, seq, source, entry, status, reason) VALUES (?, ?, ?, ?, ?, ?, ?)"
_EVENT_SOURCE_KINDS = frozenset(list_kinds(lambda role: role.stop_phase is StopPhase.STREAMS))
_EVENT_HANDLER_KINDS = frozenset(list_kinds(lambda role: role.handles_events))
_RUNNING = RunStatus.RUNNING  # enum member access is slow, and `set_status` is called for each row


@cache
def _make_update_sql(changed: tuple[bool, ...]) -> str:
    return f"UPDATE runs SET {', '.join(f'{column} = ?' for column in compress(COLUMNS, changed))} WHERE name = ?"


class Transaction:
    """A batch's view of the store. Rows of `runs` are read once, changed in memory, and written together."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.started_at = time.monotonic()
        self._read_catalog = db.prefetch_query("SELECT name, kind FROM catalog")
        self.notices: set[str] = set()  # names of changed runs and of modules with new events, and `*_NOTICE` values
        self.appended_names: set[str] = set()  # runs with new history entries
        self._rows: dict[str, RunRow | None] = {}  # None for a run that does not exist
        self._stored_values: dict[str, tuple[object, ...]] = {}  # each row as the database has it
        self._records: dict[tuple[str, str], str | None] = {}  # unflushed, by (scope, key)
        self._statements: defaultdict[str, list[tuple[object, ...]]] = defaultdict(list)

    @cached_property
    def now(self) -> float:
        """The store's time, which is constant within the transaction."""
        return self.db.get_time()

    @cached_property
    def catalog(self) -> dict[str, str]:
        """The kind of each name that the running pools declare, or that the last one did."""
        return dict(self._read_catalog())

    @cached_property
    def _module_names(self) -> list[str]:
        return [name for name, kind in self.catalog.items() if kind in _EVENT_HANDLER_KINDS]

    def set_catalog(self, catalog: dict[str, str]) -> None:
        """Replace the stored catalog with `catalog`."""
        self.query("DELETE FROM catalog")
        for name, kind in catalog.items():
            self.queue_statement("INSERT INTO catalog VALUES (?, ?) ON CONFLICT DO NOTHING", name, kind)
        self.catalog = catalog
        vars(self).pop("_module_names", None)

    def load_runs(self, names: Iterable[str]) -> None:
        """Load and lock the runs `names`, sorted by name so that two hosts' batches do not deadlock."""
        if missing_names := [name for name in names if name not in self._rows]:
            self._rows.update(dict.fromkeys(missing_names))
            sql = f"{SELECT_RUNS} WHERE name {self.db.IN_ARRAY} ORDER BY name {self.db.FOR_UPDATE}"
            self._cache_rows(self.db.query(sql, self.db.make_array(missing_names)))

    def select_runs(self, clause: str, *parameters: object, skip_locked: bool = False) -> list[RunRow]:
        """Load, lock and return the runs that match `clause`, the SQL after WHERE."""
        self.flush_rows()
        locking = self.db.SKIP_LOCKED if skip_locked else self.db.FOR_UPDATE
        return self._cache_rows(self.db.query(f"{SELECT_RUNS} WHERE {clause} {locking}", *parameters))

    def get_run(self, name: str) -> RunRow | None:
        """Return the run `name`, locked, or None if there is none."""
        if name not in self._rows:
            self.load_runs([name])
        return self._rows[name]

    def require_run(self, name: str) -> RunRow:
        """Return the run `name`, where `worker-0` also names the first replica of `worker`. Raises `NotFound`."""
        if row := self.get_run(name):
            return row
        if (row := self.get_run(strip_zero_index(name))) and is_first_replica(row):
            return row
        raise make_not_found_error(name, self.catalog)

    def add_run(self, row: RunRow) -> RunRow:
        """Insert `row` at the next flush, and return it."""
        self._rows[row.name] = row
        self.set_status(row, row.status, row.reason)
        return row

    def delete_runs(self, rows: list[RunRow]) -> None:
        """Delete `rows` with their histories, messages and records."""
        self.flush_rows()
        names = self.db.make_array(row.name for row in rows)
        for table in ("runs", "history", "inbox", "message_ids"):
            self.db.query(f"DELETE FROM {table} WHERE name {self.db.IN_ARRAY}", names)
        self.db.query(f"DELETE FROM records WHERE scope {self.db.IN_ARRAY}", names)
        for row in rows:
            self._rows[row.name] = None
            del self._stored_values[row.name]

    def set_status(self, row: RunRow, status: str, reason: str | None) -> None:
        """Set the `status` and `reason` of `row`, and add the notices and module events for the change."""
        row.status, row.reason, row.updated = status, reason, self.now
        self.notices.add(row.name)
        if status != _RUNNING:
            self.notices.add(SCHEDULE_NOTICE)
        self._queue_module_events(row, None, None, status, reason)

    def append_entry(self, row: RunRow, source: str, entry: str) -> None:
        """Append `entry` to the history of `row`. `source` is "run" or "message"."""
        row.entries += 1
        self.queue_statement(
            "INSERT INTO history VALUES (?, ?, ?, ?, ?)", row.name, row.entries, self.now, source, entry
        )
        (self.notices if row.watched_until > self.now else self.appended_names).add(row.name)
        self._queue_module_events(row, source, entry, None, None)

    def put_record(self, scope: str, key: str, value: str | None) -> None:
        """Set the record `key` in `scope` to `value`, or delete it if `value` is None."""
        self._records[scope, key] = value

    def get_record(self, scope: str, key: str) -> str | None:
        """Return the value of the record `key` in `scope`, including this transaction's writes."""
        if (scope, key) in self._records:
            return self._records[scope, key]
        return self.db.get_record(scope, key)

    def queue_statement(self, sql: str, *parameters: object) -> None:
        """Defer a write until the next flush. Only statements with the same `sql` keep their relative order."""
        self._statements[sql].append(parameters)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Execute `sql` after the queued statements. It sees changes to a `RunRow` only after `flush_rows`."""
        return self.flush_statements().query(sql, *parameters)

    def flush_rows(self) -> None:
        """Write the changed columns of every loaded run, and execute the queued statements."""
        for name, row in self._rows.items():
            if row is None or (values := row.to_values()) == (stored := self._stored_values.get(name)):
                continue
            if stored is None:
                self._statements[_INSERT_RUN].append(values)
            else:
                changed = tuple(map(ne, values, stored))
                self._statements[_make_update_sql(changed)].append((*compress(values, changed), name))
            self._stored_values[name] = values
        self.flush_statements()

    def flush_statements(self) -> Database:
        """Execute the queued statements and record writes, and return the database."""
        for (scope, key), value in self._records.items():
            if value is None:
                self.queue_statement("DELETE FROM records WHERE scope = ? AND key = ?", scope, key)
            else:
                self.queue_statement(_UPSERT_RECORD, scope, key, value)
        self._records.clear()
        for sql, rows in self._statements.items():
            self.db.execute_many(sql, rows)
        self._statements.clear()
        return self.db

    def _cache_rows(self, results: list[tuple[Any, ...]]) -> list[RunRow]:
        """Return a `RunRow` for each of `results`, reusing one that is already loaded."""
        rows = []
        for values in results:
            if (row := self._rows.get(values[0])) is None:
                row = self._rows[values[0]] = RunRow(*values)
                self._stored_values[row.name] = values
            rows.append(row)
        return rows

    def _queue_module_events(self, row: RunRow, *event: str | None) -> None:
        """Queue `event`, which is (source, entry, status, reason), for every module.

        `events` is an outbox, because with several hosts a cursor over `history` would skip a late commit.
        """
        if row.kind in _EVENT_SOURCE_KINDS:
            for module in self._module_names:
                self.queue_statement(_INSERT_EVENT, module, row.name, row.entries, *event)
                self.notices.add(module)


def strip_zero_index(name: str) -> str:
    """Return `worker` for `worker-0`, `web@HOST` for `web-0@HOST`, and any other `name` unchanged."""
    return re.sub(r"-0(?=@|$)", "", name, count=1)


def is_first_replica(row: RunRow) -> bool:
    """Return whether `row` is a resident's replica with index 0, whose name has no index."""
    return ROLES[row.kind].is_resident and (row.name == row.task or row.name.startswith(f"{row.task}@"))


def make_not_found_error(name: str, catalog: dict[str, str]) -> NotFound:
    """Return the error for the missing run `name`, with a hint that depends on how `catalog` declares that name."""
    role = ROLES.get(catalog.get(name, ""))
    if role and role.is_per_host:
        return NotFound(f"there is no run named {name!r}; on PostgreSQL a server's runs are named {name}@HOST", name)
    if role and not role.is_resident:
        return NotFound(f"{name!r} is declared as a {catalog[name]}; name one of its runs by its id", name)
    hint = suggest_name(name, catalog.keys() - {name}) or "; `drainpool status` lists them"
    return NotFound(f"there is no stream or run named {name!r}{hint}", name)
