"""The app whose store drainpool 0.1.1 left in the dumps beside this file. They are never to be made again.

The pool ran with HOLD set, and was killed with all its processes in the middle of its second stop.
"""

import operator
import os
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from pool import App

app = App()
HOLD = 600 if os.environ.get("HOLD") else 0
app.command("once", ["true"], restart="never")
app.server("tools", ["sleep", "600"])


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
    if run.input in ("slow", "blocking") and run.state is None:
        run.checkpoint("half")
        if HOLD and run.input == "blocking":
            os.system("exec sleep 600")
        run.sleep(HOLD)
    return [run.input, run.state]


@app.task(retries=1000)
def flaky(run):
    if HOLD:
        raise RuntimeError("not yet")
    return "recovered"


@app.task(budget=0.1, kill=True)
def blocked(run):
    if HOLD:
        os.system("exec sleep 600")
    return "unblocked"


@app.maintenance(every=3600)
def sweep(run):
    run.checkpoint("swept")


@app.operation
def ping(run):
    return "pong"


@app.module
class audit:
    def on_event(self, run, event):
        pass


class State(TypedDict):
    log: Annotated[list, operator.add]


builder = StateGraph(State)
builder.add_node("draft", lambda state: {"log": ["drafted"]})
builder.add_node("approve", lambda state: {"log": [interrupt("send it?")]})
builder.add_edge(START, "draft").add_edge("draft", "approve")
app.graph("agent", builder)
