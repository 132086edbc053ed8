"""One interface for calling a graph, sync or async.

A run is written once, as coroutines. With `GraphDriver` they never suspend, so they need no event loop.
"""

from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, closing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from pool.child import asyncio_support
from pool.child.connection import ParentConnection, T, WaitGenerator

Graph = Pregel[Any, Any, Any, Any]


class GraphDriver:
    """Calls the sync API of `graph` and of its checkpointer."""

    def __init__(self, graph: Graph, connection: ParentConnection) -> None:
        self.graph = graph
        self._untyped_graph: Any = graph
        self._connection = connection

    async def run_waits(self, waits: WaitGenerator[T]) -> T:
        """Run the generator `waits` to its end, and return its result."""
        return self._connection.run_blocking(waits)

    async def get_checkpoint(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or the thread's latest if it names none."""
        saved: CheckpointTuple | None = self._untyped_graph.checkpointer.get_tuple(config)
        return saved

    async def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """Return the graph's state at `config`, with the states of its subgraphs if `subgraphs` is true."""
        return self.graph.get_state(config, subgraphs=subgraphs)

    async def delete_thread(self, thread_id: str) -> None:
        """Delete the thread `thread_id` from the graph's checkpointer."""
        self._untyped_graph.checkpointer.delete_thread(thread_id)

    async def stream(self, input: object, config: RunnableConfig, **options: Any) -> AsyncGenerator[Any, None]:
        """Run the graph on `input` and yield its events. `options` are passed to `Pregel.stream`."""
        with closing(self._untyped_graph.stream(input, config, **options)) as events:
            for event in events:
                yield event


class AsyncGraphDriver(GraphDriver):
    """Calls the async API of the graph and of its checkpointer."""

    async def run_waits(self, waits: WaitGenerator[T]) -> T:
        return await asyncio_support.run_async(self._connection, waits)

    async def get_checkpoint(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = await self._untyped_graph.checkpointer.aget_tuple(config)
        return saved

    async def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await self.graph.aget_state(config, subgraphs=subgraphs)

    async def delete_thread(self, thread_id: str) -> None:
        await self._untyped_graph.checkpointer.adelete_thread(thread_id)

    async def stream(self, input: object, config: RunnableConfig, **options: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(self._untyped_graph.astream(input, config, **options)) as events:
            async for event in events:
                yield event


def run_without_event_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine`, which must never suspend, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError(f"{coroutine!r} suspended, but a sync graph runs without an event loop")
