"""Detects whether a graph's own checkpointer keeps its data after the run's process exits."""

import sys
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from pool.adapters.langgraph.driver import Graph

_DATABASE_LIST_PRAGMA = "PRAGMA database_list"  # for the user's own database; the third column is its path


def is_durable(saver: BaseCheckpointSaver[Any]) -> bool:
    """Return False if `saver` is an `InMemorySaver`, or a sync SQLite checkpointer with no file."""
    sqlite, connection = sys.modules.get("sqlite3"), getattr(saver, "conn", None)
    if sqlite and isinstance(connection, sqlite.Connection):
        return bool(connection.execute(_DATABASE_LIST_PRAGMA).fetchone()[2])
    return not isinstance(saver, InMemorySaver)


async def replace_async_memory_saver(name: str, graph: Graph) -> None:
    """If `graph` has an async SQLite checkpointer with no file, replace it with one that `is_durable` rejects.

    `is_durable` cannot detect this case itself, because the query must be awaited.
    """
    module = sys.modules.get("langgraph.checkpoint.sqlite.aio")
    if module and isinstance(saver := graph.checkpointer, module.AsyncSqliteSaver):
        await saver.setup()
        if not (await saver.conn.execute_fetchall(_DATABASE_LIST_PRAGMA))[0][2]:
            _print_replacement_warning(name, saver)
            graph.checkpointer = InMemorySaver(serde=saver.serde)


def warn_if_not_durable(name: str, graph: Graph) -> None:
    """Print a warning if the pool's store will replace the checkpointer of `graph`, which is declared as `name`."""
    if isinstance(graph.checkpointer, BaseCheckpointSaver) and not is_durable(graph.checkpointer):
        _print_replacement_warning(name, graph.checkpointer)


def _print_replacement_warning(name: str, saver: object) -> None:
    print(
        f"graph {name!r}: its {type(saver).__name__} is in memory and would lose the work at each stop, "
        "so the pool's store is used in its place",
        file=sys.stderr,
    )
