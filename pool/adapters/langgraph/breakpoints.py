"""Finds the `interrupt_before` and `interrupt_after` breakpoints at which a thread has stopped.

LangGraph does not store that it stopped at one, and passes it on any resume, so this is derived from checkpoints.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from pool.adapters.langgraph.driver import Graph, GraphDriver


class Breakpoint(NamedTuple):
    """A breakpoint that applies at the checkpoint `checkpoint_id`."""

    checkpoint_id: str
    kind: str  # interrupt_before or interrupt_after
    node: str  # in a subgraph, "outer/inner"


async def list_reached(driver: GraphDriver, config: RunnableConfig) -> list[Breakpoint]:
    """Return the breakpoints at the latest checkpoint of the thread in `config`, including those in subgraphs."""
    if not _has_breakpoints(driver.graph):
        return []
    snapshot = await driver.get_state(config, subgraphs=True)
    return await _list_reached_in(driver, driver.graph, snapshot, "") if snapshot.tasks else []


def make_question(breakpoints: list[Breakpoint]) -> dict[str, list[str]]:
    """Return the run's question for `breakpoints`, which lists the node names for each kind."""
    kinds = sorted({item.kind for item in breakpoints})
    return {kind: sorted({item.node for item in breakpoints if item.kind == kind}) for kind in kinds}


async def _list_reached_in(driver: GraphDriver, graph: Graph, snapshot: StateSnapshot, path: str) -> list[Breakpoint]:
    checkpoint_id = snapshot.config["configurable"]["checkpoint_id"]
    reached = [
        Breakpoint(checkpoint_id, "interrupt_before", path + node)
        for node in _filter_task_names(snapshot, graph.interrupt_before_nodes)
    ]
    if graph.interrupt_after_nodes and snapshot.parent_config and (snapshot.metadata or {}).get("source") == "loop":
        previous = await driver.get_state(snapshot.parent_config)
        reached += [
            Breakpoint(checkpoint_id, "interrupt_after", path + node)
            for node in _filter_task_names(previous, graph.interrupt_after_nodes)
        ]
    for name, subgraph, state in list_started_subgraphs(graph, snapshot):
        reached += await _list_reached_in(driver, subgraph, state, f"{path}{name}/")
    return reached


def list_started_subgraphs(graph: Graph, snapshot: StateSnapshot) -> list[tuple[str, Graph, StateSnapshot]]:
    """Return the node name, graph and state of each subgraph that a task of `snapshot` has started."""
    checkpoint_id = snapshot.config["configurable"]["checkpoint_id"]
    subgraphs = _get_subgraphs(graph)
    return [
        (task.name, subgraphs[task.name], task.state)
        for task in snapshot.tasks
        if isinstance(task.state, StateSnapshot)
        and task.name in subgraphs
        and _is_started_at(task.state, checkpoint_id)
    ]


def _is_started_at(subgraph: StateSnapshot, checkpoint_id: str) -> bool:
    """A `subgraph` that has not started has no state, or with `checkpointer=True` the state of an earlier call."""
    return subgraph.metadata is not None and checkpoint_id in subgraph.metadata.get("parents", {}).values()


def _filter_task_names(snapshot: StateSnapshot, nodes: Sequence[str]) -> list[str]:
    return [task.name for task in snapshot.tasks if task.name != START and (nodes == "*" or task.name in nodes)]


def _get_subgraphs(graph: Graph) -> dict[str, Any]:
    return {name: subgraph for name, subgraph in graph.get_subgraphs() if isinstance(subgraph, Pregel)}


def _has_breakpoints(graph: Graph) -> bool:
    own_nodes = graph.interrupt_before_nodes or graph.interrupt_after_nodes
    return bool(own_nodes) or any(map(_has_breakpoints, _get_subgraphs(graph).values()))
