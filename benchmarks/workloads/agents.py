"""32 LangGraph agents: their start, their memory, their stop, and the gap in a deploy."""

import time
from collections.abc import Iterator

from benchmarks.harness import processes, stores
from benchmarks.harness.results import Sample, TrialError, Workload, make_ratio
from benchmarks.harness.systems import MANAGERS, PEERS, sleep_with_jitter, start_contender
from benchmarks.harness.trial import open_trial

AGENT_COUNT = 32
STOP_COLUMN = "stop (ms)"
AFTER_STEP_COLUMN = "after the last step (ms)"
START_COLUMN = "start (s)"
MEMORY_COLUMN = "PSS (MiB)"
GAP_COLUMN = "to the first step (ms)"
CONTENDERS = ["drainpool", *PEERS, "floor"]
SLOW_CONTENDERS = ["supervisord", "circus", "pm2", "s6-tuned"]  # each of their workers imports LangGraph


def measure_start_and_stop(contender: str) -> Iterator[Sample]:
    """Measure the start time, memory and stop time of agents that take 100 ms steps."""
    with open_trial("agents", AGENT_COUNT) as trial:
        root_pid, _, start_seconds = start_contender(trial, contender)
        time.sleep(0.5)
        memory = processes.read_pss_mib(processes.list_process_tree(root_pid))
        sleep_with_jitter(contender)
        stop = trial.stop_tree(root_pid)
        steps = trial.collect_events("step")
        stores.verify_steps(trial, contender, steps)
    yield Sample(contender, START_COLUMN, start_seconds)
    yield Sample(contender, MEMORY_COLUMN, memory)
    yield Sample(contender, STOP_COLUMN, stop.duration_ms)
    yield Sample(
        contender, AFTER_STEP_COLUMN, (stop.end_time - max([stop.start_time, *(step.time for step in steps)])) * 1000
    )


def measure_model_call_stop(contender: str) -> Iterator[Sample]:
    """Measure the stop time of agents that are inside a 30 s model call."""
    with open_trial("model-calls", AGENT_COUNT) as trial:
        root_pid, ready, _ = start_contender(trial, contender)
        sleep_with_jitter(contender)
        stop = trial.stop_tree(root_pid)
        stores.verify_states(trial, contender, {event.name: {"steps": 1} for event in ready})
    yield Sample(contender, STOP_COLUMN, stop.duration_ms)


def measure_deploy_gap(contender: str) -> Iterator[Sample]:
    """Measure from the end of the old pool's last step, so that the gap includes that step's checkpoint."""
    with open_trial("agents", AGENT_COUNT) as trial:
        root_pid, ready, _ = start_contender(trial, contender)
        old_pids, successor_argv = {event.pid for event in ready}, MANAGERS[contender](trial)
        if contender == "drainpool":
            trial.spawn(successor_argv)
            trial.collect_events("loaded", 2)
            sleep_with_jitter(contender, 0.5)
            trial.stop_tree(root_pid)
        else:  # with no lock to wait on, a successor can start only when the old pool has gone
            sleep_with_jitter(contender)
            trial.stop_tree(root_pid)
            trial.spawn(successor_argv)
        ready_times = [event.time for event in trial.collect_events("ready", AGENT_COUNT)]
        time.sleep(0.3)
        steps = trial.collect_events("step")
        for name in (event.name for event in ready):
            step_numbers = [step.value for step in steps if step.name == name]
            if step_numbers != list(range(1, len(step_numbers) + 1)):
                raise TrialError(f"{name} lost or repeated a step: {step_numbers}")
    last_step_time = max(step.time for step in steps if step.pid in old_pids)
    yield Sample(contender, GAP_COLUMN, (min(ready_times) - last_step_time) * 1000)
    yield Sample(contender, "until all are stepping (ms)", (max(ready_times) - last_step_time) * 1000)


WORKLOADS = [
    Workload(
        "agents",
        "32 LangGraph agents, 100 ms steps",
        measure_start_and_stop,
        CONTENDERS,
        round_count=5,
        slow_contenders=SLOW_CONTENDERS,
        ratios=[
            make_ratio(STOP_COLUMN, "supervisord", "drainpool"),
            make_ratio(STOP_COLUMN, "circus", "drainpool"),
            make_ratio(STOP_COLUMN, "fork-script", "drainpool"),
            make_ratio(AFTER_STEP_COLUMN, "fork-script", "drainpool"),
        ],
        columns=[STOP_COLUMN, AFTER_STEP_COLUMN],
    ),
    Workload(
        "start",
        "Start and memory of 32 LangGraph agents",
        measure_start_and_stop,
        CONTENDERS,
        round_count=5,
        slow_contenders=SLOW_CONTENDERS,
        ratios=[
            make_ratio(START_COLUMN, "supervisord", "drainpool"),
            make_ratio(MEMORY_COLUMN, "supervisord", "drainpool"),
            make_ratio(START_COLUMN, "fork-script", "drainpool"),
            make_ratio(MEMORY_COLUMN, "fork-script", "drainpool"),
        ],
        columns=[START_COLUMN, MEMORY_COLUMN],
    ),
    Workload(
        "model-calls",
        "32 LangGraph agents inside 30 s model calls, cancel_after=0",
        measure_model_call_stop,
        ["drainpool", "fork-tuned", "floor"],
        round_count=3,
        ratios=[make_ratio(STOP_COLUMN, "drainpool", "floor")],
    ),
    Workload(
        "deploy",
        "Deploy gap for 32 LangGraph agents, from the old pool's last step",
        measure_deploy_gap,
        ["drainpool", "supervisord"],
        round_count=4,
        slow_contenders=SLOW_CONTENDERS,
        ratios=[make_ratio(GAP_COLUMN, "supervisord", "drainpool")],
    ),
]
