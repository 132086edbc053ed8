"""Detects a connection pooler that shares one server session between clients, without changing session state."""

import select
from contextlib import closing, suppress
from typing import Any

import psycopg

from pool.errors import StoreError
from pool.store.address import StoreAddress
from pool.store.postgres.pipeline import CONNECTION_FAILURE, PostgresError, connect

_QUERY_TIMEOUT = 10.0
_SECOND_SESSION_TIMEOUT = 1.0
_PROBE_ROUNDS = 4  # other clients' transactions can hide the sharing in any one round


def require_dedicated_session(connection: psycopg.Connection[Any], address: StoreAddress) -> None:
    """Raise `StoreError` if `connection` goes through a pooler in transaction or statement mode."""
    backend_pid = _query_backend_pid(connection, _QUERY_TIMEOUT)
    if backend_pid == connection.pgconn.backend_pid:  # a pooler reports a synthetic pid
        return
    own_pids, other_pids = {backend_pid}, set()
    # In session mode the pooler may have no second session to give, which shows that it does not share the first.
    with suppress(PostgresError), closing(connect(address)) as other_connection:
        for _ in range(_PROBE_ROUNDS):
            own_pids.add(_query_backend_pid(connection, _QUERY_TIMEOUT))
            other_pids.add(_query_backend_pid(other_connection, _SECOND_SESSION_TIMEOUT))
    if len(own_pids) > 1 or own_pids & other_pids:
        raise StoreError(
            f"{address} is a connection pooler in transaction mode, such as PgBouncer with pool_mode = transaction. "
            "drainpool uses LISTEN and session locks; connect to PostgreSQL directly, or set pool_mode = session"
        )


def _query_backend_pid(connection: psycopg.Connection[Any], timeout: float) -> int:
    """Return the server's pid by a simple query, because a prepared statement would remain in a shared session."""
    pgconn, backend_pid = connection.pgconn, 0
    try:
        poll = select.poll()
        poll.register(pgconn.socket, select.POLLIN)
        pgconn.send_query(b"SELECT pg_backend_pid()")
        while True:
            while pgconn.is_busy():
                if not poll.poll(timeout * 1000):
                    raise PostgresError(CONNECTION_FAILURE, f"the server has been silent for {timeout:g}s")
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                return backend_pid
            if not result.ntuples:
                raise PostgresError(CONNECTION_FAILURE, result.error_message.decode(errors="replace"))
            backend_pid = int(result.get_value(0, 0) or 0)
    except psycopg.Error as error:
        raise PostgresError(CONNECTION_FAILURE, error) from None
