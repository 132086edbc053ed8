"""`AsyncClient` and `AsyncPool`: each call runs on its own thread, so that long waits cannot exhaust an executor."""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from pool.client.cancellation import CancellationToken, current_token
from pool.client.client import Client
from pool.client.embedded import Pool
from pool.client.return_types import HistoryLine
from pool.client.waiting import raise_if_drained
from pool.errors import Drained

P = ParamSpec("P")
T = TypeVar("T")
_END_OF_ITERATION: Any = object()
# Cancelling one of these ends only the `await`: a program that is being cancelled must still stop its pool.
_UNCANCELLABLE_METHODS = ("stop", "kill", "send", "close")


async def _call_in_thread(function: Callable[[], T], token: CancellationToken | None) -> T:
    """Return the result of `function()`, called on a new thread.

    Cancelling the task cancels `token`. That disconnects from the pool, which ends the thread's wait and any `call`.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def complete_future(set_outcome: Callable[[], None]) -> None:
        if not future.done():
            set_outcome()

    def call_function() -> None:
        current_token.set(token)
        try:
            set_outcome = partial(future.set_result, function())
        except BaseException as error:
            set_outcome = partial(future.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(complete_future, set_outcome)

    threading.Thread(target=contextvars.copy_context().run, args=(call_function,), daemon=True).start()
    try:
        return await future
    except Drained:
        # Only the thread has observed the drain. Unless this task does too, `cancel_after` cancels its cleanup.
        raise_if_drained()
        raise
    except asyncio.CancelledError:
        if token:
            token.cancel()
        raise


def _make_async(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Return a coroutine method with the name, signature and docstring of the blocking `method`."""

    @wraps(method)
    async def call_method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound_method: Callable[P, T] = getattr(self._sync_client, method.__name__)  # `Pool` may override `method`.
        token = None if method.__name__ in _UNCANCELLABLE_METHODS else CancellationToken()
        return await _call_in_thread(lambda: bound_method(*args, **kwargs), token)

    return call_method


class AsyncClient:
    """The asyncio form of `Client`, with the same `store` and `host`. Use it in `async with`, or await `close`.

    Cancelling a method ends its wait, and cancelling `call` also cancels its run. A cancelled `send`, `stop`, `kill` or
    `close` still completes in the background.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, *, host: str | None = None) -> None:
        self._sync_client = Client(store, host=host)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    call = _make_async(Client.call)
    cancel = _make_async(Client.cancel)
    close = _make_async(Client.close)
    describe = _make_async(Client.describe)
    drain = _make_async(Client.drain)
    history = _make_async(Client.history)
    kick = _make_async(Client.kick)
    kill = _make_async(Client.kill)
    op = _make_async(Client.op)
    prune = _make_async(Client.prune)
    reload = _make_async(Client.reload)
    report = _make_async(Client.report)
    restart = _make_async(Client.restart)
    result = _make_async(Client.result)
    resume = _make_async(Client.resume)
    send = _make_async(Client.send)
    state = _make_async(Client.state)
    status = _make_async(Client.status)
    stop = _make_async(Client.stop)
    submit = _make_async(Client.submit)
    submit_many = _make_async(Client.submit_many)

    async def watch(self, name: str, *, after: int = 0) -> AsyncIterator[HistoryLine]:
        """Yield the lines of `history(name, after=after)`, then new entries and progress, as `Client.watch` does."""
        async with aclosing(self.watch_batches(name, after=after)) as batches:
            async for batch in batches:
                for line in batch:
                    yield line

    async def watch_batches(self, name: str, *, after: int = 0) -> AsyncGenerator[list[HistoryLine], None]:
        """Yield the lines of `watch(name, after=after)` in batches, as `Client.watch_batches` does."""
        batches = self._sync_client.watch_batches(name, after=after)
        token = CancellationToken()
        try:
            while (
                batch := await _call_in_thread(partial(next, batches, _END_OF_ITERATION), token)
            ) is not _END_OF_ITERATION:
                yield batch
        finally:
            token.cancel()


class AsyncPool(AsyncClient):
    """The asyncio form of `Pool`, with the same arguments. An `async with` block awaits `start` and `stop`."""

    _sync_client: Pool

    def __init__(
        self, target: str | os.PathLike[str], store: str | os.PathLike[str] | None = None, **options: Any
    ) -> None:
        self._sync_client = Pool(target, store, **options)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.stop()
        finally:
            await self.close()

    @property
    def pid(self) -> int | None:
        """The pid of the pool's parent process, or None if it is not running."""
        return self._sync_client.pid

    start = _make_async(Pool.start)
    stop = _make_async(Pool.stop)
