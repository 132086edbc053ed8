"""Copies a stopped SQLite store into an empty PostgreSQL store, in one transaction."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from pool.errors import StoreHeld, UsageError
from pool.process.lock import FileLock
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.database import Database
from pool.store.operations import hosts
from pool.store.transaction import Transaction

_TABLES = ("runs", "keys", "records", "history", "inbox", "message_ids", "events", "catalog", "hosts", "reports")
_PAGE_ROWS = 2048
_PAGE_CHARACTERS = 4 * 1024 * 1024


def copy_store(source: StoreAddress, target: StoreAddress) -> dict[str, int]:
    """Copy `source` to `target`, and return the number of rows copied for each table. `source` is not modified."""
    if source.is_shared or not target.is_shared:
        raise UsageError(f"copy goes from a store's directory to a postgresql:// URL, not from {source} to {target}")
    with ExitStack() as stack:
        source_db = stack.enter_context(closing(open_database(source, writable=False, verify=True, migrate=False)))
        lock = FileLock.open(source.dsn)
        stack.callback(os.close, lock.fd)
        if not lock.acquire(wait=False):
            raise StoreHeld(f"{source} is held by {lock.read_holder()}; stop that pool, then copy")
        lock.write_holder(f"`drainpool copy`, pid {os.getpid()}")
        target_db = stack.enter_context(closing(open_database(target, writable=True, create=True)))
        row_counts: dict[str, int] = source_db.run_read(
            partial(apply_one, target_db, partial(_copy_tables, source_db, target))
        )
    return row_counts


def _copy_tables(source_db: Database, target: StoreAddress, tx: Transaction) -> dict[str, int]:
    tx.db.lock_host_table()
    if any(tx.query(f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES):
        raise UsageError(f"{target} already holds a store, and copy merges nothing; name an empty database")
    row_counts = dict.fromkeys(_TABLES, 0)
    for table in _TABLES:
        columns = [column for _, column, *_ in source_db.query(f"PRAGMA table_info({table})")]
        if table == "events":  # PostgreSQL assigns new ids, in the same order
            columns.remove("id")
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        for page in _read_pages(source_db, table, columns):
            tx.db.execute_many(insert, page)
            tx.query("SELECT 1")  # sends the page, so that only one is in memory
            row_counts[table] += len(page)
    tx.catalog = dict(tx.query("SELECT name, kind FROM catalog"))
    hosts.release_dead_hosts(tx)
    return row_counts


def _read_pages(db: Database, table: str, columns: list[str]) -> Iterator[list[Any]]:
    """Yield the rows of `table` in pages. The row limit doubles while a page is within `_PAGE_CHARACTERS`."""
    sql = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    last_rowid, limit = 0, 1
    while rows := db.query(sql, last_rowid, limit):
        yield [row[1:] for row in rows]
        character_count = sum(len(cell) for row in rows for cell in row if isinstance(cell, str))
        last_rowid = rows[-1][0]
        limit = max(1, min(2 * limit, _PAGE_ROWS, limit * _PAGE_CHARACTERS // (character_count + 1)))
