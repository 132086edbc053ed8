"""The measured operations, shared so that every contender does the same work. Each passes its own `commit`."""

import os
import time
from collections.abc import Callable

import probe

Commit = Callable[[object], None]


def commit_continuously(name: str, commit: Commit, is_stopping: Callable[[], bool]) -> None:
    """Commit 4 kB states until `is_stopping()` or an exception, then emit the count and the worst latency."""
    probe.emit_event("ready", name)
    probe.wait_at_barrier()
    step_count, worst_latency = 0, 0.0
    try:
        while not is_stopping():
            step_count += 1
            start_time = time.monotonic()
            try:
                # Every byte changes, or SQLite would skip the pages that did not.
                commit({"steps": step_count, "data": f"{step_count:08}" * 512})
            finally:  # drainpool's last commit ends by raising Drained
                worst_latency = max(worst_latency, time.monotonic() - start_time)
    finally:
        probe.emit_event("step", name, step_count)
        probe.emit_event("worst", name, worst_latency)


def commit_each_size(name: str, commit: Commit) -> None:
    """Commit states of 100 B to 10 MB, and emit the latency of each commit."""
    for size in (10**power for power in range(2, 8)):
        for index in range(5 if size >= 10**6 else 50):
            conversation = [{"role": "user", "content": f"{index:04}" * 18} for _ in range(size // 100)]
            start_time = time.monotonic()
            commit(conversation)
            probe.emit_event("commit", str(size), time.monotonic() - start_time)
    probe.emit_event("ready", name)


def get_pid(_: object) -> int:
    """Return the pid, with which the harness verifies that each task had a fresh process."""
    return os.getpid()
