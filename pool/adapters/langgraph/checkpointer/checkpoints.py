"""Reads and writes checkpoints as records, for both sync and async graphs. The keys under a thread's prefix are:

checkpoints/NS/ID                  the checkpoint, its metadata, its parent, and a pointer to each channel's value
writes/NS/ID/TASK/INDEX            what a task of the following superstep wrote
values/NS/CHANNEL/CHAIN/ID         see `channel_values`
transcripts/NS/TRANSCRIPT/SEQ      see `transcripts`
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from pool.adapters.langgraph.checkpointer import channel_values, transcripts
from pool.adapters.langgraph.checkpointer.keyspace import (
    KeyPrefix,
    Record,
    ThreadStore,
    deserialize_value,
    serialize_value,
)
from pool.child.connection import WaitGenerator

CheckpointRow = dict[str, Any]  # a checkpoint's record
_ANCESTOR_PAGE_SIZE = 128
_MAX_CACHED_HEADS = 64  # Each call of a subgraph has its own namespace, so the cache needs a bound.


class CachedCheckpoint(NamedTuple):
    """The checkpoint that a namespace last loaded or saved, which is most likely the parent of its next one."""

    id: str
    values: dict[str, channel_values.StoredValue]
    write_keys: set[str]  # the keys of its tasks' writes


class CheckpointRepository:
    """The checkpoints in `thread_store`. `heads` is a cache, by namespace, that outlives this object."""

    def __init__(
        self, thread_store: ThreadStore, serde: SerializerProtocol, heads: dict[str, CachedCheckpoint]
    ) -> None:
        self._thread_store = thread_store
        self._serde = serde
        self._heads = heads

    def get_prefix(self, config: RunnableConfig, section: str) -> KeyPrefix:
        """Return the prefix of `section`, such as "writes", for the thread and namespace in `config`."""
        configurable = config["configurable"]
        thread = self._thread_store.get_thread(configurable["thread_id"])
        return thread / section / (configurable.get("checkpoint_ns") or "")

    def put_checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> WaitGenerator[RunnableConfig]:
        """Save `checkpoint` as a child of the one in `config`, and return its config."""
        parent_id = get_checkpoint_id(config)
        parent = self._get_cached_head(config)
        old_values = parent.values if parent else {}
        channels = self.get_prefix(config, "values")
        new_values: dict[str, channel_values.StoredValue] = {}
        records: list[Record] = []
        for channel, value in checkpoint["channel_values"].items():
            if transcripts.is_write(value):
                records += transcripts.make_records(self.get_prefix(config, "transcripts"), self._serde, value)
                value = transcripts.make_reference(value)
            elif channel in old_values and channel not in new_versions:
                new_values[channel] = old_values[channel]
                continue
            serialized = self._serde.dumps_typed(value)
            new_values[channel], links = channel_values.encode_value(
                channels / channel, checkpoint["id"], serialized, old_values.get(channel)
            )
            records += links
        row = {
            "checkpoint": serialize_value(self._serde, {**checkpoint, "channel_values": {}}),
            "metadata": serialize_value(self._serde, get_checkpoint_metadata(config, metadata)),
            "parent": parent_id,
            "values": {channel: value.pointer for channel, value in new_values.items()},
        }
        records.append((self.get_prefix(config, "checkpoints") / checkpoint["id"]).make_record(row))
        yield from self._thread_store.save_checkpoint(config, metadata, records)
        self._cache_head(config, CachedCheckpoint(checkpoint["id"], new_values, set()))
        return make_checkpoint_config(config, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> WaitGenerator[None]:
        """Save the `writes` that the task `task_id` made after the checkpoint in `config`."""
        task = self.get_prefix(config, "writes") / config["configurable"]["checkpoint_id"] / task_id
        head = self._get_cached_head(config)
        records = []
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            write_prefix = task / str(index)
            if index < 0 or head is None or write_prefix.key not in head.write_keys:  # An output is written once.
                records.append(write_prefix.make_record([task_path, channel, serialize_value(self._serde, value)]))
        yield from self._thread_store.save_writes(config, task_id, records)
        if head:
            head.write_keys.update(key for _, key, _ in records)

    def get_checkpoint(self, config: RunnableConfig) -> WaitGenerator[CheckpointTuple | None]:
        """Return the checkpoint that `config` names, or the latest if it names none."""
        found = yield from self.find_row(config)
        return found and (yield from self.load_checkpoint(config, *found))

    def find_row(self, config: RunnableConfig) -> WaitGenerator[tuple[str, CheckpointRow] | None]:
        """Return the id and row of the checkpoint that `config` names, or of the latest if it names none."""
        checkpoint_id = get_checkpoint_id(config) or None
        found = yield from self.get_prefix(config, "checkpoints").read(
            first=checkpoint_id, last=checkpoint_id, reverse_limit=1
        )
        return (found[0][0][0], found[0][1]) if found else None

    def load_checkpoint(
        self, config: RunnableConfig, checkpoint_id: str, row: CheckpointRow
    ) -> WaitGenerator[CheckpointTuple]:
        """Load the channel values and pending writes of `row`, and return the complete checkpoint."""
        values = {}
        for channel, pointer in row["values"].items():
            values[channel] = yield from channel_values.load_value(self.get_prefix(config, "values") / channel, pointer)
        tasks = self.get_prefix(config, "writes") / checkpoint_id
        writes = yield from tasks.read()
        self._cache_head(
            config, CachedCheckpoint(checkpoint_id, values, {(tasks / task / index).key for (task, index), _ in writes})
        )
        checkpoint = deserialize_value(self._serde, row["checkpoint"])
        checkpoint["channel_values"] = {channel: self._decode_value(value) for channel, value in values.items()}
        parent = row["parent"] and make_checkpoint_config(config, row["parent"])
        metadata = deserialize_value(self._serde, row["metadata"])
        return CheckpointTuple(
            make_checkpoint_config(config, checkpoint_id), checkpoint, metadata, parent, self._decode_writes(writes)
        )

    def search_rows(
        self, config: RunnableConfig | None, filter: dict[str, Any] | None, before: RunnableConfig | None
    ) -> WaitGenerator[list[tuple[RunnableConfig, str, CheckpointRow]]]:
        """Return the `load_checkpoint` arguments of each match for `config`, `filter` and `before`, newest first."""
        configurable = config["configurable"] if config else {}
        before_id = get_checkpoint_id(before) if before else None
        thread_id = configurable.get("thread_id")
        if thread_id is None:
            rows = yield from self._thread_store.all_threads.read()
        else:
            rows = yield from (self._thread_store.get_thread(thread_id) / "checkpoints").read()
            rows = [([thread_id, "checkpoints", *parts], row) for parts, row in rows]
        found: list[tuple[RunnableConfig, str, CheckpointRow]] = []
        for (thread_id, section, namespace, checkpoint_id, *_), row in rows:
            if (
                section == "checkpoints"
                and configurable.get("checkpoint_ns") in (None, namespace)
                and configurable.get("checkpoint_id") in (None, checkpoint_id)
                and not (before_id and checkpoint_id >= before_id)
            ):
                metadata = deserialize_value(self._serde, row["metadata"]) if filter else {}
                if all(metadata.get(name) == value for name, value in (filter or {}).items()):
                    found.append(
                        ({"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}, checkpoint_id, row)
                    )
        return sorted(found, key=lambda item: item[1], reverse=True)

    def list_ancestors(
        self, config: RunnableConfig, row: CheckpointRow, channels: Sequence[str]
    ) -> WaitGenerator[list[tuple[str, CheckpointRow]]]:
        """Return the ancestors of `row`, parent first, back to the last snapshot of each of the delta `channels`."""
        chain: list[tuple[str, CheckpointRow]] = []
        page: dict[str, CheckpointRow] = {}
        channels_without_snapshot = set(channels)
        while channels_without_snapshot and (parent := row["parent"]):
            if parent not in page:
                rows = yield from self.get_prefix(config, "checkpoints").read(
                    last=parent, reverse_limit=_ANCESTOR_PAGE_SIZE
                )
                page = {parts[0]: item for parts, item in rows}
                if parent not in page:
                    break
            chain.append((parent, row := page[parent]))
            channels_without_snapshot -= row["values"].keys()
        return chain

    def get_delta_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> WaitGenerator[Mapping[str, DeltaChannelHistory]]:
        """Return the last snapshot and the later writes of each of the delta `channels`.

        LangGraph's default implementation would load every ancestor in full, in several round trips each.
        """
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        found = yield from self.find_row(config)
        if not found or not (chain := (yield from self.list_ancestors(config, found[1], channels))):
            return histories
        writes: dict[str, list[tuple[list[str], Any]]] = {}
        for parts, write in (yield from self.get_prefix(config, "writes").read(first=chain[-1][0], last=chain[0][0])):
            writes.setdefault(parts[0], []).append((parts[1:], write))
        for channel, history in histories.items():
            for checkpoint_id, row in chain:
                channel_writes = [item for item in writes.get(checkpoint_id, ()) if item[1][1] == channel]
                history["writes"][:0] = self._decode_writes(channel_writes)
                if pointer := row["values"].get(channel):
                    seed = yield from channel_values.load_value(self.get_prefix(config, "values") / channel, pointer)
                    history["seed"] = self._decode_value(seed)
                    break
        return histories

    def _decode_value(self, value: channel_values.StoredValue) -> Any:
        return self._serde.loads_typed((value.pointer["type"], value.data))

    def _decode_writes(self, writes: list[tuple[list[str], Any]]) -> list[PendingWrite]:
        """Decode `writes` in the order in which the superstep applied them: by task path, task id and index."""
        ordered = sorted(
            (path, task, int(index), channel, serialized) for (task, index), (path, channel, serialized) in writes
        )
        return [
            (task, channel, deserialize_value(self._serde, serialized)) for _, task, _, channel, serialized in ordered
        ]

    def _get_cached_head(self, config: RunnableConfig) -> CachedCheckpoint | None:
        head = self._heads.get(self.get_prefix(config, "checkpoints").key)
        return head if head and head.id == get_checkpoint_id(config) else None

    def _cache_head(self, config: RunnableConfig, head: CachedCheckpoint) -> None:
        key = self.get_prefix(config, "checkpoints").key
        self._heads.pop(key, None)
        self._heads[key] = head
        if len(self._heads) > _MAX_CACHED_HEADS:  # Evict the oldest but the root's, whose values are the largest.
            root = self.get_prefix({"configurable": {"thread_id": config["configurable"]["thread_id"]}}, "checkpoints")
            self._heads.pop(next(item for item in list(self._heads) if item != root.key), None)


def make_checkpoint_config(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    """Return the config of `checkpoint_id` in the thread and namespace of `config`."""
    configurable = config["configurable"]
    namespace = configurable.get("checkpoint_ns") or ""
    return {
        "configurable": {
            "thread_id": configurable["thread_id"],
            "checkpoint_ns": namespace,
            "checkpoint_id": checkpoint_id,
        }
    }
