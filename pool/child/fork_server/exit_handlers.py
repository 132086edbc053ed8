"""Decides in which processes the `atexit` handlers of the app's import may run.

A handler that only flushes runs in every child. One that only deletes runs in the process that registered it. Any other
is a fork hazard: each child then imports the app itself, and so cleans up only what it has created.
"""

import atexit
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pool.child.fork_server.shared_directories import lock_directory, protect_shared_directories
from pool.core.installation import is_app_file

_DELETING_NAMES = frozenset({"rmtree", "unlink", "remove", "rmdir", "removedirs", "cleanup"})
_DELETING_MODULES = ("shutil", "posix", "os", "pathlib", "tempfile")
_KILLING_NAMES = frozenset({"kill", "killpg", "terminate", "send_signal"})
_FLUSHING_NAMES = frozenset({"flush", "force_flush", "print", "open", "write", "writelines", "dump", "dumps"})
_HARMLESS_NAMES = frozenset({"len", "str", "join", "getpid", "stdout", "stderr", "debug", "info", "warning"})
_PROCESS_PACKAGES = ("multiprocessing", "multiprocess")
# Their handlers check the pid, or release only what belongs to the calling process.
_FORK_SAFE_PACKAGES = ("logging", "loguru", "opentelemetry", "sentry_sdk", "concurrent", "weakref", *_PROCESS_PACKAGES)


class ExitHandlerTracker:
    """Intercepts `atexit.register` within its `with` block."""

    def __init__(self) -> None:
        self._unsafe_handlers: list[Any] = []
        self._register, self._unregister = atexit.register, atexit.unregister
        self._is_active = False

    def __enter__(self) -> "ExitHandlerTracker":
        self._is_active = True
        atexit.register, atexit.unregister = self._register_handler, self._unregister_handler
        return self

    def __exit__(self, *_: object) -> None:
        self._is_active = False
        atexit.register, atexit.unregister = self._register, self._unregister

    def list_hazards(self) -> list[str]:
        hazards = [f"the atexit handler {_get_name(handler)!r}" for handler in self._unsafe_handlers]
        for package in _PROCESS_PACKAGES:
            if process := sys.modules.get(f"{package}.process"):  # Its handler would end them at a child's exit.
                hazards += [f"the process {child.name!r}" for child in process.active_children()]
        return hazards

    def _register_handler(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (self._is_active and callable(function)):
            return self._register(function, *args, **kwargs)
        target: Any = function
        values = [*args, *kwargs.values()]
        while isinstance(target, partial):
            values += [*target.args, *target.keywords.values()]
            target = target.func
        package = (getattr(target, "__module__", None) or "").partition(".")[0]
        owner = getattr(target, "__self__", None)
        if package in _FORK_SAFE_PACKAGES or isinstance(owner, io.IOBase):
            return self._register(function, *args, **kwargs)
        only_deletes = package in _DELETING_MODULES and _get_name(target) in _DELETING_NAMES
        names = _collect_names(target, values)
        deletes = bool(names & _DELETING_NAMES)
        if is_app_file(sys._getframe(1).f_code.co_filename) or _is_app_function(target):
            is_fork_safe = names <= _FLUSHING_NAMES | _HARMLESS_NAMES
        else:  # Libraries expect pre-fork servers, whose workers run inherited handlers. `remove` is also a list's.
            is_fork_safe = not (names & (_DELETING_NAMES | _KILLING_NAMES) - {"remove"} or {"os", "remove"} <= names)
        if not (is_fork_safe or only_deletes):
            self._unsafe_handlers.append(function)
        is_wrapped = only_deletes or (deletes and not is_fork_safe)
        self._register(_DeletingHandler(function, values, only_deletes) if is_wrapped else function, *args, **kwargs)
        return function

    def _unregister_handler(self, function: Any, /) -> None:
        self._unsafe_handlers = [handler for handler in self._unsafe_handlers if handler != function]
        self._unregister(function)


def is_flush_only(function: Any) -> bool:
    """Whether `function` provably does nothing but write output."""
    return _collect_names(function, []) <= _FLUSHING_NAMES | _HARMLESS_NAMES


class _DeletingHandler:
    """Wraps an `atexit` handler that deletes, so that it spares what other processes use."""

    def __init__(self, function: Callable[..., object], values: list[Any], only_deletes: bool) -> None:
        """`values` are those that `function` refers to. If it `only_deletes`, it does not run in forked children."""
        self._function = function
        self._only_deletes = only_deletes
        self._pid = os.getpid()
        for path in {os.fspath(value) for value in values if issubclass(type(value), str | os.PathLike)}:
            lock_directory(path)

    def __eq__(self, other: object) -> bool:
        """`atexit.unregister` compares handlers with `==`."""
        return self._function == other

    def __repr__(self) -> str:
        return repr(self._function)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if os.getpid() == self._pid:
            with protect_shared_directories():
                self._function(*args, **kwargs)
        elif not self._only_deletes:
            with _disable_deletion():
                self._function(*args, **kwargs)


@contextmanager
def _disable_deletion() -> Iterator[None]:
    originals = {name: getattr(os, name) for name in ("unlink", "remove", "rmdir")}
    vars(os).update(dict.fromkeys(originals, lambda *args, **kwargs: None))
    try:
        yield
    finally:
        vars(os).update(originals)


def _get_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _is_app_function(value: Any) -> bool:
    return type(value) is FunctionType and is_app_file(value.__code__.co_filename)


def _collect_names(handler: Any, values: list[Any]) -> set[str]:
    """Return the functions and attributes that `handler` uses, following calls within the app's own files.

    The constants and variables that it refers to are appended to `values`.
    """
    attributes: dict[str, Any] = {}
    if (owner := getattr(handler, "__self__", None)) is not None and not isinstance(owner, ModuleType):
        attributes = {**vars(type(owner)), **getattr(owner, "__dict__", {})}
        values.append(owner)
    function = getattr(handler, "__func__", handler)
    if not isinstance(function, FunctionType):
        return {_get_name(handler)}
    is_library = not _is_app_function(function)
    if is_library and function.__name__ in _FLUSHING_NAMES:
        return {function.__name__}
    names = {function.__name__} if is_library else set()
    functions = [function, *filter(_is_app_function, values)]
    for function in functions:  # The list grows.
        variables = {**function.__globals__, **attributes}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                variables[name] = cell.cell_contents
        values += function.__defaults__ or ()
        code_objects = [function.__code__]
        for code in code_objects:
            code_objects += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            values += code.co_consts
            for name in (*code.co_names, *code.co_freevars):
                value = variables.get(name)
                values.append(value)
                if _is_app_function(value):
                    functions += [] if value in functions else [value]
                elif is_library or name not in variables or callable(value) or name in _DELETING_NAMES:
                    names.add(name)
    names.update(_get_name(value) for value in values if _is_deleting_function(value))
    return names


def _is_deleting_function(value: Any) -> bool:
    """Also under another name, or passed as an argument."""
    return type(value) in (FunctionType, type(os.remove)) and value.__name__ in _DELETING_NAMES
