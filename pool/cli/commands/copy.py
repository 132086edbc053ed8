"""`copy`: copies a SQLite store into PostgreSQL."""

import click

from pool.cli.commands.base import define_verb
from pool.cli.options import json_option, store_option
from pool.cli.output import print_json, print_output
from pool.errors import UsageError
from pool.store.address import StoreAddress


@define_verb("copy", example=".drainpool postgresql://agents@db/agents")
@click.argument("source", type=click.Path())
@click.argument("target", required=False)
@json_option
@store_option
def copy_to_postgres(source: str, target: str | None, as_json: bool, store: str | None) -> None:
    """Copy a stopped store's directory into PostgreSQL.

    TARGET is the postgresql:// URL of an empty database. Without it, --store or $DRAINPOOL_STORE names the database.
    """
    from pool.store.copy import copy_store

    if target and store:
        raise UsageError("name the database once: as TARGET, or with --store")
    destination = StoreAddress(target or store)
    row_counts = copy_store(StoreAddress(source), destination)
    summary = {"runs": row_counts["runs"], "entries": row_counts["history"], "deferred": row_counts["inbox"]}
    if as_json:
        print_json([summary])
    else:
        print_output(f"copied {summary['runs']} runs and {summary['entries']} entries to {destination}")
