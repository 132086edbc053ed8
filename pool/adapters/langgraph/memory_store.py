"""Keeps what a graph puts in an `InMemoryStore` in the pool's store, since the run's process ends with the run.

An item's record is under the name of the graph that wrote it. Graphs that share one `InMemoryStore` read each other's
records, and the newest wins. Items that the app's import put there remain, unless a record replaces them.
"""

import time
import weakref
from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import GetOp, Item, Op, PutOp, Result, SearchOp
from langgraph.store.memory import InMemoryStore

from pool.adapters.langgraph.checkpointer.keyspace import KeyPrefix, deserialize_value, serialize_value
from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer
from pool.adapters.langgraph.driver import Graph
from pool.child import asyncio_support
from pool.child.connection import WaitGenerator
from pool.errors import UsageError

_END_OF_NAMESPACE = ""  # unambiguous, since LangGraph rejects an empty label
_graph_names: weakref.WeakKeyDictionary[InMemoryStore, set[str]] = weakref.WeakKeyDictionary()
_replicators: weakref.WeakKeyDictionary[InMemoryStore, "_Replicator"] = weakref.WeakKeyDictionary()


def register_memory_stores(graph_name: str, graph: Graph) -> list[InMemoryStore]:
    """Return the in-memory stores of `graph` and its subgraphs. A subclass is assumed to persist its own data."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    candidates = (getattr(item, "store", None) for item in graphs)
    stores = list({id(store): store for store in candidates if type(store) is InMemoryStore}.values())
    for store in stores:
        if not (hasattr(store, "_data") and hasattr(store, "_vectors")):
            raise UsageError(
                f"graph {graph_name!r}: its InMemoryStore cannot be persisted with this langgraph-checkpoint; "
                "upgrade drainpool, or compile the graph with a durable store"
            )
        _graph_names.setdefault(store, set()).add(graph_name)
    return stores


def persist_memory_store(graph_name: str, store: InMemoryStore, write_buffer: WriteBuffer) -> None:
    """Make `store` persist its items through `write_buffer`, under `graph_name`.

    It changes `store` in place, in the run's process, since nodes may also reach it as a global.
    """
    _replicators[store] = _Replicator(graph_name, store, write_buffer)
    store.__class__ = _PersistentMemoryStore


class _PersistentMemoryStore(InMemoryStore):
    __slots__ = ()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        replicator, ops = _replicators[self], list(ops)
        replicator.connection.run_blocking(replicator.load_items(ops))
        results = super().batch(ops)
        replicator.connection.run_blocking(replicator.save_items(ops))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        replicator, ops = _replicators[self], list(ops)
        await asyncio_support.run_async(replicator.connection, replicator.load_items(ops))
        results = await super().abatch(ops)
        await asyncio_support.run_async(replicator.connection, replicator.save_items(ops))
        return results


class _Replicator:
    """Copies items, with their embeddings, between an `InMemoryStore` and the pool's store."""

    def __init__(self, graph_name: str, store: InMemoryStore, write_buffer: WriteBuffer) -> None:
        self.connection = write_buffer.session.connection
        self._graph_name = graph_name
        self._store = store
        self._write_buffer = write_buffer
        self._serde = JsonPlusSerializer()
        self._write_times: dict[tuple[tuple[str, ...], str], float] = {}  # of the items in memory

    def load_items(self, ops: list[Op]) -> WaitGenerator[None]:
        """Refresh the items that `ops` may read."""
        for op in ops:
            if isinstance(op, PutOp):  # so that a concurrent load does not undo it before `save_items`
                self._write_times[op.namespace, op.key] = time.time()
                continue
            prefix = op.namespace_prefix if isinstance(op, SearchOp) else ()
            if isinstance(op, GetOp):
                prefix = (*op.namespace, _END_OF_NAMESPACE, op.key)
            for graph_name in _graph_names[self._store]:
                for parts, (write_time, serialized) in (yield from self._get_key_prefix(graph_name, prefix).read()):
                    *namespace, _, key = (*prefix, *parts)
                    self._apply_record(tuple(namespace), key, write_time, serialized)

    def save_items(self, ops: list[Op]) -> WaitGenerator[None]:
        """Commit the items that `ops` have written or deleted."""
        records = []
        for op in ops:
            if isinstance(op, PutOp):
                item = self._store._data[op.namespace].get(op.key)
                vectors = dict(self._store._vectors[op.namespace].get(op.key, {}))
                serialized = item and serialize_value(
                    self._serde, [item.value, item.created_at, item.updated_at, vectors]
                )
                key_prefix = self._get_key_prefix(self._graph_name, (*op.namespace, _END_OF_NAMESPACE, op.key))
                records.append(key_prefix.make_record([self._write_times[op.namespace, op.key], serialized]))
        if records:
            yield from self._write_buffer.commit_records(records)

    def _apply_record(self, namespace: tuple[str, ...], key: str, write_time: float, serialized: Any) -> None:
        if write_time <= self._write_times.get((namespace, key), 0):
            return
        if serialized is None:  # deleted
            self._store._data[namespace].pop(key, None)
            self._store._vectors[namespace].pop(key, None)
        else:
            value, created_at, updated_at, vectors = deserialize_value(self._serde, serialized)
            item = Item(value=value, key=key, namespace=namespace, created_at=created_at, updated_at=updated_at)
            self._store._data[namespace][key] = item
            self._store._vectors[namespace][key] = vectors
        self._write_times[namespace, key] = write_time

    def _get_key_prefix(self, graph_name: str, parts: tuple[str, ...]) -> KeyPrefix:
        key_prefix = KeyPrefix(self._write_buffer.session, f"graph-store/{graph_name}")
        for part in parts:
            key_prefix /= str(part)
        return key_prefix
