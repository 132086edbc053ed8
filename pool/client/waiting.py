"""A client's waits inside a run: a drain ends them, and the run's worker slot is free while they last."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from pool.core.protocol import WaitingForRun
from pool.core.roles import ROLES

if TYPE_CHECKING:
    from pool.child.session import Session

T = TypeVar("T")
_SHIELD_POLL_INTERVAL = 0.25  # seconds; nothing wakes a waiter when another thread leaves its shield
_active_waits_lock = threading.Lock()
_active_waits: set[object] = set()


def get_session() -> "Session | None":
    """Return the session of the run that this process executes, if any, without importing `pool.child`."""
    return getattr(sys.modules.get("pool.child.current"), "session", None)


def raise_if_drained() -> None:
    """In a run that is draining, raise `Drained`, and record the calling thread or task as an observer of the drain."""
    if (session := get_session()) and session.raises_in_waits:
        session.drain_state.observe_drain()
        session.drain_state.raise_if_drained()


def is_shielded() -> bool:
    """Return whether a `run.shield()` block is open. As for `cancel_after`, a block on any thread counts."""
    session = get_session()
    return session is not None and bool(session.cancellation.shielded_threads)


def call_until_drained(
    function: Callable[[], T], awaited_name: str | None = None, can_finish: Callable[[], bool] | None = None
) -> T:
    """Return the result of the blocking call `function()`. In a run, raise `Drained` as soon as a drain arrives.

    A child has no reader thread, so the calling thread waits on the pipe while another thread calls `function`. After
    `Drained`, the caller must close whatever `function` is blocked on.

    Inside `run.shield()`, a drain does not end the wait while `can_finish()` is true. The drain then stays unobserved,
    because a run that returns after observing one is resumed, and would repeat the shielded block.
    """
    if (session := get_session()) is None:
        return function()
    from concurrent.futures import Future

    from pool.child.connection import WaitCondition

    def is_draining() -> bool:
        return session.raises_in_waits and session.drain_state.get_drain_reason() is not None

    def raise_unless_deferred() -> None:
        session.connection.poll_messages()
        if is_draining() and not (can_finish and is_shielded() and can_finish()):
            raise_if_drained()

    raise_unless_deferred()
    future: Future[T] = Future()

    def call_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        session.connection.wake_waiters()

    threading.Thread(target=contextvars.copy_context().run, args=(call_function,), daemon=True).start()
    with _release_worker_slot(session, awaited_name):
        session.connection.wait_until(WaitCondition(lambda: future.done() or is_draining()))
        while not future.done():
            raise_unless_deferred()
            session.connection.wait_until(WaitCondition(future.done, time.monotonic() + _SHIELD_POLL_INTERVAL))
    raise_unless_deferred()  # also if `function` has ended: the pool's stop may be what ended it
    return future.result()


@contextmanager
def _release_worker_slot(session: "Session", awaited_name: str | None) -> Iterator[None]:
    """Notify the parent when a wait for `awaited_name` begins, and when the last of this process's waits ends."""
    token = object()

    def report_wait(name: str | None) -> None:
        if ROLES[session.start.kind].uses_worker:
            session.connection.send_message(WaitingForRun(session.start.name, bool(_active_waits), name))

    try:
        with session.cancellation, _active_waits_lock:
            _active_waits.add(token)
            report_wait(awaited_name)
        yield
    finally:
        with session.cancellation, _active_waits_lock:
            _active_waits.discard(token)
            if not _active_waits:
                report_wait(None)
