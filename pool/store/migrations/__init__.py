"""Upgrades a store from an earlier format. Each format after the first has a module of SQL statements here."""

from collections.abc import Iterator

from pool.errors import StoreHeld
from pool.store.migrations import format_2
from pool.store.schema import REBUILD_POSTGRES_COUNTS, REBUILD_SQLITE_COUNTS, VERSION

_MIGRATIONS = {2: format_2}


def generate_statements(stored_version: int, *, is_shared: bool) -> Iterator[str]:
    """Yield the SQL that brings a store from `stored_version` to `VERSION`. Execute it in one transaction."""
    for version in range(stored_version + 1, VERSION + 1):
        migration = _MIGRATIONS[version]
        yield from migration.POSTGRES if is_shared else migration.SQLITE
    # The counts are derived from `runs`, so they are rebuilt instead of migrated.
    yield from REBUILD_POSTGRES_COUNTS if is_shared else REBUILD_SQLITE_COUNTS


def make_in_use_error(store_name: str, stored_version: int, users: str) -> StoreHeld:
    """Return the error for migrating a store while `users`, which run an earlier release, are alive."""
    return StoreHeld(
        f"{store_name} has format {stored_version} and is in use by an earlier drainpool ({users}). Nothing has been "
        f"changed. Stop every pool on it with `drainpool stop`, then try again: that upgrades it to format {VERSION}"
    )
