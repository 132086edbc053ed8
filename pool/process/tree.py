"""Watches and signals a process and all its descendants, even those that change their parent or session."""

import errno
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from ipc.linux import open_pidfd, send_pidfd_signal
from ipc.procfs import get_current_tick, read_exit_code
from pool.process.constants import STACK_FD, STACK_SIGNAL
from pool.process.reaper import ProcessReaper
from pool.process.stack_dump import parse_stack_dump

_MAX_STACK_LENGTH = 65536
_SPARE_FD_COUNT = 16  # for clients, the store, and scans of /proc


class ProcessTree:
    """A leader process and the descendants that have its `tag`, which are terminated once the leader has exited."""

    def __init__(
        self, reaper: ProcessReaper, tag: int, on_exit: Callable[[], bool], on_gone: Callable[[], None]
    ) -> None:
        """Register a tree that has no leader yet. A `tag` of 0 means that it has no descendants to find.

        `on_exit` is called when the leader exits, and returns whether it may have left descendants. `on_gone` is
        called once those have exited too.
        """
        self.tag = tag
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.start_tick = get_current_tick()
        self.can_have_descendants = bool(tag)
        self.is_killing = False
        self.on_descendants: Callable[[], None] = lambda: None  # called after each scan that finds some
        self._reaper = reaper
        self._loop = reaper.loop
        self._on_exit = on_exit
        self._on_gone = on_gone
        self._pidfd: int | None = None
        self._reserved_fd: int | None = None
        self.descendants: dict[int, int] = {}  # each one's pidfd, by pid
        reaper.trees.add(self)

    def reserve_pidfd(self) -> None:
        """Reserve a descriptor for the leader's pidfd, or raise OSError, so that no process starts unwatched."""
        self._reserved_fd = os.eventfd(0)
        if self._reserved_fd >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FD_COUNT:
            raise OSError(errno.EMFILE, f"{os.strerror(errno.EMFILE)}; raise the hard limit (ulimit -Hn)")

    def set_leader(self, pid: int | None) -> None:
        """Start watching the leader `pid`. None means that the leader has already exited."""
        if self._reserved_fd is not None:
            os.close(self._reserved_fd)
            self._reserved_fd = None
        self.pid = pid
        if pid is not None:
            with suppress(ProcessLookupError):
                self._pidfd = open_pidfd(pid)
                self._reaper.trees_by_leader[pid] = self
                self._loop.watch_fd(self._pidfd, self._on_leader_pidfd_readable)
                return
        self._loop.call_soon(self._on_leader_exited)

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the leader, if it is alive."""
        if self._pidfd is not None:
            _try_send_signal(self._pidfd, signal_number)

    def kill_all(self) -> None:
        """Send SIGKILL to the leader, to the known descendants, and to any that a later scan finds."""
        self.is_killing = True
        for pidfd in (self._pidfd, *self.descendants.values()):
            if pidfd is not None:
                _try_send_signal(pidfd, signal.SIGKILL)

    def request_stack(self) -> None:
        """Signal the leader to write a stack dump, for `read_stack`."""
        self.send_signal(STACK_SIGNAL)

    def read_stack(self) -> str | None:
        """Return the leader's last stack dump or, if it has exited, a list of the remaining descendants."""
        if self._pidfd is None:
            return "\n".join(filter(None, map(_describe_process, self.descendants))) or None
        with suppress(OSError), open(f"/proc/{self.pid}/fd/{STACK_FD}", errors="replace") as file:
            return parse_stack_dump(file.read(_MAX_STACK_LENGTH)) or None
        return None

    def describe_exit(self) -> str:
        """Return the leader's exit code or signal as text. Call it in `on_exit`, while that is still available."""
        if (code := self.exit_code) is None:
            try:
                code = read_exit_code(self.pid or 0)
            except (OSError, IndexError):
                return "an unknown cause"
        return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"

    def on_scan_result(self, pids: list[int]) -> None:
        """Watch and signal the descendants `pids` that a scan has found. The tree ends if there are none."""
        for pid in set(pids) - self.descendants.keys():
            with suppress(OSError):
                pidfd = self.descendants[pid] = open_pidfd(pid)
                self._loop.watch_fd(pidfd, partial(self._on_descendant_exited, pid))
                _try_send_signal(pidfd, signal.SIGKILL if self.is_killing else signal.SIGTERM)
                _try_send_signal(pidfd, signal.SIGCONT)
        if self.descendants:
            self.on_descendants()
        elif pids:  # They exited after the scan, and may have forked first.
            self._reaper.request_scan(self)
        else:
            self._end_tree()

    def _on_leader_pidfd_readable(self) -> None:
        assert self._pidfd is not None and self.pid is not None
        self._loop.close_fd(self._pidfd)
        self._pidfd = None
        self._on_leader_exited()
        self._reaper.trees_by_leader.pop(self.pid, None)

    def _on_leader_exited(self) -> None:
        if self._on_exit() or (self.can_have_descendants and self._reaper.has_unassigned_orphans):
            self._reaper.request_scan(self)
        else:
            self._end_tree()

    def _on_descendant_exited(self, pid: int) -> None:
        self._loop.close_fd(self.descendants.pop(pid))
        if not self.descendants:
            self._reaper.request_scan(self)

    def _end_tree(self) -> None:
        if self in self._reaper.trees:
            self._reaper.trees.remove(self)
            self._reaper.inherited_tags.discard(self.tag)
            self._on_gone()


def _try_send_signal(pidfd: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        send_pidfd_signal(pidfd, signal_number)


def _describe_process(pid: int) -> str | None:
    try:
        return f"subprocess {pid}: {psutil.Process(pid).name()}"
    except psutil.Error:
        return None
