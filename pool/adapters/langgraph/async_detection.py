"""Detects whether a graph has a component that runs only under asyncio, which LangGraph reports only on reaching it."""

from collections.abc import Iterable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from pool.adapters.langgraph.driver import Graph

_LIBRARY_PREFIXES = ("langchain", "langgraph", "langsmith")
_MIDDLEWARE_HOOKS = ("wrap_model_call", "wrap_tool_call")


def needs_asyncio(graph: Graph) -> bool:
    """Return whether any node, edge, tool, middleware or timeout reachable from `graph` requires asyncio."""
    visited: dict[int, object] = {}  # by id; the references keep an id from being reused
    components: list[object] = [graph]
    while components:
        if id(component := components.pop()) not in visited:
            visited[id(component)] = component
            if _is_async_only(component):
                return True
            components += _list_components(component)
    return False


def _is_async_only(component: Any) -> bool:
    if isinstance(component, Pregel):
        return bool(component.step_timeout) or any(node.timeout is not None for node in component.nodes.values())
    if isinstance(component, Runnable) and hasattr(component, "afunc"):
        return getattr(component, "func", None) is None
    if isinstance(component, BaseTool):
        return getattr(component, "func", True) is None
    return any(
        _is_overridden(component, f"a{hook}") and not _is_overridden(component, hook) for hook in _MIDDLEWARE_HOOKS
    )


def _is_overridden(middleware: object, hook: str) -> bool:
    return sum(hook in vars(cls) for cls in type(middleware).__mro__) > 1


def _list_components(component: Any) -> Iterable[object]:
    if isinstance(component, Pregel):
        branches = component.builder.branches.values() if isinstance(component, CompiledStateGraph) else ()
        edges = [edge.path for node_branches in branches for edge in node_branches.values()]
        return [*edges, *([node.bound, *node.subgraphs] for node in component.nodes.values())]
    if isinstance(component, Runnable):
        return vars(component).values()
    if isinstance(component, MethodType):
        return [component.__self__]
    if isinstance(component, partial):
        return [component.func]
    if isinstance(component, FunctionType) and component.__globals__.get("__name__", "").startswith(_LIBRARY_PREFIXES):
        return _get_closure_values(component)  # `create_agent` keeps its middleware only in closures.
    if isinstance(component, dict):
        return component.values()
    return component if isinstance(component, list | tuple) else ()


def _get_closure_values(function: FunctionType) -> Iterable[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable is not assigned yet.
            continue
