"""Prints pages to a terminal or a pipe. `rich` is slow to import, so it is imported only for a terminal."""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pool.cli.output import print_json, print_output
from pool.cli.signals import exit_on_sigterm
from pool.cli.views.status import build_status_page
from pool.cli.views.table import Page, render_plain
from pool.client.client import Client
from pool.core.statuses import HostState, RunStatus

_DRAIN_POLL_INTERVAL = 0.1
_POLL_INTERVAL = 0.5
_SLEEP_TO_CPU_RATIO = 4  # Polling a large pool must not take the CPU from it.
_NON_ROW_LINE_COUNT = 3  # the summary, the table header and the count of omitted rows


def is_terminal(fd: int) -> bool:
    """Return whether `fd` is a terminal that supports escape sequences."""
    return os.isatty(fd) and os.environ.get("TERM") not in ("dumb", "unknown")


def print_page(page: Page) -> None:
    """Print `page` to stdout: styled and fitted on a terminal, and otherwise as plain text."""
    if is_terminal(1):
        from pool.cli.views.terminal import make_console, render_page

        console = make_console()
        console.print(render_page(page, console), soft_wrap=True)
    else:
        print_output(render_plain(page))


def watch_status(client: Client, show_all: bool, as_json: bool) -> None:
    """Show each change of `client.status()` until interrupted, across stops and starts of the pool."""
    statuses = _poll_statuses(client, show_all)
    if is_terminal(1) and not as_json:
        _watch_on_screen(statuses)
        return
    previous_status = None
    for status in statuses:
        # `waited` changes at every poll during a drain, so comparing it would flood the pipe.
        comparable_status = {**status, "children": [{**child, "waited": None} for child in status["children"]]}
        if comparable_status == previous_status:
            continue
        previous_status = comparable_status
        if as_json:
            print_json([status])
        else:
            print_output(render_plain(build_status_page(status)) + "\n")


def _poll_statuses(client: Client, show_all: bool) -> Iterator[Mapping[str, Any]]:
    while True:
        start_cpu_time = time.process_time()
        yield (status := client.status(all=show_all))
        is_draining = status["pool"] == HostState.DRAINING or RunStatus.DRAINING in status["counts"]
        interval = _DRAIN_POLL_INTERVAL if is_draining else _POLL_INTERVAL
        time.sleep(max(interval, _SLEEP_TO_CPU_RATIO * (time.process_time() - start_cpu_time)))


def _watch_on_screen(statuses: Iterator[Mapping[str, Any]]) -> None:
    from pool.cli.views.terminal import make_console, render_page

    console = make_console()
    status = next(statuses)  # Read before entering the alternate screen, which would erase an error message.
    exit_on_sigterm()
    with console.screen() as screen:
        while True:
            text = render_page(build_status_page(status, max(console.height - _NON_ROW_LINE_COUNT, 1)), console)
            text.no_wrap, text.overflow = True, "ellipsis"
            screen.update(text)
            status = next(statuses)
