"""The PostgreSQL backend, shared between hosts. A transaction is retried until it has taken effect exactly once.

Each write also updates its writer's row in `receipts`. If the connection is lost during COMMIT, that row shows whether
the transaction was committed.
"""

import itertools
import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pool.core.specs import NEVER
from pool.errors import StoreError
from pool.store.address import StoreAddress
from pool.store.database import Database, ServerUnavailableError, T
from pool.store.postgres import notifications
from pool.store.postgres.pipeline import INSUFFICIENT_PRIVILEGE, Pipeline, PostgresError, connect, is_server_unavailable
from pool.store.postgres.pooler import require_dedicated_session
from pool.store.postgres.session import LOCK_HOST_TABLE, prepare_session
from pool.store.schema import VERSION

_OUTAGE_TIMEOUT = 30.0  # for clients; a pool retries for as long as it runs
# The stall timeout is how long a session may hold locks while it sends nothing.
_CLIENT_STALL_TIMEOUT = 1.0
_STALL_TIMEOUT_PER_LEASE = 1 / 5
_MAX_STALL_TIMEOUT = 3600
_MAX_RETRY_INTERVAL = 0.1
_MAX_CONFLICTS = 50

# SQLSTATEs, and their classes
_DISCONNECTED_STATES = ("08", "57P", "25P03", "25P04", "25006")  # 25006: read-only after a failover
_LOCK_NOT_AVAILABLE = "55P03"
_CONFLICT_STATES = ("40", "23505", "57014")
_CONNECTION_LIMIT_TEXTS = ("too many clients", "connection slots")  # a failed connection has no SQLSTATE
_REMEDIES = {
    "08": "Check the URL, and that the server is up and takes this user",
    INSUFFICIENT_PRIVILEGE: "Let this role create the schema drainpool, or own it",
    "53": "Give the server more room; every acknowledged commit is kept",
    _LOCK_NOT_AVAILABLE: "Another session keeps it locked; pg_stat_activity shows which",
}

_SELECT_TIME = "SELECT date_part('epoch', clock_timestamp())"
_SET_TIMEOUTS = "SELECT set_config('idle_in_transaction_session_timeout', ?, ?), set_config('lock_timeout', ?, ?)"
_UPSERT_RECEIPT = (
    f"INSERT INTO receipts VALUES (?, ?, now(), {VERSION}) "
    "ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at"
)
# An UPDATE rather than a SELECT, so that the result waits for standbys that the commit may not have reached.
_FIND_RECEIPT = "UPDATE receipts SET at = now() WHERE writer = ? AND number = ? RETURNING 1"
_DELETE_OLD_RECEIPTS = "DELETE FROM receipts WHERE at < now() - interval '30 days'"  # those of killed processes
_TERMINATE_PREVIOUS_SESSION = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks "
    "WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = ?"
)
# The server's own timeout covers a session between two round trips, but not one frozen halfway through.
_TERMINATE_STALLED_SESSIONS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
    "AND usename = current_user AND state = 'active' AND wait_event_type = 'Client' "
    "AND query_start < clock_timestamp() - make_interval(secs => ?) "
    "AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'catalog'::regclass)"
)


