"""The two kinds of log sink: a descriptor, and a rotating file. Each sink is written by one thread."""

import fcntl
import os
import re
import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from ipc.frames import READ_SIZE
from pool.core.specs import LogFile

if TYPE_CHECKING:
    from loguru import Logger

_ERASE_LINE = "\r\x1b[K"
_NO_WRAP_FORMAT = "\x1b[?7l{}\x1b[?7h\r"  # a footer that wrapped could not be erased
_MAX_PIPE_BYTES = 1024 * 1024  # the kernel's default limit for a user without privileges


def _import_logger() -> "Logger":
    """Import loguru without its two effects on the whole process.

    It takes defaults from the LOGURU_* variables, which are meant for the user's app. It also makes each fork wait for
    every sink, so a stuck reader would block the event loop in `spawn_process`, whose fork never logs.
    """
    variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("LOGURU_")}
    register_at_fork, os.register_at_fork = os.register_at_fork, lambda **_: None
    try:
        from loguru import logger
    finally:
        os.register_at_fork = register_at_fork
        os.environ.update(variables)
    logger.remove()
    return logger


logger = _import_logger()


def _add_sink(sink: Any, **options: Any) -> Callable[[str], None]:
    """Add `sink` to loguru with `options`, and return a function that logs to it alone."""
    sink_id = object()
    logger.add(
        sink,
        format="{message}",
        filter=lambda record: record["extra"].get("sink_id") is sink_id,
        diagnose=False,
        colorize=False,
        catch=False,
        **options,
    )
    return logger.bind(sink_id=sink_id).info


class StreamSink:
    """Writes to the descriptor `fd`, with an optional footer below the log."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._log_to_sink: Callable[[str], None] | None = None
        self._footer = ""
        self._write_started_at: float | None = None
        self._is_write_abandoned = False

    def write_lines(self, lines: str) -> None:
        """Write `lines` and a newline, blocking until the reader accepts them."""
        self._log_to_sink = self._log_to_sink or _add_sink(self._write_above_footer)
        self._log_to_sink(lines)

    def set_footer(self, line: str) -> None:
        """Replace the footer with `line`, or remove it if `line` is empty."""
        self._footer = line and _NO_WRAP_FORMAT.format(line)
        self._write_text(_ERASE_LINE + self._footer)

    def get_blocked_seconds(self) -> float:
        """Return how long the current write has waited for the reader: 0 if only the disk or the CPU is slow."""
        started_at = self._write_started_at
        return 0.0 if started_at is None or select.select([], [self._fd], [], 0)[1] else time.monotonic() - started_at

    def abandon_write(self) -> None:
        """End the write in progress after its current line, and enlarge a pipe so that a final warning fits in it."""
        self._is_write_abandoned = True
        with suppress(OSError):
            fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _MAX_PIPE_BYTES)

    def _write_above_footer(self, text: str) -> None:
        self._write_text(_ERASE_LINE + text + self._footer if self._footer else text)

    def _write_text(self, text: str) -> None:
        data = memoryview(text.encode())
        with suppress(OSError):  # The terminal or pipe is closed, so there is nowhere to report the error.
            while data:
                self._write_started_at = time.monotonic()
                try:
                    data = data[os.write(self._fd, data[:READ_SIZE]) :]
                except BlockingIOError:
                    select.select([], [self._fd], [])
                if self._is_write_abandoned:
                    self._is_write_abandoned = False
                    data = data[: bytes(data).find(b"\n") + 1]
        self._write_started_at = None


class FileSink:
    """Appends to the file at `path`, and rotates it as `settings` specify."""

    def __init__(self, path: str, settings: LogFile) -> None:
        self.settings = settings  # a reload may change them
        self.is_failing = False
        self._path = path
        self._log_to_sink: Callable[[str], None] | None = None

    def write_lines(self, lines: str) -> None:
        """Append `lines` and a newline. If they exceed `max_bytes`, the file can rotate between them."""
        if self._log_to_sink is None:
            escaped_path = self._path.replace("{", "{{").replace("}", "}}")
            self._log_to_sink = _add_sink(
                escaped_path, rotation=self._is_full, retention=self._delete_old_backups, watch=True
            )
        for chunk in lines.split("\n") if len(lines.encode()) >= self.settings.max_bytes else [lines]:
            self._log_to_sink(chunk)

    def _is_full(self, message: str, file: TextIO) -> bool:
        size = os.fstat(file.fileno()).st_size
        return size > 0 and size + len(message.encode()) > self.settings.max_bytes

    def _delete_old_backups(self, candidates: list[str]) -> None:
        """Delete the oldest backups among `candidates`. loguru would mistake bot.err.log for a backup of bot.log."""
        root, extension = map(re.escape, os.path.splitext(self._path))
        backup_pattern = re.compile(root + r"\.\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{6}(\.\d+)?" + extension)
        oldest_first = sorted(
            filter(backup_pattern.fullmatch, candidates), key=lambda path: (os.stat(path).st_mtime_ns, path)
        )
        for path in oldest_first[::-1][self.settings.backups :]:
            os.remove(path)
