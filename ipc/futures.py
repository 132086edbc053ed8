"""Futures and coroutines for `EventLoop`, so that a sequence of waits can be written top to bottom.

Callbacks run synchronously, on the loop's thread. `concurrent.futures.Future` would take a lock for every commit and
swallow an exception in a callback, and `asyncio.Future` needs asyncio's loop.
"""

from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

from ipc.event_loop import EventLoop

T = TypeVar("T")
ErrorCallback = Callable[[Any], object]


class Future(Generic[T]):
    """A result or an error that becomes available later. Only the first one that is set takes effect."""

    __slots__ = ("_callbacks", "_error", "_result", "is_done")
    _result: T

    def __init__(self) -> None:
        self.is_done = False
        self._error: Exception | None = None
        self._callbacks: list[tuple[Callable[[T], object] | None, ErrorCallback | None]] = []

    @staticmethod
    def from_result(result: T) -> "Future[T]":
        """Return a future that has already completed with `result`."""
        future: Future[T] = Future()
        future.set_result(result)
        return future

    @staticmethod
    def from_error(error: Exception) -> "Future[Any]":
        """Return a future that has already failed with `error`."""
        future: Future[Any] = Future()
        future.set_error(error)
        return future

    def add_callbacks(
        self, on_result: Callable[[T], object] | None = None, on_error: ErrorCallback | None = None
    ) -> None:
        """Call `on_result` with the result or `on_error` with the error, at once if the future is done."""
        self._callbacks.append((on_result, on_error))
        if self.is_done:
            self._run_callbacks()

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the future is done, whether it has a result or an error."""
        self.add_callbacks(lambda _: callback(), lambda _: callback())

    def set_result(self, result: T) -> None:
        """Complete the future with `result`, unless it is done."""
        if not self.is_done:
            self._result, self.is_done = result, True
            self._run_callbacks()

    def set_error(self, error: Exception) -> None:
        """Fail the future with `error`, unless it is done."""
        if not self.is_done:
            self._error, self.is_done = error, True
            self._run_callbacks()

    def get_result(self) -> T:
        """Return the result of a future that is done, or raise its error."""
        if self._error is not None:
            raise self._error
        return self._result

    def __await__(self) -> Generator["Future[T]", None, T]:
        if not self.is_done:
            yield self
        return self.get_result()

    def _run_callbacks(self) -> None:
        callbacks, self._callbacks = self._callbacks, []
        for on_result, on_error in callbacks:
            if self._error is None:
                if on_result:
                    on_result(self._result)
            elif on_error:
                on_error(self._error)


class Task(Future[T]):
    """Runs a coroutine that awaits `Future`s, and completes with its result."""

    __slots__ = ("_coroutine", "_expected_errors", "_is_running", "is_cancelled")

    def __init__(self, coroutine: Coroutine[Any, None, T], expected_errors: tuple[type[Exception], ...] = ()) -> None:
        """Prepare `coroutine`. One of `expected_errors` fails the task; any other exception propagates."""
        super().__init__()
        self.is_cancelled = False
        self._coroutine = coroutine
        self._expected_errors = expected_errors
        self._is_running = False

    def start(self) -> "Task[T]":
        """Run the coroutine until it first waits, and return this task."""
        self._resume()
        return self

    def cancel(self) -> None:
        """Close the coroutine at the `await` where it is waiting, or at its next one. The task never completes."""
        self.is_cancelled = True
        if not self._is_running:
            self._coroutine.close()

    def _resume(self) -> None:
        if self.is_cancelled:
            return
        self._is_running = True
        try:
            try:
                awaited: Future[Any] = self._coroutine.send(None)
            finally:
                self._is_running = False
        except StopIteration as stop:
            if not self.is_cancelled:
                self.set_result(stop.value)
        except self._expected_errors as error:
            if not self.is_cancelled:
                self.set_error(error)
        else:
            if self.is_cancelled:
                self._coroutine.close()
            else:
                awaited.add_done_callback(self._resume)


class Condition:
    """Lets coroutines wait until a predicate holds. Its owner calls `notify_waiters` after each change."""

    def __init__(self) -> None:
        self.waiters: dict[Future[None], Callable[[], object]] = {}

    def wait_until(self, predicate: Callable[[], object]) -> Future[None]:
        """Return a future that completes once `predicate()` is true."""
        future: Future[None] = Future()
        if predicate():
            future.set_result(None)
        else:
            self.waiters[future] = predicate
        return future

    def notify_waiters(self) -> None:
        """Complete the future of each predicate that is now true."""
        for future, predicate in list(self.waiters.items()):
            if future in self.waiters and predicate():
                del self.waiters[future]
                future.set_result(None)


def wait_for_delay(loop: EventLoop, seconds: float) -> Future[None]:
    """Return a future that `loop` completes after `seconds`."""
    future: Future[None] = Future()
    loop.call_later(seconds, lambda: future.set_result(None))
    return future
