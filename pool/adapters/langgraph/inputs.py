"""Converts a run's input to the input that its graph receives."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from pool.adapters.langgraph.driver import Graph, GraphDriver
from pool.adapters.langgraph.json_preview import encode_json
from pool.errors import UsageError

_CANCELLED_CALL_MESSAGE = "The run was cancelled before this call returned. It may or may not have taken effect."


def validate_input(name: str, graph: Graph, input: object) -> object:
    """Return `input` for `graph`, or raise `UsageError` if it has the wrong type.

    The result is never None, which would make LangGraph resume the thread's previous run.
    """
    if isinstance(graph, CompiledStateGraph) and "__root__" not in graph.channels:
        if input is None:
            return {}
        if not isinstance(input, dict):
            keys = ", ".join(graph.builder.schemas[graph.builder.input_schema])
            raise UsageError(
                f"the input of graph {name!r} must be a JSON object with any of the keys {keys}, "
                f"not {encode_json(input)[:60]}; cancel this run and submit another"
            )
    elif input is None:
        raise UsageError(f"graph {name!r} needs an input other than null; cancel this run and submit another")
    return input


async def add_missing_tool_results(driver: GraphDriver, config: RunnableConfig, input: object) -> object:
    """Return `input` with a result prepended for each unanswered tool call of the thread in `config`.

    A cancelled run may leave such calls, and models reject every later request in that conversation.
    """
    if not isinstance(input, dict) or "messages" not in input:
        return input
    snapshot = await driver.get_state(config)
    if not snapshot.tasks:
        return input
    stored_messages = _get_messages((await driver.get_state(snapshot.config)).values)
    caller = next((message for message in reversed(stored_messages) if not isinstance(message, ToolMessage)), None)
    if not isinstance(caller, AIMessage):
        return input
    new_messages = input["messages"] if isinstance(input["messages"], list) else [input["messages"]]
    answered_ids = {
        *_get_trailing_tool_results(stored_messages),
        *(message.get("tool_call_id") for message in new_messages if isinstance(message, dict)),
    }
    finished_results = _get_trailing_tool_results(
        _get_messages(snapshot.values)
    )  # pending writes, which new input would discard
    results = [
        finished_results.get(call["id"])
        or ToolMessage(_CANCELLED_CALL_MESSAGE, tool_call_id=call["id"], name=call["name"], status="error")
        for call in caller.tool_calls
        if call["id"] not in answered_ids
    ]
    return {**input, "messages": [*results, *new_messages]} if results else input


def _get_messages(values: Any) -> list[BaseMessage]:
    messages = values.get("messages") if isinstance(values, dict) else None
    return messages if isinstance(messages, list) else []


def _get_trailing_tool_results(messages: list[BaseMessage]) -> dict[str | None, ToolMessage]:
    """Return the tool results at the end of `messages` by call id. Some models reuse call ids in every turn."""
    results: dict[str | None, ToolMessage] = {}
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results[message.tool_call_id] = message
    return results
