"""Monitor, measure and kill the process trees that the harness starts."""

import contextlib
import ctypes
import os
import resource
import select
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def become_subreaper() -> None:
    """Adopt orphans, so that every descendant is timed and cleaned up, and make termination signals unwind."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # a pidfd for each watched process
    for signum in TERMINATION_SIGNALS:
        signal.signal(signum, signal.default_int_handler)


def list_process_tree(pid: int) -> list[int]:
    """Return `pid`, followed by the pids of its descendants."""
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


@contextlib.contextmanager
def open_pidfds(pids: Iterable[int]) -> Iterator[list[int]]:
    """Yield a pidfd for each of `pids` that still exists, and close them after the block."""
    fds = []
    try:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                fds.append(os.pidfd_open(pid))
        yield fds
    finally:
        for fd in fds:
            os.close(fd)


def wait_for_exits(fds: Iterable[int]) -> float:
    """Wait until the process of each pidfd in `fds` has exited, and return the monotonic time.

    It waits for one at a time, the root first, so the harness sleeps through the stop and takes no CPU from it.
    """
    for fd in fds:
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        poller.poll()
    return time.monotonic()


def kill_descendants() -> None:
    """Kill and reap every remaining descendant of the harness."""
    previous_mask = signal.pthread_sigmask(
        signal.SIG_BLOCK, [*TERMINATION_SIGNALS, signal.SIGALRM]
    )  # defer a second Ctrl-C
    try:
        # Signal only direct children, whose pids cannot be reused before we reap them. Their orphans are adopted next.
        while children := psutil.Process().children():
            for child in children:
                os.kill(child.pid, signal.SIGKILL)
            for child in children:
                os.waitpid(child.pid, 0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def read_pss_mib(pids: Iterable[int]) -> float:
    """Return the total proportional set size of `pids`, in MiB."""
    return sum(psutil.Process(pid).memory_full_info().pss for pid in pids) / 2**20


def read_cpu_usage(pids: Iterable[int]) -> tuple[float, int]:
    """Return the CPU seconds and the wake-up count of `pids`.

    They come from `schedstat`, because clock ticks would round a short poll down to 0.
    """
    threads = [file.read_text().split() for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(fields[0]) for fields in threads) / 1e9, sum(int(fields[2]) for fields in threads)
