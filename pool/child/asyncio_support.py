"""Waits and cancellation under asyncio. It is imported only for an app that has an `async def`."""

import asyncio
import threading
import time
import traceback
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from pool.child.connection import ParentConnection, T, WaitCondition, WaitGenerator
from pool.child.session import Session
from pool.child.unawaited import await_with_checks

_BLOCKED_LOOP_TIMEOUT = 1.0
_loops_with_reader: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()  # These watch the pipe.
_own_loops: list[asyncio.AbstractEventLoop] = []  # those that this module created


async def run_async(connection: ParentConnection, generator: WaitGenerator[T]) -> T:
    """Await each condition that `generator` yields, and return its result."""
    deferred_error = None
    try:
        while True:
            condition = next(generator)
            while True:
                try:
                    await _wait_until(connection, condition)
                    break
                except asyncio.CancelledError as error:
                    if not condition.defers_cancellation:
                        raise
                    deferred_error = error  # The commit is applied either way, and the session must record that.
    except StopIteration as stop:
        if deferred_error:
            raise deferred_error from None
        result: T = stop.value
        return result
    finally:
        generator.close()


async def _wait_until(connection: ParentConnection, condition: WaitCondition) -> None:
    loop = asyncio.get_running_loop()
    if loop not in _loops_with_reader:
        _loops_with_reader.add(loop)
        loop.add_reader(connection.fd, _on_pipe_readable, connection, loop)
    wakeup_event = asyncio.Event()

    def wake_task() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(wakeup_event.set)

    connection.wake_callbacks.add(wake_task)
    try:
        while not condition.predicate():
            wakeup_event.clear()
            if condition.deadline is None:
                await wakeup_event.wait()
                continue
            timer = loop.call_later(condition.deadline - time.monotonic(), wakeup_event.set)
            try:
                await wakeup_event.wait()
            finally:
                timer.cancel()
            if time.monotonic() >= condition.deadline:
                return
    finally:
        connection.wake_callbacks.discard(wake_task)


def _on_pipe_readable(connection: ParentConnection, loop: asyncio.AbstractEventLoop) -> None:
    connection.poll_messages()
    if connection.is_closed:
        loop.remove_reader(connection.fd)


def run_cancellable(session: Session, function: Callable[[], Awaitable[T]]) -> T:
    """Await `function()` in a new event loop, and return its result. The cancellation of `session` cancels its task."""
    cancellation, drain_state = session.cancellation, session.drain_state
    scheduled_at: float | None = None  # when `cancel_task` was scheduled, until the loop runs it

    def schedule_cancellation(task: asyncio.Task[T]) -> None:
        nonlocal scheduled_at
        if scheduled_at is None:
            scheduled_at = time.monotonic()
            task.get_loop().call_soon_threadsafe(cancel_task, task)
        elif time.monotonic() - scheduled_at >= _BLOCKED_LOOP_TIMEOUT and (blocking_task := asyncio.current_task()):
            session.raise_cancellation(blocking_task)  # It is in a blocking call, which `Task.cancel` cannot end.

    def cancel_task(task: asyncio.Task[T]) -> None:
        nonlocal scheduled_at
        scheduled_at = None
        if cancellation.shields:  # A shield opened between the signal and this iteration of the loop.
            cancellation.is_pending = True
        elif not task.done() and not cancellation.was_delivered and session.try_mark_cancelled(task):
            task.cancel()

    async def await_function() -> T:
        task = asyncio.current_task()
        assert task is not None
        cancellation.set_action(partial(schedule_cancellation, task))
        try:
            return await function()
        except asyncio.CancelledError:
            if cancellation.was_delivered:
                drain_state.raise_if_drained()
            raise
        finally:
            cancellation.action = None

    drain_state.get_caller_id = _get_task_or_thread_id
    with asyncio.Runner() as runner:
        _own_loops.append(loop := runner.get_loop())
        try:
            return runner.run(await_function())
        finally:
            # `Runner` joins the default executor. Unless a drain lets its calls finish, leave that to `ThreadJoiner`.
            if cancellation.was_delivered or drain_state.get_drain_reason() is None:
                loop.set_default_executor(ThreadPoolExecutor())


def run_async_function(session: Session, function: Callable[[Any], Awaitable[T]], run: object) -> T:
    """Await the user's `function(run)` as `run_cancellable` does. An unawaited call to `run` fails the run."""
    return run_cancellable(session, partial(await_with_checks, function, run))


def extract_task_stacks() -> dict[str, traceback.StackSummary]:
    """Return the stack at which each task is suspended, by title. No thread's stack shows these."""
    stacks = {}
    for task in (task for loop in _own_loops for task in asyncio.all_tasks(loop)):
        frames = []
        awaitable: object = task.get_coro()
        while frame := getattr(awaitable, "cr_frame", None):
            frames.append((frame, frame.f_lineno))
            awaitable = getattr(awaitable, "cr_await", None)
        stacks[f"Task {task.get_name()}"] = traceback.StackSummary.extract(frames)
    return stacks


def _get_task_or_thread_id() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.get_ident()


class BackgroundLoop:
    """An event loop on its own thread, so that the tasks of an async module keep running between its events."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        _own_loops.append(self._loop)
        threading.Thread(target=self._loop.run_forever, name="drainpool-module", daemon=True).start()

    def call_function(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Await `function(*arguments)` in the loop, block until it ends, and raise its error if it has one."""

        async def capture_error() -> BaseException | None:
            try:
                await await_with_checks(function, *arguments)
            except BaseException as error:  # `SystemExit` would end the loop, and leave the caller blocked.
                return error
            return None

        future = asyncio.run_coroutine_threadsafe(capture_error(), self._loop)
        try:
            error = future.result()
        finally:
            future.cancel()
        if error:
            raise error
