"""Exiting quickly without losing output. Python's own teardown takes hundreds of milliseconds in a large app."""

import _io
import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at the cost of many pages
import atexit
import gc
import io
import os
import resource
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from pool.child.fork_server.exit_handlers import is_flush_only
from pool.child.fork_server.shared_directories import protect_shared_directories
from pool.core.installation import is_app_file

get_signal_handler = _signal.getsignal

_inherited_files: list[Any] = []
_inherited_finalizers: list[Any] = []
_frozen_files: list[weakref.ref[Any]] = []  # the child's own
_finalizable_classes: list[type] = []  # the app's classes that define `__del__`
_finalizable_objects: list[Any] = []  # kept referenced, so that no `__del__` runs twice
_importing_pids: list[int] = []  # the process that imported the app, once one has
_c_flush_functions: list[Callable[[], object]] = []  # for stdout, then for all streams
_C_FLUSH_TIMEOUT = 1.0


def prepare_c_stdio() -> None:
    """Look up `fflush` once for all children, since `os._exit` does not flush the buffers of C stdio."""
    import _ctypes  # `ctypes` would add its Python objects to every child.

    libc = _ctypes.dlopen(None)  # type: ignore[arg-type]

    class Pointer(_ctypes._SimpleCData):  # type: ignore[type-arg]
        _type_ = "P"

    class Function(_ctypes.CFuncPtr):
        _flags_ = _ctypes.FUNCFLAG_CDECL

    fflush = Function(_ctypes.dlsym(libc, "fflush"))
    stdout = Pointer.from_address(_ctypes.dlsym(libc, "stdout"))
    _c_flush_functions[:] = [lambda: fflush(stdout), lambda: fflush(None)]


def find_finalizable_classes() -> None:
    """Record the imported app's classes that define `__del__`, which the exit must call since it skips the teardown."""
    _importing_pids[:] = [os.getpid()]
    for name, module in list(sys.modules.items()):
        namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        if isinstance(path := namespace.get("__file__"), str) and is_app_file(path):
            classes = [value for value in list(namespace.values()) if issubclass(type(value), type)]
            _finalizable_classes.extend(cls for cls in classes if "__del__" in vars(cls) and cls.__module__ == name)


def list_finalizer_hazards() -> list[str]:
    """Describe the objects from the import whose `__del__` may destroy what other children use."""
    _finalizable_objects[:] = _find_finalizable_objects()
    return [
        f"a {type(item).__name__} object with __del__"
        for item in _finalizable_objects
        if not is_flush_only(item.__del__)
    ]


def prepare_to_fork() -> None:
    """Flush what the import has buffered, and freeze its objects.

    Frozen objects stay in shared pages, and out of each child's search for open files.
    """
    gc.collect()
    _inherited_files[:] = _sort_outermost_first(_find_open_files())
    _call_on_each(_inherited_files, "flush")
    _flush_c_stdio()
    # They clean up what the fork server made, such as a temporary directory, so only it runs them.
    _inherited_finalizers[:] = [item for item in weakref.finalize._registry if item.atexit]  # type: ignore[attr-defined]
    for finalizer in _inherited_finalizers:
        finalizer.atexit = False
    gc.freeze()


def freeze_objects() -> None:
    """Freeze this child's objects to shorten the search for files at the exit, remembering those that are open."""
    if not _finalizable_classes:  # Their instances must stay visible, and may not support weak references.
        _frozen_files.extend(map(weakref.ref, _find_open_files()))
        gc.freeze()


def run_fork_server_cleanup() -> None:
    """Run the exit handlers and finalizers of the app's import, after the last child has exited."""
    for finalizer in _inherited_finalizers:
        finalizer.atexit = True
    atexit._run_exitfuncs()
    _run_finalizers()
    _call_on_each(_inherited_files, "flush")
    _flush_c_stdio()


