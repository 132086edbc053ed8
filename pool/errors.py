"""Every exception that drainpool raises. Each error's `exit_code` is the command line's exit code for it.

The class names and the constructors' arguments are stored, and are sent between processes.
"""

from collections.abc import Iterable

DRAINING = "refused: the pool is draining"
STOPPING = "refused: the pool is stopping"  # also stored, as the reason of a cancelled call or operation
_EXIT_CODE_PRECEDENCE = (2, 1, 3, 75, 0)


class Drained(BaseException):
    """Raised inside a run to stop it for a drain. A durable run later resumes from its last checkpoint.

    It derives from `BaseException`, so `except Exception` does not catch it. Code that catches it to clean up should
    raise it again. `reason` is the drain's reason, such as "SIGTERM" or "reload".
    """

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(reason)
        self.reason = reason


class DrainpoolError(Exception):
    """The base class of drainpool's errors. `exit_code` is the command line's exit code for the error."""

    exit_code = 1

    def __str__(self) -> str:
        return str(self.args[0])


class UsageError(DrainpoolError, ValueError):
    """An argument, a setting or a call is invalid. Uncaught in a run, it fails the run without a retry."""

    exit_code = 2


class AppError(UsageError):
    """The app or its TOML file cannot be loaded, or declares something invalid."""


class Unstorable(UsageError, TypeError):
    """A value is too large to store, or would not be read back from JSON equal to what was saved."""


class Conflict(UsageError):
    """An id is already used by a different run, message or declaration. `name` is the run concerned."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message, name)
        self.name = name


class NotFound(DrainpoolError, LookupError):
    """A run, task, host or report does not exist. `name` is the run concerned, or is empty."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message, name)
        self.name = name


class StoreError(DrainpoolError):
    """The store cannot be opened, read or written."""


class ServiceError(DrainpoolError):
    """A module or a server failed while the pool was starting, reloading or stopping."""


class RunFailed(DrainpoolError):
    """The run `id` has no result. `status` is its status, and `error` is its traceback if it raised an exception."""

    def __init__(self, message: str, id: str, status: str, error: str | None) -> None:
        super().__init__(message, id, status, error)
        self.id = id
        self.status = status
        self.error = error


class Refused(DrainpoolError):
    """The pool cannot accept the request at present, for example because it is stopping. Retry it later."""

    exit_code = 75


class StoreHeld(Refused):
    """Another pool holds the store's lock. Stop that pool, or wait until it exits."""


class RunDrained(Refused):
    """The pool stopped before the durable run `id` finished. It resumes at the next start, with the same `id`."""

    def __init__(self, message: str, id: str) -> None:
        super().__init__(message, id)
        self.id = id


class ShutdownTimeoutError(DrainpoolError):
    """A budget ran out in one phase of a stop. `pending` lists the labels of the children that had not exited."""

    exit_code = 3

    def __init__(self, pending: list[str]) -> None:
        super().__init__(pending)
        self.pending = pending

    def __str__(self) -> str:
        return f"the budget ran out while waiting for {', '.join(self.pending)}"


def select_exit_code(codes: Iterable[int]) -> int:
    """Return the one of `codes` that has the highest precedence, or 0 if there are none."""
    return min(codes, key=_EXIT_CODE_PRECEDENCE.index, default=0)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a clause that suggests the closest of `known_names` to `name`, or an empty string if none is close."""
    from difflib import get_close_matches

    matches = get_close_matches(name, list(known_names), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""
