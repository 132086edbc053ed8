"""A client's own connections to the store's database."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pool.core.protocol import Resume, RunCommandRequest
from pool.errors import NotFound
from pool.process.lock import is_locked
from pool.store.address import StoreAddress
from pool.store.connect import open_database
from pool.store.database import Database
from pool.store.transaction import Transaction

T = TypeVar("T")


class StoreAccess:
    """Reads and writes the store at `address` without a pool's parent. Thread-safe; connects on first use."""

    def __init__(self, address: StoreAddress) -> None:
        self.address = address
        self.has_created_store = False  # whether a request through this object created the store
        self._lock = threading.Lock()
        self._databases: dict[tuple[int, bool], Database] = {}  # by (pid, is_writable)

    def close(self) -> None:
        """Close this process's connections, and drop those inherited through a fork."""
        with self._lock:
            while self._databases:
                (pid, _), db = self._databases.popitem()
                if pid == os.getpid():
                    db.close()

    def create_if_shared(self) -> None:
        """Create the tables in an empty PostgreSQL database, because subscribing to a run there reads them."""
        if self.address.is_shared:
            with self._lock:
                self._get_database(is_writable=True, create=True)

    def check_readable(self) -> None:
        """Raise if the store exists but cannot be opened for reading."""
        with self._lock, suppress(NotFound):
            self._get_database(is_writable=False)

    def run_query(self, query: Callable[[Database], T]) -> T:
        """Return the result of `query(db)`, run as one read of the store."""
        with self._lock:
            db = self._get_database(is_writable=self.address.is_shared)
            return db.run_read(lambda: query(db))

    def apply_write(self, request: Any, *, create: bool = False) -> Any:
        """Commit `request`, a message or a function of a `Transaction`. With `create`, create a missing store."""
        from pool.store.batch import apply_one  # Read-only commands do not pay for importing every handler.

        with self._lock:
            db = self._get_database(is_writable=True, create=create)
            if not db.is_shared and isinstance(request, RunCommandRequest | Resume):
                apply_one(db, self._release_crashed_host)
            return apply_one(db, request)

    def make_no_pool_error(self) -> NotFound:
        """Return the error for a request that needs a running pool when there is none."""
        return NotFound(f"no pool is running on {self.address}; start one with `drainpool run`")

    def _release_crashed_host(self, tx: Transaction) -> None:
        """If the lock is free, a run's `owner` has crashed. Release the run, or a command would wait for that owner."""
        from pool.store.operations.hosts import release_dead_hosts

        if not is_locked(self.address.dsn):
            release_dead_hosts(tx)

    def _get_database(self, *, is_writable: bool, create: bool = False) -> Database:
        key = (os.getpid(), is_writable)  # A connection must not be used across a fork.
        if key in self._databases and self._databases[key].is_detached():
            self._databases.pop(key).close()
        if key not in self._databases:
            self._databases[key] = open_database(self.address, writable=is_writable, create=create)
            self.has_created_store |= self._databases[key].has_created_store
        return self._databases[key]
