"""Decides which subgraphs resume from their last checkpoint. LangGraph would resume all of a resumed superstep's."""

import sys
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import START
from langgraph.errors import GraphDrained, GraphInterrupt

from pool.adapters.langgraph import compatibility
from pool.child.drain import DrainState
from pool.core.statuses import INCOMPATIBLE

_RESUMING_KEY = "__pregel_resuming"
_CALLER_KEY = "drainpool_caller"  # in a checkpoint's metadata: the task that called the subgraph
_UNSEEN_CHANNEL = "drainpool:unseen"  # A resume skips breakpoints by marking every known channel as seen.
_LOOP_ATTRIBUTES = ("nodes", "specs", "interrupt_after")


class SubgraphTracker:
    """Tracks the subgraphs of the current superstep. If `is_forced`, it does not check their compatibility."""

    def __init__(self, drain_state: DrainState, *, is_forced: bool) -> None:
        self.head_ids: dict[str, str] = {}  # the checkpoint of each subgraph that this superstep has called
        self.passed_ids: set[str] = set()  # checkpoints whose breakpoints may be passed
        self.edited_ids: set[str] = set()  # root checkpoints whose tasks an `update_state` has given new ids
        self.incompatibility: str | None = None  # of a subgraph that could not be checked before it was called
        self._drain_state = drain_state
        self._is_forced = is_forced
        self._loops: dict[Any, str] = {}  # the caller of each subgraph's loop that has not finished
        self._rejected_callers: list[str] = []

    def on_checkpoint_loaded(
        self, config: RunnableConfig, saved: CheckpointTuple | None, loop: Any
    ) -> RunnableConfig | None:
        """Prepare the subgraph that `loop` runs to start from `saved`.

        Return the config of the parent checkpoint if the caller must pass that to `check_interrupt_after`.
        """
        configurable = config["configurable"]
        if not configurable.get("checkpoint_ns"):
            return None
        if loop is not None:
            for finished in [other for other in list(self._loops) if getattr(other, "status", None) == "done"]:
                self._loops.pop(finished, None)
            self._loops[loop] = _get_caller(config) or ""
        if saved is None:
            return None
        if configurable.get(_RESUMING_KEY) and self._is_from_earlier_call(config, saved):
            configurable[_RESUMING_KEY] = False  # A resume would drop the input and return the earlier result.
        if loop is not None and not self._is_forced:
            self._check_compatibility(config, saved, loop)
        if not configurable.get(_RESUMING_KEY):
            return None
        self.head_ids[configurable["checkpoint_ns"]] = saved.checkpoint["id"]
        if saved.checkpoint["id"] in self.passed_ids:
            return None
        if versions := saved.checkpoint["channel_versions"]:
            versions[_UNSEEN_CHANNEL] = max(versions.values())
        can_be_at_breakpoint = loop is not None and loop.interrupt_after and saved.metadata.get("source") == "loop"
        return saved.parent_config if can_be_at_breakpoint else None

    def list_stopped_callers(self) -> list[str]:
        """Return the task paths whose subgraph raised `GraphDrained`. A node may have caught it and returned."""
        loops = list(self._loops.items()) if self._drain_state.get_drain_reason() else ()
        return self._rejected_callers + [path for loop, path in loops if getattr(loop, "status", None) == "draining"]

    def raise_if_stopped(self, config: RunnableConfig) -> None:
        """Keep the graph of `config` from completing a superstep in which a subgraph stopped before its end."""
        prefix = f"{_get_caller(config)}|" if config["configurable"].get("checkpoint_ns") else ""
        if any(path.startswith(prefix) for path in self.list_stopped_callers()):
            raise GraphDrained(self._drain_state.get_drain_reason() or INCOMPATIBLE)

    def on_checkpoint_saving(self, config: RunnableConfig, checkpoint: Checkpoint) -> dict[str, Any]:
        """Track `checkpoint`, which is about to be saved at `config`, and return the entries to add to its metadata."""
        if not (namespace := config["configurable"].get("checkpoint_ns")):
            self.head_ids.clear()
            self._loops.clear()
            return {}
        self.head_ids[namespace] = checkpoint["id"]
        checkpoint["channel_versions"].pop(_UNSEEN_CHANNEL, None)
        return {_CALLER_KEY: _get_caller(config)}

    def _check_compatibility(self, config: RunnableConfig, saved: CheckpointTuple, loop: Any) -> None:
        is_resume = bool(config["configurable"].get(_RESUMING_KEY))
        if cause := compatibility.find_removed_name(saved, loop.nodes, loop.specs, is_resume=is_resume):
            name = config["configurable"]["checkpoint_ns"].rpartition("|")[2].partition(":")[0]
            self.incompatibility = f"in subgraph {name!r}, {cause}"
            self._rejected_callers.append(_get_caller(config) or "")
            raise GraphDrained(INCOMPATIBLE)

    def _is_from_earlier_call(self, config: RunnableConfig, saved: CheckpointTuple) -> bool:
        """With `checkpointer=True`, all the calls of a subgraph share one history."""
        parents = saved.metadata.get("parents") or {}
        if parents.get("") in self.edited_ids:
            return False
        is_same_superstep = parents.items() <= config["configurable"].get("checkpoint_map", {}).items()
        return not is_same_superstep or saved.metadata.get(_CALLER_KEY) not in (None, _get_caller(config))


def find_calling_loop() -> Any:
    """Return the LangGraph loop that called the caller of this function, or None if it was anything else.

    A checkpointer is not told which graph it serves, and no public API finds a subgraph that a tool calls.
    """
    loop = sys._getframe(2).f_locals.get("self")
    return loop if all(hasattr(loop, name) for name in _LOOP_ATTRIBUTES) else None


def check_interrupt_after(loop: Any, parent: CheckpointTuple | None, saved: CheckpointTuple | None) -> None:
    """Raise `GraphInterrupt` if the superstep from `parent` to `saved` ran an `interrupt_after` node of `loop`."""
    if parent and saved:
        before, after = parent.checkpoint["versions_seen"], saved.checkpoint["versions_seen"]
        nodes = {node for node in loop.nodes if node != START and (after.get(node) or {}) != (before.get(node) or {})}
        nodes |= {send.node for send in parent.checkpoint["channel_values"].get(TASKS, ())}
        if any(loop.interrupt_after == "*" or node in loop.interrupt_after for node in nodes):
            raise GraphInterrupt


def _get_caller(config: RunnableConfig) -> str | None:
    return config.get("metadata", {}).get("langgraph_checkpoint_ns")
