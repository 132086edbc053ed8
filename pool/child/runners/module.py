"""The runner of a module: `start`, each `on_event` and `stop`, all on one thread unless an `on_event` hangs."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

from pool.child.connection import WaitCondition
from pool.child.excepthook import call_excepthook
from pool.child.run import AsyncRun, Run
from pool.child.runners.base import Runner, call_cancellable, make_failed_outcome
from pool.child.session import Session
from pool.config.signatures import is_async
from pool.core import codec
from pool.core.protocol import EventLoopEnded, NextEvents, Ready, StopHookEnded
from pool.core.specs import Event
from pool.errors import Drained

_HOOK_NAMES = ("start", "on_event", "stop")


class ModuleRunner(Runner):
    """Calls the hooks of one instance of `module_class`, for one run."""

    _session: Session

    def __init__(self, module_class: type) -> None:
        self._module = module_class()
        self._event_loop_ended = threading.Event()
        self._stop_hook_lock = threading.Lock()  # The thread that acquires it calls `stop`, and never releases it.
        self._stop_hook_thread = threading.Thread(target=self._stop_if_loop_hangs, name="drainpool-stop", daemon=True)
        self._background_loop = None
        if any(is_async(getattr(module_class, hook_name, None)) for hook_name in _HOOK_NAMES):
            from pool.child.asyncio_support import BackgroundLoop

            self._background_loop = BackgroundLoop()

    def run(self, session: Session) -> None:
        self._session = session
        session.raises_at_checkpoint = False  # `Drained` there would only cause the event to be delivered again.
        call_cancellable(session, partial(self._call_hook, session, "start"))
        session.connection.send_message(Ready(session.start.name))
        self._stop_hook_thread.start()
        try:
            call_cancellable(session, self._handle_events)
        except Drained:
            pass
        except Exception:
            if session.drain_state.get_drain_reason() is not None:  # No restart follows, so `stop` must run here.
                with suppress(Exception):
                    self._stop_after_loop()
            raise
        session.raise_if_failed()
        self._stop_after_loop()
        session.drain_state.raise_if_drained()

    def _handle_events(self) -> None:
        session, connection = self._session, self._session.connection
        while True:
            events = connection.run_blocking(session.send_request(NextEvents(session.start.name), is_drainable=True))
            for event_id, name, seq, source, status, reason, entry in events:
                session.drain_state.observe_drain()
                session.drain_state.raise_if_drained()
                value = entry and codec.decode_value(entry)
                event = Event(name, "entry" if source else "status", seq, source, value, status, reason)
                self._call_hook(session, "on_event", event, event_id=event_id)
            if session.handled_event_ids:
                connection.run_blocking(session.commit_fields())

    def _stop_after_loop(self) -> None:
        """Call `stop` once the services' phase begins. If `_stop_hook_thread` has called it, wait for that call."""
        session = self._session
        if self._stop_hook_lock.acquire(blocking=False):
            self._event_loop_ended.set()
            session.connection.send_message(EventLoopEnded(session.start.name))
            session.connection.wait_until(WaitCondition(lambda: session.drain_state.is_service_stopping))
            self._call_stop_hook()
        else:
            self._stop_hook_thread.join()

    def _stop_if_loop_hangs(self) -> None:
        """Call `stop` if the services' phase begins while the main thread is still in `on_event`."""
        session, connection = self._session, self._session.connection
        connection.wait_until(WaitCondition(lambda: session.drain_state.is_service_stopping))
        if connection.is_closed:  # Without a parent to time `on_event`, wait up to `budget` seconds here.
            self._event_loop_ended.wait(session.start.budget)
        if self._stop_hook_lock.acquire(blocking=False):
            try:
                self._call_stop_hook()
            except BaseException as error:
                call_excepthook(error)
                connection.send_message(StopHookEnded(session.start.name, make_failed_outcome(error).detail))
            else:
                connection.send_message(StopHookEnded(session.start.name, None))

    def _call_stop_hook(self) -> None:
        # A separate session, so that the pending writes of an unfinished `on_event` are not committed with its own.
        session = self._session.create_sibling()
        session.raises_at_checkpoint = session.raises_in_waits = False
        self._call_hook(session, "stop")

    def _call_hook(self, session: Session, hook_name: str, *arguments: Any, event_id: int | None = None) -> None:
        """Call the hook if the module has it, mark `event_id` as handled, and commit any pending writes."""
        hook: Any = getattr(self._module, hook_name, None)
        if self._background_loop and is_async(hook):
            self._background_loop.call_function(hook, AsyncRun(session), *arguments)
        elif hook:
            hook(Run(session), *arguments)
        session.raise_if_failed()
        with session.cancellation:
            if event_id is not None:
                session.handled_event_ids.append(event_id)
            if session.has_pending_writes:
                session.connection.run_blocking(session.commit_pending_writes())
