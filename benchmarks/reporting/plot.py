"""The manual's plot of how long each contender takes to stop."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from benchmarks.harness.results import Result, Workload, compute_p95
from benchmarks.reporting.tables import format_number

STOP_COLUMN = "stop (ms)"
COLOURS = {"drainpool": "#0b6fb8", **dict.fromkeys(("file-each", "kernel-only", "bare-pipes", "floor"), "#d5d9de")}
PEER_COLOUR = "#8a939e"


def draw_stop_times(results: Sequence[tuple[Workload, Result]], path: Path) -> None:
    """Save a bar chart of the `waiting` and `agents` workloads to `path`, if `results` has either."""
    panels = [(workload, result) for workload, result in results if workload.name in ("waiting", "agents")]
    panels = [(workload, result) for workload, result in panels if result.samples]
    if not panels:
        return
    figure = Figure(figsize=(6 * len(panels), 4), layout="constrained")
    for axes, (workload, result) in zip(figure.subplots(ncols=len(panels), squeeze=False)[0], panels, strict=True):
        stop_times = {row: median for (row, column), median in result.medians.items() if column == STOP_COLUMN}
        for name in sorted(stop_times, key=stop_times.__getitem__, reverse=True):
            median, p95 = stop_times[name], compute_p95(result.samples[name, STOP_COLUMN])
            axes.barh(name, median, xerr=[[0], [p95 - median]], color=COLOURS.get(name, PEER_COLOUR), ecolor="#444")
            axes.annotate(f"{format_number(median)} ms", (p95, name), (5, 0), textcoords="offset points", va="center")
        axes.set(title=workload.title, xscale="log", xlim=(1, 6 * max(stop_times.values())))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "SIGTERM to the last process gone, in ms (log scale).\nMedian, with a line to p95. Pale bars do less work.",
        fontsize="medium",
    )
    figure.savefig(path, dpi=130, metadata={"Software": None})
