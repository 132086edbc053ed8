"""The runner of a stream, a task, a maintenance pass or an operation that is declared as a function."""

from collections.abc import Callable
from typing import Any

from pool.child.run import AsyncRun, Run
from pool.child.runners.base import Runner, call_cancellable
from pool.child.session import Session
from pool.config.signatures import is_async


class FunctionRunner(Runner):
    """Calls `function` with a `Run`, or in an event loop with an `AsyncRun` if it is an `async def`."""

    def __init__(self, function: Callable[[Any], Any], is_long_running: bool = False) -> None:
        self._function = function
        self.is_long_running = is_long_running

    def run(self, session: Session) -> object:
        function = self._function
        if is_async(function):
            from pool.child.asyncio_support import run_async_function

            return run_async_function(session, function, AsyncRun(session))
        return call_cancellable(session, lambda: function(Run(session)))
