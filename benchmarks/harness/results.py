"""The definition of a workload, its samples, and the ratios derived from them."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Cell = tuple[str, str]  # a table's row and column
Medians = Mapping[Cell, float]


class TrialError(Exception):
    """A trial produced no valid measurement."""


class Sample(NamedTuple):
    """One measured value, and the table cell that it belongs to."""

    row: str
    column: str
    value: float


@dataclass(frozen=True)
class Ratio:
    """A quotient of medians. `compute` raises `KeyError` if a cell that it needs was not measured."""

    label: str
    compute: Callable[[Medians], float]


def make_ratio(column: str, numerator: str, denominator: str) -> Ratio:
    """Return the ratio of the rows `numerator` and `denominator` in `column`."""
    return Ratio(
        f"{column}: {numerator} / {denominator}",
        lambda medians: medians[numerator, column] / medians[denominator, column],
    )


@dataclass(frozen=True)
class Workload:
    """One table of results, and how to measure it."""

    name: str
    title: str
    run_trial: Callable[[str], Iterable[Sample]]  # runs one round of the named contender
    contenders: Sequence[str]
    round_count: int
    ratios: Sequence[Ratio] = ()
    slow_contenders: Sequence[str] = ()  # by default they run in one round of four, to keep a full run short
    columns: Sequence[str] = ()  # the columns to show, where `run_trial` is shared with another workload
    dependencies: Sequence[str] = ()  # programs required besides the contenders
    trial_timeout: int = 120  # seconds


@dataclass
class Result:
    """A workload's samples, and the reason why each skipped or failed contender has none."""

    samples: dict[Cell, list[float]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def medians(self) -> Medians:
        return {cell: statistics.median(values) for cell, values in self.samples.items()}


def compute_p95(values: Sequence[float]) -> float:
    """Return the 95th percentile by nearest rank, which is the maximum of fewer than 20 `values`."""
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
