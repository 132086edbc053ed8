"""Detects, without polling, that a SQLite store's files have been deleted, moved or replaced.

This uses dnotify (F_NOTIFY). Closing an inotify descriptor takes the kernel several milliseconds, which every exit of
the parent would pay. Without dnotify in the kernel, the next commit reports the change.
"""

import fcntl
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ipc.event_loop import EventLoop

_DEBOUNCE_SECONDS = 0.25  # bounds the cost of unrelated changes in the watched directories


class StoreWatcher:
    """Watches a store's directory and all its ancestors."""

    def __init__(self, loop: EventLoop, directory: str, check_files: Callable[[], None]) -> None:
        """Call `check_files` after each change that may have affected `directory`."""
        self._loop = loop
        self._check_files = check_files
        self._is_check_scheduled = False
        self._event_masks: dict[int, int] = {}
        # DN_DELETE includes a move to another directory, and DN_CREATE a move from one.
        masks = dict.fromkeys((*Path(directory).parents, *Path(directory).resolve().parents), fcntl.DN_RENAME)
        masks[Path(directory).parent] = fcntl.DN_DELETE
        masks[Path(directory)] = fcntl.DN_DELETE | fcntl.DN_CREATE
        for path, mask in masks.items():
            with suppress(OSError):
                self._event_masks[os.open(path, os.O_RDONLY | os.O_DIRECTORY)] = mask
        loop.add_signal_handler(signal.SIGIO, self._schedule_check)
        self._request_notifications()

    def _request_notifications(self) -> None:
        """Arm dnotify on every watched directory. Each request yields at most one SIGIO."""
        for fd, mask in self._event_masks.items():
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_NOTIFY, mask)

    def _schedule_check(self) -> None:
        if not self._is_check_scheduled:
            self._is_check_scheduled = True
            self._loop.call_later(_DEBOUNCE_SECONDS, self._run_check)

    def _run_check(self) -> None:
        self._is_check_scheduled = False
        self._request_notifications()
        self._check_files()
