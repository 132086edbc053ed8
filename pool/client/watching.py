"""Follows a run until its output ends or its process exits."""

from collections.abc import Iterator

from pool.client.reading import is_pool_running, read_history_pages, read_run_row
from pool.client.return_types import HistoryLine
from pool.client.transports.base import DrainableSubscription, Transport, iterate_notices
from pool.core.codec import decode_value
from pool.core.protocol import AnyMessage, Progress
from pool.core.statuses import FINISHED_STATUSES, RunStatus

ENDED_STATUSES = (*FINISHED_STATUSES, RunStatus.FAILED)


def watch_output(transport: Transport, name: str, after_seq: int) -> Iterator[list[HistoryLine]]:
    """Yield an empty batch once subscribed, then the history of `name` above `after_seq`, then its live output."""
    access = transport.access
    with transport.subscribe(name, include_output=True) as subscription:
        read_run_row(access, name)  # An unknown name must raise before the first batch.
        has_pool = is_pool_running(access)
        yield []
        for notices in iterate_notices(DrainableSubscription(subscription, name)):
            if progress_lines := _extract_progress(notices):
                yield progress_lines
                if len(progress_lines) == len(notices):
                    continue
            if not access.address.is_shared:  # Orphaned children release the lock without sending `Closing`.
                has_pool = is_pool_running(access)
            has_ended = read_run_row(access, name).status in ENDED_STATUSES
            # For a slow consumer, the store shows the end of the run before all its progress has been received.
            if has_ended and (progress_lines := _extract_progress(subscription.flush_notices())):
                yield progress_lines
            for page in read_history_pages(access, name, after_seq):
                yield page
                after_seq = page[-1]["seq"]
            if has_ended or not has_pool:
                return


def wait_for_exit(transport: Transport, name: str, epoch: int) -> None:
    """Wait until the attempt `epoch` of the run `name` has ended, or no pool is running."""
    with transport.subscribe(name, include_output=False) as subscription:
        for _ in iterate_notices(DrainableSubscription(subscription, name)):
            if read_run_row(transport.access, name).epoch != epoch or not is_pool_running(transport.access):
                return


def _extract_progress(notices: list[AnyMessage]) -> list[HistoryLine]:
    values = (notice.value for notice in notices if isinstance(notice, Progress))
    return [{"seq": None, "source": "progress", "entry": decode_value(value)} for value in values]
