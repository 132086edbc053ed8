"""A child's end of its pipe to the parent.

There is no reader thread, because one would slow every child's start and exit. A thread that waits also reads the pipe,
and after each read it wakes the other waiters so that they test their conditions again.
"""

import itertools
import os
import select
import threading
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, TypeVar

from ipc.frames import FrameParser
from ipc.reading import read_available
from pool.core.protocol import AnyMessage, Drain, Failure, Reply, SetTags, Start, decode_message, encode_message
from pool.errors import UsageError

T = TypeVar("T")
_MAX_POLL_TIMEOUT = 86400.0


class WaitCondition(NamedTuple):
    """A wait that ends once `predicate()` is true, or at `deadline` on the monotonic clock."""

    predicate: Callable[[], object]
    deadline: float | None = None
    defers_cancellation: bool = False  # asyncio's `CancelledError` is raised only after the wait


# A call that waits is written once, as a generator of its waits. `ParentConnection.run_blocking` blocks on each of
# them, and `asyncio_support.run_async` awaits each.
WaitGenerator = Generator[WaitCondition, None, T]


class DrainListener(Protocol):
    """What a connection reports to each run in its process."""

    def on_drain(self, message: Drain) -> None: ...
    def on_parent_lost(self) -> None: ...


class _ThreadWaiter:
    """The poll object on which one thread blocks. It watches the pipe, and an eventfd that other threads write to."""

    def __init__(self, pipe_fd: int) -> None:
        self.wakeup_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.poller = select.poll()
        self.poller.register(pipe_fd, select.POLLIN)
        self.poller.register(self.wakeup_fd, select.POLLIN)

    def wake_thread(self) -> None:
        os.eventfd_write(self.wakeup_fd, 1)

    def __del__(self) -> None:
        os.close(self.wakeup_fd)


