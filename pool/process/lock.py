"""The file lock that a pool shares with its children. The kernel releases it when the last of them exits.

It is an open file description lock, so like a flock it is never stale. Unlike a flock, it can be tested without being
acquired, so `status` cannot make a starting pool fail.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from pool.errors import StoreError

_LOCK_FILE_NAME = "lock"
_HOLDER_BYTES = 256
_FLOCK = struct.Struct("hhqqi4x")


def get_socket_path(directory: str) -> str:
    """Return the path of the control socket of the pool that locks `directory`."""
    return os.path.join(directory, "control.sock")


def get_lock_path(directory: str) -> str:
    """Return the path of the lock file in `directory`."""
    return os.path.join(directory, _LOCK_FILE_NAME)


def get_file_identity(file: str | int) -> tuple[int, int] | None:
    """Return the device and inode of a path or a descriptor, or None if the path does not exist."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def hold_flock(path: str, open_flags: int = 0) -> Iterator[None]:
    """Wait for an exclusive flock on `path`. It is independent of a `FileLock` on the same file."""
    fd = os.open(path, os.O_RDONLY | open_flags, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # A process forked meanwhile would keep the lock after `os.close`.
        os.close(fd)


class FileLock:
    """An exclusive lock on the open file `fd`, shared by every process that inherits the descriptor."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def open(cls, directory: str) -> "FileLock":
        """Open or create the lock file in `directory`, without acquiring the lock."""
        try:
            return cls(os.open(get_lock_path(directory), os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            raise StoreError(
                f"cannot write to {directory}: {error.strerror}. Make it writable, or choose another with --store"
            ) from None

    def acquire(self, *, wait: bool) -> bool:
        """Acquire the lock and return True. If it is held elsewhere, block if `wait` is true, or return False."""
        try:
            fcntl.fcntl(self.fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, _pack_flock(fcntl.F_WRLCK))
        except BlockingIOError:
            return False
        return True

    def write_holder(self, holder: str) -> None:
        """Record the description `holder`, for the errors of pools that find the lock held."""
        os.pwrite(self.fd, holder.encode().ljust(_HOLDER_BYTES), 0)

    def read_holder(self) -> str:
        """Return the description that the holder recorded."""
        return os.pread(self.fd, _HOLDER_BYTES, 0).decode(errors="replace").strip() or "another pool"

    def release(self) -> None:
        """Release the lock for every process that shares it."""
        fcntl.fcntl(self.fd, fcntl.F_OFD_SETLK, _pack_flock(fcntl.F_UNLCK))


def is_locked(directory: str) -> bool:
    """Return whether any process holds the lock in `directory`, without acquiring it."""
    try:
        with open(get_lock_path(directory), "rb") as file:
            lock_info = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _pack_flock(fcntl.F_RDLCK))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise StoreError(f"cannot open {directory}: {error.strerror}. A store is private to its user") from None
    return bool(_FLOCK.unpack(lock_info)[0] != fcntl.F_UNLCK)


def _pack_flock(lock_type: int) -> bytes:
    """Return a `struct flock` of `lock_type` that covers the whole file."""
    return _FLOCK.pack(lock_type, os.SEEK_SET, 0, 0, 0)
