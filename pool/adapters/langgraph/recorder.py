"""Records a graph's stream of events as the run's state, history and progress."""

from typing import Any

import orjson
from langchain_core.messages import AIMessageChunk
from langgraph.channels import UntrackedValue
from langgraph.constants import START
from langgraph.errors import GraphDrained
from langgraph.types import StateSnapshot

from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer
from pool.adapters.langgraph.driver import Graph
from pool.adapters.langgraph.finished_tasks import FINISHED_TASKS_KEY, FinishedTasks
from pool.adapters.langgraph.json_preview import encode_json, encode_preview, to_json_value
from pool.adapters.langgraph.shared_text import SharedTextWriter
from pool.child.connection import WaitGenerator

STREAM_MODES = ["checkpoints", "updates", "custom", "messages"]
# Keys of the run's records, used only if the graph has its own checkpointer
RECORDED_CHECKPOINT_KEY = "graph-recorded"  # the last checkpoint that the history reflects
PENDING_HISTORY_KEY = "graph-ahead"  # the history of the superstep whose checkpoint is being saved


class Recorder:
    """Turns the events of `graph` into commits on `write_buffer`.

    If `uses_pool_store` is true, a superstep's checkpoint is in the same commit as its state and history.
    """

    def __init__(self, graph: Graph, write_buffer: WriteBuffer, *, uses_pool_store: bool) -> None:
        self.next_nodes: list[str] = []  # of the current superstep, or of the next one between supersteps
        self.shared_text = SharedTextWriter(write_buffer)
        self.finished_tasks = FinishedTasks(graph)
        self._graph = graph
        self._write_buffer = write_buffer
        self._session = write_buffer.session
        self._uses_pool_store = uses_pool_store
        self._untracked_keys = {name for name, channel in graph.channels.items() if isinstance(channel, UntrackedValue)}
        self._error_handlers = set(graph.node_error_handler_map.values())
        self._history_entries: list[str] = []
        self._values: Any = None
        self._state_text = self._session.start.state  # what the `state` command shows
        self._is_state_complete = True
        self._is_state_shared = False

    def record_event(self, namespace: tuple[str, ...], mode: str, payload: Any) -> WaitGenerator[None]:
        """Record one event of the stream `mode`. `namespace` is empty for the root graph."""
        if mode == "custom":
            self._session.send_progress(to_json_value(payload))
        elif mode == "messages":
            message, metadata = payload
            if isinstance(message, AIMessageChunk) and message.text:
                self._session.send_progress(
                    {"node": metadata.get("langgraph_node"), "token": to_json_value(message.text)}
                )
        elif mode == "updates":
            self._record_updates(namespace, payload)
        elif not namespace and self._write_buffer.is_root(payload["config"]):
            yield from self._record_checkpoint(payload)
            # LangGraph checked for a drain before the commit, so a later drain would wait for another superstep.
            if self.next_nodes and (reason := self._session.drain_state.get_drain_reason()):
                raise GraphDrained(reason)

    def save_finished_tasks(self) -> None:
        """Store `finished_tasks` with the next commit."""
        if self.finished_tasks.is_enabled:
            self._write_buffer.defer_run_record(FINISHED_TASKS_KEY, self.finished_tasks.encode_record())

    def save_pending_history(self) -> WaitGenerator[None]:
        """Commit the superstep's history entries before the graph's own checkpointer saves its checkpoint.

        LangGraph may save a checkpoint before the writes that led to it, so after a kill they cannot be read back.
        """
        if self._history_entries and not self._uses_pool_store:
            self._write_buffer.defer_run_record(PENDING_HISTORY_KEY, orjson.dumps(self._history_entries).decode())
            yield from self._write_buffer.commit_records([])

    def recover_history(
        self, previous: StateSnapshot, latest: StateSnapshot, pending_history: str | None
    ) -> WaitGenerator[None]:
        """Commit the superstep from `previous` to `latest`, whose entries `pending_history` holds as JSON.

        The previous process died between the save to the graph's own checkpointer and the commit to the pool's store.
        """
        self.next_nodes = [task.name for task in previous.tasks]
        self._history_entries = orjson.loads(pending_history or "[]")
        self._values = self._remove_untracked(latest.values)
        yield from self._commit_superstep(latest.config["configurable"]["checkpoint_id"])
        self.next_nodes = []

    def encode_result(self) -> WaitGenerator[str]:
        """Encode the value that `invoke` would have returned."""
        keys = self._graph.output_channels
        if isinstance(self._graph.stream_channels_asis, str):
            return self.shared_text.encode_value(self._values)
        if isinstance(keys, str):
            return self.shared_text.encode_value(self._values.get(keys))
        return self.shared_text.encode_value({key: self._values[key] for key in keys if key in self._values})

    def save_shared_state(self) -> WaitGenerator[None]:
        """Store the full state with the next commit, as text shared with the thread's other runs."""
        if self._values is not None and not self._is_state_shared:
            if (text := (yield from self.shared_text.encode_value(self._values))) != self._state_text:
                self._write_buffer.defer_run_record("state", text)
            self._state_text, self._is_state_complete, self._is_state_shared = text, True, True

    def save_full_state(self) -> None:
        """Like `save_shared_state`, but as plain JSON, since sharing needs reads that would delay a stop."""
        if not self._is_state_complete and (text := encode_json(self._values)) != self._state_text:
            self._write_buffer.defer_run_record("state", text)
            self._state_text, self._is_state_complete = text, True

    def _record_updates(self, namespace: tuple[str, ...], updates: dict[str, Any]) -> None:
        for node, update in updates.items():
            if node in ("__interrupt__", "__metadata__"):
                continue
            if not namespace and (node in self.next_nodes or node in self._error_handlers):
                # A resumed superstep emits these updates again, so they are committed only at its end.
                self._history_entries.append(encode_json({"node": node, "update": self._remove_untracked(update)}))
            else:
                if not namespace and self.finished_tasks.add_task(node):
                    self.save_finished_tasks()
                path = "/".join([*(part.partition(":")[0] for part in namespace), node])
                self._session.send_progress(to_json_value({"node": path, "update": update}))

    def _record_checkpoint(self, checkpoint: dict[str, Any]) -> WaitGenerator[None]:
        """Commit the finished superstep. LangGraph blocks at this event, so no node starts before the commit."""
        checkpoint_id = checkpoint["config"]["configurable"]["checkpoint_id"]
        self._values, self._is_state_complete = self._remove_untracked(checkpoint["values"]), False
        if self.next_nodes:  # Otherwise this process started from this checkpoint.
            yield from self._commit_superstep(checkpoint_id, is_last=not checkpoint["next"])
        self.next_nodes = list(checkpoint["next"])
        self._write_buffer.begin_superstep(
            checkpoint_id, (task["id"] for task in checkpoint["tasks"] if "result" not in task)
        )

    def _commit_superstep(self, checkpoint_id: str, *, is_last: bool = False) -> WaitGenerator[None]:
        is_step = self.next_nodes != [START]
        if is_step:
            self._session.count_step()
        self._session.connection.poll_messages()
        if is_last:
            self._state_text, self._is_state_complete = (yield from self.shared_text.encode_value(self._values)), True
            self.shared_text.unregister_run()
        elif self._session.drain_state.get_drain_reason() is not None:
            self._state_text, self._is_state_complete = encode_json(self._values), True
        else:
            self._state_text, self._is_state_complete = encode_preview(self._values)
        self._is_state_shared = is_last
        run_records: dict[str, str | None] = {} if is_step else {"state": self._state_text}
        if not self._uses_pool_store:
            run_records |= {RECORDED_CHECKPOINT_KEY: checkpoint_id, PENDING_HISTORY_KEY: None}
        entries, self._history_entries = self._history_entries, []
        yield from self._write_buffer.save_superstep(self._state_text if is_step else None, entries, run_records)

    def _remove_untracked(self, values: Any) -> Any:
        if self._untracked_keys and isinstance(values, list):  # a node that returned several updates
            return [self._remove_untracked(update) for update in values]
        if self._untracked_keys and isinstance(values, dict):
            return {key: value for key, value in values.items() if key not in self._untracked_keys}
        return values
