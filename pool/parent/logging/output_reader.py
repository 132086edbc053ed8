"""Forwards a child's output from its pipe to the logger, in complete lines."""

import os
import select

from ipc.event_loop import EventLoop
from ipc.reading import read_available
from pool.core.specs import LogFile
from pool.parent.logging.logger import PoolLogger

_BUSY_CHECK_INTERVAL = 0.005
_MAX_LINE_BYTES = 1024 * 1024
_MAX_FINAL_READS = 32  # enough for a full pipe; bounded, since a surviving process may keep writing


class OutputReader:
    """Owns `fd`, the pipe of one child's stdout and stderr. It stops reading while the logger is busy."""

    def __init__(self, loop: EventLoop, logger: PoolLogger, fd: int, name: str, file: LogFile | None = None) -> None:
        self._loop = loop
        self._logger = logger
        self._fd = fd
        self._name = name
        self._destination = logger.register_destination(file)
        self._partial_line = b""
        os.set_blocking(fd, False)
        self._is_suspended = False
        loop.watch_fd(fd, self._on_readable)

    def close(self) -> None:
        """Log the output that remains in the pipe, and close it."""
        for _ in range(_MAX_FINAL_READS):
            if self._fd < 0 or not self._read_chunk():
                break
        self._close_pipe()

    def _on_readable(self) -> None:
        if self._read_chunk() and not self._is_suspended and self._logger.is_busy(self._destination):
            self._update_backpressure()

    def _update_backpressure(self) -> None:
        """Suspend reading while the logger is busy, and resume it otherwise."""
        if self._fd >= 0:
            self._is_suspended = self._logger.is_busy(self._destination)
            self._loop.watch_fd(self._fd, self._on_readable, 0 if self._is_suspended else select.EPOLLIN)
            if self._is_suspended:
                self._loop.call_later(_BUSY_CHECK_INTERVAL, self._update_backpressure)

    def _read_chunk(self) -> bool:
        """Read once, log the complete lines, and return whether there was any data."""
        if (data := read_available(self._fd)) is None:
            return False
        if not data:
            self._close_pipe()
            return False
        data = self._partial_line + data
        complete_size = len(data) if len(data) > _MAX_LINE_BYTES else data.rfind(b"\n") + 1
        self._partial_line = data[complete_size:]
        if complete_size:
            self._logger.log_output(self._name, data[:complete_size], self._destination)
        return True

    def _close_pipe(self) -> None:
        if self._fd >= 0:
            self._loop.close_fd(self._fd)
            self._fd = -1
            if self._partial_line:
                self._logger.log_output(self._name, self._partial_line, self._destination)
