"""The runners that execute a graph, or a graph factory, as the body of a task."""

import copy
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from pool.adapters.langgraph.async_detection import needs_asyncio
from pool.adapters.langgraph.driver import AsyncGraphDriver, Graph, GraphDriver, run_without_event_loop
from pool.adapters.langgraph.durability import replace_async_memory_saver, warn_if_not_durable
from pool.adapters.langgraph.invocation import Invocation
from pool.adapters.langgraph.main_thread import MainThreadDispatcher
from pool.adapters.langgraph.memory_store import persist_memory_store, register_memory_stores
from pool.adapters.langgraph.preload import preload_langgraph
from pool.child import asyncio_support
from pool.child.connection import T
from pool.child.runners.base import Runner, call_cancellable
from pool.child.session import Session
from pool.core.protocol import RunOutcome
from pool.errors import UsageError

_ACCEPTED_TYPES = "a StateGraph, a compiled graph, an @entrypoint, or a function with no arguments that makes one"


def make_graph_runner(name: str, graph: object, context: object = None) -> Runner:
    """Return the runner for `graph`, a graph or a factory declared as `name`, with the runtime context `context`."""
    preload_langgraph()
    return GraphFactoryRunner(name, graph, context) if _is_factory(graph) else GraphRunner(name, graph, context)


class GraphRunner(Runner):
    """Runs a graph object, under asyncio only if the graph requires it."""

    def __init__(self, name: str, graph: object, context: object) -> None:
        self._name = name
        self._context = context
        if isinstance(graph, StateGraph):
            try:
                graph = graph.compile()
            except ValueError as error:
                raise UsageError(f"graph {name!r} does not compile: {error}") from None
        if not isinstance(graph, Pregel):
            raise UsageError(f"graph {name!r} must be {_ACCEPTED_TYPES}, not {graph!r:.80}")
        self._graph: Graph = graph
        self._needs_asyncio = needs_asyncio(graph)
        self._memory_stores = register_memory_stores(name, graph)
        warn_if_not_durable(name, graph)

    def run(self, session: Session) -> RunOutcome:
        """Start or resume the run of `session`, and return its outcome."""
        session.should_abandon_thread = _should_abandon_thread
        if self._needs_asyncio:
            return asyncio_support.run_cancellable(session, lambda: self.run_async(session))
        invocation = self._start_invocation(GraphDriver(self._graph, session.connection), session)

        def flush_writes() -> None:
            session.connection.run_blocking(invocation.close())

        dispatcher = MainThreadDispatcher(session, flush_writes)
        dispatcher.route_nodes(self._graph, lambda: invocation.write_buffer.is_single_task)
        try:
            return dispatcher.run_graph(lambda: run_without_event_loop(invocation.run()))
        finally:
            flush_writes()

    async def run_async(self, session: Session) -> RunOutcome:
        """Like `run`, on the running event loop."""
        session.should_abandon_thread = _should_abandon_thread
        await replace_async_memory_saver(self._name, self._graph)
        invocation = self._start_invocation(AsyncGraphDriver(self._graph, session.connection), session)
        try:
            return await invocation.run()
        finally:
            await asyncio_support.run_async(session.connection, invocation.close())

    def find_incompatibility(self, session: Session) -> str | None:
        """Return why the graph cannot continue the run of `session`, or None. It only reads."""
        if self._needs_asyncio:
            return asyncio_support.run_cancellable(session, lambda: self.find_incompatibility_async(session))
        driver = GraphDriver(
            copy.copy(self._graph), session.connection
        )  # an `Invocation` replaces the graph's checkpointer
        return run_without_event_loop(Invocation(self._name, driver, session, self._context).find_incompatibility())

    async def find_incompatibility_async(self, session: Session) -> str | None:
        """Like `find_incompatibility`, on the running event loop."""
        await replace_async_memory_saver(self._name, self._graph)
        driver = AsyncGraphDriver(copy.copy(self._graph), session.connection)
        return await Invocation(self._name, driver, session, self._context).find_incompatibility()

    def _start_invocation(self, driver: GraphDriver, session: Session) -> Invocation:
        invocation = Invocation(self._name, driver, session, self._context)
        for store in self._memory_stores:
            persist_memory_store(self._name, store, invocation.write_buffer)
        return invocation


class GraphFactoryRunner(Runner):
    """Calls `factory` in each run's process, so that the graph can open its connections there."""

    def __init__(self, name: str, factory: Any, context: object) -> None:
        self._name = name
        self._factory = factory
        self._context = context

    def run(self, session: Session) -> RunOutcome:
        """Create the graph, and call `GraphRunner.run`."""
        return self._call_with_graph(session, GraphRunner.run, GraphRunner.run_async)

    def find_incompatibility(self, session: Session) -> str | None:
        """Create the graph, and call `GraphRunner.find_incompatibility`."""
        if session.start.state is None and session.start.key is None and not session.input:
            return None  # There is nothing to check, so the factory need not be called.
        return self._call_with_graph(session, GraphRunner.find_incompatibility, GraphRunner.find_incompatibility_async)

    def _call_with_graph(
        self,
        session: Session,
        method: Callable[[GraphRunner, Session], T],
        async_method: Callable[[GraphRunner, Session], Awaitable[T]],
    ) -> T:
        """Call the factory, then `method` on its graph, or `async_method` if the factory is asynchronous."""
        factory_result = call_cancellable(session, self._factory)

        async def call_with_async_graph() -> T:
            async with AsyncExitStack() as stack:
                graph = await (
                    factory_result if inspect.isawaitable(factory_result) else stack.enter_async_context(factory_result)
                )
                return await async_method(GraphRunner(self._name, graph, self._context), session)

        if inspect.isawaitable(factory_result) or isinstance(factory_result, AbstractAsyncContextManager):
            return asyncio_support.run_cancellable(session, call_with_async_graph)
        with ExitStack() as stack:
            graph = factory_result
            if isinstance(factory_result, AbstractContextManager):
                graph = call_cancellable(session, lambda: stack.enter_context(factory_result))
            return method(GraphRunner(self._name, graph, self._context), session)


def _is_factory(target: object) -> bool:
    if not callable(target) or isinstance(target, type):
        return False
    try:
        inspect.signature(target).bind()
    except (TypeError, ValueError):
        return False
    return True


def _should_abandon_thread(_: threading.Thread) -> bool:
    """After a cancellation, every thread that is still running belongs to the cancelled superstep."""
    return True
