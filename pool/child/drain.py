"""A run's drain: whether it was requested, by the parent or from inside the process, and who has observed it."""

import threading
import time
from collections.abc import Callable

from pool.child.connection import ParentConnection
from pool.core.protocol import Drain, Start
from pool.core.statuses import PARENT_LOST_REASON
from pool.core.validation import make_drain_reason
from pool.errors import Drained, UsageError


class DrainState:
    """The drain of the run that `start` began. Safe from any thread and from a signal handler."""

    def __init__(self, connection: ParentConnection, start: Start) -> None:
        self.is_service_stopping = False  # The last phase of a stop has begun, in which servers and modules stop.
        self.refuses_commits = False  # The parent has released the run, and only leftover threads remain.
        self.fatal_error: UsageError | None = None  # fails the run however its function ends
        self.drain_observers: set[object] = set()  # the threads or asyncio tasks that have observed the drain
        # A lambda, because gevent may replace `threading.get_ident` later.
        self.get_caller_id: Callable[[], object] = lambda: threading.get_ident()
        self.on_step_interrupted: Callable[[], None] = lambda: None  # at the first observation, and at a cancellation
        self._connection = connection
        self._start = start
        self._message: Drain | None = None  # the parent's latest, with the reason of its first
        # The reason and `pause` of the first `request_drain`. It is a dict because `setdefault` is atomic.
        self._local_request: dict[None, tuple[str, bool]] = {}

    def on_drain(self, message: Drain) -> None:
        """Record the parent's `message`. A later one changes the deadline, but not the reason."""
        self._message = message if self._message is None else message._replace(reason=self._message.reason)
        if message.stops_service:
            self.is_service_stopping = True

    def on_parent_lost(self) -> None:
        """Begin a drain with the run's own budget, unless the parent had begun one."""
        if self._message is None:
            budget = self._start.budget
            deadline = None if budget is None else time.monotonic() + budget
            self._message = Drain(self._start.name, PARENT_LOST_REASON, deadline, stops_service=False)

    def request_service_stop(self) -> None:
        """Make a server or a module stop, when no parent can send the `Drain` that does so."""
        self.is_service_stopping = True
        self._connection.wake_waiters()

    def request_drain(self, reason: str, *, pause: bool) -> None:
        """Begin a drain for `reason`, unless one has begun. With `pause`, the run's next status is `paused`."""
        if self.get_drain_reason() is None:
            self._local_request.setdefault(None, (make_drain_reason(reason), pause))
            self._connection.wake_waiters()

    def get_drain_reason(self) -> str | None:
        """Return the drain's reason, or None. This neither reads the pipe nor counts as observing the drain."""
        if self._local_request:
            return self._local_request[None][0]
        return None if self._message is None else self._message.reason

    def observe_drain(self) -> str | None:
        """Read the pipe, and return the drain's reason or None. Once a drain is observed, a return is not `done`."""
        if (reason := self.get_drain_reason()) is None:
            self._connection.poll_messages()
            reason = self.get_drain_reason()
        if reason is not None:
            self._add_observer()
        return reason

    def raise_if_drained(self) -> None:
        """If a drain has begun, observe it and raise `Drained`. This does not read the pipe."""
        if (reason := self.get_drain_reason()) is not None:
            self._add_observer()
            raise Drained(reason or "shutdown")

    def get_time_left(self) -> float | None:
        """Return the seconds until the drain's deadline, or None if there is no drain or no deadline."""
        self._connection.poll_messages()
        message = self._message
        return None if message is None or message.deadline is None else max(message.deadline - time.monotonic(), 0.0)

    def should_pause(self) -> bool:
        """Return whether the run requested its own drain with `pause`, and the parent has not sent one since."""
        if not (self._local_request and self._local_request[None][1]):
            return False
        self._connection.poll_messages()
        return self._message is None

    def _add_observer(self) -> None:
        is_first = not self.drain_observers
        self.drain_observers.add(self.get_caller_id())
        if is_first:
            self.on_step_interrupted()


class RunControl:
    """`run.control`: reads and requests the drain of one attempt of a run.

    It is safe to use from any thread and from a signal handler. A drain cannot be withdrawn, and it keeps the reason
    of its first request. Once the run has seen a drain through any property here, a return counts as a drain and not
    as `done`.
    """

    def __init__(self, connection: ParentConnection, drain_state: DrainState) -> None:
        self._connection = connection
        self._drain_state = drain_state

    def request_drain(self, reason: str = "shutdown") -> None:
        """Drain this run: its next checkpoint or wait raises `Drained`.

        Unless the pool drains it too, the run becomes `paused` with `reason`, and waits for `resume`.
        """
        self._connection.poll_messages()
        self._drain_state.request_drain(str(reason), pause=True)

    @property
    def drain_reason(self) -> str | None:
        """The reason for the drain, such as "SIGTERM", or None if no drain has been requested."""
        return self._drain_state.observe_drain()

    @property
    def drain_requested(self) -> bool:
        """Whether a drain has been requested."""
        return self._drain_state.observe_drain() is not None

    @property
    def time_left(self) -> float | None:
        """The seconds until the drain's budget ends, or None if there is no drain or no budget."""
        if (seconds := self._drain_state.get_time_left()) is not None:
            self._drain_state.observe_drain()
        return seconds
