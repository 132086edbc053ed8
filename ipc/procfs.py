"""Reads processes' entries in /proc. Each reader raises OSError if the process has exited or is hidden.

psutil is not used for these. Its start time needs /proc/stat, which a mount with `subset=pid` hides, and it reads and
parses more than the requested field, which a stop would pay for every process that it scans.
"""

import os
import time
from typing import NamedTuple

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ProcessStat(NamedTuple):
    """The fields of /proc/PID/stat that a search for descendants needs."""

    parent_pid: int
    start_tick: int  # comparable with `get_current_tick()`
    is_alive: bool


def get_current_tick() -> int:
    """Return the time since boot, in the clock ticks that /proc uses."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND)


def read_stat(pid: int) -> ProcessStat:
    """Return the parent, the start time and the liveness of process `pid`."""
    fields = _read_stat_fields(pid)
    state, parent_pid, thread_count, start_tick = fields[0], int(fields[1]), int(fields[17]), int(fields[19])
    # A process whose main thread has exited shows as a zombie while its other threads run.
    return ProcessStat(parent_pid, start_tick, state not in b"ZX" or thread_count > 1)


def read_exit_code(pid: int) -> int:
    """Return the exit code of the zombie `pid`, or the negated number of the signal that ended it."""
    return os.waitstatus_to_exitcode(int(_read_stat_fields(pid)[49]))


def read_variable(pid: int, name: str) -> bytes | None:
    """Return the value that the environment variable `name` had at the last exec of `pid`."""
    _, separator, rest = (b"\0" + read_entry(pid, "environ")).partition(b"\0%s=" % name.encode())
    return rest.partition(b"\0")[0] if separator else None


def read_entry(pid: int, name: str) -> bytes:
    """Return the content of the file `name` in the /proc directory of `pid`."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        if content := file.readall():
            return content
    raise ProcessLookupError(f"/proc/{pid}/{name} is empty")


def _read_stat_fields(pid: int) -> list[bytes]:
    """Return the fields that follow the command name, which may itself contain spaces and parentheses."""
    return read_entry(pid, "stat").rpartition(b")")[2].split()
