"""Commits and tasks under load."""

import sys
import time
from collections.abc import Iterator

from benchmarks.harness import stores
from benchmarks.harness.results import Medians, Ratio, Sample, TrialError, Workload, make_ratio
from benchmarks.harness.systems import configure_drainpool, sleep_with_jitter, start_contender
from benchmarks.harness.trial import PROGRAMS_DIRECTORY, Trial, open_trial
from benchmarks.workloads.streams import time_waiting_stop

COMMIT_RATE_COLUMN = "commits a second"
WORST_LATENCY_COLUMN = "worst wait (ms)"
BUSY_STOP_COLUMN = "stop under load (ms)"
IDLE_STOP_COLUMN = "stop while waiting (ms)"
TASK_RATE_COLUMN = "tasks a second"
TASK_COUNT, TASK_WORKER_COUNT = 500, 16
SIZE_LABELS = {100: "100 B", 10**3: "1 kB", 10**4: "10 kB", 10**5: "100 kB", 10**6: "1 MB", 10**7: "10 MB"}


def _run_commit_load(contender: str, seconds: float) -> dict[str, float]:
    with open_trial("commits", 64) as trial:
        root_pid, _, _ = start_contender(trial, contender)
        start_time = trial.release_barrier()
        time.sleep(seconds)
        stop = trial.stop_tree(root_pid)
        steps = trial.collect_events("step")
        stores.verify_steps(trial, contender, steps)
        worst_latency = max(event.value for event in trial.collect_events("worst"))
    # The interval ends at the last step: ending it at the signal would count later commits but not their time.
    end_time = max(event.time for event in steps)
    return {
        COMMIT_RATE_COLUMN: sum(event.value for event in steps) / (end_time - start_time),
        WORST_LATENCY_COLUMN: worst_latency * 1000,
        BUSY_STOP_COLUMN: stop.duration_ms,
    }


def measure_commit_rate(contender: str) -> Iterator[Sample]:
    """Measure the commit rate and worst latency of 64 streams that commit continuously."""
    values = _run_commit_load(contender, seconds=3)
    yield from (Sample(contender, column, values[column]) for column in (COMMIT_RATE_COLUMN, WORST_LATENCY_COLUMN))


def measure_stop_under_load(contender: str) -> Iterator[Sample]:
    """Measure the stop time of committing streams, and of waiting ones for comparison."""
    yield Sample(contender, BUSY_STOP_COLUMN, _run_commit_load(contender, seconds=0.5)[BUSY_STOP_COLUMN])
    yield Sample(contender, IDLE_STOP_COLUMN, time_waiting_stop(contender))


def measure_commit_sizes(contender: str) -> Iterator[Sample]:
    """Measure one stream's commit latency for each state size."""
    with open_trial("sizes") as trial:
        start_contender(trial, contender)
        timings = trial.collect_events("commit")
    yield from (Sample(SIZE_LABELS[int(event.name)], f"{contender} (ms)", event.value * 1000) for event in timings)


def measure_task_rate(contender: str) -> Iterator[Sample]:
    """Measure from the first submission to the receipt of the last result, on a pool that is already running."""
    with open_trial("tasks", TASK_WORKER_COUNT) as trial:
        if contender == "drainpool":
            seconds, process_count = _time_drainpool_tasks(trial)
        else:
            trial.reap(trial.spawn([sys.executable, PROGRAMS_DIRECTORY / "task_pools.py", contender, TASK_COUNT]))
            seconds, process_count = (trial.collect_events(kind, 1)[0].value for kind in ("seconds", "processes"))
        if process_count != TASK_COUNT:
            raise TrialError(f"{TASK_COUNT} tasks ran in {process_count:.0f} processes")
    yield Sample(contender, TASK_RATE_COLUMN, TASK_COUNT / seconds)


def _time_drainpool_tasks(trial: Trial) -> tuple[float, float]:
    trial.spawn(configure_drainpool(trial))
    trial.collect_events("loaded", 1)
    sleep_with_jitter("drainpool")
    client = stores.open_client(trial)
    client.result(client.submit("task", 0), wait=True)
    start_time = time.monotonic()
    pids = {client.result(name, wait=True) for name in client.submit_many("task", list(range(TASK_COUNT)))}
    return time.monotonic() - start_time, len(pids)


def _compute_load_ratio(medians: Medians) -> float:
    return medians["drainpool", BUSY_STOP_COLUMN] / medians["drainpool", IDLE_STOP_COLUMN]


def _compute_cost_per_byte_ratio(medians: Medians) -> float:
    return medians["10 MB", "drainpool (ms)"] / (100 * medians["100 kB", "drainpool (ms)"])


WORKLOADS = [
    Workload(
        "commits",
        "64 streams committing 4 kB states flat out; the scripts write straight to SQLite",
        measure_commit_rate,
        ["drainpool", "fork-script", "fork-tuned"],
        round_count=2,
        ratios=[
            make_ratio(COMMIT_RATE_COLUMN, "drainpool", "fork-script"),
            make_ratio(WORST_LATENCY_COLUMN, "fork-script", "drainpool"),
        ],
    ),
    Workload(
        "busy-stop",
        "A stop while 64 streams commit flat out",
        measure_stop_under_load,
        ["drainpool", "fork-tuned"],
        round_count=3,
        ratios=[Ratio("stop: under load / while waiting", _compute_load_ratio)],
    ),
    Workload(
        "sizes",
        "One stream's commit, by the size of its state (a list of 100-byte messages)",
        measure_commit_sizes,
        ["drainpool", "fork-script"],
        round_count=1,
        ratios=[Ratio("cost per byte: at 10 MB / at 100 kB", _compute_cost_per_byte_ratio)],
    ),
    Workload(
        "tasks",
        f"Tasks in a fresh process each, {TASK_WORKER_COUNT} at once; only drainpool stores them",
        measure_task_rate,
        ["drainpool", "pebble", "multiprocess"],
        round_count=3,
        ratios=[
            make_ratio(TASK_RATE_COLUMN, "drainpool", "pebble"),
            make_ratio(TASK_RATE_COLUMN, "drainpool", "multiprocess"),
        ],
    ),
]
