"""Real graphs, which the tests run both under plain LangGraph and in a pool."""

import asyncio
import operator
import os
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt


def record_work(work):
    """Append `work` to the marker `work.THREAD_ID` and return it, so that a test can detect repeated work."""
    thread_id = get_config()["configurable"]["thread_id"]
    with open(os.path.join(os.environ["MARKER_DIRECTORY"], f"work.{thread_id}"), "a") as file:
        file.write(f"{work}\n")
    return work


class LogState(TypedDict):
    log: Annotated[list, operator.add]


def make_log_node(name):
    """Return a node that records `name` as work and appends it to the state's `log`."""
    return lambda state: {"log": [record_work(name)]}


def make_chain(*nodes, state=LogState):
    """Return a builder that runs `nodes` in sequence. Each is a `(name, function)` pair, or a name to log."""
    nodes = [(node, make_log_node(node)) if isinstance(node, str) else node for node in nodes]
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])


class ScriptedChatModel(BaseChatModel):
    """Returns the tool calls of each item of `rounds` in order, then the joined results of all tools."""

    rounds: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        turn = record_work(sum(isinstance(message, AIMessage) for message in messages))
        if turn < len(self.rounds):
            calls = [{"name": name, "args": {"subject": subject}, "id": subject} for name, subject in self.rounds[turn]]
            reply = AIMessage("", tool_calls=calls)
        else:
            reply = AIMessage(", ".join(message.text for message in messages if isinstance(message, ToolMessage)))
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def search(subject: str) -> str:
    """Search for `subject`."""
    return record_work(f"found {subject}")


@tool
def pay(subject: str) -> str:
    """Pay the bill for `subject`."""
    return record_work(f"paid {subject}")


@tool("search")
async def search_async(subject: str) -> str:
    """Search for `subject`."""
    await asyncio.sleep(0)
    return record_work(f"found {subject}")


def make_agent(search_tool=search):
    model = ScriptedChatModel(rounds=[[("search", "a"), ("search", "b")], [("pay", "rent")], [("pay", "fine")]])
    return create_agent(model, [search_tool, pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])


def make_send_graph():
    def process_item(number):
        answer = interrupt(f"approve {number}?") if number % 2 else None
        return {"log": [record_work(f"{number} {answer}")]}

    graph = (
        make_chain("split")
        .add_node("work", process_item)
        .add_node("join", make_log_node("join"))
        .add_edge("work", "join")
    )
    return graph.add_conditional_edges("split", lambda state: [Send("work", n) for n in range(4)]).compile()


def make_nested_graph():
    def interrupt_twice(state):
        return {"log": [record_work(f"{interrupt('confirm?')} {interrupt('confirm?')}")]}

    inner = make_chain("in-1", ("confirm", interrupt_twice), "in-2").compile()
    unsaved = make_chain("unsaved-1", "unsaved-2").compile(checkpointer=False)
    return make_chain("first", ("inner", inner), ("unsaved", unsaved), "last").compile()


def make_stateful_subgraph():
    """Return a graph that twice calls a subgraph that keeps its state between calls."""
    inner = make_chain("in").compile(checkpointer=True)

    def call_subgraph(state):
        return {"log": [inner.invoke({"log": [len(state["log"])]})["log"]]}

    return (
        make_chain(("call", call_subgraph))
        .add_conditional_edges("call", lambda s: "call" if len(s["log"]) < 2 else END)
        .compile()
    )


def make_async_stateful_subgraph():
    """Return an async equivalent of `make_stateful_subgraph`, with both calls in one superstep."""
    inner = make_chain("in").compile(checkpointer=True)

    @task
    async def call_subgraph(number):
        return await inner.ainvoke({"log": [number]})

    @entrypoint()
    async def run_workflow(numbers):
        return [await call_subgraph(number) for number in numbers]

    return run_workflow


