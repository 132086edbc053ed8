"""Builds the page of `drainpool report`: the last stop as a timeline. No I/O."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pool.cli.views.table import Bar, Cell, Column, Line, Page, Span, Table, format_duration
from pool.core.reports import StopReportEntry
from pool.core.roles import EVENT_LOOP_LABEL, ROLES, Kind
from pool.core.statuses import StopOutcome

_OUTCOME_STYLES: dict[str, str] = {
    StopOutcome.DRAINED: "green",
    StopOutcome.CANCELLED: "cyan",
    StopOutcome.OVERRAN: "yellow",
    StopOutcome.KILLED: "red",
    StopOutcome.CRASHED: "red",
}
_SHARED_LABELS = (ROLES[Kind.MAINTENANCE].label, EVENT_LOOP_LABEL)
_MAX_ROWS = 20
_MAX_STACKS = 5
_MAX_LABELS = 3


def build_report_page(report: Mapping[str, Any], show_all: bool) -> Page:
    """Build the page for the `StopReport` `report`. Unless `show_all`, the numbers of rows and stacks are limited."""
    children: list[StopReportEntry] = report["children"]
    end_time = time.strftime("%F %T", time.localtime(report["at"]))
    page: Page = [
        [Span(f"stopped in {format_duration(report['seconds'])}", "bold"), Span(f" ({report['reason']}) at {end_time}")]
    ]
    if not children:
        return [*page, [Span("no children were running")]]
    longest = max(children, key=lambda child: child["seconds"])
    page += [
        _build_outcome_line(children),
        [Span("longest: "), Span(_format_label(longest), "bold"), Span(f", {format_duration(longest['seconds'])}")],
        [],
    ]
    shown, omitted = (children, []) if show_all else _select_children(children)
    page.append(_build_timeline(shown, max(report["seconds"], 1e-6)))
    if omitted:
        slowest = format_duration(max(child["seconds"] for child in omitted))
        note = f"and {len(omitted):,} more, within {slowest}; `drainpool report --all` lists them"
        page.append([Span(note, "dim")])
    return page + _build_stack_lines(children, show_all)


def _format_label(child: StopReportEntry) -> str:
    """Return the label of `child`, followed by its name if other children can have the same label."""
    label = child["label"]
    return f"{label} ({child['name']})" if label in _SHARED_LABELS else label


def _build_outcome_line(children: list[StopReportEntry]) -> Line:
    counts = Counter(child["outcome"] for child in children)
    line = []
    for outcome in filter(counts.get, _OUTCOME_STYLES):
        line += [Span(", "), Span(f"{counts[outcome]:,} {outcome}", _OUTCOME_STYLES[outcome])]
    return line[1:]


def _select_children(children: list[StopReportEntry]) -> tuple[list[StopReportEntry], list[StopReportEntry]]:
    """Split `children` into those to show and those to omit.

    The slowest child of each phase and outcome ranks first, because those determine the stop's duration. Children
    that did not drain come next, and then the others, slowest first.
    """
    by_duration = sorted(children, key=lambda child: child["seconds"])
    slowest_by_group = {(child["started"], child["outcome"]): child for child in by_duration}
    slowest_ids = set(map(id, slowest_by_group.values()))
    drained = StopOutcome.DRAINED
    ranked = sorted(
        children, key=lambda child: (id(child) not in slowest_ids, child["outcome"] == drained, -child["seconds"])
    )
    return ranked[:_MAX_ROWS], ranked[_MAX_ROWS:]


def _build_timeline(children: list[StopReportEntry], total_seconds: float) -> Table:
    def build_row(child: StopReportEntry) -> list[Cell]:
        style, start = _OUTCOME_STYLES[child["outcome"]], child["started"]
        return [
            Span(_format_label(child)),
            Span(child["outcome"], style),
            Span(format_duration(child["seconds"])),
            Span("" if child["budget"] is None else format_duration(child["budget"]), "dim"),
            Bar(start / total_seconds, (start + child["seconds"]) / total_seconds, style),
        ]

    columns = (
        Column("CHILD", min_width=18),
        Column("OUTCOME"),
        Column("TOOK", is_right_aligned=True),
        Column("BUDGET", is_right_aligned=True, drop_priority=2),
        Column(f"0 to {format_duration(total_seconds)}", min_width=12),
    )
    by_start_time = sorted(children, key=lambda child: (child["started"], -child["seconds"]))
    return Table(columns, [build_row(child) for child in by_start_time])


def _build_stack_lines(children: list[StopReportEntry], show_all: bool) -> Page:
    """List each distinct stack of `children` once, most frequent first: replicas often block on the same line."""
    labels_by_stack: dict[str, list[str]] = {}
    for child in children:
        if child["stack"]:
            labels_by_stack.setdefault(child["stack"], []).append(_format_label(child))
    stacks = sorted(labels_by_stack, key=lambda stack: -len(labels_by_stack[stack]))
    page: Page = []
    for stack in stacks if show_all else stacks[:_MAX_STACKS]:
        labels = labels_by_stack[stack]
        suffix = f" and {len(labels) - _MAX_LABELS:,} more" if len(labels) > _MAX_LABELS else ""
        heading = Span(", ".join(labels[:_MAX_LABELS]) + suffix, "bold")
        page += [[], [heading, Span(f" {'was' if len(labels) == 1 else 'were'} stuck at:")]]
        page += [[Span(f"  {line}")] for line in stack.split("\n")]
    if not show_all and (omitted_count := len(stacks[_MAX_STACKS:])):
        page += [[], [Span(f"and {omitted_count:,} more stacks; `drainpool report --all` shows them", "dim")]]
    return page
