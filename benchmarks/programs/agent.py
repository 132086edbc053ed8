"""The LangGraph agent that every contender runs: one node in a loop, with a sleep for the model call."""

import functools
import time
from typing import TypedDict

import probe
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph

STEP_SECONDS = {"agents": 0.1, "model-calls": 30, "fast-agents": 0}[probe.JOB]


class State(TypedDict):
    steps: int


@functools.cache
def emit_ready_once(name: str) -> None:
    probe.emit_event("ready", name)


def call_model(state: State, config: RunnableConfig) -> State:
    name = config["configurable"]["thread_id"]
    # A first step that is not a long call leaves a checkpoint for the harness to verify.
    if state["steps"] or probe.JOB != "model-calls":
        emit_ready_once(name)
        time.sleep(STEP_SECONDS)
    probe.emit_event("step", name, state["steps"] + 1)
    return {"steps": state["steps"] + 1}


graph = StateGraph(State).add_node("think", call_model).add_edge(START, "think").add_edge("think", "think").compile()
