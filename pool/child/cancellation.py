"""The interruption of a run's step by `cancel_after`. It is delivered once, and deferred while any shield is open."""

import signal
import sys
import threading
from collections.abc import Callable
from threading import get_ident as get_os_thread_id  # bound before gevent can make it identify greenlets

from pool.errors import Drained
from pool.process.constants import CANCEL_SIGNAL


class Cancellation:
    """One run's cancellation. A `with` block on it is a shield, which defers the delivery until the block ends.

    A signal mask cannot do that: Python still runs the handler of a signal that another thread received.
    """

    def __init__(self) -> None:
        self.action: Callable[[], object] | None = None  # interrupts the step; None while nothing may be cancelled
        self.is_requested = False
        self.is_pending = False  # It is requested, and `action` has yet to be called.
        self.was_delivered = False
        self.shields: list[None] = []  # a counter that threads and signal handlers can share without a lock
        self.shielded_threads: list[threading.Thread] = []  # an item for each open `run.shield()` block
        self.refuses_shields = False  # The process is about to exit, and would not wait for a new block.
        self._main_thread_id = get_os_thread_id()

    def __enter__(self) -> None:
        self.shields.append(None)

    def __exit__(self, *_: object) -> None:
        self.shields.pop()
        if self.is_pending:
            self._deliver_if_pending()

    def set_action(self, action: Callable[[], object]) -> None:
        """Have `action` called on the main thread to deliver the cancellation, at once if it is pending."""
        self.action = action
        self._deliver_if_pending()

    def request_delivery(self) -> None:
        """Deliver the cancellation as soon as there is an `action` and no shield, unless it has been delivered."""
        self.is_requested = True
        self.is_pending = not self.was_delivered
        self._deliver_if_pending()

    def _deliver_if_pending(self) -> None:
        if self.shields or not self.is_pending or self.action is None:
            return
        if get_os_thread_id() != self._main_thread_id:
            signal.pthread_kill(self._main_thread_id, CANCEL_SIGNAL)
        elif (gevent := sys.modules.get("gevent")) and gevent.getcurrent().parent is not None:
            # Raised here, `Drained` would end this greenlet, or the hub, instead of the run's function.
            hub = gevent.get_hub()
            hub.loop.run_callback_threadsafe(self._deliver_from_hub, hub.parent.throw)
        else:
            self.is_pending = False
            self.action()

    def _deliver_from_hub(self, throw_into_main_greenlet: Callable[[BaseException], object]) -> None:
        if self.shields or not self.is_pending or self.action is None:
            return
        self.is_pending = False
        try:
            self.action()
        except Drained as drained:
            throw_into_main_greenlet(drained)
