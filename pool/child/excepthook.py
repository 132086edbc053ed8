"""Passing a run's uncaught exception to `sys.excepthook`, through which error trackers receive it."""

import sys
import traceback
from types import TracebackType

_logged_errors: list[BaseException] = []


def install_default_hook() -> None:
    """Install a hook that skips the tracebacks that the parent logs. Call it first, so the app's hooks chain to it."""
    previous_hook = sys.excepthook

    def print_unless_logged(
        error_type: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        if not any(error is logged_error for logged_error in _logged_errors):
            previous_hook(error_type, error, frames)

    sys.excepthook = print_unless_logged


def call_excepthook(error: BaseException) -> None:
    """Pass `error` to the app's hook, if it has one. The caller is responsible for logging the traceback."""
    if sys.excepthook is sys.__excepthook__ or isinstance(error, SystemExit):
        return
    _logged_errors.append(error)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit:
        pass
    except BaseException as hook_error:
        print("sys.excepthook raised", *traceback.format_exception_only(hook_error), end="", file=sys.stderr)
