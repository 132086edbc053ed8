"""Locates drainpool's source files, detects changes to them, and distinguishes them from the app's."""

import os
from importlib.util import source_hash

from pool.errors import AppError

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
PACKAGE_ROOT = os.path.dirname(os.path.abspath(_PACKAGE_DIRECTORY))
INTERNAL_PATH_PREFIXES = (_PACKAGE_DIRECTORY + os.sep, "<frozen ")  # omitted from the stacks that users see
_STDLIB_PREFIXES = os.path.dirname(os.path.realpath(os.__file__)) + os.sep, os.path.dirname(os.__file__) + os.sep


def is_installed_package(path: str) -> bool:
    """Return whether `path` is inside a directory of installed packages."""
    return "/site-packages/" in path or "/dist-packages/" in path


def is_app_file(path: str) -> bool:
    """Return whether `path` is outside the standard library, installed packages and drainpool."""
    return not (is_installed_package(path) or path.startswith((*_STDLIB_PREFIXES, *INTERNAL_PATH_PREFIXES)))


def compute_checksum() -> str:
    """Hash drainpool's source files. Unlike the version number, this also differs between two checkouts."""
    hashes = []
    for package in ("ipc", "pool"):
        for directory, subdirectories, names in os.walk(os.path.join(PACKAGE_ROOT, package)):
            subdirectories[:] = [name for name in subdirectories if name.isidentifier() and name != "__pycache__"]
            for name in names:
                if name.endswith(".py") and name[:-3].isidentifier():
                    with open(os.path.join(directory, name), "rb", 0) as file:
                        hashes.append(source_hash(file.read()))
    return source_hash(b"".join(sorted(hashes))).hex()


def check_not_upgraded(parent_checksum: str | None) -> None:
    """Raise `AppError` unless the drainpool on disk is the one that the parent process has loaded."""
    if parent_checksum != compute_checksum():
        raise AppError(
            "drainpool itself has been upgraded or changed on disk since this pool started, and a pool cannot mix "
            "two versions; stop the pool and start it again"
        )