class Postgres(Database):
    """A connection to the store at `address`. `open_database` describes the other arguments."""

    is_shared = True
    IN_ARRAY = "= ANY(?::text[])"
    FOR_UPDATE = "FOR UPDATE"
    SKIP_LOCKED = "FOR UPDATE SKIP LOCKED"

    def __init__(self, address: StoreAddress, *, create: bool = False, migrate: bool = True) -> None:
        self._can_migrate = migrate
        self._address = address
        self._writer_id = int.from_bytes(os.urandom(8)) >> 1  # the key of its advisory lock and of its receipt
        self._write_number = 0  # of the last write that it tried to commit
        self._is_in_doubt = False  # whether that write's COMMIT has an unknown result
        self._outage_timeout = _OUTAGE_TIMEOUT
        self._stall_timeout = _CLIENT_STALL_TIMEOUT
        self._on_outage: Callable[[str | None], None] = lambda cause: None
        self._time_rows: list[Any] = []
        self._has_written = False
        self._session: Pipeline | None = None
        try:
            self._connect_first_session(create)
        except PostgresError as error:
            raise self._make_store_error(error) from None

    @property
    def pid(self) -> int | None:
        return session.pid if (session := self._session) else None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        self._has_written |= not sql.startswith("SELECT")
        return self._require_session().query(sql, *parameters)

    def query_page(
        self, sql: str, *parameters: object, size_column: str, row_limit: int, byte_limit: int
    ) -> tuple[list[Any], bool]:
        # octet_length does not read a large value, and the window keeps the order of `sql`.
        size = f"coalesce(octet_length({size_column}), 0)"
        rows = self.query(
            f"SELECT * FROM (SELECT *, sum({size}) OVER (ROWS UNBOUNDED PRECEDING) AS running_size "
            f"FROM ({sql} LIMIT ?) AS limited) AS measured WHERE running_size - {size} < ?",
            *parameters,
            row_limit,
            byte_limit,
        )
        return [row[:-1] for row in rows], bool(rows) and (len(rows) == row_limit or rows[-1][-1] >= byte_limit)

    def prefetch_query(self, sql: str) -> Callable[[], list[Any]]:
        rows = self._require_session().queue_statement(sql)

        def get_rows() -> list[Any]:
            self.get_time()  # `sql` is sent in the same round trip as `_SELECT_TIME`
            return rows

        return get_rows

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        self._has_written = True
        self._require_session().queue_many(sql, rows)

    def make_array(self, items: Iterable[str]) -> object:
        return "{" + ",".join('"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items) + "}"

    def get_time(self) -> float:
        """Return the server's time at the start of the transaction."""
        if not self._time_rows:
            self._require_session().flush_queue()
        return float(self._time_rows[0][0])

    def run_write(self, body: Callable[[], T]) -> T:
        return self._run_transaction("BEGIN ISOLATION LEVEL READ COMMITTED", body)

    def run_read(self, body: Callable[[], T]) -> T:
        return self._run_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", body)

    def close(self) -> None:
        if self._session and self._write_number:
            self._session.timeout = _CLIENT_STALL_TIMEOUT
            with suppress(PostgresError):
                self._session.queue_statement("SET synchronous_commit = off")
                self._session.query("DELETE FROM receipts WHERE writer = ?", self._writer_id)
        self._disconnect()

    def lock_host_table(self) -> None:
        self._require_session().queue_statement(LOCK_HOST_TABLE)

    def end_stalled_sessions(self) -> None:
        self._require_session().queue_statement(_TERMINATE_STALLED_SESSIONS, self._stall_timeout)

    def publish_notices(self, notices: Iterable[str]) -> None:
        self._require_session().queue_many(notifications.NOTIFY_SQL, notifications.pack_notices(notices))

    def publish_progress(self, name: str, value: str) -> None:
        self._require_session().queue_many(notifications.NOTIFY_SQL, notifications.pack_progress(name, value))

    def enable_reconnect(self, lease: float, on_outage: Callable[[str | None], None]) -> None:
        self._stall_timeout = min(lease * _STALL_TIMEOUT_PER_LEASE, _OUTAGE_TIMEOUT)

        def configure_session() -> None:
            session = self._require_session()
            self._set_timeouts(session, self._stall_timeout, is_local=False)
            session.queue_statement(_DELETE_OLD_RECEIPTS)

        self.run_write(configure_session)
        self._outage_timeout, self._on_outage = NEVER, on_outage

    def _run_transaction(self, begin_sql: str, body: Callable[[], T]) -> T:
        """Call `body` in a transaction, and retry after a lost connection, a lock timeout or a conflict."""
        results: list[T] = []
        stall_timeout, conflict_count, deadline, is_outage_reported = self._stall_timeout, 0, NEVER, False
        self._is_in_doubt = False
        for attempt in itertools.count():
            started_at = NEVER
            try:
                session = self._session or self._connect(create=False)
                if is_outage_reported:
                    is_outage_reported = False
                    self._on_outage(None)
                if not (self._is_in_doubt and session.query(_FIND_RECEIPT, self._writer_id, self._write_number)):
                    self._is_in_doubt, started_at = False, time.monotonic()
                    session.queue_statement(begin_sql)
                    self._time_rows, self._has_written = session.queue_statement(_SELECT_TIME), False
                    if stall_timeout != self._stall_timeout:
                        self._set_timeouts(session, stall_timeout, is_local=True)
                    results[:] = [body()]
                    self._commit(session)
                break
            except PostgresError as error:
                deadline = min(deadline, time.monotonic() + self._outage_timeout)
                conflict_count += error.sqlstate.startswith(_CONFLICT_STATES)
                is_disconnected = error.sqlstate.startswith(_DISCONNECTED_STATES) or self._session is None
                if is_disconnected:
                    self._disconnect()
                    if time.monotonic() - started_at > stall_timeout:  # `body` may need more than the timeout
                        stall_timeout = min(stall_timeout * 4, _MAX_STALL_TIMEOUT)
                else:
                    self._is_in_doubt &= started_at == NEVER  # the server has reported that this attempt failed
                    self._roll_back(terminate_stalled=error.sqlstate == _LOCK_NOT_AVAILABLE)
                is_transient = is_disconnected or error.sqlstate.startswith((_LOCK_NOT_AVAILABLE, *_CONFLICT_STATES))
                if not is_transient or conflict_count > _MAX_CONFLICTS or time.monotonic() > deadline:
                    raise self._make_store_error(error) from None
                if is_disconnected and not is_outage_reported:
                    is_outage_reported = True
                    self._on_outage(str(error))
                time.sleep(random.uniform(0, min(attempt * 0.01, _MAX_RETRY_INTERVAL)))
            except Exception:
                self._roll_back(terminate_stalled=False)
                raise
            except BaseException:  # an interrupt may have come in the middle of a round trip
                self._disconnect()
                raise
        return results[0]

    def _commit(self, session: Pipeline) -> None:
        """Commit, with a receipt if the transaction has written anything."""
        if self._has_written:
            self._write_number += 1
            self._is_in_doubt = True
            session.queue_statement(_UPSERT_RECEIPT, self._writer_id, self._write_number)
        else:
            session.queue_statement("SET LOCAL synchronous_commit = off")  # locks and notices are not worth a flush
        session.query("COMMIT")

    def _roll_back(self, *, terminate_stalled: bool) -> None:
        try:
            if session := self._session:
                session.roll_back()
                if terminate_stalled:
                    session.query(_TERMINATE_STALLED_SESSIONS, self._stall_timeout)
        except PostgresError:
            self._disconnect()

    def _require_session(self) -> Pipeline:
        assert self._session is not None, "a statement was executed outside `run_read` and `run_write`"
        return self._session

    def _connect_first_session(self, create: bool) -> None:
        """Raise `ServerUnavailableError` for a failure that may be temporary, and `PostgresError` for any other."""
        for is_last_attempt in (False, True):  # the server may have come up between the attempt and the ping
            try:
                self._connect(create, check_pooler=True)
                return
            except PostgresError as error:
                if not error.sqlstate.startswith(_DISCONNECTED_STATES):
                    raise
                if any(text in str(error) for text in _CONNECTION_LIMIT_TEXTS) or is_server_unavailable(self._address):
                    raise ServerUnavailableError(str(self._make_store_error(error))) from None
                if is_last_attempt:
                    raise

    def _connect(self, create: bool, *, check_pooler: bool = False) -> Pipeline:
        connection = connect(self._address)
        try:
            if check_pooler:
                require_dedicated_session(connection, self._address)
            session = Pipeline(connection)
            self.has_created_store |= prepare_session(session, self._address, create=create, migrate=self._can_migrate)
            self._set_timeouts(session, self._stall_timeout, is_local=False)
            # Once this advisory lock is acquired, the previous session has ended: it holds no locks and cannot commit.
            session.queue_statement(_TERMINATE_PREVIOUS_SESSION, self._writer_id)
            session.query("SELECT pg_advisory_lock(?)", self._writer_id)
        except BaseException:
            connection.close()
            raise
        self._session = session
        return session

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def _set_timeouts(self, session: Pipeline, seconds: float, *, is_local: bool) -> None:
        """Let `session` hold locks while idle for `seconds`, and wait for another session's for half as long."""
        session.queue_statement(_SET_TIMEOUTS, int(seconds * 1000), is_local, int(seconds * 500), is_local)

    def _make_store_error(self, error: PostgresError) -> StoreError:
        remedy = _REMEDIES.get(error.sqlstate) or _REMEDIES.get(error.sqlstate[:2], "The server's log may say more")
        if error.sqlstate == INSUFFICIENT_PRIVILEGE and "pg_terminate_backend" in str(error):
            remedy = (
                "drainpool ends its own stalled sessions with that function; as a superuser in this database, run "
                "GRANT EXECUTE ON FUNCTION pg_terminate_backend TO the store's role"
            )
        if self._is_in_doubt:
            remedy = "The write may have been stored; repeat it with an id, which makes that harmless"
        return StoreError(f"cannot use {self._address}: {str(error).rstrip('.')}. {remedy}")
