"""The soak test's app: children that exit in every possible way, as fast as they are started."""

import os
import signal
import subprocess

from pool import App

app = App(retries=1_000_000, budget=60, kill=True)
app.command("command", ["true"])


@app.stream(replicas=8, timeout="30d")
def restart_repeatedly(run):
    count = (run.state or 0) + 1
    print("start", count)
    run.progress(count)
    run.checkpoint(count)
    match count % 4:
        case 0:
            raise RuntimeError("on purpose")
        case 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case 2:
            subprocess.Popen(["sleep", "1000"])
    os.kill(os.getpid(), signal.SIGTERM)
    run.receive()


@app.task
def job(run):
    run.append(run.input)
    return run.input


@app.maintenance(every=0.1)
def sweep(run):
    run.checkpoint(run.state)


@app.module
class EventListener:
    def on_event(self, run, event):
        run.progress(event.seq)
