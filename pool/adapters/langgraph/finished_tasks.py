"""Detects that a finished `@task` of an `@entrypoint` has been renamed or removed.

LangGraph finds a task's stored result by a hash that includes the task's name, so it would run a renamed task again.
"""

import inspect
from types import ModuleType

import orjson
from langgraph import func
from langgraph.graph.state import CompiledStateGraph

from pool.adapters.langgraph.driver import Graph

FINISHED_TASKS_KEY = "graph-tasks"  # a run record: the sorted names of the finished tasks, as JSON


class FinishedTasks:
    """The finished tasks of one run. Only tasks that can be found without running `graph` are tracked."""

    def __init__(self, graph: Graph) -> None:
        self.is_enabled = not isinstance(graph, CompiledStateGraph)
        self._declared_names = _find_task_names(graph) if self.is_enabled else set()
        self._finished_names: set[str] = set()

    def load_record(self, record: str | None) -> None:
        """Continue from `record`, the stored value of `FINISHED_TASKS_KEY`."""
        self._finished_names = set(orjson.loads(record)) if record and self.is_enabled else set()

    def encode_record(self) -> str:
        """Return the value to store as `FINISHED_TASKS_KEY`."""
        return orjson.dumps(sorted(self._finished_names)).decode()

    def add_task(self, name: str) -> bool:
        """Record that the task `name` has finished, and return whether that changes the record."""
        is_new = name in self._declared_names and name not in self._finished_names
        if is_new:
            self._finished_names.add(name)
        return is_new

    def discard_removed_tasks(self) -> None:
        """Forget the tasks that `find_removed_task` reports, so that a forced run does not pause for them again."""
        self._finished_names &= self._declared_names

    def find_removed_task(self) -> str | None:
        """Describe the first finished task that the loaded code does not declare."""
        removed_names = self._finished_names - self._declared_names
        return f"finished task {min(removed_names)!r} no longer exists" if removed_names else None


def _find_task_names(graph: Graph) -> set[str]:
    """Return the names of the tasks among the globals of the entrypoint's module and of the modules it imports."""
    values: list[object] = []
    for node in graph.nodes.values():
        if function := getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None):
            values += getattr(inspect.unwrap(function), "__globals__", {}).values()
    # `isinstance` would evaluate lazy proxies and lazy modules.
    for module in [value for value in values if type(value) is ModuleType]:
        values += vars(module).values()
    task_type = getattr(func, "_TaskFunction", None)
    return {getattr(value, "__name__", "") for value in values if type(value) is task_type}
