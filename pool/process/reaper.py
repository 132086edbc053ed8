"""Reaps this process's children, and scans for the descendants of many process trees at once."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from ipc.event_loop import EventLoop, Timer
from ipc.procfs import read_stat
from pool.process.spawn import reap_process
from pool.process.subreaper import Subreaper, is_child_process
from pool.process.tag_limits import can_tag_by_limit
from pool.process.tags import find_tagged_pids, read_fallback_tag

_MAX_SCAN_ATTEMPTS = 8


class TrackedTree(Protocol):
    """The part of a `ProcessTree` that the reaper uses."""

    tag: int
    exit_code: int | None
    start_tick: int
    can_have_descendants: bool
    is_killing: bool
    descendants: dict[int, int]

    def on_scan_result(self, pids: list[int]) -> None:
        """Receive the `pids` of the descendants that a scan has found."""


class ProcessReaper:
    """Reaps every child and adopted orphan, as PID 1 must, and batches the scans that process trees request."""

    def __init__(self, loop: EventLoop) -> None:
        self._subreaper = Subreaper()
        self._can_tag_by_limit = can_tag_by_limit()
        self.loop = loop
        self.trees: set[TrackedTree] = set()  # those that have not ended
        self.trees_by_leader: dict[int, TrackedTree] = {}  # by the leader's pid
        self.pending_scans: dict[int, TrackedTree] = {}  # by tag
        self.inherited_tags: set[int] = set()  # of a dead parent's children, whose orphans are not reparented here
        self.has_unassigned_orphans = False  # if so, even a tree that had no subprocess needs a scan when it ends
        self.get_scan_delay: Callable[[], float] = float  # returns the seconds that a scan may wait for more requests
        self._scan_timer, self._scan_deadline = Timer(), math.inf
        loop.add_signal_handler(signal.SIGCHLD, self.reap_children)

    def reap_children(self) -> bool:
        """Reap the child processes that have exited, and return whether there were any."""
        has_reaped = False
        with suppress(ChildProcessError):
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if tree := self.trees_by_leader.get(exited.si_pid):
                    tree.exit_code = exited.si_status if exited.si_code == os.CLD_EXITED else -exited.si_status
                reap_process(exited.si_pid)
                has_reaped = True
        return has_reaped

    def request_scan(self, tree: TrackedTree) -> None:
        """Schedule a scan for the descendants of `tree`, without a delay if it is being killed."""
        self.pending_scans[tree.tag] = tree
        deadline = time.monotonic() + (0 if tree.is_killing else self.get_scan_delay())
        if deadline < self._scan_deadline:
            self._scan_timer.cancel()
            self._scan_timer, self._scan_deadline = self.loop.call_at(deadline, self._run_scan), deadline

    def _run_scan(self) -> None:
        trees_by_tag, self.pending_scans, self._scan_deadline = self.pending_scans, {}, math.inf
        reads_every_process = not (self._can_tag_by_limit and self.inherited_tags.isdisjoint(trees_by_tag))
        orphans: dict[int, int] = {}  # the start tick of each adopted process that has no tag at all, by pid

        def read_tag(pid: int) -> int | None:
            is_adopted = pid not in self.trees_by_leader and is_child_process(pid)
            tag = read_fallback_tag(pid) if is_adopted or reads_every_process else None
            if tag is None and is_adopted and self._subreaper.is_started_by_pool(pid):
                orphans[pid] = read_stat(pid).start_tick
            return tag

        self.reap_children()
        for _ in range(_MAX_SCAN_ATTEMPTS):
            orphans.clear()
            pids_by_tag = find_tagged_pids(trees_by_tag, self.trees_by_leader, read_tag)
            # An exit during the scan may have reparented a process that the scan had already skipped.
            if not self.reap_children():
                break
        self.has_unassigned_orphans = bool(orphans)
        for tag, tree in trees_by_tag.items():
            assigned_pids = [pid for pid, start_tick in orphans.items() if self._is_last_owner(tree, pid, start_tick)]
            tree.on_scan_result(pids_by_tag.get(tag, []) + assigned_pids)

    def _is_last_owner(self, tree: TrackedTree, pid: int, start_tick: int) -> bool:
        """Return whether `tree` is the only one left that could have started the untagged orphan `pid`."""
        if any(pid in other.descendants for other in self.trees):
            return False
        owners = [other for other in self.trees if other.can_have_descendants and other.start_tick <= start_tick]
        return owners == [tree]
