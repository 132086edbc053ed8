"""The app under fault injection. Each step appends one entry, so a history must read 0, 1, 2, ..."""

import asyncio
import random
import subprocess
import sys
import time
from contextlib import contextmanager

from pool import App, Drained
from tests.chaos.event_log import ProcessLog

PROGRAM_ARGV = [sys.executable, "-S", "-m", "tests.chaos.programs"]
TASK_STEP_COUNT = 3

app = App(retries=1_000_000, workers=3)
app.command("command", [*PROGRAM_ARGV, "command"], pipe=True)


@contextmanager
def record_step(run, process_log, **fields):
    """Append an entry and yield the state to commit. `Drained` may follow a commit, so `run.state` decides the ack."""
    step = run.state or 0
    run.append({"step": step, "process": process_log.id, **fields})
    try:
        yield step + 1
    finally:
        if run.state == step + 1:
            process_log.record_acknowledgement(run.name, step)


def commit_step(run, process_log):
    with record_step(run, process_log) as state:
        run.checkpoint(state)


def commit_forever(run, process_log, sleep):
    while True:
        commit_step(run, process_log)
        sleep(random.uniform(0, 0.08))


@app.stream(replicas=2)
def plain(run):
    commit_forever(run, ProcessLog(run.name), run.sleep)


@app.stream(cancel_after=0)
def cancellable(run):
    commit_forever(run, ProcessLog(run.name), time.sleep)


@app.stream(cancel_after=0.01)
async def async_cancellable(run):
    process_log = ProcessLog(run.name)
    while True:
        with record_step(run, process_log) as state:
            await run.checkpoint(state)
        await asyncio.sleep(random.uniform(0, 0.08))


@app.stream(budget=0.1, kill=True)
def killable(run):
    process_log = ProcessLog(run.name, is_killable=True)
    try:
        commit_forever(run, process_log, run.sleep)
    except Drained:
        time.sleep(random.choice([0, 0.3]))
        commit_step(run, process_log)


@app.stream(budget=0.05)
def leftover(run):
    process_log = ProcessLog(run.name)
    try:
        commit_forever(run, process_log, run.sleep)
    except Drained:
        time.sleep(random.choice([0, 0.2]))
        commit_step(run, process_log)


@app.stream
def spawner(run):
    process_log = ProcessLog(run.name)
    subprocess.Popen([*PROGRAM_ARGV, "subprocess", process_log.id], start_new_session=True)
    commit_forever(run, process_log, run.sleep)


@app.stream
def turns(run):
    process_log = ProcessLog(run.name)
    while True:
        messages = run.receive()
        commit_step(run, process_log)
        time.sleep(random.uniform(0, 0.03))
        with record_step(run, process_log, received=messages) as state:
            run.end_turn(state)


@app.task
def job(run):
    process_log = ProcessLog(f"key-{run.input}")
    while (run.state or 0) < TASK_STEP_COUNT:
        time.sleep(random.uniform(0, 0.02))
        commit_step(run, process_log)
    run.send("turns", run.name)
    return run.name


@app.maintenance(every=0.2)
def sweep(run):
    commit_step(run, ProcessLog(run.name))
    time.sleep(random.uniform(0, 0.05))


@app.module
class EventRecorder:
    def start(self, run):
        self.process_log = ProcessLog(run.name)

    def on_event(self, run, event):
        if event.source:
            self.process_log.write_record("event", name=event.name, seq=event.seq)

    def stop(self, run):
        commit_step(run, self.process_log)
