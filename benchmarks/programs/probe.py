"""A measured process's interface to the harness: settings come from the environment, events go to a FIFO."""

import fcntl
import functools
import os
import time

DIRECTORY = os.environ["BENCH_DIRECTORY"]
JOB = os.environ["BENCH_JOB"]
WORKER_COUNT = int(os.environ["BENCH_COUNT"])


@functools.cache
def _open_fifo() -> int:
    return os.open(f"{DIRECTORY}/events", os.O_WRONLY)


def emit_event(kind: str, name: str = "-", value: float = 0) -> None:
    """Send the harness an event of `kind` from the worker `name`, with this process's pid and the time."""
    # Short writes to a FIFO never interleave, and all processes share the monotonic clock.
    os.write(_open_fifo(), f"{kind} {name} {os.getpid()} {time.monotonic()} {value}\n".encode())


def wait_at_barrier() -> None:
    """Block until the harness releases every worker at once."""
    with open(f"{DIRECTORY}/barrier") as barrier:
        fcntl.flock(barrier, fcntl.LOCK_SH)