def make_hidden_breakpoint_graph():
    """Return a graph with a breakpoint in a subgraph that LangGraph cannot discover, and a parallel interrupt."""
    hidden = [
        make_chain("in-1", ("in-2", lambda s: {"log": [record_work(interrupt("in?"))]})).compile(
            interrupt_before=["in-2"]
        )
    ]
    graph = make_chain(("call", lambda state: hidden[0].invoke({"log": []})), "last").add_edge(START, "adjacent")
    return graph.add_node("adjacent", lambda state: {"log": [record_work(interrupt("adjacent?"))]}).compile()


def make_breakpoint_graph():
    inner = make_chain("in-1", "in-2", "in-3").compile(interrupt_before=["in-2"], interrupt_after=["in-2"])
    outer = make_chain("a", ("b", lambda state: {"log": [record_work(interrupt("b?"))]}), ("inner", inner), "c", "d")
    return outer.compile(interrupt_before=["b"], interrupt_after=["c"])


def extend_items(items, updates):
    return [*items, *(item for update in updates for item in update)]


class DeltaState(TypedDict):
    log: Annotated[list, DeltaChannel(extend_items, snapshot_frequency=4)]
    messages: Annotated[list, TranscriptChannel]


def make_delta_graph():
    def update_channels(state):
        turn = len(state["log"])
        # Every other turn edits the first message, which forks the transcript.
        return {
            "log": [record_work(f"left {turn}")],
            "messages": [AIMessage(str(turn), id="first" if turn % 4 else str(turn))],
        }

    graph = (
        StateGraph(DeltaState)
        .add_node("left", update_channels)
        .add_node("right", lambda s: {"log": [record_work(f"right {len(s['log'])}")]})
    )
    graph.add_node("join", lambda state: {}).add_edge(["left", "right"], "join")
    for source in (START, "join"):
        graph.add_conditional_edges(source, lambda state: ["left", "right"] if len(state["log"]) < 10 else END)
    return graph.compile()


def make_entrypoint():
    @task
    def compute_square(number):
        return record_work(number * number)

    @entrypoint()
    def run_workflow(numbers):
        squares = [future.result() for future in [compute_square(number) for number in numbers]]
        return {"squares": squares, "answer": interrupt("more?"), "total": compute_square(sum(squares)).result()}

    return run_workflow


def make_async_entrypoint():
    @task
    async def compute_square(number):
        return record_work(number * number)

    @entrypoint()
    async def run_workflow(numbers):
        squares = await asyncio.gather(*map(compute_square, numbers))
        return {"squares": squares, "answer": interrupt("more?"), "total": await compute_square(sum(squares))}

    return run_workflow


AGENT_INPUT = {"messages": [{"role": "user", "content": "hello"}]}
DECISIONS = [{"decisions": [{"type": "approve"}]}, {"decisions": [{"type": "reject", "message": "no"}]}]

# Case name: the graph's factory, its input, and the answers to its interrupts in order.
CASES = {
    "agent": (make_agent, AGENT_INPUT, DECISIONS),
    "agent_async": (lambda: make_agent(search_async), AGENT_INPUT, DECISIONS),
    "sends": (make_send_graph, {"log": ["input"]}, ["one", "three"]),
    "subgraph": (make_nested_graph, {"log": ["input"]}, ["first answer", "second answer"]),
    "breakpoints": (make_breakpoint_graph, {"log": ["input"]}, [None, "yes", None, None, None]),
    "hidden_breakpoint": (make_hidden_breakpoint_graph, {"log": []}, ["yes", None, "inside"]),
    "stateful_subgraph": (make_stateful_subgraph, {"log": []}, []),
    "stateful_subgraph_async": (make_async_stateful_subgraph, [1, 2], []),
    "deltas": (
        make_delta_graph,
        {"log": ["in", "put"], "messages": [{"role": "user", "content": "hi", "id": "first"}]},
        [],
    ),
    "functional": (make_entrypoint, [1, 2, 3], ["no"]),
    "functional_async": (make_async_entrypoint, [1, 2, 3], ["no"]),
}
