"""An epoll loop for descriptors, timers, signals and callbacks from other threads.

asyncio spends several times as long on each descriptor, and a stop would pay that for every child.
"""

import heapq
import itertools
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], object]
_MAX_POLL_TIMEOUT = 86400.0  # epoll's timeout is a C int of milliseconds
_MIN_POLL_DELAY = 0.0002


class Timer:
    """The handle of a scheduled callback. `Timer()` is a placeholder that is already cancelled."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback

    def cancel(self) -> None:
        self.callback = None


class EventLoop:
    """Runs callbacks on one thread, and sleeps while none is due."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._fd_callbacks: dict[int, Callback] = {}
        self._closed_fds: set[int] = set()
        self._timers: list[tuple[float, int, Timer]] = []
        self._timer_purge_threshold = 64
        self._timer_sequence = itertools.count()
        self._pending_callbacks: dict[Callback, None] = {}
        self._threadsafe_callbacks: deque[Callback] = deque()
        self._wakeup_read_fd, self._wakeup_write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch_fd(self._wakeup_read_fd, self._run_threadsafe_callbacks)
        self.is_running = True
        self.received_signals: set[int] = set()  # also updated after the loop has stopped
        # Returns the seconds to let events accumulate before a poll. A signal, a timer or another thread ends the wait.
        self.get_poll_delay: Callable[[], float] = float

    def watch_fd(self, fd: int, callback: Callback, events: int = select.EPOLLIN) -> None:
        """Call `callback` whenever `fd` has one of the epoll `events`. This replaces any earlier watch of `fd`."""
        (self._epoll.modify if fd in self._fd_callbacks else self._epoll.register)(fd, events)
        self._fd_callbacks[fd] = callback

    def close_fd(self, fd: int) -> None:
        """Stop watching `fd` and close it."""
        if self._fd_callbacks.pop(fd, None):
            self._epoll.unregister(fd)
            self._closed_fds.add(fd)
        os.close(fd)

    def call_at(self, deadline: float, callback: Callback) -> Timer:
        """Call `callback` at `deadline`, a time on the monotonic clock."""
        if len(self._timers) > self._timer_purge_threshold:
            # Cancelled timers with far deadlines would otherwise accumulate, one for each run.
            self._timers = sorted(entry for entry in self._timers if entry[2].callback)
            self._timer_purge_threshold = 2 * len(self._timers) + 64
        timer = Timer(callback)
        heapq.heappush(self._timers, (deadline, next(self._timer_sequence), timer))
        return timer

    def call_later(self, seconds: float, callback: Callback) -> Timer:
        """Call `callback` after `seconds`."""
        return self.call_at(time.monotonic() + seconds, callback)

    def call_soon(self, callback: Callback) -> None:
        """Call `callback` before the next poll. Repeated requests result in one call, which lets it batch work."""
        self._pending_callbacks[callback] = None

    def call_soon_threadsafe(self, callback: Callback) -> None:
        """Queue `callback` and wake the loop. No other method is safe in another thread or a signal handler."""
        self._threadsafe_callbacks.append(callback)
        with suppress(BlockingIOError):
            os.write(self._wakeup_write_fd, b"\0")

    def add_signal_handler(self, signal_number: signal.Signals, callback: Callback) -> None:
        """Call `callback` from the loop each time `signal_number` is received."""

        def handle_signal(*_: object) -> None:
            self.received_signals.add(signal_number)
            self.call_soon_threadsafe(callback)

        signal.set_wakeup_fd(self._wakeup_write_fd, warn_on_full_buffer=False)
        signal.signal(signal_number, handle_signal)

    def run_until_stopped(self) -> None:
        """Dispatch events until `is_running` is false and no `call_soon` callback is pending."""
        while True:
            while self._pending_callbacks:
                callback = next(iter(self._pending_callbacks))
                del self._pending_callbacks[callback]
                callback()
            if not self.is_running:
                return
            if (delay := self.get_poll_delay()) > _MIN_POLL_DELAY:
                timeout = self._get_poll_timeout()
                select.select([self._wakeup_read_fd], [], [], delay if timeout < 0 else min(delay, timeout))
            ready_events = self._epoll.poll(self._get_poll_timeout())
            self._closed_fds.clear()
            for fd, _ in ready_events:
                if fd not in self._closed_fds:  # A reused descriptor number must not get the closed one's event.
                    self._fd_callbacks[fd]()
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                if timer_callback := heapq.heappop(self._timers)[2].callback:
                    timer_callback()

    def _get_poll_timeout(self) -> float:
        """Return the seconds until the next timer, or -1 if there is none."""
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        if not self._timers:
            return -1
        remaining = self._timers[0][0] - time.monotonic()
        # The kernel's timer slack is 0.1% of the timeout, so wake early and poll again for the remainder.
        return min(max(remaining * 0.998, 0), _MAX_POLL_TIMEOUT)

    def _run_threadsafe_callbacks(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._wakeup_read_fd, 4096)
        while self._threadsafe_callbacks:
            self._threadsafe_callbacks.popleft()()
