"""Opens the database that a `StoreAddress` names."""

import os

from pool.errors import StoreError, UsageError
from pool.store.address import StoreAddress, make_private_directory, require_local_filesystem
from pool.store.database import Database


def open_database(
    address: StoreAddress, *, writable: bool, create: bool = False, verify: bool = False, migrate: bool = True
) -> Database:
    """Connect to the store, and upgrade one of an earlier format unless a pool of an earlier release is using it.

    `create` creates a missing store, and `verify` checks a small SQLite file for corruption. With `migrate=False` the
    store keeps the format that it has.
    """
    if address.is_shared:
        try:
            from pool.store.postgres.database import Postgres
        except ImportError:
            raise UsageError('a PostgreSQL store needs psycopg; install the "postgres" extra') from None
        return Postgres(address, create=create, migrate=migrate)
    from pool.store.sqlite import FILE_NAME, SQLite

    if create:
        make_private_directory(address.dsn)
        require_local_filesystem(address.dsn)
    try:
        os.stat(os.path.join(address.dsn, FILE_NAME))
    except (FileNotFoundError, NotADirectoryError):
        if not create:
            raise address.make_missing_error() from None
    except OSError as error:
        raise StoreError(f"cannot open {address}: {error.strerror}. A store is private to its user") from None
    return SQLite(address.dsn, writable=writable, verify=verify, migrate=migrate)
