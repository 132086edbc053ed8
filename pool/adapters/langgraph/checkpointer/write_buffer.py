"""Batches a run's writes into one commit for each superstep, plus one for each task that finishes before the others."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata

from pool.adapters.langgraph.checkpointer.keyspace import KeyPrefix, Record, ThreadStore, check_commit_size
from pool.child.connection import WaitGenerator
from pool.child.session import Session
from pool.errors import Drained


class WriteBuffer(ThreadStore):
    """The `ThreadStore` of a running graph. It defers a record only if a commit follows before another node runs.

    The input checkpoint is deferred only if `can_defer_input` is true.
    """

    def __init__(self, session: Session, graph_name: str, *, can_defer_input: bool) -> None:
        super().__init__(session, graph_name)
        start = session.start
        self.thread_id = start.name if start.key is None else start.key
        self._can_defer_input = can_defer_input
        self._deferred_records: deque[Record] = deque()
        self._checkpoint_records: list[Record] = []  # committed only together with its state and history
        self._superstep_id: str | None = None
        self._unfinished_task_ids: set[str] = set()
        self._is_closed = False
        self.has_progress = False  # a node has finished since the last commit
        self.is_single_task = False  # this superstep has exactly one task to run

    def get_thread(self, thread_id: object) -> KeyPrefix:
        """Return the prefix of `thread_id`. A run with no key keeps its thread in its own scope, for `prune`."""
        if self.session.start.key is None and thread_id == self.thread_id:
            return KeyPrefix(self.session, self.thread_id) / self.thread_id
        return super().get_thread(thread_id)

    def is_root(self, config: RunnableConfig) -> bool:
        """Return whether `config` belongs to the outermost graph of this run."""
        configurable = config["configurable"]
        return not configurable.get("checkpoint_ns") and configurable["thread_id"] == self.thread_id

    def defer_run_record(self, key: str, value: str) -> None:
        """Set the run's own record `key` to `value`, with the next commit."""
        self.defer_record((self.session.start.name, key, value))

    def defer_record(self, record: Record) -> None:
        """Add `record` to the next commit."""
        self._deferred_records.append(record)

    def begin_superstep(self, checkpoint_id: str, task_ids: Iterable[str]) -> None:
        """Start tracking the superstep that follows `checkpoint_id` and runs `task_ids`."""
        self._superstep_id, self._unfinished_task_ids = checkpoint_id, set(task_ids)
        self.is_single_task = len(self._unfinished_task_ids) == 1

    def forget_unfinished_tasks(self) -> None:
        """Commit each later write of this superstep at once, since an added task makes the last one unknown."""
        self._unfinished_task_ids = set()

    def save_checkpoint(
        self, config: RunnableConfig, metadata: CheckpointMetadata, records: list[Record]
    ) -> WaitGenerator[None]:
        """Defer the `records` of a root checkpoint, and commit those of any other."""
        if self.is_root(config) and metadata["source"] == "loop":
            self._checkpoint_records = records
        elif self.is_root(config) and metadata["source"] == "input" and self._can_defer_input:
            self._deferred_records += records
        else:
            yield from self.commit_records(records)

    def save_writes(self, config: RunnableConfig, task_id: str, records: list[Record]) -> WaitGenerator[None]:
        """Defer `records` if `task_id` is the last task of the root superstep, and otherwise commit them."""
        if self.is_root(config):
            is_last = self._unfinished_task_ids == {task_id}
            self._unfinished_task_ids.discard(task_id)
            if is_last or config["configurable"]["checkpoint_id"] != self._superstep_id:
                self._deferred_records += records
                return
        yield from self.commit_records(records)

    def commit_records(self, records: list[Record], **fields: Any) -> WaitGenerator[None]:
        """Commit the deferred records and `records`, with any other `fields` of `Commit`."""
        with self.session.cancellation:
            self.raise_if_closed()
            if (records := self._pop_deferred_records() + records) or fields:
                yield from self._send_commit(records, **fields)

    def save_superstep(
        self, state: str | None, entries: list[str], run_records: dict[str, str | None]
    ) -> WaitGenerator[None]:
        """Commit the deferred checkpoint atomically with `state`, the history `entries` and `run_records`.

        The commit counts as a step unless `state` is None.
        """
        records, self._checkpoint_records = self._checkpoint_records, []
        records += [(self.session.start.name, key, value) for key, value in run_records.items()]
        self.has_progress |= state is not None
        return self.commit_records(records, state=state, entries=entries)

    def close(self) -> WaitGenerator[None]:
        """Commit the deferred records and reject later writes, which cancelled nodes may make during the exit."""
        self._is_closed = True
        if (records := self._pop_deferred_records()) or self.has_progress:
            yield from self._send_commit(records)

    def raise_if_closed(self) -> None:
        """Raise `Drained` if `close` has been called."""
        if self._is_closed:
            raise Drained(self.session.drain_state.get_drain_reason() or "shutdown")

    def _send_commit(self, records: list[Record], **fields: Any) -> WaitGenerator[int]:
        is_progress, self.has_progress = self.has_progress, False
        return self.session.commit_fields(records=check_commit_size(records), is_progress=is_progress, **fields)

    def _pop_deferred_records(self) -> list[Record]:
        records = []
        try:
            while True:
                records.append(self._deferred_records.popleft())
        except IndexError:
            return records
