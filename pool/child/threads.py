"""Waiting for the threads that a run has started, and abandoning those that a cancellation leaves blocked."""

import sys
import threading
import time
from functools import partial

from pool.child import executors
from pool.child.session import Session
from pool.core.protocol import ThreadsRemain

_GRACE_SECONDS = 2.0  # for threads to end by themselves, once the run's function has
_FIRST_POLL_INTERVAL = 0.002
_MAX_POLL_INTERVAL = 0.1


class ThreadJoiner:
    """Decides which threads the run of `session` waits for, in executors' joins and at its end."""

    def __init__(self, session: Session) -> None:
        self.has_abandoned_threads = False
        self._session = session
        self._cancellation = session.cancellation
        self._import_threads: set[threading.Thread] = set()
        self._step_workers: set[threading.Thread] = set()  # executor threads that a cancellation abandons at once
        self._grace_deadline: float | None = None  # set when the exit begins

    def exclude_import_threads(self) -> None:
        """Do not wait for the threads that exist now, except for idle executor threads, which will serve the run."""
        self._import_threads = {
            thread for thread in threading.enumerate() if not executors.is_idle_executor_thread(thread)
        }

    def mark_step_workers(self) -> None:
        """Let a cancellation abandon the executor threads that exist now. Later ones belong to the step's clean-up."""
        self._step_workers.update(self._override_executor_joins())

    def join_all(self) -> None:
        """Wait for non-daemon threads, and for any thread inside `shield()`."""
        self._grace_deadline = time.monotonic() + _GRACE_SECONDS
        if threading.active_count() > 1 or threading._threading_atexits:  # type: ignore[attr-defined]
            self._override_executor_joins()
            _start_threading_shutdown()
            while threads := [thread for thread in self._list_run_threads() if not self._is_abandoned(thread)]:
                self._wait_for_thread(threads[0])
            self._cancellation.refuses_shields = True
            while any(
                thread is not threading.current_thread() for thread in tuple(self._cancellation.shielded_threads)
            ):
                time.sleep(_FIRST_POLL_INTERVAL * 5)
        if self._cancellation.was_delivered or self.has_abandoned_threads:
            executors.terminate_worker_processes()

    def _override_executor_joins(self) -> list[threading.Thread]:
        """`Executor.shutdown` and the executors' exit hooks both block in the `join` of these threads."""
        threads = list(filter(executors.is_executor_thread, threading.enumerate()))
        for thread in threads:
            thread.join = partial(self._join_executor_thread, thread)  # type: ignore[method-assign]
        return threads

    def _join_executor_thread(self, thread: threading.Thread, timeout: float | None = None) -> None:
        if timeout is not None:
            type(thread).join(thread, timeout)
        elif not self._wait_for_thread(thread):
            caller = threading.current_thread()
            is_exiting = self._grace_deadline is not None and caller is threading.main_thread()
            if not is_exiting and not executors.is_asyncio_shutdown_thread(caller):
                # The code after `with executor:` must not continue as if the submitted calls had finished.
                self._session.connection.poll_messages()
                self._session.drain_state.request_drain("shutdown", pause=False)
                self._session.drain_state.raise_if_drained()

    def _wait_for_thread(self, thread: threading.Thread) -> bool:
        """Return True once `thread` has ended, or False once it is abandoned."""
        interval = _FIRST_POLL_INTERVAL  # Nothing can interrupt a join, but this one does return as `thread` ends.
        while thread.is_alive():
            if self._is_abandoned(thread):
                return False
            if self._is_grace_over():
                self._report_remaining_threads()
            type(thread).join(thread, interval)
            interval = min(interval * 2, _MAX_POLL_INTERVAL)
        return True

    def _is_abandoned(self, thread: threading.Thread) -> bool:
        if self._grace_deadline is not None and thread in self._import_threads:
            return True
        is_cancelled = self._is_cancelled(thread)
        self.has_abandoned_threads |= is_cancelled
        return is_cancelled

    def _is_cancelled(self, thread: threading.Thread) -> bool:
        session, cancellation = self._session, self._cancellation
        if not cancellation.is_requested or cancellation.shields:
            return False
        if cancellation.was_delivered and session.should_abandon_thread and session.should_abandon_thread(thread):
            return True
        if session.is_exempt_from_cancellation(thread.ident):
            return False
        if session.role.handles_events and cancellation.action is None and self._grace_deadline is None:
            return False  # `stop` is never cancelled.
        is_expendable = thread in self._step_workers or self._is_grace_over()
        return is_expendable and not executors.is_idle_executor_thread(thread)

    def _is_grace_over(self) -> bool:
        return self._grace_deadline is not None and time.monotonic() >= self._grace_deadline

    def _list_run_threads(self) -> list[threading.Thread]:
        return [
            thread
            for thread in threading.enumerate()
            if not (thread.daemon or thread is threading.main_thread() or thread in self._import_threads)
            and thread.is_alive()
        ]

    def _report_remaining_threads(self) -> None:
        """Let the parent release a run that has ended. The threads of a drained run may still checkpoint."""
        session = self._session
        if session.has_ended and not session.drain_state.refuses_commits:
            session.drain_state.refuses_commits = True
            thread_names = [thread.name[:100] for thread in self._list_run_threads()[:20]]
            session.connection.send_message(ThreadsRemain(session.start.name, thread_names))


def _start_threading_shutdown() -> None:
    """Run `threading`'s exit hooks and mark the main thread as ended, but skip its own unconditional joins."""

    def skip_joins() -> None:
        if sys.version_info >= (3, 13):
            threading._thread_shutdown = lambda: None  # type: ignore[attr-defined, unused-ignore]
        else:
            threading._shutdown_locks.clear()  # type: ignore[attr-defined, unused-ignore]

    threading._threading_atexits.insert(0, skip_joins)  # type: ignore[attr-defined]  # They run in reverse order.
    threading._shutdown()  # type: ignore[attr-defined]
