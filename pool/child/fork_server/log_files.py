"""Lets all children share the log files that the app sets up through `logging` or loguru.

Both assume one process: after another process has rotated a file, they would write to the renamed or deleted one.
"""

import fcntl
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pool.child.fork_server.import_hooks import call_after_import

_held_locks: set[tuple[int, int, str]] = set()  # pid, thread and path: a signal handler may log inside `emit`


def coordinate_rotation() -> None:
    """Make rotating log files lock and reopen their file, if the app imports a library that has them."""
    call_after_import("logging.handlers", _patch_rotating_handlers)
    call_after_import("loguru._file_sink", _patch_loguru_sink)


def prepare_to_fork() -> None:
    """Do once what each child would otherwise repeat: write buffered records, and truncate a delayed file."""
    if logging := sys.modules.get("logging"):
        for reference in reversed(logging._handlerList):
            with suppress(Exception):
                handler = reference()
                handler.flush()
                if isinstance(handler, logging.FileHandler) and handler.stream is None and "w" in handler.mode:
                    handler._open().close()
                    handler.mode = "a"


@contextmanager
def append_instead_of_truncating() -> Iterator[None]:
    """Open `mode="w"` log files for appending in a child's own import, since they hold other children's records."""
    import logging

    initialize = logging.FileHandler.__init__

    def initialize_appending(self: Any, filename: Any, mode: str = "a", *args: Any, **kwargs: Any) -> None:
        initialize(self, filename, mode.replace("w", "a"), *args, **kwargs)

    logging.FileHandler.__init__ = initialize_appending  # type: ignore[method-assign]
    try:
        yield
    finally:
        logging.FileHandler.__init__ = initialize  # type: ignore[method-assign]


@contextmanager
def _lock_file(path: str) -> Iterator[os.stat_result | None]:
    """Lock the file that is now at `path`, and yield its status, or None if this thread cannot or need not lock it."""
    key = (os.getpid(), threading.get_ident(), path)
    while key not in _held_locks:
        try:
            fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError:  # The handler reports a file that cannot be opened.
            break
        try:
            _held_locks.add(key)
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(fd, fcntl.LOCK_EX)
            if _is_at_path(status := os.fstat(fd), path):  # Otherwise it was rotated during the wait for the lock.
                yield status
                return
        finally:
            _held_locks.discard(key)
            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_UN)  # A process forked meanwhile has a copy of `fd`.
            os.close(fd)
    yield None


def _is_at_path(status: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(status, os.stat(path))
    except FileNotFoundError:
        return False


def _is_replaced(stream: Any, status: os.stat_result) -> bool:
    return stream is not None and not stream.closed and not os.path.samestat(os.fstat(stream.fileno()), status)


def _patch_rotating_handlers(handlers: Any) -> None:
    emit = handlers.BaseRotatingHandler.emit

    def emit_under_lock(self: Any, record: Any) -> None:
        with _lock_file(self.baseFilename) as status:
            if status:
                if is_replaced := _is_replaced(self.stream, status):
                    stream, self.stream, self.mode = self.stream, None, "a"  # `emit` opens it again.
                    stream.close()
                if isinstance(self, handlers.TimedRotatingFileHandler):
                    _skip_past_rollovers(self, int(status.st_mtime) if status.st_size else 0, is_replaced)
            emit(self, record)

    handlers.BaseRotatingHandler.emit = emit_under_lock


def _skip_past_rollovers(handler: Any, last_write_time: int, is_replaced: bool) -> None:
    """Move the next rollover of `handler` past `last_write_time`, or it would overwrite another process's backup."""
    if is_replaced:
        last_write_time = max(last_write_time, handler.rolloverAt)
    if (overdue := last_write_time - handler.rolloverAt) >= 0:
        handler.rolloverAt += overdue - overdue % handler.interval
        while handler.rolloverAt <= last_write_time:
            handler.rolloverAt = max(handler.computeRollover(handler.rolloverAt), handler.rolloverAt + 1)


def _reset_rotation_time(rotation: Any) -> None:
    """Make loguru's `rotation` count from the new file's creation, or it would repeat another process's rotation."""
    for condition in getattr(rotation, "_rotations", [rotation]):
        if type(condition).__name__ == "RotationTime":
            condition._limit = None


def _patch_loguru_sink(file_sink: Any) -> None:
    def add_lock(method: Callable[..., None]) -> Callable[..., None]:
        def call_under_lock(self: Any, *args: Any) -> None:
            is_managed = self._rotation_function or self._compression_function or self._retention_function
            if not (is_managed and (path := self._file_path)):
                return method(self, *args)
            with _lock_file(path) as status:
                if status and _is_replaced(self._file, status):
                    self._close_file()
                    self._create_file(path)
                    _reset_rotation_time(self._rotation_function)
                return method(self, *args)

        return call_under_lock

    sink = file_sink.FileSink
    if all(hasattr(sink, name) for name in ("_close_file", "_create_file", "_make_rotation_function")):
        sink.write, sink.stop = add_lock(sink.write), add_lock(sink.stop)
