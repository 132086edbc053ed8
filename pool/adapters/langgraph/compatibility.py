"""Checks whether the loaded graph can continue a stored run. LangGraph silently drops names that it does not know."""

from collections.abc import Container, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send, StateSnapshot

from pool.adapters.langgraph import breakpoints, state_types
from pool.adapters.langgraph.driver import Graph, GraphDriver

ERROR_HANDLED = "__error_source_node__"  # the channel that marks a task whose error handler has taken over
_NODE_PREFIX = "branch:to:"
_JOIN_PREFIX = "join:"
_MIN_CHECKPOINT_VERSION = 3  # LangGraph renames the channels of an older checkpoint as it loads it


async def check_resume(driver: GraphDriver, saved: CheckpointTuple) -> str | None:
    """Return why `driver.graph` cannot resume from `saved`, the thread's latest checkpoint, or None if it can."""
    graph = driver.graph
    if cause := find_removed_name(saved, graph.nodes, graph.channels, is_resume=True):
        return cause
    try:
        snapshot = await driver.get_state(saved.config, subgraphs=True)  # builds each pending node's typed input
    except (TypeError, ValueError) as error:
        return state_types.describe_load_error(error)
    return await _check_tasks(driver, graph, saved, snapshot) or await _check_types(driver, saved, ())


async def check_new_run(driver: GraphDriver, saved: CheckpointTuple, input: object) -> str | None:
    """Return why a new run with `input` cannot continue the thread that ends at `saved`, or None if it can.

    Pending nodes are not checked, since a new run drops them.
    """
    graph = driver.graph
    cause = find_removed_name(saved, graph.nodes, graph.channels, is_resume=False)
    return cause or await _check_types(driver, saved, input if isinstance(input, dict) else ())


def check_input(graph: Graph, input: object) -> str | None:
    """Return a cause if `graph` would drop every key of `input`. Some unknown keys are no sign of a changed graph."""
    if not (isinstance(graph, CompiledStateGraph) and isinstance(input, dict) and input):
        return None
    schema_keys = graph.builder.schemas[graph.builder.input_schema]
    if not schema_keys or "__root__" in schema_keys or not input.keys().isdisjoint(schema_keys):
        return None
    return f"input key {next(iter(input))!r} does not exist; the graph takes {', '.join(schema_keys)}"


def find_removed_name(
    saved: CheckpointTuple, nodes: Container[str], channels: Container[str], *, is_resume: bool
) -> str | None:
    """Describe the first pending node, or state key with a value, that is in `saved` but not in the graph."""
    if saved.checkpoint["v"] < _MIN_CHECKPOINT_VERSION:
        return None
    entries = list(saved.checkpoint["channel_values"].items())
    # A delta channel has no entry in `channel_values` between its snapshots.
    counters: Any = saved.metadata.get("counters_since_delta_snapshot") or ()
    entries += [(channel, True) for channel in counters if channel in saved.checkpoint["channel_versions"]]
    if is_resume:
        writes = saved.pending_writes or ()
        entries += [(channel, value) for _, channel, value in writes if channel == TASKS or channel[:2] != "__"]
    for channel, value in entries:
        if not _is_trigger(channel):
            if channel not in channels and value is not None:
                return f"state key {channel!r} holds a value and no longer exists"
        elif is_resume:
            for node in _list_triggered_nodes(channel, value):
                if node not in nodes:
                    return f"pending node {node!r} no longer exists"
                if channel.startswith(_JOIN_PREFIX) and channel not in channels:
                    return f"pending node {node!r} no longer joins {channel.split(':')[1].split('+')}"
            if channel == TASKS and (cause := _find_removed_payload_key(saved, value, channels)):
                return cause
    return None


def _find_removed_payload_key(saved: CheckpointTuple, value: Any, channels: Container[str]) -> str | None:
    """A `Send` may carry any key, so only those that were state keys when `saved` was written count."""
    former_keys: Any = saved.metadata.get(state_types.TYPE_FINGERPRINTS) or ()
    for send in _list_sends(value):
        for key, item in send.arg.items() if isinstance(send.arg, dict) else ():
            if key in former_keys and key not in channels and item is not None:
                return f"state key {key!r} holds a value in a Send to {send.node!r} and no longer exists"
    return None


def _list_sends(value: Any) -> list[Send]:
    return [send for send in (value if isinstance(value, list) else [value]) if isinstance(send, Send)]


def has_pending_nodes(saved: CheckpointTuple) -> bool:
    """Return whether any node is scheduled to run after the checkpoint `saved`."""
    values = saved.checkpoint["channel_values"]
    return any(any(_list_triggered_nodes(channel, values[channel])) for channel in values if _is_trigger(channel))


def _is_trigger(channel: str) -> bool:
    return channel in (START, TASKS) or channel.startswith((_NODE_PREFIX, _JOIN_PREFIX))


def _list_triggered_nodes(channel: str, value: Any) -> Iterator[str]:
    if channel == TASKS:
        yield from (send.node for send in _list_sends(value))
    elif channel.startswith(_NODE_PREFIX):
        yield channel.removeprefix(_NODE_PREFIX)
    elif channel.startswith(_JOIN_PREFIX):
        finished_sources = (
            value[0] if isinstance(value, list | tuple) and value else value
        )  # a deferred join adds a flag
        if finished_sources:
            yield channel.rpartition(":")[2]


async def _check_tasks(
    driver: GraphDriver, graph: Graph, saved: CheckpointTuple, snapshot: StateSnapshot
) -> str | None:
    writes = saved.pending_writes or ()
    interrupted_task_ids = {task_id for task_id, channel, _ in writes if channel == INTERRUPT}
    has_handler_task = any(channel == ERROR_HANDLED for _, channel, _ in writes)
    if (
        interrupted_task_ids
        and not has_handler_task
        and interrupted_task_ids.isdisjoint(task.id for task in snapshot.tasks)
    ):
        return "the node that asked the pending question was renamed, or its incoming edges changed"
    for name, subgraph, state in breakpoints.list_started_subgraphs(graph, snapshot):
        subgraph_saved = await driver.get_checkpoint(state.config)
        if subgraph_saved and (
            cause := find_removed_name(subgraph_saved, subgraph.nodes, subgraph.channels, is_resume=True)
            or await _check_tasks(driver, subgraph, subgraph_saved, state)
        ):
            return f"in subgraph {name!r}, {cause}"
    return None


async def _check_types(driver: GraphDriver, saved: CheckpointTuple, input_keys: Container[str]) -> str | None:
    """Validate the stored values, except those of `input_keys`, which a new run's input can replace."""
    fingerprints: Any = saved.metadata.get(state_types.TYPE_FINGERPRINTS)
    keys = [key for key in state_types.list_keys_to_validate(driver.graph, fingerprints) if key not in input_keys]
    if not keys:
        return None
    latest: RunnableConfig = {"configurable": {"thread_id": saved.config["configurable"]["thread_id"]}}
    try:
        values = (await driver.get_state(latest)).values  # with the writes of the nodes that have finished
        if not isinstance(values, dict):
            return None
        return state_types.find_type_mismatch(driver.graph, values, keys, has_changed=fingerprints is not None)
    except (TypeError, ValueError) as error:
        return state_types.describe_load_error(error)
