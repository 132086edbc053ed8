"""The SQLite backend: one file in a private directory, used by one host."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

import orjson

from pool.core.codec import get_byte_length
from pool.errors import StoreError
from pool.process.lock import get_file_identity, is_locked
from pool.store import migrations
from pool.store.database import Database, T
from pool.store.schema import APPLICATION_ID, FORMAT_GUARD, VERSION, check_version
from pool.store.sqlite_creation import create_database_file

FILE_NAME = "store.db"
# Reading every page of a larger file would slow each start; corruption there is detected when the page is first read.
_MAX_VERIFIED_BYTES = 8 * 1024 * 1024
_WAL_LIMIT_BYTES = 4 * 1024 * 1024  # a larger WAL is checkpointed, and then truncated to this size
_MINIMUM_VERSION = (3, 35)  # for RETURNING
_BUSY_TIMEOUT = 60
_BUSY_RETRY_INTERVAL = 0.01
_CORRUPTION_REMEDY = "It has been left as it is; restore it from a backup, or move it away to start afresh"
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some disk space, then start again; every acknowledged commit is kept",
    sqlite3.SQLITE_READONLY: "Make it writable for this user, or choose another with --store",
    sqlite3.SQLITE_CANTOPEN: "Check its permissions and the limit on open files",
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_REMEDY,
    sqlite3.SQLITE_NOTADB: _CORRUPTION_REMEDY,
    sqlite3.SQLITE_BUSY: "Another program has kept it locked for a minute; close that program",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space; every acknowledged commit is kept",
}


def make_detached_error(directory: str) -> StoreError:
    """Return the error for a store whose files were removed from `directory` while they were open."""
    return StoreError(
        f"the store {directory} was deleted, moved or replaced while in use, so nothing more can be committed. "
        "If it was moved, name its new path with --store"
    )


class SQLite(Database):
    """A connection to the store in `directory`. `open_database` describes the other arguments."""

    is_shared = False
    IN_ARRAY = "IN (SELECT value FROM json_each(?))"
    FOR_UPDATE = SKIP_LOCKED = ""

    def __init__(self, directory: str, *, writable: bool, verify: bool = False, migrate: bool = True) -> None:
        if sqlite3.sqlite_version_info < _MINIMUM_VERSION:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and drainpool needs 3.35 or later. "
                "Use a newer build of Python, or a PostgreSQL store"
            )
        self._directory = directory
        self._path = os.path.join(directory, FILE_NAME)
        self._wal_path = self._path + "-wal"
        self._wal_identity: tuple[int, int] | None = None
        self._was_detached = False
        # Computed once, so that a step of the wall clock does not change a backoff or a period.
        self._clock_offset = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            if not os.path.exists(self._path):
                self.has_created_store = create_database_file(self._path)
            self._file_identity = get_file_identity(self._path)
            # Closing a writable connection rewrites the file, so validate it through a read-only one first.
            self._connection = self._connect("ro")
            try:
                self._validate_file(verify)
                needs_migration = migrate and self._read_version() < VERSION
                if writable or needs_migration:
                    self._reopen_for_writing()
                self._connection.execute("PRAGMA temp_store = MEMORY")  # for statement journals; there may be no /tmp
                if needs_migration:
                    self.run_write(self._migrate_unless_in_use)
            except BaseException:
                self._connection.close()
                raise
        except (sqlite3.Error, OSError) as error:
            raise self._make_store_error(error) from None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def query_page(
        self, sql: str, *parameters: object, size_column: str, row_limit: int, byte_limit: int
    ) -> tuple[list[Any], bool]:
        rows, byte_count = [], 0
        with closing(self._connection.execute(f"{sql} LIMIT ?", (*parameters, row_limit))) as cursor:
            for row in cursor:
                rows.append(row)
                byte_count += get_byte_length(row[-1] or "")
                if byte_count >= byte_limit:
                    return rows, True
        return rows, len(rows) == row_limit

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def make_array(self, items: Iterable[str]) -> object:
        return orjson.dumps(list(items)).decode()

    def get_time(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) + self._clock_offset

    def run_write(self, body: Callable[[], T]) -> T:
        if not self._was_detached:
            result = self._run_transaction("BEGIN IMMEDIATE", body)
            if not self.is_detached():  # checked after the commit, so that none into a deleted file is acknowledged
                self._checkpoint_if_due()
                return result
        raise make_detached_error(self._directory)

    def run_read(self, body: Callable[[], T]) -> T:
        return self._run_transaction("BEGIN", body)

    def close(self) -> None:
        self._connection.close()

    def is_detached(self) -> bool:
        try:
            self._was_detached |= get_file_identity(self._path) != self._file_identity or (
                self._wal_identity is not None and get_file_identity(self._wal_path) != self._wal_identity
            )
        except OSError as error:
            raise self._make_store_error(error) from None
        return self._was_detached

    def migrate(self) -> None:
        if (stored_version := self._read_version()) != VERSION:
            check_version(stored_version, self._path)  # a later release may have migrated it since it was opened
            for statement in migrations.generate_statements(stored_version, is_shared=False):
                self.query(statement)

    def _migrate_unless_in_use(self) -> None:
        """Migrate unless a pool holds the lock. `FORMAT_GUARD` rejects an earlier release that registers later."""
        stored_version = self._read_version()
        if stored_version < VERSION and self.query("SELECT 1 FROM hosts") and is_locked(self._directory):
            raise migrations.make_in_use_error(self._directory, stored_version, "a pool or its children")
        self.migrate()

    def _read_version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _reopen_for_writing(self) -> None:
        with suppress(FileNotFoundError):
            os.close(os.open(self._wal_path, os.O_WRONLY))
        with closing(self._connection):
            self._connection = self._connect("rw")
            self._connection.create_function(FORMAT_GUARD, 0, int)
            self.query("PRAGMA trusted_schema = ON")  # lets a trigger call that function
            self.query("PRAGMA synchronous = FULL")
            self.query("PRAGMA wal_autocheckpoint = 0")  # see `_checkpoint_if_due`
            self.query(f"PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES}")
            self._enable_wal()
            self._read_version()  # a read opens the WAL, which then exists until this connection closes
        self._wal_identity = get_file_identity(self._wal_path)

    def _enable_wal(self) -> None:
        """Switch to WAL mode and make the file private. A copy made by VACUUM INTO is neither."""
        deadline = time.monotonic() + _BUSY_TIMEOUT
        while self.query("PRAGMA journal_mode") != [("wal",)]:
            with suppress(PermissionError):
                os.chmod(self._path, os.stat(self._path).st_mode & 0o700)
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # this pragma does not wait for another writer
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_BUSY_RETRY_INTERVAL)

    def _checkpoint_if_due(self) -> None:
        """Checkpoint a WAL that has passed `_WAL_LIMIT_BYTES`, while a second connection holds the write lock.

        SQLite before 3.51.3 can lose commits if one connection resets the WAL while another starts a checkpoint
        (https://sqlite.org/wal.html#walresetbug). Only a writer resets it, so the write lock excludes that; automatic
        checkpoints do not take the lock. The checkpoint on close is safe, as it runs only on the last connection.
        """
        with suppress(sqlite3.Error, OSError):  # the commit is already durable, and the next one tries again
            if os.path.getsize(self._wal_path) > _WAL_LIMIT_BYTES:
                with closing(self._connect("rw", busy_timeout=0)) as lock_holder:
                    lock_holder.execute("BEGIN IMMEDIATE")
                    self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def _run_transaction(self, begin_sql: str, body: Callable[[], T]) -> T:
        try:
            with self._connection:
                self._connection.execute(begin_sql)
                return body()
        except sqlite3.Error as error:
            raise self._make_store_error(error) from None

    def _connect(self, mode: str, busy_timeout: float = _BUSY_TIMEOUT) -> sqlite3.Connection:
        uri = f"file:{quote(os.fsencode(self._path))}?mode={mode}"
        return sqlite3.connect(uri, uri=True, timeout=busy_timeout, isolation_level=None, check_same_thread=False)

    def _validate_file(self, verify: bool) -> None:
        if self.query("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise StoreError(f"{self._path} is damaged, or is not a drainpool store. {_CORRUPTION_REMEDY}")
        check_version(self._read_version(), self._path)
        if verify and os.path.getsize(self._path) <= _MAX_VERIFIED_BYTES:
            check_result = self.query("PRAGMA quick_check(1)")[0][0]
            if check_result != "ok":
                raise StoreError(f"{self._path} is damaged ({check_result.splitlines()[-1]}). {_CORRUPTION_REMEDY}")

    def _make_store_error(self, error: sqlite3.Error | OSError) -> StoreError:
        if isinstance(error, OSError):
            return StoreError(f"cannot write {self._path}: {error.strerror}. {_REMEDIES[sqlite3.SQLITE_READONLY]}")
        remedy = _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _CORRUPTION_REMEDY)
        return StoreError(f"cannot use {self._path}: {error}. {remedy}")
