"""Importing the user's app."""

import errno
import importlib
import importlib.util
import os
import sys
from collections.abc import Container
from importlib.machinery import SourceFileLoader
from types import ModuleType

from pool.app import App
from pool.child.runners.base import format_user_traceback
from pool.core.installation import PACKAGE_ROOT
from pool.core.ports import PORT_REMEDY
from pool.errors import AppError, suggest_name

_TARGET_FORMS = "a target is app.py, package.module:app or a .toml file"


def load_app(target: str, directory: str, saved_files: Container[str] = ()) -> App:
    """Import the `App` that `target` names, relative to `directory`. `saved_files` need not be on disk any more."""
    location, _, attribute = (
        target.rpartition(":") if ":" in target and not target.endswith(".py") else (target, "", "")
    )
    is_file = location.endswith(".py") or os.sep in location
    path = os.path.join(directory, location)
    if is_file and not os.path.isfile(path) and os.path.abspath(path) not in saved_files:
        raise AppError(f"there is no file {os.path.normpath(path)}; {_TARGET_FORMS}")
    if not is_file and not all(map(str.isidentifier, location.split("."))):
        raise AppError(f"cannot load {target!r}; {_TARGET_FORMS}")
    import_root = os.path.dirname(os.path.abspath(path)) if is_file else directory
    if not saved_files:
        _check_no_shadowing(import_root)
    _ignore_stale_bytecode()
    if sys.path[:1] != [import_root]:
        sys.path.insert(0, import_root)
    try:
        module = _import_file(os.path.abspath(path)) if is_file else importlib.import_module(location)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{location}.".startswith(f"{error.name}."):
            raise AppError(
                f"there is no module {location!r} in {import_root} or on Python's path; {_TARGET_FORMS}"
            ) from None
        is_port_taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        remedy = f"\n{PORT_REMEDY}" if is_port_taken else ""
        raise AppError(f"{target} failed to import:\n{format_user_traceback(error)}{remedy}") from None
    return _find_app(module, attribute, location)


def _import_file(path: str) -> ModuleType:
    name = os.path.splitext(os.path.basename(path))[0]
    name = f"{name}_app" if name in sys.modules else name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file; {_TARGET_FORMS}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _ignore_stale_bytecode() -> None:
    """Ignore a .pyc that is older than its source.

    It records that time in whole seconds, so a reload would miss an edit of the same length within one second.
    """
    get_data = SourceFileLoader.get_data

    def get_fresh_data(self: SourceFileLoader, path: str) -> bytes:
        if path.endswith(".pyc") and os.stat(self.path).st_mtime_ns > os.stat(path).st_mtime_ns:
            raise FileNotFoundError(path)  # importlib then compiles the source, and caches that
        return get_data(self, path)

    SourceFileLoader.get_data = get_fresh_data  # type: ignore[method-assign, assignment]


def _find_app(module: ModuleType, attribute: str, location: str) -> App:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if app := apps.get(attribute or "app"):
        return app
    if attribute:
        raise AppError(f"{location} has no App named {attribute!r}{suggest_name(attribute, apps)}")
    if len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if apps:
        raise AppError(f"{location} has several apps; choose one, as in {location}:{min(apps)}")
    raise AppError(f"{location} has no App; add `from pool import App` and `app = App()`")


def _check_no_shadowing(import_root: str) -> None:
    """Raise `AppError` if a module in `import_root` would shadow one of drainpool's packages."""
    if os.path.realpath(import_root) == os.path.realpath(PACKAGE_ROOT):
        return
    for name in ("pool.py", "ipc.py", "pool/__init__.py", "ipc/__init__.py"):
        if os.path.exists(os.path.join(import_root, name)):
            shadow = os.path.join(import_root, name.removesuffix("/__init__.py"))
            raise AppError(f"{shadow} has the name of one of drainpool's own packages; rename it")


def list_open_fds() -> set[int]:
    """Return the descriptors that this process has open, except for the one that lists them."""
    listed_fds = map(int, os.listdir("/proc/self/fd"))
    return {fd for fd in listed_fds if os.path.lexists(f"/proc/self/fd/{fd}")}
