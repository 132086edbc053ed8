"""A pool's host id and lock, and the guardian: the process that takes both over if the parent dies."""

import fcntl
import itertools
import os
import signal
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

import orjson

from ipc.futures import Future
from pool.errors import StoreHeld
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions
from pool.process.lock import FileLock, get_file_identity, get_lock_path
from pool.process.reaper import ProcessReaper
from pool.process.spawn import build_python_command, spawn_process
from pool.process.tree import ProcessTree
from pool.store.address import StoreAddress, make_private_directory

RECOVERY_VARIABLE = "DRAINPOOL_GUARD"  # when the parent died, and what the guardian needs to take over

# Until it is needed the guardian is this stub, which has imported nothing and so exits at once when it is killed.
_GUARDIAN_STUB = f"""
import _signal, posix, sys, time
posix.setsid()
for number in 1, 2, 3, 15: _signal.signal(number, _signal.SIG_IGN)
_signal.pthread_sigmask(_signal.SIG_SETMASK, [])
context = b''
while data := posix.read(int(sys.argv[1]), 65536): context += data
if context:
    posix.environ[b'{RECOVERY_VARIABLE}'] = b'%f %s' % (time.monotonic(), context)
    posix.execve(sys.argv[2], sys.argv[2:], posix.environ)
"""
_GUARDIAN_RESTART_DELAY = 0.1


class HostLock:
    """The parent, the guardian and every child share the lock's open file."""

    def __init__(self, reaper: ProcessReaper, logger: PoolLogger, address: StoreAddress, options: PoolOptions) -> None:
        self.is_held = False
        self.host_id = ""
        self.directory = ""  # holds the lock file and the control socket
        # Children see this pipe close only when the parent and the guardian are both gone.
        self.liveness_fd, self._liveness_writer_fd = os.pipe()
        self._reaper = reaper
        self._logger = logger
        self._address = address
        self._options = options
        self._lock = FileLock(-1)
        self._is_inherited = False
        self._is_closed = False
        self._guardian: ProcessTree | None = None
        self._context_fd = -1  # the pipe to the guardian

    @property
    def fd(self) -> int:
        return self._lock.fd

    async def acquire_lock(self, on_wait: Callable[[str], None]) -> None:
        """Return once the lock is held. If that needs a wait, `on_wait` first gets a description of the holder."""
        is_acquired = self._open_lock()
        if not is_acquired and not self._options.wait:
            raise StoreHeld(f"{self._address} is held by {self._lock.read_holder()}; stop that pool, or wait for it")
        self._start_guardian()
        if not is_acquired:
            on_wait(self._lock.read_holder())
            await self._acquire_on_thread()
        self.is_held = True
        with suppress(OSError):  # The first write that matters reports a full disk.
            self._lock.write_holder(f"pid {os.getpid()} on {socket.gethostname()}, since {time.strftime('%F %T')}")
        self._send_recovery_context()
        self._protect_directory()

    def inherit_lock(self, host_id: str, directory: str, lock_fd: int) -> None:
        """In the guardian: take over the dead parent's `host_id`, and its lock `lock_fd` in `directory`."""
        self.host_id, self.directory, self._lock = host_id, directory, FileLock(lock_fd)
        self.is_held = self._is_inherited = True
        self._protect_directory()
        self._lock.write_holder(f"the children of a pool that died, and their guardian, pid {os.getpid()}")

    def stop_guardian(self) -> None:
        if guardian := self._guardian:
            self._guardian = None
            guardian.send_signal(signal.SIGKILL)

    def release_lock(self) -> None:
        """Release the lock, now or as soon as a wait in progress acquires it."""
        self._is_closed = True
        self.stop_guardian()
        if self.is_held:
            self.is_held = False
            if (
                self._is_inherited
            ):  # A child whose run was taken from it is unknown to the guardian, and keeps the lock.
                os.close(self._lock.fd)
            else:
                self._lock.release()

    def is_lock_detached(self) -> bool:
        """Return whether the lock file was deleted or replaced, so that it no longer excludes a second pool."""
        try:
            return get_file_identity(get_lock_path(self.directory)) != get_file_identity(self._lock.fd)
        except OSError:
            return False

    def _open_lock(self) -> bool:
        """Choose `host_id`, and return whether its lock was free. On a shared store it takes the next free name."""
        given_name = self._options.host
        for number in itertools.count(1):
            name = given_name or socket.gethostname() + (f"-{number}" if number > 1 else "")
            self.directory = self._address.get_host_directory(name)
            make_private_directory(self.directory)
            self._lock = FileLock.open(self.directory)
            if (is_acquired := self._lock.acquire(wait=False)) or given_name or not self._address.is_shared:
                break
            os.close(self._lock.fd)
        self.host_id = f"{name}/{self._compute_lock_id():08x}/{os.urandom(6).hex()}"
        return is_acquired

    def _acquire_on_thread(self) -> Future[None]:
        acquired: Future[None] = Future()

        def on_acquired() -> None:
            if self._is_closed:  # The lock came free just as this pool was stopped.
                self._lock.release()
            else:
                acquired.set_result(None)

        def wait_for_lock() -> None:
            self._lock.acquire(wait=True)
            self._reaper.loop.call_soon_threadsafe(on_acquired)

        threading.Thread(target=wait_for_lock, name="lock", daemon=True).start()
        return acquired

    def _compute_lock_id(self) -> int:
        """Return a number that is the same for any two pools that could not hold this lock at once."""
        try:
            with open("/proc/sys/kernel/random/boot_id") as file:
                boot_id = file.read()
        except OSError:  # /proc is mounted with subset=pid. Machines differ in when they created this device node.
            boot_id = str(os.stat(os.devnull).st_ctime_ns) if self._address.is_shared else ""
        lock_stat = os.fstat(self._lock.fd)
        return zlib.crc32(f"{boot_id}{lock_stat.st_dev}:{lock_stat.st_ino}:{self.directory}".encode())

    def _protect_directory(self) -> None:
        """Hold a flock on the directory until this process exits, so that systemd-tmpfiles does not age it out."""
        with suppress(OSError):
            fcntl.flock(os.open(self.directory, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _start_guardian(self) -> None:
        def restart_guardian() -> None:
            if self._guardian is guardian:
                self._start_guardian()
                self._send_recovery_context()

        def on_guardian_gone() -> None:
            self._reaper.loop.call_later(_GUARDIAN_RESTART_DELAY, restart_guardian)

        guardian = self._guardian = ProcessTree(self._reaper, 0, lambda: False, on_guardian_gone)
        if self._context_fd >= 0:
            os.close(self._context_fd)
            self._context_fd = -1
        try:
            reader_fd, self._context_fd = os.pipe()
            try:
                recovery_command = build_python_command("pool.parent.recovery")
                command = [sys.executable, "-IS", "-c", _GUARDIAN_STUB, str(reader_fd), *recovery_command]
                guardian.set_leader(spawn_process(command, [reader_fd, self._lock.fd, self._liveness_writer_fd]))
            finally:
                os.close(reader_fd)
        except OSError as error:
            message = f"cannot start the guardian process, and will try again: {error.strerror}"
            self._logger.warning(POOL_LOG_NAME, message)
            guardian.set_leader(None)

    def _send_recovery_context(self) -> None:
        if self.is_held and self._context_fd >= 0:
            context = (self._options._replace(path=[]), self.host_id, self.directory, self._lock.fd)
            with suppress(BrokenPipeError):
                os.write(self._context_fd, orjson.dumps(context, default=tuple))
