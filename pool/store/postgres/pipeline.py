"""One PostgreSQL session. Statements are queued, and sent together when a result is needed.

This is libpq's pipeline mode through `psycopg.pq`. psycopg's cursors cost several times as much for each statement,
and have no timeout for a server that stops responding.
"""

import itertools
import re
import select
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus, PGconn, Ping
from psycopg.pq.abc import PGresult

from pool.errors import UsageError
from pool.store.address import StoreAddress

# The URL may override these.
_DEFAULT_SETTINGS = {
    "application_name": "drainpool",
    "target_session_attrs": "read-write",
    "connect_timeout": 10,
    "keepalives_idle": 3,
    "keepalives_interval": 1,
    "tcp_user_timeout": 8000,
}
_RESPONSE_TIMEOUT = 60
_MAX_QUEUE_LENGTH = 4096

# SQLSTATEs
CONNECTION_FAILURE = "08006"
INSUFFICIENT_PRIVILEGE = "42501"


class PostgresError(Exception):
    """An error from the server or from libpq, with its SQLSTATE."""

    def __init__(self, sqlstate: str, message: object) -> None:
        super().__init__(" ".join(str(message).partition("\n")[0].split()))
        self.sqlstate = sqlstate


def _build_settings(address: StoreAddress) -> dict[str, Any]:
    try:
        url_settings = conninfo_to_dict(address.dsn)
    except (psycopg.Error, UnicodeError):  # libpq would quote the part that it cannot read, which may be the password
        raise UsageError(
            f"the URL of {address} has an unknown parameter, or a character that needs percent-encoding"
        ) from None
    return {**_DEFAULT_SETTINGS, **url_settings, "client_encoding": "UTF8"}


def is_server_unavailable(address: StoreAddress) -> bool:
    """Return whether the server is unreachable, starting or stopping, as opposed to rejecting this role or database."""
    return PGconn.ping(make_conninfo(**_build_settings(address)).encode()) in (Ping.REJECT, Ping.NO_RESPONSE)


def connect(address: StoreAddress) -> psycopg.Connection[Any]:
    """Return an autocommit connection to `address`. Raises `PostgresError`."""
    settings = _build_settings(address)
    try:
        return psycopg.connect(autocommit=True, **settings)
    except (psycopg.Error, UnicodeError) as error:
        raise PostgresError(CONNECTION_FAILURE, str(error).removeprefix("connection failed: ")) from None


class Pipeline:
    """Executes prepared statements on `connection`, several in each round trip."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._pq = self._connection.pgconn
        self._pq.enter_pipeline_mode()
        self.pid = self._pq.backend_pid
        self.timeout: float = _RESPONSE_TIMEOUT
        self._transformer = Transformer(self._connection)
        self._queue: list[tuple[str, list[bytes | None], list[Any] | None]] = []
        self._prepared_names: dict[str, bytes] = {}
        self._statement_numbers = itertools.count()

    def close(self) -> None:
        """Close the connection, without sending the queued statements."""
        self._connection.close()

    def queue_statement(self, sql: str, *parameters: object) -> list[Any]:
        """Queue `sql`, and return a list that the next `flush_queue` fills with its rows."""
        rows: list[Any] = []
        self._queue.append((sql, list(map(_encode_parameter, parameters)), rows))
        return rows

    def queue_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Queue `sql` once for each of `rows`, and discard the results."""
        for row in rows:
            self._queue.append((sql, list(map(_encode_parameter, row)), None))
            if len(self._queue) >= _MAX_QUEUE_LENGTH:
                self.flush_queue()

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Send the queued statements and `sql`, and return the rows of `sql`."""
        rows = self.queue_statement(sql, *parameters)
        self.flush_queue()
        return rows

    def roll_back(self) -> None:
        """Discard the queued statements, and roll back the transaction."""
        self._queue.clear()
        self.query("ROLLBACK")

    def flush_queue(self) -> None:
        """Execute the queued statements in one round trip. The server skips those that follow one that fails."""
        queue, self._queue = self._queue, []
        expected: list[
            str | list[Any] | None
        ] = []  # for each result: the SQL that it prepares, or the list for its rows
        first_error = None
        try:
            for sql, parameters, rows in queue:
                if (name := self._prepared_names.get(sql)) is None:
                    name = self._prepared_names[sql] = b"s%d" % next(self._statement_numbers)
                    self._pq.send_prepare(name, _number_placeholders(sql).encode())
                    expected.append(sql)
                self._pq.send_query_prepared(name, parameters)
                expected.append(rows)
            self._pq.pipeline_sync()
            while self._pq.flush():
                self._wait_for_socket(select.POLLIN | select.POLLOUT)
            for target in expected:
                result = self._read_result()
                if result.status == ExecStatus.TUPLES_OK and isinstance(target, list):
                    target += self._load_rows(result)
                elif result.status in (ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_ABORTED):
                    first_error = first_error or _make_error(result)
                    if isinstance(target, str):
                        del self._prepared_names[target]
            if (end := self._read_result()).status != ExecStatus.PIPELINE_SYNC:
                raise PostgresError(CONNECTION_FAILURE, first_error or _make_error(end))
        except psycopg.Error as error:
            raise PostgresError(CONNECTION_FAILURE, first_error or error) from None
        if first_error:
            raise first_error

    def _read_result(self) -> PGresult:
        for _ in range(2):  # libpq returns None between two statements' results
            while self._pq.is_busy():
                self._wait_for_socket(select.POLLIN)
            if result := self._pq.get_result():
                return result
        raise PostgresError(CONNECTION_FAILURE, "the server closed the connection")

    def _wait_for_socket(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._pq.socket, events)
        if not poll.poll(self.timeout * 1000):
            raise PostgresError(CONNECTION_FAILURE, f"the server has been silent for {self.timeout:g}s")
        self._pq.consume_input()

    def _load_rows(self, result: PGresult) -> list[Any]:
        self._transformer.set_pgresult(result)
        return [
            tuple([_unescape_text(cell) if type(cell) is str and "\1" in cell else cell for cell in row])
            for row in self._transformer.load_rows(0, result.ntuples, tuple)
        ]


def _number_placeholders(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _encode_parameter(value: object) -> bytes | None:
    """Return `value` as untyped text, which the server parses as the type that the statement needs."""
    if isinstance(value, str):
        # PostgreSQL's text cannot hold a NUL. This escape keeps the order of keys.
        return value.replace("\1", "\1\2").replace("\0", "\1\1").encode()
    return None if value is None else str(value).encode()


def _unescape_text(text: str) -> str:
    return text.replace("\1\1", "\0").replace("\1\2", "\1")


def _make_error(result: PGresult) -> PostgresError:
    sqlstate = result.error_field(DiagnosticField.SQLSTATE)
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    return PostgresError(sqlstate.decode() if sqlstate else CONNECTION_FAILURE, message.decode(errors="replace"))
