"""A bounded queue of log entries, with a thread that writes them to one destination."""

import threading
import time
from collections import deque
from collections.abc import Callable

from pool.parent.logging.entries import OUTPUT_LEVEL, LogEntry

_MAX_OUTPUT_BACKLOG_BYTES = 16 * 1024 * 1024
_MAX_BACKLOG_BYTES = 2 * _MAX_OUTPUT_BACKLOG_BYTES  # so that children's output cannot displace the pool's own lines
_BUSY_BACKLOG_BYTES = 1024 * 1024
_ENTRY_OVERHEAD_BYTES = 128
_MAX_BACKPRESSURE_SECONDS = 1.0  # for one write
_ABORT_CHECK_INTERVAL = 0.05


class LogQueue:
    """Calls `write_entry` for each entry on its own thread, so a blocked write never blocks the event loop."""

    def __init__(self, write_entry: Callable[[LogEntry], None]) -> None:
        self._write_entry = write_entry
        self._entries: deque[LogEntry] = deque()
        self._condition = threading.Condition()
        self._backlog_bytes = 0
        self._write_started_at = 0.0
        threading.Thread(target=self._write_entries, name="log", daemon=True).start()

    def put_entry(self, entry: LogEntry, *, force: bool = False) -> bool:
        """Queue `entry` and return True, unless the backlog is full and `force` is false."""
        max_bytes = _MAX_OUTPUT_BACKLOG_BYTES if entry.level == OUTPUT_LEVEL else _MAX_BACKLOG_BYTES
        with self._condition:
            if self._backlog_bytes > max_bytes and not force:
                return False
            self._backlog_bytes += _get_entry_size(entry)
            self._entries.append(entry)
            self._condition.notify_all()
            return True

    def take_backlog(self) -> list[LogEntry]:
        """Remove and return the queued entries. The first also stays in the queue, as its write may have begun."""
        with self._condition:
            entries = list(self._entries)
            while len(self._entries) > 1:
                self._backlog_bytes -= _get_entry_size(self._entries.pop())
            return entries

    def is_busy(self) -> bool:
        """Return whether the backlog is large but writes are completing, so that a burst should wait in its pipe.

        A queue whose write is blocked is not busy, because backpressure from it would block the children indefinitely.
        """
        return (
            self._backlog_bytes > _BUSY_BACKLOG_BYTES
            and time.monotonic() - self._write_started_at < _MAX_BACKPRESSURE_SECONDS
        )

    def wait_until_empty(self, should_abort: Callable[[], bool]) -> bool:
        """Block until every entry is written and return True, or return False once `should_abort()` is true."""
        with self._condition:
            while not self._condition.wait_for(lambda: not self._entries, _ABORT_CHECK_INTERVAL):
                if should_abort():
                    return False
        return True

    def _write_entries(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._entries)
            self._write_started_at = time.monotonic()
            self._write_entry(entry := self._entries[0])
            with self._condition:
                self._backlog_bytes -= _get_entry_size(entry)
                self._entries.popleft()
                self._condition.notify_all()


def _get_entry_size(entry: LogEntry) -> int:
    return len(entry.content) + _ENTRY_OVERHEAD_BYTES
