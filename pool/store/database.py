"""`Database`, the interface that the SQLite and PostgreSQL backends implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from pool.errors import StoreError

T = TypeVar("T")


class ServerUnavailableError(StoreError):
    """The database server does not accept connections at present."""


class Database(ABC):
    """One connection, for one thread at a time. SQL takes `?` parameters; every failure is a `StoreError`."""

    is_shared: bool  # whether several hosts can use it
    IN_ARRAY: str  # a membership test that follows a column, and takes one parameter made by `make_array`
    FOR_UPDATE: str  # the clause that locks the selected rows
    SKIP_LOCKED: str  # likewise, but omits the rows that another transaction has locked
    has_created_store = False  # whether opening this connection created the store

    @abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Execute `sql` with `parameters`, and return its rows."""

    @abstractmethod
    def query_page(
        self, sql: str, *parameters: object, size_column: str, row_limit: int, byte_limit: int
    ) -> tuple[list[Any], bool]:
        """Return the first rows of `sql`, and whether more may follow.

        `sql` is an ordered SELECT without LIMIT, whose last column is `size_column` (text or NULL). The page ends after
        `row_limit` rows, or after the row with which that column's total size reaches `byte_limit`.
        """

    def get_record(self, scope: str, key: str) -> str | None:
        """Return the value of the record `key` in `scope`, or None if there is none."""
        rows = self.query("SELECT value FROM records WHERE scope = ? AND key = ?", scope, key)
        return rows[0][0] if rows else None

    @abstractmethod
    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Execute `sql` once for each of `rows`. An error may be raised only by a later call."""

    @abstractmethod
    def make_array(self, items: Iterable[str]) -> object:
        """Return `items` as the parameter of `IN_ARRAY`."""

    @abstractmethod
    def get_time(self) -> float:
        """Return the Unix time, on a clock that all users of the store share."""

    @abstractmethod
    def run_write(self, body: Callable[[], T]) -> T:
        """Call `body` in a transaction that is durable on return. It may be retried, but takes effect once."""

    @abstractmethod
    def run_read(self, body: Callable[[], T]) -> T:
        """Call `body` in a transaction that reads one snapshot."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection."""

    def is_detached(self) -> bool:
        """Return whether the store's path has stopped resolving to the files that this connection has open."""
        return False

    def migrate(self) -> None:  # noqa: B027
        """Upgrade a SQLite store opened with `migrate=False`. Call it inside `run_write`, holding the pool's lock."""

    # Only a shared store overrides the methods below.

    @property
    def pid(self) -> int | None:
        """The pid of the server process of this connection."""
        return None

    def prefetch_query(self, sql: str) -> Callable[[], list[Any]]:
        """Return a function that returns the rows of `sql`, at no extra round trip. Call it first in a transaction."""
        return partial(self.query, sql)

    def lock_host_table(self) -> None:  # noqa: B027
        """Exclude other transactions that add or remove hosts, or change their declarations, until this one ends."""

    def end_stalled_sessions(self) -> None:  # noqa: B027
        """Terminate the sessions of processes that froze in a transaction, which releases their locks."""

    def publish_notices(self, notices: Iterable[str]) -> None:  # noqa: B027
        """Send `notices` to other machines when the transaction commits."""

    def publish_progress(self, name: str, value: str) -> None:  # noqa: B027
        """Send the progress `value` of the run `name` to other machines when the transaction commits."""

    def enable_reconnect(self, lease: float, on_outage: Callable[[str | None], None]) -> None:  # noqa: B027
        """Retry through outages of any length, and hold locks for only a fraction of `lease` if this process freezes.

        `on_outage` is called with the cause when an outage begins, and with None when it ends.
        """
