"""Raw SQL on either store, using none of the product's code."""

import sqlite3
from contextlib import closing

import psycopg


def execute_sql(store, sql, *, is_write=False):
    if store.startswith("postgres"):
        with psycopg.connect(store, options="-c search_path=drainpool") as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
    uri = f"file:{store}/store.db?mode={'rw' if is_write else 'ro'}"
    with closing(sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()
