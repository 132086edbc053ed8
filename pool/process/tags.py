"""Finds a child's descendants by the tag that they inherit, even after they change their parent or session."""

import os
import resource
import select
import signal
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from hashlib import blake2b

import psutil

from ipc.linux import open_pidfd, send_pidfd_signal
from ipc.procfs import read_entry, read_stat, read_variable
from pool.process.constants import MIN_LOCK_MARK, RLIMIT_LOCKS
from pool.process.tag_limits import MARK_VARIABLE, TAG_FD, TAG_FILE_PREFIX, TAG_VARIABLE

_TAG_RANGE = range(2**32, 2**56)  # a value outside this range is a limit that the user has set
_LIMIT_TITLES = {RLIMIT_LOCKS: b"Max file locks", resource.RLIMIT_RSS: b"Max resident set"}
_MAX_SCAN_PASSES = 8

TagReader = Callable[[int], int | None]


def compute_tag(*identity: object) -> int:
    """Return the tag that is derived from `identity`, the same in every process."""
    return max(int.from_bytes(blake2b(repr(identity).encode(), digest_size=7).digest()), _TAG_RANGE.start)


def compute_lock_mark(host_id: str) -> int:
    """Return the mark that is shared by the children of every pool that holds the same lock as `host_id`."""
    return MIN_LOCK_MARK + compute_tag(host_id.rpartition("/")[0])


def read_fallback_tag(pid: int) -> int | None:
    """Return the tag of a process whose RLIMIT_LOCKS holds none. This is far slower than reading the limit."""
    with suppress(OSError, ValueError):
        return int(os.readlink(f"/proc/{pid}/fd/{TAG_FD}").partition(TAG_FILE_PREFIX)[2].partition(" ")[0])
    return _read_integer_variable(pid, TAG_VARIABLE)


def find_tagged_pids(
    tags: Container[int], skip: Container[int] = (), read_fallback: TagReader = read_fallback_tag
) -> dict[int, list[int]]:
    """Return the pids of living processes with one of `tags`, by tag, except for the pids in `skip`.

    `read_fallback` is called for each process whose RLIMIT_LOCKS holds no tag.
    """
    return _scan_processes(lambda pid, tag: tag in tags and pid not in skip, read_fallback)


def find_marked_pids(mark: int) -> dict[int, list[int]]:
    """Return the pids of living processes with `mark`, by tag."""

    def is_marked(pid: int, _: int) -> bool:
        if (value := _read_soft_limit(pid, resource.RLIMIT_RSS)) < MIN_LOCK_MARK:
            value = _read_integer_variable(pid, MARK_VARIABLE) or 0
        return value == mark and pid != os.getpid()

    return _scan_processes(is_marked, lambda pid: _read_integer_variable(pid, TAG_VARIABLE))


def _scan_processes(is_match: Callable[[int, int], bool], read_fallback: TagReader) -> dict[int, list[int]]:
    """Return the pids of living processes for which `is_match(pid, tag)` is true, by tag.

    The scan repeats until it lists no new pid, so a process cannot be missed by forking and then exiting.
    """
    pids_by_tag: dict[int, list[int]] = {}
    seen_pids: set[int] = set()
    untagged_pids = []
    for _ in range(_MAX_SCAN_PASSES):
        if not (new_pids := set(psutil.pids()) - seen_pids):
            break
        seen_pids |= new_pids
        for pid in new_pids:
            with suppress(OSError):
                limit = _read_soft_limit(pid, RLIMIT_LOCKS)
                if (tag := limit if limit in _TAG_RANGE else read_fallback(pid)) is None:
                    untagged_pids.append(pid)
                elif is_match(pid, tag) and read_stat(pid).is_alive:
                    pids_by_tag.setdefault(tag, []).append(pid)
    if pids_by_tag:
        _add_descendants(pids_by_tag.values(), untagged_pids)
    return pids_by_tag


def _add_descendants(groups: Iterable[list[int]], untagged_pids: list[int]) -> None:
    """Extend each list of pids in `groups` with those of `untagged_pids` that descend from one of its members."""
    child_pids = defaultdict(list)
    for pid in untagged_pids:
        with suppress(OSError):
            if os.getsid(pid) and (stat := read_stat(pid)).is_alive:  # a kernel thread has no session
                child_pids[stat.parent_pid].append(pid)
    for pids in groups:
        for pid in pids:  # also visits the pids that the loop appends
            pids += child_pids.pop(pid, [])


def _read_integer_variable(pid: int, name: str) -> int | None:
    with suppress(OSError, ValueError):
        return int(read_variable(pid, name) or b"")
    return None


def _read_soft_limit(pid: int, limit: int) -> int:
    """Return the soft `limit` of `pid`, or -1. psutil's `rlimit` has no fallback for another user's process."""
    try:
        return resource.prlimit(pid, limit)[0]
    except PermissionError:  # another user's process, such as a command with `user`
        with suppress(FileNotFoundError):  # gVisor has no such file
            for line in read_entry(pid, "limits").splitlines():
                if line.startswith(_LIMIT_TITLES[limit]) and (soft_limit := line.split()[3]).isdigit():
                    return int(soft_limit)
        return -1


def terminate_and_wait(tag: int) -> None:
    """Send SIGTERM to the other processes with `tag`, and block until they exit. A child with no parent uses this."""
    while pids := find_tagged_pids({tag}, skip={os.getpid()}).get(tag):
        with ExitStack() as stack:
            for pid in pids:
                with suppress(OSError):
                    stack.callback(os.close, pidfd := open_pidfd(pid))
                    stack.callback(select.select, [pidfd], [], [])
                    for signal_number in (signal.SIGTERM, signal.SIGCONT):
                        send_pidfd_signal(pidfd, signal_number)
