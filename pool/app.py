"""`App`, on which users declare the children that a pool runs."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, Unpack, overload

from pool.config.settings import (
    APP_SCOPE,
    DEFAULT_WORKERS,
    ChildSettings,
    MaintenanceSettings,
    ProgramSettings,
    ServerSettings,
    Settings,
    StreamSettings,
    TaskSettings,
    check_stop_policy,
    make_spec,
    parse_settings,
)
from pool.config.signatures import check_module_signatures, check_signature, is_async
from pool.core.roles import ROLES, Kind
from pool.core.validation import Duration, check_name
from pool.errors import UsageError

Target = TypeVar("Target", bound=Callable[..., Any])
Argv = Sequence[str | os.PathLike[str]]


class Declaration(NamedTuple):
    """One child as the app's code declares it."""

    kind: Kind
    settings: dict[str, Any]
    target: Any  # a function, a module's class, a graph's body, or None for an executable


def _is_generator(function: object) -> bool:
    """Return whether calling `function`, which may be a `partial` or a callable object, only creates a generator."""
    candidates = (function, type(function).__call__) if callable(function) else ()
    return any(inspect.isgeneratorfunction(item) or inspect.isasyncgenfunction(item) for item in candidates)


class App:
    """The declarations of everything that a pool runs. Start it with `drainpool run myapp:app`, or with `Pool`.

        app = App(budget="30s")

        @app.stream
        def counter(run):
            count = run.state or 0
            while True:
                count += 1
                run.checkpoint(count)
                run.sleep(1)

    Each decorator works with or without arguments, and returns what it decorates. `name` defaults to the `__name__` of
    the function or class. A `def` function receives a `Run`, and an `async def` function an `AsyncRun`.

    Every declaration accepts `cancel_after`, `budget`, `kill` and `retries`, which override the app's, and:
        log_file: The file for its stdout and stderr, instead of the pool's stdout.
        log_max_bytes: The size at which that file is rotated; 50 MiB by default.
        log_backups: How many rotated files to keep; 10 by default.

    A duration is a number of seconds, or text such as "500ms", "30s", "5m", "2h" or "7d". An invalid name, setting or
    signature raises `UsageError` at the declaration. Settings in a TOML file override those in the code.
    """

    def __init__(
        self,
        *,
        workers: int = DEFAULT_WORKERS,
        cancel_after: Duration | None = None,
        budget: Duration | None = None,
        kill: bool = False,
        retries: int | None = None,
    ) -> None:
        """Create an app with no declarations. All settings but `workers` are defaults for every child.

        Args:
            workers: How many tasks and calls run at once on each host.
            cancel_after: How long a drain lets the step in progress continue before cancelling it; by default it
                never does. Commands, servers and operations do not inherit it.
            budget: How long a stop waits for a child; by default there is no limit.
            kill: Whether to kill a child whose `budget` has run out, instead of leaving it running.
            retries: How many failures with no progress between them make a run `failed`. The default is 10, and no
                limit for an executable with `restart="always"`.
        """
        settings = {"workers": workers, "cancel_after": cancel_after, "budget": budget, "kill": kill}
        if retries is not None:  # The default depends on the kind of child.
            settings["retries"] = retries
        self.defaults = parse_settings(APP_SCOPE, settings, "App")
        self.declarations: dict[str, Declaration] = {}
        self.child_start_hooks: list[Callable[[], object]] = []

    def on_child_start(self, function: Target, /) -> Target:
        """Call `function()` in each Python child's process before its body. An exception fails that run."""
        if not callable(function) or is_async(function) or _is_generator(function):
            raise UsageError(f"@app.on_child_start goes on a plain `def` function without yield, not on {function!r}")
        check_signature(f"on_child_start hook {getattr(function, '__name__', function)!r}", function)
        self.child_start_hooks.append(function)
        return function

    @overload
    def stream(self, function: Target, /, *, name: str | None = ..., **settings: Unpack[StreamSettings]) -> Target: ...
    @overload
    def stream(
        self, /, *, name: str | None = ..., **settings: Unpack[StreamSettings]
    ) -> Callable[[Target], Target]: ...
    def stream(self, function: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
        """Declare `function(run)` as a stream: a resident agent that runs in its own process until it returns.

        After a stop or a failure it is called again, with its last checkpoint in `run.state`. Further settings:
            replicas: How many copies run, named `name`, `name-1` and so on.
            timeout: The running time, counted across restarts, after which it is drained and paused.
            max_steps: The number of checkpoints after which it is paused.
        """
        return self._decorate(Kind.STREAM, function, name, settings)

    @overload
    def task(self, function: Target, /, *, name: str | None = ..., **settings: Unpack[TaskSettings]) -> Target: ...
    @overload
    def task(self, /, *, name: str | None = ..., **settings: Unpack[TaskSettings]) -> Callable[[Target], Target]: ...
    def task(self, function: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
        """Declare `function(run)` as a task: each `submit` or `call` runs it in a new process.

        The submitted value is `run.input`, and the return value is the run's result. Further settings:
            timeout: The running time, counted across restarts, after which a run is drained and paused.
            max_steps: The number of checkpoints after which a run is paused.
            idle_timeout: How long a `call` may go without a commit or progress; 15 minutes by default.
            max_failures: How many failures in total make a run `failed`; by default 25, or `retries` if larger.
        """
        return self._decorate(Kind.TASK, function, name, settings)

    @overload
    def maintenance(
        self, function: Target, /, *, name: str | None = ..., **settings: Unpack[MaintenanceSettings]
    ) -> Target: ...
    @overload
    def maintenance(
        self, /, *, name: str | None = ..., **settings: Unpack[MaintenanceSettings]
    ) -> Callable[[Target], Target]: ...
    def maintenance(self, function: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
        """Declare `function(run)` as maintenance: periodic work, of which each call is one pass.

        A pass starts on `kick`, and the duration `every` after the previous pass ended, if that setting is given.
        """
        return self._decorate(Kind.MAINTENANCE, function, name, settings)

    @overload
    def module(self, cls: Target, /, *, name: str | None = ..., **settings: Unpack[ChildSettings]) -> Target: ...
    @overload
    def module(self, /, *, name: str | None = ..., **settings: Unpack[ChildSettings]) -> Callable[[Target], Target]: ...
    def module(self, cls: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
        """Declare `cls` as a module: a service that starts before the streams and stops after them.

        `cls` is instantiated with no arguments, and may define `start(run)`, `on_event(run, event)` and `stop(run)`.
        `on_event` receives an `Event` for each committed entry and status change.
        """
        return self._decorate(Kind.MODULE, cls, name, settings)

    @overload
    def operation(
        self, function: Target, /, *, name: str | None = ..., **settings: Unpack[ChildSettings]
    ) -> Target: ...
    @overload
    def operation(
        self, /, *, name: str | None = ..., **settings: Unpack[ChildSettings]
    ) -> Callable[[Target], Target]: ...
    def operation(self, function: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
        """Declare `function(run)` as an operation, which an operator runs with `drainpool op`.

        It may use `run.hold(name)` to suspend a stream and replace its state. It is never retried or resumed.
        """
        return self._decorate(Kind.OPERATION, function, name, settings)

    def command(self, name: str, argv: Argv, **settings: Unpack[ProgramSettings]) -> None:
        """Declare the executable `argv` as the resident agent `name`.

        Further settings:
            stop_signal: The signal that a drain sends; SIGTERM by default.
            env: Variables to add to its environment.
            cwd: Its working directory.
            user: The user that it runs as. Only root can name another user.
            restart: "always" (the default), "on-failure" or "never".
            replicas: How many copies run, named `name`, `name-1` and so on.
            pipe: Whether it uses the pipe protocol, for checkpoints and messages.
        """
        self._declare(Kind.COMMAND, name, {**settings, "argv": argv}, None)

    def server(self, name: str, argv: Argv, **settings: Unpack[ServerSettings]) -> None:
        """Declare the executable `argv` as the server `name`: ready before the streams start, and stopped after them.

        It accepts the settings of `command`, and:
            ready: Its readiness probe: an HTTP URL, a port, "host:port", or a command as a list.
            ready_timeout: How long it may take to become ready; 30 seconds by default.
        """
        self._declare(Kind.SERVER, name, {**settings, "argv": argv}, None)

    def graph(self, name: str, graph: object, *, context: object = None, **settings: Unpack[TaskSettings]) -> None:
        """Declare the LangGraph `graph` as the task `name`, with the settings of `task`.

        `graph` is a graph, compiled or not, or a function that returns one. `context` is its runtime context. A run's
        key is its thread id.
        """
        from pool.adapters.langgraph import make_graph_runner

        self._declare(Kind.TASK, name, settings, make_graph_runner(name, graph, context))

    def _decorate(self, kind: Kind, target: Any, name: str | None, settings: Settings) -> Any:
        if target is None:
            return lambda target: self._decorate(kind, target, name, settings)
        role = ROLES[kind]
        if not callable(target) or isinstance(target, type) != role.handles_events:
            expected = "a class" if role.handles_events else "a function"
            raise UsageError(f"@app.{kind} goes on {expected}, not on {target!r}; to name it, write name=")
        name = getattr(target, "__name__", None) if name is None else name
        if _is_generator(target):
            raise UsageError(f"{kind} {name!r} is a generator; call run.append() in place of yield")
        if role.handles_events:
            check_module_signatures(f"{kind} {name!r}", target)
        else:
            check_signature(f"{kind} {name!r}", target, "run", has_input=not role.is_resident)
        self._declare(kind, name, settings, target)
        with suppress(AttributeError):  # lets `submit` accept the function instead of its name
            target.__drainpool_name__ = name
        return target

    def _declare(self, kind: Kind, raw_name: object, settings: Settings, target: object) -> None:
        name = check_name(raw_name)
        if other := self.declarations.get(name):
            raise UsageError(f"the name {name!r} is already taken by a {other.kind}; rename one, or give it name=")
        parsed_settings = parse_settings(kind, settings, f"{kind} {name!r}")
        check_stop_policy(make_spec(name, kind, parsed_settings, self.defaults))
        self.declarations[name] = Declaration(kind, parsed_settings, target)
