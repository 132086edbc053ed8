"""Creates a SQLite store's file atomically, so that a file with the final name is never half-initialized."""

import os
import sqlite3
from contextlib import closing, suppress

from pool.process.lock import get_lock_path, hold_flock
from pool.store.schema import CREATE_SQLITE_STORE


def create_database_file(path: str) -> bool:
    """Create an empty store at `path`. Return False if another process created it first."""
    directory = os.path.dirname(path)
    with hold_flock(get_lock_path(directory), os.O_CREAT):
        if is_new := not os.path.exists(path):
            _build_and_rename(path)
    for ancestor in (directory, os.path.dirname(directory)):
        with suppress(PermissionError):  # this user may be allowed to enter `ancestor` but not to read it
            fd = os.open(ancestor, os.O_RDONLY)
            os.fsync(fd)
            os.close(fd)
    return is_new


def _build_and_rename(path: str) -> None:
    temporary_path = f"{path}.{os.urandom(4).hex()}"
    os.close(os.open(temporary_path, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with closing(sqlite3.connect(temporary_path, isolation_level=None)) as connection:
            connection.executescript(f"BEGIN; {';'.join(CREATE_SQLITE_STORE)}; COMMIT; PRAGMA journal_mode = WAL")
        for suffix in ("-wal", "-shm"):  # SQLite would apply a removed database's WAL to the new one
            with suppress(FileNotFoundError):
                os.rename(path + suffix, f"{temporary_path}.previous{suffix}")
        os.rename(temporary_path, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)
