"""Results as tables, for the terminal and for Markdown."""

import contextlib
import os
import platform
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.harness import dependencies
from benchmarks.harness.results import Result, Workload, compute_p95
from benchmarks.harness.trial import SCRATCH_DIRECTORY

Grid = list[list[str]]  # the first row is the heading

LEGEND = """\
Each cell is the median, then the 95th percentile in brackets; with fewer than 20 samples that is the worst.
A stop runs from SIGTERM to the last process of the tree gone.

| Contender | What runs |
|---|---|
| supervisord, circus, pm2 | an interpreter for each worker, which commits to one SQLite file and exits as usual |
| s6-tuned | the same, but workers leave by `os._exit` and, agents aside, queue for the file on a `flock` |
| fork-script | a `multiprocessing` script that imports once and forks |
| fork-tuned | that script with `gc.freeze()` and the tuned workers |
| file-each | a reference that does less: that script with a file for each worker, and no shared store |
| kernel-only | a reference that saves nothing: drainpool's own children, ended by SIGKILL with the parent frozen |
| bare-pipes | a reference that does the least: children that import nothing send their states to one writer |
| floor | a reference that does nothing: forked children that only exit |
"""


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _build_sample_grid(workload: Workload, result: Result) -> Grid:
    columns = workload.columns or list(dict.fromkeys(column for _, column in result.samples))
    medians = result.medians
    grid = [["", *columns, "samples"]]
    for row in dict.fromkeys(row for row, _ in result.samples):
        samples = {column: values for column in columns if (values := result.samples.get((row, column)))}
        cells = {
            column: f"{format_number(medians[row, column])} ({format_number(compute_p95(values))})"
            for column, values in samples.items()
        }
        grid.append([row, *(cells.get(column, "") for column in columns), str(min(map(len, samples.values())))])
    return grid


def _build_ratio_grid(workload: Workload, result: Result) -> Grid:
    grid = [["Ratio of medians", ""]]
    for ratio in workload.ratios:
        with contextlib.suppress(KeyError):  # one of the ratio's contenders was not selected, was skipped or failed
            grid.append([ratio.label, f"{format_number(ratio.compute(result.medians))}x"])
    return grid


def _build_grids(workload: Workload, result: Result) -> list[Grid]:
    grids = (_build_sample_grid(workload, result), _build_ratio_grid(workload, result))
    return [grid for grid in grids if len(grid) > 1]


def _format_warnings(result: Result) -> Iterator[str]:
    yield from (f"{name} was skipped: {reason}." for name, reason in result.skipped.items())
    yield from (f"{name} failed: {reason}" for name, reason in result.failed.items())


def print_result(workload: Workload, result: Result) -> None:
    """Print the tables of `result` to the terminal, with its skipped and failed contenders."""
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    console.print(f"\n{workload.name}: {workload.title}; median (p95)", style="bold")
    for heading, *rows in _build_grids(workload, result):
        table = Table(*heading, box=box.SIMPLE_HEAD, show_edge=False)
        for column in table.columns[1:]:
            column.justify = "right"
        for row in rows:
            table.add_row(*row)
        console.print(table, "")
    for warning in _format_warnings(result):
        console.print(warning, style="yellow")


def format_markdown(results: Sequence[tuple[Workload, Result]], command: str) -> str:
    """Return a page with `results`, the machine, and the `command` that measured them."""
    parts = ["# Benchmark results", f"Made by `{command}`.", _format_table(_describe_machine()), LEGEND.rstrip()]
    for workload, result in results:
        parts += [
            f"## {workload.title} (`{workload.name}`)",
            *map(_format_table, _build_grids(workload, result)),
            *_format_warnings(result),
        ]
    return "\n\n".join(parts) + "\n"


def _format_table(grid: Grid) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (grid[0], ["---"] * len(grid[0]), *grid[1:]))


def _describe_machine() -> Grid:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(":")[2].strip() if models else platform.machine()
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if Path(SCRATCH_DIRECTORY).is_relative_to(mount.mountpoint)
    ]
    versions: dict[str, str | None] = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    versions |= {name.removesuffix("-tuned"): dependencies.get_version(name) for name in dependencies.INSTALL_COMMANDS}
    return [
        ["Machine", ""],
        ["Processor", f"{processor}, {len(os.sched_getaffinity(0))} cores"],
        ["Memory", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"],
        ["System", f"Linux {platform.release()}, {max(mounts, key=lambda mount: len(mount.mountpoint)).fstype}"],
        ["Versions", ", ".join(f"{name} {version}" for name, version in versions.items() if version)],
    ]
