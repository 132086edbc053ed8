"""Shell completion of arguments, from the names in the store."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

from pool.core.roles import Kind
from pool.core.statuses import STATUSES, RunStatus
from pool.errors import DrainpoolError
from pool.store.address import StoreAddress
from pool.store.connect import open_database
from pool.store.database import Database
from pool.store.queries import search_catalog, search_runs

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]
_MAX_COMPLETIONS = 500


def make_run_completer(statuses: Sequence[RunStatus] = STATUSES) -> Completer:
    """Return a completer for the names of the runs that have one of `statuses`."""
    return _make_completer(lambda db, prefix: search_runs(db, prefix, statuses, _MAX_COMPLETIONS))


def make_declaration_completer(kind: Kind) -> Completer:
    """Return a completer for the names of the app's declarations of `kind`."""
    return _make_completer(lambda db, prefix: search_catalog(db, prefix, [kind], _MAX_COMPLETIONS))


def _make_completer(search_names: Callable[[Database, str], list[tuple[str, str]]]) -> Completer:
    def complete_name(context: click.Context, _: click.Parameter, prefix: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        with suppress(DrainpoolError, UnicodeError):  # An error message would corrupt the line being edited.
            address = StoreAddress(context.params.get("store"))
            with closing(open_database(address, writable=address.is_shared, migrate=False)) as db:
                matches = db.run_read(lambda: search_names(db, prefix))
                return [CompletionItem(name, help=description) for name, description in matches]
        return []

    return complete_name
