"""Waiting streams: their stop time, their idle cost, and the precision of their deadlines."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import processes, stores
from benchmarks.harness.results import Medians, Ratio, Sample, TrialError, Workload, make_ratio
from benchmarks.harness.systems import MANAGERS, PEERS, sleep_with_jitter, start_contender
from benchmarks.harness.trial import open_trial

STOP_COLUMN = "stop (ms)"
CPU_COLUMN = "CPU (% of a core)"
KILL_DELAY_COLUMN = "budget's end to exit (ms)"
LOCK_RELEASE_COLUMN = "exit to lock free (ms)"
SCALE_COLUMNS = {count: f"stop of {count:,} (ms)" for count in (64, 640, 1000)}
BUDGET_SECONDS = 0.2
IDLE_SECONDS = 5


def time_waiting_stop(contender: str, count: int = 64) -> float:
    """Return the milliseconds that `contender` takes to stop `count` waiting streams."""
    with open_trial("waiting", count) as trial:
        root_pid, ready, _ = start_contender(trial, contender)
        sleep_with_jitter(contender)
        stop = trial.stop_tree(root_pid)
        stores.verify_states(trial, contender, {event.name: {"final": event.name} for event in ready})
    return stop.duration_ms


def _time_kernel_only_stop() -> float:
    """Return the kernel's share of a stop in ms: with the parent frozen and the children killed, no Python runs."""
    with open_trial("waiting", 64) as trial:
        root_pid, ready, _ = start_contender(trial, "drainpool")
        sleep_with_jitter("drainpool")
        os.kill(root_pid, signal.SIGSTOP)
        os.waitid(os.P_PID, root_pid, os.WSTOPPED)
        with processes.open_pidfds(event.pid for event in ready) as fds:
            start_time = time.monotonic()
            for fd in fds:
                signal.pidfd_send_signal(fd, signal.SIGKILL)
            return (processes.wait_for_exits(fds) - start_time) * 1000


def measure_stop(contender: str) -> Iterator[Sample]:
    """Measure the stop time of 64 waiting streams."""
    yield Sample(
        contender, STOP_COLUMN, _time_kernel_only_stop() if contender == "kernel-only" else time_waiting_stop(contender)
    )


def measure_scaling(contender: str) -> Iterator[Sample]:
    """Measure the stop time at each stream count in `SCALE_COLUMNS`."""
    for count, column in SCALE_COLUMNS.items():
        yield Sample(contender, column, time_waiting_stop(contender, count))


def measure_idle_cost(contender: str) -> Iterator[Sample]:
    """Measure the CPU use and wake-ups of an idle pool."""
    with open_trial("waiting", 64) as trial:
        root_pid, _, _ = start_contender(trial, contender)
        sleep_with_jitter(contender, 1)
        pids = processes.list_process_tree(root_pid)
        seconds_before, wakeups_before = processes.read_cpu_usage(pids)
        time.sleep(IDLE_SECONDS)
        seconds, wakeups = processes.read_cpu_usage(pids)
    yield Sample(contender, CPU_COLUMN, 100 * (seconds - seconds_before) / IDLE_SECONDS)
    yield Sample(contender, "wake-ups a second", (wakeups - wakeups_before) / IDLE_SECONDS)


def measure_kill_delay(contender: str) -> Iterator[Sample]:
    """Measure the time from the end of a budget with `kill=True` to the stream's exit."""
    with open_trial("stuck") as trial:
        trial.env["BENCH_BUDGET"] = str(BUDGET_SECONDS)
        root_pid, [stream], _ = start_contender(trial, contender)
        sleep_with_jitter(contender)
        with processes.open_pidfds([stream.pid]) as fds:
            deadline = time.monotonic() + BUDGET_SECONDS
            os.kill(root_pid, signal.SIGTERM)
            delay = processes.wait_for_exits(fds) - deadline
        if delay < 0:
            raise TrialError("the stream died before its budget ran out")
    yield Sample(contender, KILL_DELAY_COLUMN, delay * 1000)


def measure_lock_release(contender: str) -> Iterator[Sample]:
    """Measure the time from a leftover's exit to the release of the store's lock."""
    with open_trial("leftover") as trial:
        trial.env["BENCH_BUDGET"] = str(BUDGET_SECONDS)
        root_pid, [stream], _ = start_contender(trial, contender)
        sleep_with_jitter(contender)
        with _find_locked_file(root_pid).open("r+") as file, processes.open_pidfds([stream.pid]) as fds:
            os.kill(root_pid, signal.SIGTERM)
            exit_time = processes.wait_for_exits(fds)
            fcntl.lockf(file, fcntl.LOCK_EX)
            release_time = time.monotonic()
        [exiting] = trial.collect_events("exiting", 1)
    yield Sample(contender, LOCK_RELEASE_COLUMN, (release_time - exit_time) * 1000)
    # An upper bound: if the harness wakes late, `exit_time` is late and the first sample is too small.
    yield Sample(contender, "its last line to lock free (ms)", (release_time - exiting.time) * 1000)


def _find_locked_file(pid: int) -> Path:
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        if "OFDLCK" in info.read_text():
            return Path(f"/proc/{pid}/fd/{info.name}").readlink()
    raise TrialError("the pool holds no lock on an open file")


def _compute_fastest_peer_ratio(medians: Medians) -> float:
    # Both tuned peers are required (KeyError otherwise): without the fast peers the ratio would be overstated.
    peers = {"fork-tuned", "s6-tuned", *(peer for peer in PEERS if (peer, STOP_COLUMN) in medians)}
    return min(medians[peer, STOP_COLUMN] for peer in peers) / medians["drainpool", STOP_COLUMN]


def _make_cost_per_child_ratio(count: int) -> Ratio:
    def compute_ratio(medians: Medians) -> float:
        return (medians["drainpool", SCALE_COLUMNS[count]] / count) / (medians["drainpool", SCALE_COLUMNS[64]] / 64)

    return Ratio(f"cost per child: at {count:,} / at 64", compute_ratio)


WORKLOADS = [
    Workload(
        "waiting",
        "64 waiting streams, each with a final commit",
        measure_stop,
        [*MANAGERS, "kernel-only"],
        round_count=9,
        slow_contenders=["supervisord", "circus", "pm2"],
        ratios=[
            make_ratio(STOP_COLUMN, "supervisord", "drainpool"),
            make_ratio(STOP_COLUMN, "circus", "drainpool"),
            Ratio(f"{STOP_COLUMN}: fastest peer / drainpool", _compute_fastest_peer_ratio),
            make_ratio(STOP_COLUMN, "drainpool", "floor"),
            make_ratio(STOP_COLUMN, "file-each", "drainpool"),
        ],
    ),
    Workload(
        "scale",
        "Up to 1,000 waiting streams, started under a soft limit of 1,024 descriptors",
        measure_scaling,
        ["drainpool", "fork-tuned", "file-each", "floor"],
        round_count=3,
        ratios=[
            *(_make_cost_per_child_ratio(count) for count in (640, 1000)),
            *(make_ratio(SCALE_COLUMNS[count], "drainpool", "floor") for count in (640, 1000)),
        ],
    ),
    Workload("idle", "An idle pool of 64", measure_idle_cost, ["drainpool", "supervisord"], round_count=1),
    Workload("kill", "How late a kill lands", measure_kill_delay, ["drainpool"], round_count=7),
    Workload(
        "lock", "From the last leftover's exit to a free lock", measure_lock_release, ["drainpool"], round_count=7
    ),
]
