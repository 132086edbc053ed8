"""Lets an asyncio task cancel the blocking client call that a thread makes for it."""

import threading
from collections.abc import Callable
from contextvars import ContextVar


class CancellationToken:
    """A blocking call registers callbacks that unblock it; `cancel` runs them from another thread."""

    def __init__(self) -> None:
        self.cancelled_event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Run `callback` at `cancel`, or at once if the token is already cancelled. It may run more than once."""
        self._callbacks.append(callback)
        if self.cancelled_event.is_set():
            callback()

    def cancel(self) -> None:
        """Set `cancelled_event` and run the callbacks."""
        self.cancelled_event.set()
        for callback in self._callbacks:
            callback()


current_token: ContextVar[CancellationToken | None] = ContextVar("cancellation_token", default=None)


def call_on_cancellation(callback: Callable[[], object]) -> None:
    """Register `callback` with the current call's token, if the call has one."""
    if token := current_token.get():
        token.add_callback(callback)
