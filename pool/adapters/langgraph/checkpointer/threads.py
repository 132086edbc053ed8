"""Deletes, copies and prunes whole threads."""

from collections.abc import Sequence

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from pool.adapters.langgraph.checkpointer.checkpoints import CheckpointRepository, CheckpointRow
from pool.adapters.langgraph.checkpointer.keyspace import Record, ThreadStore, deserialize_value
from pool.child.connection import WaitGenerator
from pool.core import codec
from pool.errors import UsageError


def delete_thread(thread_store: ThreadStore, thread_id: str) -> WaitGenerator[None]:
    """Delete every record of the thread `thread_id`, in one commit."""
    thread = thread_store.get_thread(thread_id)
    yield from thread_store.commit_records([(thread.scope, key, None) for key, _ in (yield from thread.read_raw())])


def copy_thread(thread_store: ThreadStore, source_id: str, target_id: str) -> WaitGenerator[None]:
    """Copy every record of the thread `source_id` to `target_id`, in as many commits as their size requires."""
    source, target = thread_store.get_thread(source_id), thread_store.get_thread(target_id)
    batch: list[Record] = []
    batch_bytes = 0
    # Checkpoints go last, so that a copy in several commits never refers to a missing record.
    for key, value in sorted(
        (yield from source.read_raw()), key=lambda row: source.split_key(row[0])[0] == "checkpoints"
    ):
        if (batch_bytes := batch_bytes + len(value)) > codec.MAX_COMMIT_BYTES // 2:
            yield from thread_store.commit_records(batch)
            batch, batch_bytes = [], len(value)
        batch.append((target.scope, target.key + key.removeprefix(source.key), value))
    yield from thread_store.commit_records(batch)


def prune_threads(
    thread_store: ThreadStore, serde: SerializerProtocol, thread_ids: Sequence[str], strategy: str
) -> WaitGenerator[None]:
    """Delete the older checkpoints of `thread_ids`, or the whole threads if `strategy` is "delete"."""
    if strategy not in ("keep_latest", "delete"):
        raise UsageError(f"there is no way to prune called {strategy!r}; use 'keep_latest' or 'delete'")
    for thread_id in thread_ids:
        yield from (
            delete_thread(thread_store, thread_id)
            if strategy == "delete"
            else _delete_old_checkpoints(thread_store, serde, thread_id)
        )


def _delete_old_checkpoints(
    thread_store: ThreadStore, serde: SerializerProtocol, thread_id: str
) -> WaitGenerator[None]:
    thread = thread_store.get_thread(thread_id)
    latest: dict[str, tuple[str, CheckpointRow]] = {
        namespace: (checkpoint_id, row)
        for (namespace, checkpoint_id), row in (yield from (thread / "checkpoints").read())
    }
    retained_prefixes: set[tuple[str, ...]] = set()
    for namespace, (head_id, head) in latest.items():
        # A delta channel is rebuilt from its ancestors' writes, back to its last snapshot.
        delta_channels = list(deserialize_value(serde, head["metadata"]).get("counters_since_delta_snapshot") or ())
        config: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
        ancestors = yield from CheckpointRepository(thread_store, serde, {}).list_ancestors(
            config, head, delta_channels
        )
        for checkpoint_id, row in [(head_id, head), *ancestors]:
            retained_prefixes |= {("checkpoints", namespace, checkpoint_id), ("writes", namespace, checkpoint_id)}
            retained_prefixes |= {
                ("values", namespace, channel, pointer.get("chain")) for channel, pointer in row["values"].items()
            }
    deletions: list[Record] = []
    for key, _ in (yield from thread.read_raw()):
        parts = tuple(thread.split_key(key))
        if parts[0] != "transcripts" and parts[:3] not in retained_prefixes and parts[:4] not in retained_prefixes:
            deletions.append((thread.scope, key, None))
    yield from thread_store.commit_records(deletions)
