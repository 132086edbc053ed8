"""Routes the pool's log and its children's output to their destinations, each through a `LogQueue` of its own."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pool.core.specs import LogFile
from pool.parent.logging.entries import FOOTER_LEVEL, OUTPUT_LEVEL, LogEntry, format_entry
from pool.parent.logging.log_queue import LogQueue
from pool.parent.logging.overflow import OverflowFile
from pool.parent.logging.sinks import FileSink, StreamSink

POOL_LOG_NAME = "pool"
_STDERR_FD = 2
_BLOCKED_WRITE_TIMEOUT = 0.2
_FLUSH_TIMEOUT = 2.0
_OVERFLOW = "overflow"

Destination = int | str  # a descriptor, the absolute path of a file, or `_OVERFLOW`


class PoolLogger:
    """Writes the pool's own lines to stderr, and children's output to stdout or to their `log_file`."""

    def __init__(self, log_format: str, output_fd: int = 1) -> None:
        self._output_fd = output_fd
        with suppress(OSError):  # Two threads that write to one terminal or pipe would interleave partial lines.
            if os.path.sameopenfile(output_fd, _STDERR_FD):
                self._output_fd = _STDERR_FD
        self._is_json = log_format == "json"
        self._queues: dict[Destination, LogQueue] = {}
        self._streams: dict[Destination, StreamSink] = {}
        self._files: dict[str, FileSink] = {}
        self._queues_lock = threading.Lock()
        self._dropped_bytes = 0
        self.overflow_file = OverflowFile()

    def info(self, name: str, message: str) -> None:
        """Log `message` about `name`, which is a run's name or `POOL_LOG_NAME`."""
        self._queue_entry(_STDERR_FD, "INFO", name, message)

    def warning(self, name: str, message: str) -> None:
        """Log `message` about `name` as a warning."""
        self._queue_entry(_STDERR_FD, "WARNING", name, message)

    def error(self, name: str, message: str) -> None:
        """Log `message` about `name` as an error."""
        self._queue_entry(_STDERR_FD, "ERROR", name, message)

    def set_footer(self, line: str) -> None:
        """Keep `line` at the bottom of the terminal on stderr. An empty `line` removes the footer."""
        self._queue_entry(_STDERR_FD, FOOTER_LEVEL, POOL_LOG_NAME, line)

    def register_destination(self, file: LogFile | None) -> Destination | None:
        """Return the destination for the output of a child that logs to `file`, or None to discard the output.

        Children that name the same file share it, with the rotation settings that were registered last.
        """
        if file is None:
            return self._output_fd
        if (path := os.path.realpath(file.path)) == os.devnull:
            return None
        self._files.setdefault(path, FileSink(path, file)).settings = file
        return path

    def log_output(self, name: str, lines: bytes, destination: Destination | None) -> None:
        """Queue `lines` from the child `name` for `destination`."""
        if destination is not None:
            self._queue_entry(destination, OUTPUT_LEVEL, name, lines)

    def is_busy(self, destination: Destination | None) -> bool:
        """Return whether output for `destination` should wait in its pipe until the backlog shrinks."""
        return any(key in self._queues and self._queues[key].is_busy() for key in (destination, _OVERFLOW) if key)

    def flush(self, can_wait: Callable[[], bool] = lambda: False) -> None:
        """Write the backlog before the process exits, and move what cannot be written to the overflow file.

        While `can_wait()` is true it waits for any reader. After that it waits up to `_FLUSH_TIMEOUT` for a slow
        reader, and does not wait for a blocked one.
        """
        # Files come first, since an entry that cannot be written to its file is queued for stdout.
        destinations: list[Destination] = [*self._files, *dict.fromkeys([self._output_fd, _STDERR_FD])]
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        for destination in destinations:
            if not self._wait_until_written(destination, deadline, can_wait):
                for entry in self._queues[destination].take_backlog():
                    self._get_queue(_OVERFLOW).put_entry(entry, force=True)
                if stream := self._streams.get(destination):
                    stream.abandon_write()
        if _OVERFLOW in self._queues:
            self._wait_until_written(_OVERFLOW, time.monotonic() + _FLUSH_TIMEOUT, can_wait)
            if path := self.overflow_file.path:  # again, since the first notice may itself be in the file
                self._queue_warning(f"the lines that were not read in time are in {path}")
            if self._dropped_bytes:
                self._queue_warning(f"{self._dropped_bytes} bytes of the log were dropped")
            self._wait_until_written(_STDERR_FD, time.monotonic() + _BLOCKED_WRITE_TIMEOUT, can_wait)

    def _wait_until_written(self, destination: Destination, deadline: float, can_wait: Callable[[], bool]) -> bool:
        stream = self._streams.get(destination)

        def should_abort() -> bool:
            is_blocked = stream is not None and stream.get_blocked_seconds() > _BLOCKED_WRITE_TIMEOUT
            return (is_blocked or time.monotonic() > deadline) and not can_wait()

        return destination not in self._queues or self._queues[destination].wait_until_empty(should_abort)

    def _queue_entry(self, destination: Destination, level: str, name: str, content: str | bytes) -> None:
        entry = LogEntry(time.time(), level, name, content)
        if not (self._get_queue(destination).put_entry(entry) or self._get_queue(_OVERFLOW).put_entry(entry)):
            self._drop_entry(entry, "the disk is too slow")

    def _queue_warning(self, message: str) -> None:
        self._get_queue(_STDERR_FD).put_entry(LogEntry(time.time(), "WARNING", POOL_LOG_NAME, message), force=True)

    def _drop_entry(self, entry: LogEntry, cause: object) -> None:
        if not self._dropped_bytes:
            self._queue_warning(f"dropping lines that are not read in time, as they cannot be kept: {cause}")
        self._dropped_bytes += len(entry.content)

    def _get_queue(self, destination: Destination) -> LogQueue:
        if destination not in self._queues:
            with self._queues_lock:  # A file's thread also gets here, when it falls back to stdout.
                if destination not in self._queues:
                    self._queues[destination] = LogQueue(self._make_writer(destination))
        return self._queues[destination]

    def _write_overflow(self, entry: LogEntry) -> None:
        if entry.level == FOOTER_LEVEL:
            return
        is_new = self.overflow_file.path is None
        try:
            self.overflow_file.append(format_entry(entry, self._is_json))
        except OSError as error:
            self._drop_entry(entry, error)
        else:
            if is_new:
                self._queue_warning(f"the log is not being read in time; keeping lines in {self.overflow_file.path}")

    def _make_writer(self, destination: Destination) -> Callable[[LogEntry], None]:
        if destination == _OVERFLOW:
            return self._write_overflow
        if isinstance(destination, str):
            return partial(self._write_file, self._files[destination])
        stream = self._streams[destination] = StreamSink(destination)
        return partial(self._write_stream, stream)

    def _write_stream(self, stream: StreamSink, entry: LogEntry) -> None:
        if entry.level == FOOTER_LEVEL:
            stream.set_footer(str(entry.content))
        else:
            stream.write_lines(format_entry(entry, self._is_json))

    def _write_file(self, file: FileSink, entry: LogEntry) -> None:
        try:
            file.write_lines(format_entry(entry, self._is_json))
            file.is_failing = False
        except OSError as error:  # Fall back to stdout, so that the lines are not lost.
            if not file.is_failing:
                self.warning(entry.name, f"cannot write its log_file, so its output goes to stdout: {error}")
            file.is_failing = True
            self._queue_entry(self._output_fd, entry.level, entry.name, entry.content)
