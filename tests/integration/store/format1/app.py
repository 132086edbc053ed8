"""The app whose store drainpool 0.1.0 left in the dumps beside this file. They are never to be made again."""

import os

from pool import App

app = App()
HOLD = 600 if os.environ.get("HOLD") else 0


@app.stream
def chat(run):
    while True:
        messages = run.receive()
        if run.state != "calling":
            run.append("call")
            run.checkpoint("calling")
        run.sleep(HOLD)
        run.append(messages)
        run.end_turn("idle")
        if "two" in messages:
            return


@app.task(retries=1)
def job(run):
    if run.input == "fail" and HOLD:
        raise RuntimeError("broken")
    if run.input == "ask":
        return run.interrupt("may I?")
    if run.input == "slow" and run.state is None:
        run.checkpoint("half")
        run.sleep(HOLD)
    return [run.input, run.state]
