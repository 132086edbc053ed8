"""The verbs that load an app. Each imports `pool.parent` only when it runs, to keep the other verbs fast."""

import sys
from typing import Any

import click

from pool.cli.commands.base import define_verb
from pool.cli.options import DURATION, json_option, store_option
from pool.cli.views.display import is_terminal

budget_option = click.option("--budget", type=DURATION, help="Cap every wait of a stop.")
grace_option = click.option(
    "--grace", type=DURATION, help="The orchestrator's deadline. Waits with no budget share what is left of it."
)


@define_verb("run", example="app.py --grace 30")
@click.argument("target", type=click.Path())
@budget_option
@grace_option
@click.option("--until-done", is_flag=True, help="Stop when no stream or task has work left.")
@click.option("--no-wait", is_flag=True, help="Exit 75 if another pool holds the store, rather than wait for it.")
@click.option("--http", metavar="HOST:PORT", help="Serve probes, metrics and, with $DRAINPOOL_TOKEN, the API.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="JSON is an object a line.")
@store_option
@click.option("--host", metavar="NAME", help="With PostgreSQL: this pool's name. Default: the machine's.")
@click.option("--lease", type=DURATION, default=15, help="With PostgreSQL: how long a silent host keeps its streams.")
def run_app(no_wait: bool, **options: Any) -> None:
    """Run an app until a signal stops it, resuming what was drained.

    TARGET is app.py, package.module:app or a TOML file. TERM and INT drain and stop; HUP reloads; QUIT kills.
    """
    from pool.parent.options import make_options
    from pool.parent.supervisor import Supervisor
    from pool.serve import serve_pool

    def attach_progress_bar(pool: Supervisor) -> None:
        if pool.options.until_done and pool.options.log_format == "text" and is_terminal(2):
            from pool.cli.views.progress import ProgressBar

            pool.add_observer(ProgressBar(pool))

    serve_pool(make_options(wait=not no_wait, **options), attach_progress_bar)


@define_verb("check", example="app.py --grace 30")
@click.argument("target", type=click.Path())
@budget_option
@grace_option
@click.option("--runs", is_flag=True, help="List the stored runs that it could not resume, and exit 1 if any.")
@json_option
@store_option
def check_app(
    target: str, budget: float | None, grace: float | None, runs: bool, as_json: bool, store: str | None
) -> None:
    """Load an app and print its worst-case stop. Exit 2 if that cannot fit the grace."""
    from pool.cli.commands.check import check_target
    from pool.store.address import StoreAddress

    sys.exit(check_target(target, budget, grace, as_json, StoreAddress(store) if runs else None))
