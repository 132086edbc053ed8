"""The one writer. It commits all pending writes together, on a thread, so that a slow disk delays no drain."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

from ipc.event_loop import EventLoop, Timer
from ipc.futures import Future
from pool.core.protocol import AnyMessage
from pool.errors import DrainpoolError, StoreError
from pool.store.batch import BatchResult, Write, apply_batch
from pool.store.database import Database
from pool.store.transaction import Transaction

T = TypeVar("T")


class _Batch(NamedTuple):
    writes: list[Write]
    futures: list[Future[Any]]
    created_at: float


class StoreWriter:
    """Call its methods on the event loop, where its futures also complete."""

    def __init__(
        self,
        loop: EventLoop,
        on_commit: Callable[[BatchResult, float], None],
        on_failure: Callable[[StoreError], None],
    ) -> None:
        """`on_commit` gets each batch's result and its oldest write's latency; `on_failure` a failed batch's error."""
        self._loop = loop
        self._on_commit = on_commit
        self._on_failure = on_failure
        self._pending: _Batch | None = None
        self._urgent_count = 0  # the pending writes that may not be delayed
        self._delay_timer = Timer()
        self._in_flight: _Batch | None = None
        self._thread_queue: queue.SimpleQueue[_Batch] = queue.SimpleQueue()
        self._outage_error: StoreError | None = None

    @property
    def in_flight_count(self) -> int:
        """How many writes the thread is applying."""
        return len(self._in_flight.writes) if self._in_flight else 0

    @property
    def outstanding_count(self) -> int:
        """How many writes are in flight, or pending with no delay."""
        return self._urgent_count + self.in_flight_count

    def start_thread(self, connect: Callable[[], Database]) -> Future[None]:
        """Start the writer's thread, which first calls `connect`. The future completes when that has returned."""
        connected: Future[None] = Future()
        threading.Thread(target=self._run_thread, args=(connect, connected), name="writer", daemon=True).start()
        return connected

    @overload
    def submit_write(self, write: Callable[[Transaction], T], max_delay: float = ...) -> Future[T]: ...
    @overload
    def submit_write(self, write: AnyMessage, max_delay: float = ...) -> Future[Any]: ...
    def submit_write(self, write: Write, max_delay: float = 0) -> Future[Any]:
        """Queue `write`. Writes are applied, and their futures completed, in the order of these calls.

        It waits up to `max_delay` seconds for other writes to share its transaction.
        """
        if (batch := self._pending) is None:
            batch = self._pending = _Batch([], [], time.monotonic())
            if max_delay:
                self._delay_timer = self._loop.call_later(max_delay, self._mark_urgent)
        if not max_delay:
            self._mark_urgent()
        future: Future[Any] = Future()
        batch.writes.append(write)
        batch.futures.append(future)
        return future

    def flush_writes(self) -> Future[None]:
        """Return a future that completes once every write submitted so far is on disk."""
        return self.submit_write(lambda transaction: None)

    def fail_pending_writes(self, error: StoreError) -> None:
        """Fail the in-flight batch with `error`, and every later batch until the writer's thread returns."""
        if (batch := self._in_flight) and not self._outage_error:
            self._outage_error = error
            self._fail_batch(batch, error)
            self._loop.call_soon(self._dispatch_batch)

    def _mark_urgent(self) -> None:
        if not self._urgent_count:
            self._delay_timer.cancel()
            self._loop.call_soon(self._dispatch_batch)
        self._urgent_count += 1

    def _dispatch_batch(self) -> None:
        batch = self._pending
        if batch is None or not self._urgent_count or (self._in_flight and not self._outage_error):
            return
        self._pending, self._urgent_count = None, 0
        if self._outage_error:
            self._fail_batch(batch, self._outage_error)
        else:
            self._in_flight = batch
            self._thread_queue.put(batch)

    def _run_thread(self, connect: Callable[[], Database], connected: Future[None]) -> None:
        try:
            database = connect()
        except DrainpoolError as error:
            self._loop.call_soon_threadsafe(partial(connected.set_error, error))
            return
        self._loop.call_soon_threadsafe(partial(connected.set_result, None))
        while True:  # No variable here keeps a batch, which may be large, while the thread waits for the next.
            self._loop.call_soon_threadsafe(self._apply_batch(database, self._thread_queue.get()))

    def _apply_batch(self, database: Database, batch: _Batch) -> Callable[[], None]:
        """Apply `batch` on the writer's thread, and return the callback that completes it on the event loop."""
        try:
            return partial(self._on_batch_committed, batch, apply_batch(database, batch.writes))
        except StoreError as error:
            return partial(self._on_batch_failed, batch, error)
        except Exception as error:
            return partial(self._on_batch_failed, batch, StoreError(f"a write failed: {error!r}"))

    def _on_batch_committed(self, batch: _Batch, batch_result: BatchResult) -> None:
        self._end_flight()
        errors = batch_result.errors
        for index, future in enumerate(batch.futures):
            if index in errors:
                future.set_error(errors[index])
            else:
                future.set_result(batch_result.results[index])
        self._on_commit(batch_result, time.monotonic() - batch.created_at)

    def _on_batch_failed(self, batch: _Batch, error: StoreError) -> None:
        self._end_flight()
        self._fail_batch(batch, error)

    def _end_flight(self) -> None:
        self._in_flight = self._outage_error = None
        self._loop.call_soon(self._dispatch_batch)

    def _fail_batch(self, batch: _Batch, error: StoreError) -> None:
        self._on_failure(error)
        for future in batch.futures:
            future.set_error(error)
