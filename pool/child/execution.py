"""The execution of one run, from its `Start` to its `RunEnded`. The process that hosts it is in `main`."""

import sys
import time
from collections.abc import Callable
from typing import Any

from pool.child.connection import WaitCondition
from pool.child.runners.base import call_and_commit_outcome
from pool.child.runners.registry import RUNNER_FACTORIES
from pool.child.session import Session
from pool.child.threads import ThreadJoiner
from pool.core.protocol import AnyMessage, RunEnded, RunOutcome
from pool.core.statuses import ExitKind
from pool.errors import AppError, DrainpoolError

_DRAIN_MESSAGE_TIMEOUT = 0.05  # for the parent's `Drain`, after a SIGTERM that was sent to every process


class RunExecution:
    """Executes the run of `session`.

    `load_target(task)` returns what the app declares under that name, or None. `has_sigterm_handler()` is false once
    user code has installed its own. `prepare_for_stop()` is called before a run that a stop will probably find running.
    """

    def __init__(
        self,
        session: Session,
        load_target: Callable[[str], Any],
        has_sigterm_handler: Callable[[], bool],
        prepare_for_stop: Callable[[], None],
    ) -> None:
        self._session = session
        self._load_target = load_target
        self._prepare_for_stop = prepare_for_stop
        self._has_sigterm_handler = has_sigterm_handler
        self._thread_joiner = ThreadJoiner(session)
        self._drain_reason: str | None = None  # as it was when the runner ended
        session.drain_state.on_step_interrupted = self._thread_joiner.mark_step_workers

    def execute_run(self) -> None:
        """Call the run's runner, and commit its outcome."""
        session, drain_state = self._session, self._session.drain_state
        if session.start.steps_left is not None and session.start.steps_left <= 0:
            drain_state.request_drain("max_steps", pause=True)
        try:
            call_and_commit_outcome(session, self._call_runner)
        except DrainpoolError as error:  # The store has failed, and the parent has reported it.
            print(error, file=sys.stderr)
        self._drain_reason = drain_state.get_drain_reason()
        drain_state.request_drain("shutdown", pause=False)  # for threads that run until they observe a drain

    def join_threads(self) -> None:
        self._thread_joiner.join_all()

    def send_run_ended(self, *later_messages: AnyMessage) -> None:
        """Send `RunEnded`, with `later_messages` in the same write so that the parent wakes only once."""
        session = self._session
        was_cancelled = session.cancellation.was_delivered or self._thread_joiner.has_abandoned_threads
        session.connection.send_message(
            RunEnded(session.start.name, self._drain_reason, was_cancelled), *later_messages
        )

    def _call_runner(self) -> object:
        session, start, role = self._session, self._session.start, self._session.role
        session.drain_state.observe_drain()
        session.drain_state.raise_if_drained()
        create_runner = RUNNER_FACTORIES[start.kind]
        if role.is_executable:  # `start` describes it fully, so the app is not loaded.
            return create_runner(start.program).run(session)
        try:
            target = self._load_target(start.task)
        except AppError as error:  # This process imported files that have changed, which is not the run's failure.
            print(error, file=sys.stderr)
            return RunOutcome(ExitKind.EXITED, f"the app on disk does not load: {str(error).splitlines()[-1]}")
        finally:
            self._thread_joiner.exclude_import_threads()
        if target is None:
            return RunOutcome(ExitKind.EXITED, f"the app on disk no longer has {start.task!r}; reload the pool")
        runner = create_runner(target)
        if role.is_service:  # SIGTERM does not drain it.
            return runner.run(session)
        if runner.is_long_running:
            self._prepare_for_stop()
        try:
            return runner.run(session)
        finally:
            # The user's own handler may have ended the function, and then the parent's `Drain` is about to arrive.
            if not self._has_sigterm_handler() and not session.connection.is_user_fork:
                deadline = time.monotonic() + _DRAIN_MESSAGE_TIMEOUT
                session.connection.wait_until(WaitCondition(session.drain_state.get_drain_reason, deadline))
                session.drain_state.observe_drain()
