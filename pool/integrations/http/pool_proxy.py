"""The HTTP thread's access to the pool, and the tracking of the responses that the pool's exit waits for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any

from ipc.futures import Future
from pool.client.async_client import AsyncClient
from pool.errors import STOPPING, Refused
from pool.parent.observer import PoolHandle, PoolSnapshot
from pool.parent.state import Phase
from pool.store.queries import get_host_name


class PoolProxy:
    """Wraps `pool` for request handlers. Call its methods on the HTTP thread's asyncio loop."""

    def __init__(self, pool: PoolHandle) -> None:
        self.pool = pool
        self._client: AsyncClient | None = None
        self._pending_calls: set[asyncio.Future[Any]] = set()
        self._exit_timeouts: set[asyncio.Timeout] = set()
        self._pending_response_count = 0
        self._response_count_changed = asyncio.Event()
        self._has_pool_loop_ended = False

    def get_read_client(self) -> AsyncClient:
        """Return a client for reading the store. Raises `Refused` until the pool has loaded."""
        snapshot = self.pool.take_snapshot()
        if snapshot.phase is Phase.LOADING or not snapshot.host_id:
            raise _build_refusal(snapshot)
        return self._get_client(snapshot)

    def get_write_client(self) -> AsyncClient:
        """Return a client for writing to the store. Raises `Refused` as `require_store` does."""
        return self._get_client(self.require_store())

    def require_store(self) -> PoolSnapshot:
        """Return a snapshot in which the pool can use the store, or raise `Refused`.

        Without the lock, the control socket and the store's runs belong to another pool.
        """
        snapshot = self.pool.take_snapshot()
        if not snapshot.can_use_store:
            raise _build_refusal(snapshot)
        return snapshot

    async def call_on_pool_loop(self, function: Callable[[], Future[Any]]) -> Any:
        """Call `function` on the pool's event loop, and return the result of its future."""
        if self._has_pool_loop_ended:
            raise Refused(STOPPING)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Any] = loop.create_future()
        self._pending_calls.add(future)
        self.pool.loop.call_soon_threadsafe(
            lambda: function().add_callbacks(
                lambda result: loop.call_soon_threadsafe(_set_result, future, result),
                lambda error: loop.call_soon_threadsafe(_set_error, future, error),
            )
        )
        try:
            return await future
        finally:
            self._pending_calls.discard(future)

    def track_response(self) -> AbstractContextManager[None]:
        """Make `finish_responses` wait for the `with` block."""
        return self._adjust_response_count(1)

    def suspend_tracking(self) -> AbstractContextManager[None]:
        """Exempt a block that waits for the HTTP client from the enclosing `track_response`."""
        return self._adjust_response_count(-1)

    def cancel_on_stop(self) -> AbstractAsyncContextManager[None]:
        """Like `cancel_on_exit`, for a block that follows a run.

        If the pool has the store to itself, the block is not cancelled: the stop ends it, after the run's last entries.
        """
        has_taken_store = self.pool.take_snapshot().phase not in (Phase.LOADING, Phase.STANDBY)
        return nullcontext() if has_taken_store and not self.pool.address.is_shared else self.cancel_on_exit()

    @asynccontextmanager
    async def cancel_on_exit(self) -> AsyncIterator[None]:
        """Cancel the `async with` block when the pool's event loop ends. Execution continues after the block."""
        timeout = asyncio.timeout(0 if self._has_pool_loop_ended else None)
        try:
            async with timeout:
                self._exit_timeouts.add(timeout)
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
        finally:
            self._exit_timeouts.discard(timeout)

    async def finish_responses(self) -> None:
        """End every wait for the pool, whose event loop has ended, and wait until the tracked responses are sent."""
        self._has_pool_loop_ended = True
        for future in self._pending_calls:
            _set_error(future, Refused(STOPPING))
        for timeout in self._exit_timeouts:
            timeout.reschedule(0)
        while self._pending_response_count:
            self._response_count_changed.clear()
            await self._response_count_changed.wait()

    @contextmanager
    def _adjust_response_count(self, delta: int) -> Iterator[None]:
        self._pending_response_count += delta
        self._response_count_changed.set()
        try:
            yield
        finally:
            self._pending_response_count -= delta
            self._response_count_changed.set()

    def _get_client(self, snapshot: PoolSnapshot) -> AsyncClient:
        if self._client is None:
            address = self.pool.address
            self._client = AsyncClient(address.dsn, host=get_host_name(snapshot.host_id) if address.is_shared else None)
        return self._client


def _build_refusal(snapshot: PoolSnapshot) -> Refused:
    if snapshot.stop_reason:
        return Refused(STOPPING)
    if snapshot.phase is Phase.STANDBY:
        return Refused("refused: this pool is a standby, and another holds the store")
    return Refused("refused: the pool is starting")


def _set_result(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


def _set_error(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
