"""Keeps the clean-up code of the app's import from deleting a directory that another process still uses.

A fixed path is shared with children that import the app themselves, with the next version after a reload, and with
`check`. Each process holds a read lock on the directories of its import, which the kernel releases at its exit.
"""

import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_FLOCK_STRUCT = struct.Struct("hhqqi4x")
_directory_fds: dict[str, int] = {}  # by real path


def lock_directory(path: Any) -> None:
    """Mark `path` as in use by this process, if it is a directory other than the root and the working directory."""
    with suppress(OSError, ValueError, TypeError):
        real_path = os.fsdecode(os.path.realpath(path))
        if real_path not in (os.sep, os.getcwd(), *_directory_fds):
            fd = _directory_fds[real_path] = os.open(real_path, os.O_RDONLY | os.O_DIRECTORY)
            _apply_lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK)


@contextmanager
def lock_created_directories() -> Iterator[None]:
    """Lock each directory that the block creates, or tries to create."""
    make_directory, is_active = os.mkdir, True

    def make_and_lock(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        try:
            make_directory(path, mode, dir_fd=dir_fd)
        finally:
            if is_active and dir_fd is None:
                lock_directory(path)

    os.mkdir = make_and_lock
    try:
        yield
    finally:
        os.mkdir, is_active = make_directory, False


@contextmanager
def protect_shared_directories() -> Iterator[None]:
    """Within the block, ignore deletions inside the directories that another process has locked."""
    shared_prefixes = tuple(path + os.sep for path, fd in _directory_fds.items() if _release_and_test_lock(fd))
    originals = {name: getattr(os, name) for name in ("unlink", "remove", "rmdir") if shared_prefixes}

    def skip_shared_paths(delete: Callable[..., None]) -> Callable[..., None]:
        def delete_unless_shared(path: Any, *, dir_fd: int | None = None) -> None:
            base = os.curdir if dir_fd is None else f"/proc/self/fd/{dir_fd}"
            if not (os.path.realpath(os.path.join(base, os.fsdecode(path))) + os.sep).startswith(shared_prefixes):
                delete(path, dir_fd=dir_fd)

        return delete_unless_shared

    vars(os).update({name: skip_shared_paths(delete) for name, delete in originals.items()})
    try:
        yield
    finally:
        vars(os).update(originals)


def _release_and_test_lock(fd: int) -> bool:
    """Release this process's lock on the directory `fd`, and return whether another process holds one."""
    try:
        _apply_lock(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
        return _apply_lock(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK
    except OSError:
        return False


def _apply_lock(fd: int, command: int, lock_type: int) -> int:
    """Return `l_type` after `command`. Unlike `flock`, a record lock on a directory blocks none of the app's."""
    return int(_FLOCK_STRUCT.unpack(fcntl.fcntl(fd, command, _FLOCK_STRUCT.pack(lock_type, 0, 0, 0, 0)))[0])
