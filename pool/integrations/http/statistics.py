"""The counters and histograms behind `/metrics`, updated on the pool's event loop.

They are plain numbers rather than `prometheus_client` metrics. They must exist before the first commit, so the event
loop would have to wait for that import, and would then take locks for every batch. `metrics` converts them on a scrape.
"""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from pool.parent.observer import Observer


class DurationHistogram:
    """Counts durations in buckets with the ascending `upper_bounds`, and in a last one without a bound."""

    def __init__(self, *upper_bounds: float) -> None:
        self._upper_bounds = upper_bounds
        self._counts = [0] * (len(upper_bounds) + 1)
        self.total_seconds = 0.0

    def record_duration(self, seconds: float) -> None:
        self._counts[bisect_left(self._upper_bounds, seconds)] += 1
        self.total_seconds += seconds

    def list_buckets(self) -> list[tuple[str, float]]:
        """Return each bucket's upper bound and cumulative count, as `HistogramMetricFamily` takes them."""
        labels = [*(str(float(bound)) for bound in self._upper_bounds), "+Inf"]
        return list(zip(labels, accumulate(self._counts), strict=True))


class PoolStatistics(Observer):
    """Accumulates a pool's events since the start of the process."""

    def __init__(self) -> None:
        self.commit_durations = DurationHistogram(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
        self.drain_durations = DurationHistogram(0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300)
        self.exit_counts: Counter[tuple[str, str]] = Counter()  # by kind and resulting status
        self.write_count = self.overrun_count = 0

    def on_batch_committed(self, write_count: int, seconds: float) -> None:
        self.write_count += write_count
        self.commit_durations.record_duration(seconds)

    def on_run_released(self, kind: str, status: str) -> None:
        self.exit_counts[kind, status] += 1

    def on_drain_finished(self, seconds: float, overrun_count: int) -> None:
        self.drain_durations.record_duration(seconds)
        self.overrun_count += overrun_count
