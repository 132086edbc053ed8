"""The drainpool app for every job but `verbs`. `probe.JOB` selects what it declares."""

import os
import time

import operations
import probe

from pool import App, Drained, Run


def wait_for_drain(run: Run) -> None:
    try:
        probe.emit_event("ready", run.name)
        run.sleep(3600)
    except Drained:
        run.checkpoint({"final": run.name})


def commit_continuously(run: Run) -> None:
    operations.commit_continuously(run.name, run.checkpoint, is_stopping=lambda: False)


def commit_each_size(run: Run) -> None:
    operations.commit_each_size(run.name, run.checkpoint)


def count_steps(run: Run) -> None:
    step_count = run.state or 0
    probe.emit_event("ready", run.name, step_count)
    try:
        while True:
            step_count += 1
            run.checkpoint(step_count)
    finally:
        probe.emit_event("step", run.name, step_count)


def ignore_drain(run: Run) -> None:
    probe.emit_event("ready", run.name)
    time.sleep(3600)


def exit_after_budget(run: Run) -> None:
    try:
        probe.emit_event("ready", run.name)
        run.sleep(3600)
    finally:
        time.sleep(2 * float(os.environ["BENCH_BUDGET"]))
        probe.emit_event("exiting", run.name)


def run_task(run: Run) -> int:
    return operations.get_pid(run.input)


STREAMS = {
    "waiting": wait_for_drain,
    "commits": commit_continuously,
    "sizes": commit_each_size,
    "ticking": count_steps,
    "stuck": ignore_drain,
    "leftover": exit_after_budget,
}

app = App(workers=probe.WORKER_COUNT, **({"cancel_after": 0} if probe.JOB == "model-calls" else {}))
if probe.JOB in ("agents", "model-calls", "fast-agents"):
    from agent import graph

    app.graph("agent", graph)
elif probe.JOB == "tasks":
    app.task(name="task")(run_task)
elif probe.JOB in ("stuck", "leftover"):
    app.stream(name=probe.JOB, budget=float(os.environ["BENCH_BUDGET"]), kill=probe.JOB == "stuck")(STREAMS[probe.JOB])
else:
    app.stream(name="worker", replicas=probe.WORKER_COUNT)(STREAMS[probe.JOB])
probe.emit_event("loaded")
