"""Builds the page of `drainpool status`. No I/O."""

from collections.abc import Mapping
from typing import Any

import orjson

from pool.cli.views.table import Bar, Cell, Column, Line, Page, Span, Table, format_duration
from pool.client.return_types import RunDescription
from pool.core.statuses import STATUSES, RunStatus

_STATUS_STYLES: dict[str, str] = {
    RunStatus.RUNNING: "green",
    RunStatus.DRAINING: "yellow",
    RunStatus.PAUSED: "cyan",
    RunStatus.INTERRUPTED: "magenta",
    RunStatus.FAILED: "bold red",
    RunStatus.KILLED: "red",
    RunStatus.BACKOFF: "red",
    RunStatus.DONE: "dim",
    RunStatus.CANCELLED: "dim",
}
_STATUSES_BY_URGENCY = (
    RunStatus.DRAINING,
    RunStatus.FAILED,
    RunStatus.INTERRUPTED,
    RunStatus.BACKOFF,
    RunStatus.PAUSED,
    RunStatus.RUNNING,
    RunStatus.KILLED,
    RunStatus.DRAINED,
    RunStatus.QUEUED,
)
_COLUMNS = (
    Column("NAME", min_width=18),
    Column("KIND", drop_priority=6),
    Column("STATUS"),
    Column("HOST", min_width=8, drop_priority=4),
    Column("PID", is_right_aligned=True, drop_priority=5),
    Column("STEPS", is_right_aligned=True, drop_priority=3),
    Column("DEFERRED", is_right_aligned=True, drop_priority=7),
    Column("WAITED", is_right_aligned=True),
    Column("BUDGET", min_width=10),
    Column("REASON", min_width=12, drop_priority=2),
)
_MAX_QUESTION_LENGTH = 200


def build_status_page(status: Mapping[str, Any], max_rows: int | None = None) -> Page:
    """Build the page for the `PoolStatus` `status`. Of more than `max_rows` children, it has the most urgent."""
    children: list[RunDescription] = status["children"]
    if max_rows is not None and len(children) > max_rows:
        children = sorted(children, key=_rank_by_urgency)[:max_rows]
    has_multiple_hosts = len(status["hosts"]) > 1
    page: Page = [_build_summary_line(status)]
    if children:
        page.append(Table(_COLUMNS, [_build_row(child, has_multiple_hosts) for child in children]))
    if omitted_count := status["omitted"] + len(status["children"]) - len(children):
        page.append([Span(f"and {omitted_count:,} more; `drainpool status --all` lists them", "dim")])
    return page


def _build_summary_line(status: Mapping[str, Any]) -> Line:
    line = [Span("pool: "), Span(status["pool"], f"bold {_STATUS_STYLES.get(status['pool'], '')}")]
    if len(hosts := status["hosts"]) > 1:
        line.append(Span(f" on {len(hosts)} hosts"))
    counts = [(name, status["counts"][name]) for name in STATUSES if name in status["counts"]]
    for index, (name, count) in enumerate(counts):
        line += [Span(", " if index else "; "), Span(f"{count:,} {name}", _STATUS_STYLES.get(name, ""))]
    return line


def _rank_by_urgency(child: RunDescription) -> tuple[int, float]:
    """Return a sort key: by status, then leftovers first, then by the fraction of the budget used."""
    rank = (
        _STATUSES_BY_URGENCY.index(child["status"])
        if child["status"] in _STATUSES_BY_URGENCY
        else len(_STATUSES_BY_URGENCY)
    )
    return rank, -(2.0 if child.get("leftover") else _get_budget_usage(child) or 0.0)


def _get_budget_usage(child: RunDescription) -> float | None:
    """Return the fraction of its budget that `child` has used, or None if it has no budget."""
    if (budget := child.get("budget")) is None:
        return None
    return min(child["waited"] / budget, 1.0) if budget else 1.0


def _build_row(child: RunDescription, has_multiple_hosts: bool) -> list[Cell]:
    reason = child["reason"] or ""
    if "question" in child:
        reason = f"asks {orjson.dumps(child['question']).decode():.{_MAX_QUESTION_LENGTH}}"
    return [
        Span(child["name"]),
        Span(child["kind"], "dim"),
        Span(child["status"], _STATUS_STYLES.get(child["status"], "")),
        Span((has_multiple_hosts and child["host"]) or ""),
        Span(str(child["pid"] or "")),
        Span(str(child["steps"])),
        Span(str(child["deferred"] or "")),
        *_build_wait_cells(child),
        Span(reason),
    ]


def _build_wait_cells(child: RunDescription) -> tuple[Cell, Cell]:
    """Return the WAITED and BUDGET cells of `child`."""
    if child.get("leftover"):
        return Span("leftover", "bold red"), Bar(0, 1, "red")
    if "waited" not in child:
        return Span(""), Span("")
    budget, usage = child.get("budget"), _get_budget_usage(child)
    if budget is None or usage is None:
        return Span(format_duration(child["waited"])), Span("unlimited", "dim")
    style = "green" if usage < 0.6 else "yellow" if usage < 0.85 else "red"
    return Span(f"{child['waited']:.1f}s/{format_duration(budget)}"), Bar(0, usage, style)
