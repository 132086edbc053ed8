"""Runs a sync graph with its loop on a helper thread, and each superstep's only node on the main thread.

`invoke` runs such a node on the calling thread, where `signal.signal` and thread-bound connections work. `stream` with
live output never does, and on the main thread it would delay a cancellation until its worker threads return.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from pool.adapters.langgraph.driver import Graph
from pool.adapters.langgraph.forced_exit import exit_as_cancelled
from pool.child.runners.base import call_cancellable
from pool.child.session import Session
from pool.process.constants import CANCEL_SIGNAL

T = TypeVar("T")

_SIGNAL_POLL_INTERVAL = 0.1
_SIGNAL_RESEND_INTERVAL = 0.002
_CLEANUP_TIMEOUT = 1.0  # seconds for a cancelled node's `finally` blocks, or for its C call to return
_FORCED_EXIT_DELAY = 0.2  # seconds after `_CLEANUP_TIMEOUT` in which a repeated `Drained` may still unwind the node


class _CallOutcome(NamedTuple):
    result: Any
    error: BaseException | None


class MainThreadDispatcher:
    """Passes node calls from the graph's threads to the main thread, and ends a node there that is cancelled.

    It calls `flush_writes` before it exits the process from under a node that does not unwind.
    """

    def __init__(self, session: Session, flush_writes: Callable[[], None]) -> None:
        self._session = session
        self._cancellation = session.cancellation
        self._flush_writes = flush_writes
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None reports that the graph returned
        self._replies: SimpleQueue[_CallOutcome | None] = SimpleQueue()  # None reports a cancellation
        self._dispatch_lock = threading.Lock()  # held while a node has the main thread
        self._exit_lock = threading.Lock()  # keeps the main thread from starting a second exit
        self._is_in_node = False
        self._main_thread_id = threading.get_ident()
        # A C call keeps Python's signal handler from running, but the wakeup fd gets the signal's number at once.
        self._signal_reader, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def route_nodes(self, graph: Graph, is_single_task: Callable[[], bool]) -> None:
        """Make each node of `graph` run on the main thread whenever `is_single_task()` is true."""
        if graph.stream_eager:  # `invoke` runs an `@entrypoint` on a worker thread too.
            return
        for node in graph.nodes.values():
            if (runnable := node.node) is not None:
                vars(node)["node"] = _RoutedRunnable(runnable, partial(self._call_node, is_single_task))

    def run_graph(self, function: Callable[[], T]) -> T:
        """Call `function` on a helper thread, and run the nodes that it routes here until it returns."""
        outcomes: list[_CallOutcome] = []

        def run_function() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, {CANCEL_SIGNAL})  # Only delivery to the main thread wakes it.
            outcomes.append(_capture_outcome(function))
            self._calls.put(None)

        thread = threading.Thread(target=copy_context().run, args=[run_function], name="drainpool-graph")
        thread.start()
        call_cancellable(self._session, self._serve_calls)
        thread.join()
        result: T = _unwrap_outcome(outcomes[0])
        return result

    # On the main thread

    def _serve_calls(self) -> None:
        self._cancellation.set_action(partial(self._deliver_cancellation, self._cancellation.action))
        while call := self._calls.get():
            call()

    def _run_node(self, function: Callable[[], Any]) -> None:
        # Set for each node, since an event loop in an earlier node may have reset it. The app's own takes precedence.
        previous_fd = signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
        if previous_fd not in (-1, self._signal_writer):
            signal.set_wakeup_fd(previous_fd)
        try:
            self._is_in_node = True
            outcome = _capture_outcome(function)
        finally:
            self._is_in_node = False
        if self._session.connection.is_user_fork:  # The node forked, and this copy has no helper thread to reply to.
            raise outcome.error or SystemExit(0)
        with self._exit_lock:
            if self._cancellation.was_delivered:  # A node that caught `Drained` and returned is still incomplete.
                self._session.drain_state.raise_if_drained()
        self._replies.put(outcome)

    def _deliver_cancellation(self, action: Any) -> None:
        try:
            action()
        finally:
            if self._is_in_node and self._cancellation.was_delivered:
                signal.signal(CANCEL_SIGNAL, partial(self._raise_drained_again, time.monotonic() + _CLEANUP_TIMEOUT))
                self._replies.put(None)

    def _raise_drained_again(self, deadline: float, _: int, frame: FrameType | None) -> None:
        """Interrupt the node after `deadline`, or at once if its subgraph or executor joins an abandoned thread."""
        is_waiting_for_thread = frame is not None and frame.f_code.co_filename == threading.__file__
        is_due = is_waiting_for_thread or time.monotonic() > deadline
        if self._is_in_node and is_due and not self._cancellation.shields:
            self._session.drain_state.raise_if_drained()

    # On the graph's threads

    def _call_node(self, is_single_task: Callable[[], bool], function: Callable[[], Any]) -> Any:
        if not (is_single_task() and self._dispatch_lock.acquire(blocking=False)):
            return function()
        self._calls.put(partial(self._run_node, partial(copy_context().run, function)))
        while (outcome := self._wait_for_reply()) is None:
            self._resend_cancel_signal()
            threading.Event().wait()  # LangGraph must not record the node as finished; the exit abandons this thread.
        self._dispatch_lock.release()
        return _unwrap_outcome(outcome)

    def _wait_for_reply(self) -> _CallOutcome | None:
        """Return the node's outcome, or None once it is cancelled. Exit if a C call blocks the cancellation."""
        is_signalled, deadline = False, 0.0
        while True:
            with suppress(Empty):
                return self._replies.get(timeout=_SIGNAL_POLL_INTERVAL)
            if not is_signalled or self._cancellation.shields:
                deadline = time.monotonic() + _CLEANUP_TIMEOUT
            with suppress(BlockingIOError):
                is_signalled |= CANCEL_SIGNAL in os.read(self._signal_reader, 65536)
            if time.monotonic() > deadline:
                self._force_exit()

    def _resend_cancel_signal(self) -> None:
        """Signal the main thread until the node has unwound. Exit if it keeps catching `Drained`."""
        deadline = time.monotonic() + _CLEANUP_TIMEOUT + _FORCED_EXIT_DELAY
        while self._is_in_node:
            time.sleep(_SIGNAL_RESEND_INTERVAL)
            signal.pthread_kill(threading.main_thread().ident or 0, CANCEL_SIGNAL)
            if time.monotonic() > deadline:
                self._force_exit()

    def _force_exit(self) -> None:
        """Exit the process, unless the node has returned, is exempt from cancellation, or a shield is open."""
        with self._exit_lock:
            if not self._is_in_node or self._cancellation.shields:
                return
            if self._cancellation.was_delivered or self._session.try_mark_cancelled(self._main_thread_id):
                self._cancellation.refuses_shields = True
                if not self._cancellation.shielded_threads:  # A `run.shield()` block may have opened meanwhile.
                    exit_as_cancelled(self._session, self._flush_writes)


class _RoutedRunnable:
    """A proxy for a node's runnable that passes each `invoke` through `route`."""

    def __init__(self, runnable: Any, route: Callable[[Callable[[], Any]], Any]) -> None:
        self._runnable = runnable
        self._route = route

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, *arguments: Any, **options: Any) -> Any:
        return self._route(partial(self._runnable.invoke, *arguments, **options))


def _capture_outcome(function: Callable[[], Any]) -> _CallOutcome:
    try:
        return _CallOutcome(function(), None)
    except BaseException as error:
        return _CallOutcome(None, error)


def _unwrap_outcome(outcome: _CallOutcome) -> Any:
    if outcome.error is not None:
        raise outcome.error
    return outcome.result
