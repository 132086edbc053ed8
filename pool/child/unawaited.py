"""Failing a run for an `AsyncRun` call that is never awaited. Python only warns, and the run would save nothing.

The methods are ordinary `async def`s, so that `inspect` and frameworks recognize them. The interpreter passes each
coroutine that is destroyed before it has started to `warnings._warn_unawaited_coroutine`, whatever the warning filters
are, and this module replaces that function.
"""

import asyncio
import gc
import inspect
import opcode
import sys
import traceback
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Generator
from types import CoroutineType, FrameType
from typing import Any, NoReturn

from pool.child.connection import T
from pool.child.session import Session
from pool.core.installation import INTERNAL_PATH_PREFIXES
from pool.errors import Drained, UsageError

_METHODS_WITH_RESULT = ("receive", "history", "interrupt")
_DISCARDING_OPCODES = ("POP_TOP", "POP_JUMP", "TO_BOOL", "UNARY_NOT", "JUMP_IF")  # prefixes of names

_warn_unawaited_coroutine = warnings._warn_unawaited_coroutine  # type: ignore[attr-defined]


class PendingAnswer(Coroutine[Any, Any, Any]):
    """Wraps the coroutine of `interrupt`. A bare one is true, so without its `await` it would count as an approval."""

    def __init__(self, session: Session, function: Callable[[], Any]) -> None:
        self._session = session
        depth = sys.get_coroutine_origin_tracking_depth()
        sys.set_coroutine_origin_tracking_depth(3)  # far enough to reach the caller of `interrupt`
        self._coroutine: CoroutineType[Any, Any, Any] = function()
        sys.set_coroutine_origin_tracking_depth(depth)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *arguments: Any) -> Any:
        return self._coroutine.throw(*arguments)

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # asyncio and anyio read `cr_frame` and the like.

    def _refuse_use_as_value(self, *_: object) -> NoReturn:
        _fail_run(self._session, self._coroutine, sys._getframe(1))
        raise Drained(str(self._session.drain_state.fatal_error))

    __bool__ = __eq__ = __iter__ = __getitem__ = _refuse_use_as_value
    __hash__ = object.__hash__


async def await_with_checks(function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Await `function(*arguments)`, and fail its run if it makes an `AsyncRun` call that is never awaited."""
    warnings._warn_unawaited_coroutine = _on_unawaited_coroutine  # type: ignore[attr-defined]
    if not sys.get_coroutine_origin_tracking_depth():  # This records the line of each call, for this thread only.
        sys.set_coroutine_origin_tracking_depth(1)
    try:
        return await function(*arguments)
    except TypeError as error:
        if "coroutine" in str(error):  # A variable was used as the result, and the traceback keeps it from destruction.
            frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
            for value in list(frame.f_locals.values()):
                if session := _get_session(value):
                    _fail_run(session, value, frame)
                    session.raise_if_failed()
        raise


def _on_unawaited_coroutine(coroutine: "CoroutineType[Any, Any, Any]") -> None:
    session, frame = _get_session(coroutine), sys._getframe().f_back
    if session is None or frame is None or not _is_await_missing(session, coroutine, frame):
        _warn_unawaited_coroutine(coroutine)
        return
    had_failed = session.drain_state.fatal_error is not None
    _fail_run(session, coroutine, frame)
    # A cancellation arrives only at the next `await`. That is too late for `if run.receive():`, whose condition is
    # always true, and a loop of unawaited calls never reaches one.
    if (had_failed or coroutine.__name__ in _METHODS_WITH_RESULT) and _is_discarded_at_call_site(coroutine, frame):
        _raise_in_frame(frame, Drained(str(session.drain_state.fatal_error)))


def _get_session(value: Any) -> Session | None:
    """If `value` is the coroutine of an `AsyncRun` call and has not started, return the session of that run."""
    if type(value) is not CoroutineType or not value.__qualname__.startswith("AsyncRun."):
        return None
    session = getattr(inspect.getcoroutinelocals(value).get("self"), "_session", None)
    is_unstarted = inspect.getcoroutinestate(value) == inspect.CORO_CREATED
    return session if is_unstarted and isinstance(session, Session) else None


def _is_await_missing(session: Session, coroutine: "CoroutineType[Any, Any, Any]", frame: FrameType) -> bool:
    """Return whether `frame` destroys `coroutine` by mistake. A drain or a cancelled task drops correct calls too."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    if task is None and session.cancellation.action is None:  # The run's function has ended.
        return False
    if _is_discarded_at_call_site(coroutine, frame):
        return True
    # `is_finalized` is true only under the cycle collector, which may run in any task.
    if session.drain_state.get_drain_reason() is not None or gc.is_finalized(coroutine):
        return False
    # Outside any task, a coroutine from the run's event loop is destroyed together with a cancelled task.
    return not task.cancelling() if task else not coroutine.cr_origin


def _is_discarded_at_call_site(coroutine: "CoroutineType[Any, Any, Any]", frame: FrameType) -> bool:
    """Return whether `frame` has made the call as a statement or as a condition."""
    is_discarded = opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith(_DISCARDING_OPCODES)
    return is_discarded and _get_call_site(coroutine, frame) == (frame.f_code.co_filename, frame.f_lineno)


def _get_call_site(coroutine: "CoroutineType[Any, Any, Any]", frame: FrameType) -> tuple[str, int]:
    """Return the path and line number of the call. For one on another thread, return those of `frame`."""
    call_sites = (site[:2] for site in coroutine.cr_origin or () if not site[0].startswith(INTERNAL_PATH_PREFIXES))
    return next(call_sites, (frame.f_code.co_filename, frame.f_lineno))


def _fail_run(session: Session, coroutine: "CoroutineType[Any, Any, Any]", frame: FrameType) -> None:
    name, (path, line_number) = coroutine.__name__, _get_call_site(coroutine, frame)
    coroutine.close()
    session.fail_run(
        UsageError(
            f"run.{name}() was never awaited; in an async def, write `await run.{name}(...)` "
            f"(line {line_number} of {path})"
        )
    )


def _raise_in_frame(frame: FrameType, error: BaseException) -> None:
    """Raise `error` in `frame` before its next instruction. A finalizer cannot raise into it, but a trace function can.

    The interpreter turns tracing off again when the trace function raises.
    """

    def raise_error(*_: object) -> NoReturn:
        raise error

    frame.f_trace_opcodes = True
    frame.f_trace = raise_error
    sys.settrace(lambda *_: None)