def run_exit_cleanup() -> None:
    """Run `atexit` handlers, and write out buffered files."""
    atexit._run_exitfuncs()
    if _finalizable_classes:
        _finalizable_objects[:0] = _find_finalizable_objects()
        _run_finalizers()
    flush_output()
    if own_files := [file for ref in _frozen_files if (file := ref()) is not None] + _find_open_files():
        _call_on_each(_sort_outermost_first(own_files), "close")
    _call_on_each(_inherited_files, "flush")
    _flush_c_stdio()


def flush_output() -> None:
    """Flush stdout and stderr, and the stdout of C stdio."""
    _call_on_each([sys.stdout, sys.stderr], "flush")
    _c_flush_functions[0]()


def has_never_had_subprocesses() -> bool:
    """Return whether no subprocess exists or has been reaped, and no thread is left to start one."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        is_ignored = get_signal_handler(_signal.SIGCHLD) == _signal.SIG_IGN  # The kernel then reaps and counts nothing.
        return not is_ignored and threading.active_count() == 1 and not resource.getrusage(resource.RUSAGE_CHILDREN)[6]
    return False


def _run_finalizers() -> None:
    # A forked child shares the fork server's locks, which it must not release. Its inherited objects only flush.
    with protect_shared_directories() if _importing_pids == [os.getpid()] else nullcontext():
        _call_on_each(_finalizable_objects, "__del__")


def _flush_c_stdio() -> None:
    flush_stdout, flush_all = _c_flush_functions
    if threading.active_count() == 1:
        flush_all()
        return
    flush_stdout()
    with suppress(RuntimeError):  # `fflush(NULL)` blocks for as long as another thread is reading any C stream.
        thread = threading.Thread(target=flush_all, daemon=True)
        thread.start()
        thread.join(_C_FLUSH_TIMEOUT)


def _find_finalizable_objects() -> list[Any]:
    """Return the instances of `_finalizable_classes`, except those that `gc.freeze` has hidden."""
    classes = tuple(_finalizable_classes)
    objects = gc.get_objects() if classes else []
    return [item for item in objects if issubclass(type(item), classes) and not gc.is_finalized(item)]


def _find_open_files() -> list[Any]:
    # Archives and shelves are not files, but like files they finish their writing when they are collected.
    archive_types = (("zipfile", "ZipFile"), ("shelve", "Shelf"))
    file_types = (
        _io._IOBase,
        *(getattr(sys.modules[module], name) for module, name in archive_types if module in sys.modules),
    )
    objects = gc.get_objects()
    present_types = {kind for kind in set(map(type, objects)) if issubclass(kind, file_types)}
    present_types -= {io.StringIO, io.BytesIO}
    return [item for item in objects if type(item) in present_types and _needs_closing(item)] if present_types else []


def _needs_closing(file: Any) -> bool:
    """Return whether `file` is an open writer. Closing a reader would block for as long as a thread is reading it."""
    try:
        return not isinstance(file, _io._IOBase) or (not file.closed and file.writable() and file.fileno() > 2)
    except io.UnsupportedOperation:
        return True
    except Exception:
        return False


def _sort_outermost_first(files: list[Any]) -> list[Any]:
    """Sort `files` so that wrappers come first: a gzip file writes its trailer before the file under it closes."""
    wrappers: dict[int, list[int]] = {id(file): [] for file in files}
    for file in files:
        for part in (*gc.get_referents(file), *getattr(file, "__dict__", {}).values()):
            if id(part) in wrappers and part is not file:
                wrappers[id(part)].append(id(file))

    def get_depth(key: int, limit: int) -> int:
        return 1 + max((get_depth(outer, limit - 1) for outer in wrappers[key] if limit), default=0)

    return sorted(files, key=lambda file: get_depth(id(file), 6))


def _call_on_each(files: list[Any], method: str) -> None:
    """Call `method` on each of `files`, reporting failures on stderr."""
    for file in files:
        try:
            getattr(file, method)()
        except (ValueError, AttributeError):  # already closed, or not the kind that flushes
            continue
        except Exception as error:
            with suppress(OSError):
                os.write(2, f"cannot {method} {getattr(file, 'name', file)!r} at exit: {error}\n".encode())
