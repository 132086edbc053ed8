"""A store request that is repeated after each change, with at most one in flight."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ipc.event_loop import EventLoop
from ipc.futures import ErrorCallback, Future

T = TypeVar("T")


class CoalescedRequest(Generic[T]):
    """Calls to `send_request` while one is in flight are merged into a single repetition after it."""

    def __init__(
        self,
        loop: EventLoop,
        submit_request: Callable[[], Future[T] | None],
        on_result: Callable[[T], object],
        on_error: ErrorCallback | None = None,
    ) -> None:
        """`submit_request` builds and submits the request, or returns None to skip it."""
        self.in_flight: Future[T] | None = None
        self._loop = loop
        self._submit_request = submit_request
        self._on_result = on_result
        self._on_error = on_error
        self._is_stale = False

    def send_request(self) -> None:
        """Submit the request now, or once the one in flight has completed."""
        self._is_stale = self.in_flight is not None
        if not self._is_stale and (future := self._submit_request()):
            self.in_flight = future
            future.add_done_callback(self._end_flight)
            future.add_callbacks(self._on_result, self._on_error)

    def _end_flight(self) -> None:
        self.in_flight = None
        if self._is_stale:
            self._loop.call_soon(self.send_request)
