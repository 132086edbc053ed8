"""Constant restarts under one parent, whose memory, descriptor and thread counts must not grow."""

import itertools
import signal
import time
from statistics import median

import psutil

from pool import Client
from tests.chaos.pools import PoolSet
from tests.chaos.sql import execute_sql
from tests.support.polling import WAIT_TIMEOUT, wait_until

# SQLite's page cache fills up to 2 MiB as the file grows, and the allocator keeps some slack.
MAX_GROWTH = {"memory (KiB)": 3072, "descriptors": 12, "threads": 0}
_ROUNDS_BETWEEN_RELOADS = 100


def run_soak_test(directory, store, seconds):
    """Run `soak_app` for `seconds`, print the parent's resource usage, and return the violations."""
    pools = PoolSet(directory, store)
    try:
        parent = pools.launch_pool("a", "tests.chaos.soak_app:app")
        wait_until(lambda: parent.phase == "running", "the pool to run")
        samples = _collect_samples(parent, store, seconds)
        # `epoch` is incremented at each start and at each exit.
        start_count = int(execute_sql(store, "SELECT sum(epoch) FROM runs")[0][0]) // 2
        parent.send_signal(signal.SIGTERM)
        exit_code = parent.wait(WAIT_TIMEOUT)
        wait_until(lambda: not pools.list_processes(), "every process to exit")
    finally:
        pools.kill_processes()
    print(f"{start_count} children started in {seconds:.0f}s. The parent's medians, for each fifth of that time:")
    for metric, values in samples.items():
        print(f"  {metric}: " + ", ".join(f"{value:.0f}" for value in compute_segment_medians(values)))
    return [*check_growth(samples), *([("bad exit", f"the pool exited with {exit_code}")] if exit_code else [])]


def compute_segment_medians(values):
    return [median(values[len(values) * index // 5 : len(values) * (index + 1) // 5]) for index in range(5)]


def check_growth(samples):
    """Yield a violation for each metric that exceeds `MAX_GROWTH`. The first fifth of `samples` is the warm-up."""
    for metric, values in samples.items():
        _, early_median, _, _, late_median = compute_segment_medians(values)
        if late_median - early_median > MAX_GROWTH[metric]:
            yield "growth", f"{metric} went from {early_median:.0f} to {late_median:.0f}"


def _collect_samples(parent, store, seconds):
    process = psutil.Process(parent.pid)
    samples = {metric: [] for metric in MAX_GROWTH}
    deadline = time.monotonic() + seconds
    with Client(store) as client:
        for round_index in itertools.count():
            if time.monotonic() > deadline and round_index >= 5:
                break
            client.submit("job", round_index, key="key", wait=True)
            client.call("job", round_index)
            if round_index % _ROUNDS_BETWEEN_RELOADS == 0:
                client.reload()
            usage = process.memory_info().rss / 1024, process.num_fds(), process.num_threads()
            for values, value in zip(samples.values(), usage, strict=True):
                values.append(value)
    return samples