class ParentConnection:
    """Matches responses to requests, and routes each `Drain` to the run that it names. Safe from any thread."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.tags = SetTags(0, 0)
        self.is_closed = False
        self.is_user_fork = False  # This process is a fork of the child, made by user code.
        # Called during the read, so that the run exists for a `Drain` that arrives together with its `Start`.
        self.on_start: Callable[[Start], DrainListener] | None = None
        self.on_closed: Callable[[], object] = lambda: None
        # Entered around each read and write, to keep a signal handler from raising in the middle of a frame.
        self.signal_guard: AbstractContextManager[None] = nullcontext()
        self.wake_callbacks: set[Callable[[], object]] = set()
        self._runs: dict[str, DrainListener] = {}  # by name
        self._store_dsn = ""  # where requests go once the parent is gone
        self._parser = FrameParser()
        self._request_numbers = itertools.count(1)
        self._pending_requests: dict[int, AnyMessage] = {}  # by request number
        self._responses: dict[int, Reply | Failure] = {}  # by request number
        self._is_reading = False
        self.create_locks()

    def create_locks(self) -> None:
        """Create the locks. Call it again after gevent has patched `threading`, or a wait blocks every greenlet."""
        self._read_lock = threading.RLock()
        self._write_lock = threading.Lock()
        self._thread_local = threading.local()

    def send_message(self, *messages: AnyMessage) -> None:
        """Send `messages`, which have no response, in one write."""
        self._check_not_user_fork()
        with self.signal_guard, self._write_lock:
            self._write_all(b"".join(map(encode_message, messages)))

    def send_request(self, request: AnyMessage | Callable[[int], AnyMessage]) -> int:
        """Send `request`, and return its number for `has_response` and `pop_response`.

        A callable `request` builds the message from that number under the write lock, so numbers are sent in order.
        """
        self._check_not_user_fork()
        with self.signal_guard, self._write_lock:
            request_number = next(self._request_numbers)
            if not isinstance(request, tuple):
                request = request(request_number)
            frame = encode_message(request, request_number)
            self._pending_requests[request_number] = request
            self._write_all(frame)
        return request_number

    def has_response(self, request_number: int) -> bool:
        """Return whether `request_number` has its response. Without a parent, first apply the requests directly."""
        if self.is_closed and request_number not in self._responses:
            from pool.child.direct_writer import apply_pending_requests

            with self.signal_guard, self._write_lock:
                self._responses.update(apply_pending_requests(self._store_dsn, self._pending_requests))
        return request_number in self._responses

    def pop_response(self, request_number: int) -> Reply | Failure | None:
        """Return the response to `request_number`. If it has not arrived, return None and discard it when it does."""
        self._pending_requests.pop(request_number, None)
        return self._responses.pop(request_number, None)

    def poll_messages(self, own_callback: object = None) -> None:
        """Handle the messages that have arrived, without blocking, and wake all waiters except `own_callback`."""
        self._check_not_user_fork()
        with self.signal_guard, self._read_lock:
            if self.is_closed or self._is_reading:  # `_is_reading` means that a signal handler has re-entered.
                return
            self._is_reading = True
            try:
                has_read = self._read_messages()
            finally:
                self._is_reading = False
            if has_read:
                self.wake_waiters(own_callback)

    def wake_waiters(self, excluded_callback: object = None) -> None:
        """Make each waiting thread and task test its condition again, except the one with `excluded_callback`."""
        for callback in tuple(self.wake_callbacks):
            if callback != excluded_callback:
                callback()

    def run_blocking(self, generator: WaitGenerator[T]) -> T:
        """Block on each condition that `generator` yields, and return its result."""
        try:
            while True:
                self.wait_until(next(generator))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            generator.close()

    def wait_until(self, condition: WaitCondition) -> None:
        """Handle incoming messages until `condition` is met or its deadline passes."""
        self._check_not_user_fork()
        if (waiter := getattr(self._thread_local, "waiter", None)) is None:
            waiter = self._thread_local.waiter = _ThreadWaiter(self.fd)
        wake_thread = waiter.wake_thread
        self.wake_callbacks.add(wake_thread)
        try:
            while not condition.predicate():
                timeout = _MAX_POLL_TIMEOUT if condition.deadline is None else condition.deadline - time.monotonic()
                if timeout <= 0:
                    return
                for fd, _ in waiter.poller.poll(min(timeout, _MAX_POLL_TIMEOUT) * 1000):
                    if fd == waiter.wakeup_fd:
                        os.eventfd_read(fd)
                    elif self.is_closed:
                        waiter.poller.unregister(fd)
                    else:
                        self.poll_messages(wake_thread)
        finally:
            self.wake_callbacks.discard(wake_thread)

    def _check_not_user_fork(self) -> None:
        if self.is_user_fork:
            raise UsageError("`run` works only in the stream's own process, not in a fork of it; pass results back")

    def _read_messages(self) -> bool:
        """Read the pipe once, and return whether there was data or the end of the file."""
        if (data := read_available(self.fd)) is None:
            return False
        if not data:
            for run in self._runs.values():
                run.on_parent_lost()
            self.is_closed = True
            self.on_closed()
        for message_id, request_number, body in self._parser.feed_data(data):
            message = decode_message(message_id, body)
            if request_number:
                if self._pending_requests.pop(request_number, None):
                    self._responses[request_number] = message
            elif isinstance(message, Drain):
                self._runs[message.name].on_drain(message)
            elif isinstance(message, SetTags):
                self.tags = message
            else:
                assert self.on_start is not None, f"unexpected {type(message).__name__} message before any wait for it"
                self._store_dsn = message.store
                self._runs[message.name] = self.on_start(message)
        return True

    def _write_all(self, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten and not self.is_closed:
            try:
                unwritten = unwritten[os.write(self.fd, unwritten) :]
            except BlockingIOError:
                poller = select.poll()
                poller.register(self.fd, select.POLLOUT)
                poller.poll()
            except ConnectionError:
                return  # The next read finds that the parent is gone.
