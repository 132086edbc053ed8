"""Adopts orphaned descendants, and distinguishes them from orphans that the pool did not start."""

import os
from contextlib import suppress

from ipc.procfs import read_entry

_PR_SET_CHILD_SUBREAPER = 36
# Bits 7 and 8 of coredump_filter only select DAX pages for a core dump. They are inherited through fork and exec, any
# user can read them, and `su` does not reset them. Counting in them keeps a nested pool distinct from the outer one.
_FILTER_INCREMENT = 1 << 7
_FILTER_MASK = (1 << 9) - 1


class Subreaper:
    """Makes this process the parent of its orphaned descendants.

    As PID 1, or after a shell's `exec`, it also adopts the orphans of processes that it never started.
    """

    def __init__(self) -> None:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._coredump_filter: int | None = None
        with suppress(OSError):
            value = (_read_coredump_filter(os.getpid()) + _FILTER_INCREMENT) & _FILTER_MASK
            with open("/proc/self/coredump_filter", "w") as file:
                file.write(hex(value))
            self._coredump_filter = value

    def is_started_by_pool(self, pid: int) -> bool:
        """Return whether the adopted process `pid` descends from one that was started after this object was made."""
        return self._coredump_filter is not None and _read_coredump_filter(pid) >> 7 == self._coredump_filter >> 7


def is_child_process(pid: int) -> bool:
    """Return whether `pid` is a child of this process, without reaping it."""
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _read_coredump_filter(pid: int) -> int:
    return int(read_entry(pid, "coredump_filter"), 16)
