"""The read-only verbs."""

from collections.abc import Callable

import click

from pool.cli.commands.base import define_client_verb
from pool.cli.completion import make_run_completer
from pool.cli.options import DURATION
from pool.cli.output import print_error, print_json
from pool.cli.views import display
from pool.cli.views.status import build_status_page
from pool.client.client import Client
from pool.core.statuses import RunStatus
from pool.errors import RunFailed

_AWAITING_POOL_STATUSES = (RunStatus.QUEUED, RunStatus.DRAINED, RunStatus.KILLED)

after_option = click.option("--after", type=click.IntRange(0, 2**62), default=0, metavar="SEQ", help="Skip up to SEQ.")


@define_client_verb("status", example="--watch", has_json_option=True)
@click.option("--watch", is_flag=True, help="Keep it up to date, with a bar for each budget during a drain.")
@click.option("--all", "show_all", is_flag=True, help="List every run, not only 100 of each status.")
def show_status(client: Client, watch: bool, show_all: bool, as_json: bool) -> None:
    """Show the pool and its children."""
    if watch:
        display.watch_status(client, show_all, as_json)
    elif as_json:
        print_json([client.status(all=show_all)])
    else:
        display.print_page(build_status_page(client.status(all=show_all)))


@define_client_verb("state", example="crawler", has_json_option=True)
@click.argument("name", shell_complete=make_run_completer())
def show_state(client: Client, name: str, as_json: bool) -> None:
    """Print a run's last checkpoint."""
    print_json([client.state(name)], pretty=not as_json)


@define_client_verb("result", example="job-7 --wait", has_json_option=True)
@click.argument("name", shell_complete=make_run_completer())
@click.option("--wait", is_flag=True, help="Wait until it is done, or needs an operator.")
@click.option("--timeout", type=DURATION, help="With --wait: exit 75 after this long.")
def show_result(client: Client, name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Print a run's return value, or its error."""
    print_result(client, name, wait, timeout, as_json)


def print_result(client: Client, name: str, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Print the result of the run `name`. With `wait`, first warn if no pool is running that could produce it."""
    if wait and not client.is_running() and client.describe(name)["status"] in _AWAITING_POOL_STATUSES:
        print_error(f"no pool is running; waiting for one to run {name}")
    print_outcome(lambda: client.result(name, wait=wait, timeout=timeout), as_json)


def print_outcome(get_result: Callable[[], object], as_json: bool) -> None:
    """Print what `get_result` returns. If it raises `RunFailed`, re-raise that, after printing it if `as_json`."""
    try:
        print_json([get_result()], pretty=not as_json)
    except RunFailed as failure:
        if as_json:
            print_json([{"name": failure.id, "status": failure.status, "error": failure.error or str(failure)}])
        raise


@define_client_verb("history", example="assistant --after 120", has_json_option=True)
@click.argument("name", shell_complete=make_run_completer())
@after_option
def show_history(client: Client, name: str, after: int, as_json: bool) -> None:
    """Print a run's entries and messages, a line of JSON each."""
    for batch in client.history_batches(name, after=after):
        print_json(batch)


@define_client_verb("watch", example="assistant", has_json_option=True)
@click.argument("name", shell_complete=make_run_completer())
@after_option
def watch_run(client: Client, name: str, after: int, as_json: bool) -> None:
    """Print a run's history and progress as they come.

    It returns when the run or the pool has ended.
    """
    for batch in client.watch_batches(name, after=after):
        print_json(batch)


@define_client_verb("report", has_json_option=True)
@click.option("--all", "show_all", is_flag=True, help="Show every child and stack, not only the notable ones.")
def show_report(client: Client, show_all: bool, as_json: bool) -> None:
    """Show the last stop. It says who took how long, and where any were stuck."""
    if as_json:
        print_json([client.report()])
    else:
        from pool.cli.views.report import build_report_page

        display.print_page(build_report_page(client.report(), show_all))
