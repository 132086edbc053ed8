"""Kubernetes' termination log, which `kubectl describe pod` shows after the container has exited."""

import os
import queue
import threading

from ipc.event_loop import Timer
from pool.core.reports import StopReport
from pool.integrations.shutdown_summary import format_drain_progress, format_stop_summary
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.observer import Observer, PoolHandle
from pool.parent.state import Phase

_MAX_LOG_BYTES = 4096  # The kubelet keeps only the end of a longer log, and the start matters more.
_REFRESH_INTERVAL = 0.5
_EXIT_TIMEOUT = 1.0


class TerminationLog(Observer):
    """Writes the outcome of the stop of `pool` to the file `path`, on a thread of its own.

    It also rewrites the file during a slow drain, because nothing can be written after the kubelet's SIGKILL.
    """

    def __init__(self, pool: PoolHandle, path: str) -> None:
        self._pool = pool
        self._path = path
        self._report: StopReport | None = None
        self._refresh_timer = Timer()
        self._last_text = ""
        self._write_queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None ends the thread.
        self._thread = threading.Thread(target=self._write_queued_texts, name="termination-log", daemon=True)
        self._thread.start()

    def on_state_change(self) -> None:
        self._refresh_timer.cancel()
        snapshot = self._pool.take_snapshot()
        if snapshot.phase is Phase.LEFTOVERS or not snapshot.rejection_reason:
            self._refresh_log()
        else:
            self._refresh_timer = self._pool.loop.call_later(_REFRESH_INTERVAL, self._refresh_log)

    def on_stop_finished(self, report: StopReport) -> None:
        self._report = report

    def on_exit(self) -> None:
        snapshot = self._pool.take_snapshot()
        first_line, *other_lines = format_stop_summary(snapshot, self._report)
        self._queue_lines([f"exit code {snapshot.exit_code}: {first_line}", *other_lines])
        self._write_queue.put(None)
        self._thread.join(_EXIT_TIMEOUT)

    def _refresh_log(self) -> None:
        snapshot = self._pool.take_snapshot()
        if not snapshot.rejection_reason:
            self._queue_lines([])
            return
        summary_lines = format_stop_summary(snapshot, self._report) if self._report else []
        self._queue_lines([format_drain_progress(self._pool, snapshot), *summary_lines])
        self._refresh_timer = self._pool.loop.call_later(_REFRESH_INTERVAL, self._refresh_log)

    def _queue_lines(self, lines: list[str]) -> None:
        if (text := "".join(f"{line}\n" for line in lines)) != self._last_text:
            self._last_text = text
            self._write_queue.put(text)

    def _write_queued_texts(self) -> None:
        try:
            while (text := self._write_queue.get()) is not None:
                data = text.encode()[:_MAX_LOG_BYTES].decode(errors="ignore").encode()
                # The file is a bind mount, so it cannot be replaced by a rename. It is truncated after the write
                # rather than on opening, so that a SIGKILL never leaves it empty.
                with open(os.open(self._path, os.O_WRONLY), "wb") as file:
                    file.write(data)
                    file.truncate()
        except OSError as error:
            self._pool.logger.warning(POOL_LOG_NAME, f"cannot write the termination log {self._path}: {error.strerror}")
