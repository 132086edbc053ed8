"""Waiting for a run to change."""

from collections.abc import Callable, Iterable
from typing import Any

from ipc.event_loop import EventLoop
from ipc.futures import Future
from pool.core.protocol import AnyMessage, Progress
from pool.parent.coalesced_request import CoalescedRequest
from pool.parent.store_writer import StoreWriter
from pool.store.transaction import strip_zero_index

Listener = Callable[[Progress | None], object]


class Topic:
    """Listeners, by the name of the run that they follow."""

    def __init__(self) -> None:
        self.listeners: dict[str, dict[Listener, None]] = {}

    def add_listener(self, name: str, listener: Listener) -> None:
        self.listeners.setdefault(name, {})[listener] = None

    def remove_listener(self, name: str, listener: Listener) -> None:
        if listeners := self.listeners.get(name):
            listeners.pop(listener, None)
            if not listeners:
                del self.listeners[name]

    def notify_listeners(self, names: Iterable[str], progress: Progress | None = None) -> None:
        """Call the listeners of `names` with `progress`, or with None for a change in the store."""
        for name in self.listeners.keys() & names:
            for listener in list(self.listeners.get(name, ())):
                listener(progress)


class Subscriptions:
    """The pool's two topics."""

    def __init__(self) -> None:
        self.changes = Topic()  # a run's status, messages or holder
        self.output = Topic()  # its new entries, and its progress


class LongPollRequest:
    """A request whose result is None until it can be met. It is repeated whenever a run changes."""

    def __init__(self, loop: EventLoop, writer: StoreWriter, changes: Topic, name: str, request: AnyMessage) -> None:
        """Submit `request` now, and again after each notice on `changes` for the run `name`."""
        self.response: Future[Any] = Future()
        self._writer = writer
        self._changes = changes
        self._request = request
        self._names = {name, strip_zero_index(name)}  # notices for `worker-0` come under `worker`
        self._is_cancelled = False
        self._poll = CoalescedRequest(loop, self._submit_request, self._on_result, self._on_error)
        for watched_name in self._names:
            changes.add_listener(watched_name, self._on_change)
        self._poll.send_request()

    def cancel(self) -> None:
        """Stop repeating the request. `response` does not complete after this."""
        self._is_cancelled = True
        for name in self._names:
            self._changes.remove_listener(name, self._on_change)

    def _on_change(self, _: object) -> None:
        self._poll.send_request()

    def _submit_request(self) -> Future[Any] | None:
        return None if self._is_cancelled else self._writer.submit_write(self._request)

    def _on_result(self, result: object) -> None:
        if result is not None and not self._is_cancelled:
            self.cancel()
            self.response.set_result(result)

    def _on_error(self, error: Exception) -> None:
        if not self._is_cancelled:
            self.cancel()
            self.response.set_error(error)
