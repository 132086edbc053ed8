"""The `Runner` interface, and the mapping from what a runner returns or raises to the run's outcome."""

import os
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from pool.child.excepthook import call_excepthook
from pool.child.session import Interrupted, Session, check_question_size
from pool.core import codec
from pool.core.installation import INTERNAL_PATH_PREFIXES
from pool.core.protocol import RunOutcome
from pool.core.statuses import ExitKind
from pool.errors import AppError, Conflict, Drained, DrainpoolError, NotFound, Unstorable, UsageError

_MAX_REASON_LENGTH = 300
_MAX_TRACEBACK_LENGTH = 65536


class Runner(ABC):
    """Executes the code of a run: a function, a module, an executable, or an adapter's object such as a graph."""

    is_long_running = True  # A stop will probably find it running, so `warmup.rehearse_drain` is worth its cost.

    @abstractmethod
    def run(self, session: Session) -> object:
        """Execute the run of `session`, and return its result or a `RunOutcome`. A drain may raise `Drained`."""


def call_cancellable(session: Session, function: Callable[[], Any]) -> Any:
    """Return `function()`, in which the cancellation of `session` raises `Drained`. Call it on the main thread."""
    try:
        session.cancellation.set_action(partial(session.raise_cancellation, session.drain_state.get_caller_id()))
        return function()
    finally:
        session.cancellation.action = None


def call_and_commit_outcome(session: Session, function: Callable[[], object]) -> None:
    """Call `function`, and commit the outcome of `session` that follows from what it returns or raises."""
    uncaught_error = None
    try:
        outcome = _call_for_outcome(session, function)
    except BaseException as error:
        outcome, uncaught_error = make_failed_outcome(error), error
    if session.connection.is_user_fork:  # A fork made by user code has unwound to here.
        _exit_user_fork(outcome)
    if fatal_error := session.drain_state.fatal_error:
        outcome, uncaught_error = make_failed_outcome(fatal_error), fatal_error
    try:
        _commit_outcome(session, outcome)
    finally:
        if uncaught_error is not None:  # after the commit, because a hook may block or end the process
            call_excepthook(uncaught_error)


def make_interrupted_outcome(question: str) -> RunOutcome:
    """Return the outcome of a run that waits for an answer to the JSON text `question`."""
    check_question_size(question)
    return RunOutcome(ExitKind.INTERRUPTED, question[:_MAX_REASON_LENGTH], question)


def make_failed_outcome(error: BaseException) -> RunOutcome:
    """Return the outcome of a run that raised `error`."""
    return RunOutcome(ExitKind.FAILED, _summarize_error(error), format_user_traceback(error), _is_permanent(error))


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback of `error` without drainpool's own frames, and without the values of variables."""
    report = traceback.TracebackException.from_exception(error)
    unfiltered = [report]
    while unfiltered:
        part = unfiltered.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(INTERNAL_PATH_PREFIXES)]
        unfiltered += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return codec.sanitize_text("".join(report.format()).rstrip())[-_MAX_TRACEBACK_LENGTH:]


def _call_for_outcome(session: Session, function: Callable[[], object]) -> RunOutcome | None:
    """Call `function` and return its outcome, or None if it drained. An error that fails the run is raised."""
    drain_state, cancellation = session.drain_state, session.cancellation
    result = None
    try:
        result = function()
    except SystemExit as system_exit:
        if session.connection.is_user_fork and isinstance(system_exit.code, int):
            sys.stdout.flush()
            os._exit(system_exit.code)
        if system_exit.code not in (None, 0):
            raise
        drain_state.observe_drain()  # Unlike a return, an exit during a drain does not mean that the work is complete.
    except BaseException as error:
        leaves = _list_leaf_errors(error)
        expected_types: tuple[type[BaseException], ...] = (Drained, Interrupted)
        if cancellation.was_delivered and (asyncio := sys.modules.get("asyncio")):
            expected_types += (asyncio.CancelledError,)
        if unexpected_errors := [leaf for leaf in leaves if not isinstance(leaf, expected_types)]:
            # Libraries often raise while a cancellation unwinds them, and the step is redone anyway. A
            # `DrainpoolError`, such as a refused write, still fails the run.
            if not cancellation.was_delivered or any(isinstance(leaf, DrainpoolError) for leaf in unexpected_errors):
                raise
            print(f"the cancelled step ended with {_summarize_error(unexpected_errors[0])}", file=sys.stderr)
        for leaf in leaves:
            if isinstance(leaf, Drained):  # User code may have raised it without any drain.
                drain_state.request_drain(str(leaf.reason), pause=True)
                drain_state.observe_drain()
    if isinstance(result, RunOutcome):
        return result
    if session.question is not None:
        return make_interrupted_outcome(session.question)
    if drain_state.drain_observers or cancellation.was_delivered:
        return None
    return RunOutcome(ExitKind.DONE, None, codec.encode_value(result, "result"))


def _commit_outcome(session: Session, outcome: RunOutcome | None) -> None:
    """Commit `outcome`. None is a drain, which usually needs no commit because the parent assumes it."""
    drain_state, connection = session.drain_state, session.connection
    if outcome and outcome.kind == ExitKind.FAILED and drain_state.should_pause():
        print(outcome.detail, file=sys.stderr)  # An error in its clean-up does not override the run's request to pause.
        outcome = None
    if outcome is None and drain_state.should_pause():
        outcome = RunOutcome(ExitKind.PAUSED, drain_state.get_drain_reason())
    if outcome is None and connection.is_closed:  # Otherwise the next pool would count this exit as a crash.
        outcome = RunOutcome(ExitKind.DRAINED, drain_state.get_drain_reason())
    if outcome is None and not session.handled_event_ids:
        return
    try:
        try:
            connection.run_blocking(session.commit_outcome(outcome) if outcome else session.commit_fields())
        except (NotFound, Conflict, Unstorable) as error:
            connection.run_blocking(session.commit_outcome(make_failed_outcome(error)._replace(is_permanent=True)))
            call_excepthook(error)
    except Drained:
        pass  # The commit was fenced: the run has another owner.


def _exit_user_fork(outcome: RunOutcome | None) -> NoReturn:
    """Exit as the interpreter would: if `outcome` is a failure, with its traceback and exit code 1."""
    exit_code = 0
    if outcome and outcome.kind == ExitKind.FAILED:
        print(outcome.detail, file=sys.stderr)
        exit_code = 1
    sys.stdout.flush()
    os._exit(exit_code)


def _summarize_error(error: BaseException) -> str:
    first_line = traceback.format_exception_only(_list_leaf_errors(error)[0])[0].strip().partition("\n")[0]
    return codec.sanitize_text(first_line)[:_MAX_REASON_LENGTH]


def _is_permanent(error: BaseException) -> bool:
    """Whether `error` is a misuse of drainpool's API, which a retry would repeat after redoing the side effects."""
    leaves = [leaf for leaf in _list_leaf_errors(error) if isinstance(leaf, Exception)]
    return bool(leaves) and all(isinstance(leaf, UsageError) and not isinstance(leaf, AppError) for leaf in leaves)


def _list_leaf_errors(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _list_leaf_errors(member)]
    return [error]
