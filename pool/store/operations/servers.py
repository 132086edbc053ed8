"""Renames a server's run after `copy`: it is `NAME` on SQLite, and `NAME@HOST` on a shared store."""

from pool.core.roles import ROLES
from pool.store.run_row import RunRow
from pool.store.transaction import Transaction


def adopt_copied_run(tx: Transaction, host_run_name: str) -> RunRow | None:
    """Rename the server run `NAME` that `copy` imported to `host_run_name` and return it, if there is one."""
    copied_name = host_run_name.rpartition("@")[0]
    copied_row = tx.get_run(copied_name) if copied_name else None
    if copied_row is None or not ROLES[copied_row.kind].is_per_host:
        return None
    for table, column in (("history", "name"), ("inbox", "name"), ("message_ids", "name"), ("records", "scope")):
        tx.query(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", host_run_name, copied_name)
    row = RunRow(*copied_row.to_values())
    row.name = host_run_name
    tx.delete_runs([copied_row])
    return tx.add_run(row)
