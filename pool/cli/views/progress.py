"""The progress bar of `run --until-done`. It does not use `rich`, whose import would delay the pool's exit."""

import os
import time
from contextlib import suppress

from ipc.event_loop import Timer
from pool.cli.views.table import format_duration
from pool.core.statuses import ACTIVE_STATUSES, BLOCKED_STATUSES, FINISHED_STATUSES, UNTIL_DONE_REASON, RunStatus
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.observer import Observer, PoolHandle
from pool.parent.state import Phase

_REFRESH_INTERVAL = 0.25
_INTERVAL_TO_QUERY_RATIO = 50  # Counting a long queue takes at most 1/50 of the store writer's time.
_MAX_BAR_WIDTH = 30
_MIN_BAR_WIDTH = 5
_BAR_MARGIN = 4  # two brackets, a space, and the terminal's last column
_PROCESSED_STATUSES = (*FINISHED_STATUSES, *BLOCKED_STATUSES)


class ProgressBar(Observer):
    """Keeps a progress line below the log while `pool` is running."""

    def __init__(self, pool: PoolHandle) -> None:
        self._pool = pool
        self._refresh_timer = Timer()
        self._is_visible = False
        self._first_sample: tuple[float, int] | None = None  # the monotonic time, and the count of processed runs

    def on_state_change(self) -> None:
        snapshot = self._pool.take_snapshot()
        is_running = snapshot.phase is Phase.RUNNING
        if is_running and not self._is_visible:
            self._request_counts()
        elif self._is_visible and not is_running:
            self._refresh_timer.cancel()
            self._pool.logger.set_footer("")
            if self._first_sample and snapshot.stop_reason == UNTIL_DONE_REASON:
                duration = format_duration(time.monotonic() - self._first_sample[0])
                self._pool.logger.info(POOL_LOG_NAME, f"out of work after {duration}")
        self._is_visible = is_running

    def _request_counts(self) -> None:
        self._pool.count_statuses().add_callbacks(self._show_counts)

    def _show_counts(self, result: tuple[dict[str, int], float]) -> None:
        if not self._is_visible:
            return
        counts, query_seconds = result
        now, processed_count = time.monotonic(), _count_processed(counts)
        start_time, initial_count = self._first_sample = self._first_sample or (now, processed_count)
        with suppress(OSError):  # The terminal has been closed.
            terminal_width = os.get_terminal_size(2).columns or 80
            line = format_progress_line(counts, processed_count - initial_count, now - start_time, terminal_width)
            self._pool.logger.set_footer(line)
        interval = max(_REFRESH_INTERVAL, query_seconds * _INTERVAL_TO_QUERY_RATIO)
        self._refresh_timer = self._pool.loop.call_later(interval, self._request_counts)


def format_progress_line(
    counts: dict[str, int], newly_processed_count: int, elapsed_seconds: float, terminal_width: int
) -> str:
    """Format a bar and the `counts` by status, to fit in `terminal_width`.

    The time left is estimated from `newly_processed_count` and `elapsed_seconds`, which cover this start of the pool
    only: runs that an earlier start finished would inflate the rate.
    """
    total_count, processed_count = sum(counts.values()), _count_processed(counts)
    parts = [f"{counts.get(RunStatus.DONE, 0):,}/{total_count:,} done"]
    parts += [
        f"{counts[status]:,} {status}" for status in (*BLOCKED_STATUSES, RunStatus.CANCELLED) if counts.get(status)
    ]
    if newly_processed_count > 0 and elapsed_seconds >= 1:
        remaining_seconds = (total_count - processed_count) * elapsed_seconds / newly_processed_count
        parts.append(f"{format_duration(max(round(remaining_seconds), 1))} left")
    parts.append(f"{sum(counts.get(status, 0) for status in ACTIVE_STATUSES):,} running")
    if backoff_count := counts.get(RunStatus.BACKOFF):
        parts.append(f"{backoff_count:,} retrying")
    while len(parts) > 1 and len(", ".join(parts)) + _MIN_BAR_WIDTH + _BAR_MARGIN > terminal_width:
        parts.pop()
    text = ", ".join(parts)
    bar_width = max(min(_MAX_BAR_WIDTH, terminal_width - len(text) - _BAR_MARGIN), 0)
    filled_width = bar_width * processed_count // max(total_count, 1)
    return f"[{'#' * filled_width}{'.' * (bar_width - filled_width)}] {text}"


def _count_processed(counts: dict[str, int]) -> int:
    return sum(counts.get(status, 0) for status in _PROCESSED_STATUSES)
