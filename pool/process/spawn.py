"""Starts and reaps drainpool's own processes: fork servers and the guardian."""

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from pool.core.installation import PACKAGE_ROOT
from pool.process.constants import TERMINAL_SIGNALS
from pool.process.prefault import schedule_prefault

_EXEC_FAILED_EXIT_CODE = 127

_processes: dict[int, Any] = {}  # each `multiprocess.Process` that has not been reaped, by pid


def build_python_command(module: str, *arguments: object) -> list[str]:
    """Return a command that calls `main(*arguments)` of `module` in a new interpreter.

    The -P flag keeps a pool.py in the working directory from shadowing this package.
    """
    extend_path = f"{PACKAGE_ROOT!r} in sys.path or sys.path.append({PACKAGE_ROOT!r})"
    return [sys.executable, "-P", "-c", f"import sys; {extend_path}; from {module} import main; main{arguments!r}"]


def spawn_process(command: list[str], fds: list[int]) -> int:
    """Run `command` with `fds` and the standard streams as its only descriptors, and return its pid."""
    import multiprocess

    # The other start methods add a resource tracker process, which would outlive the pool.
    process = multiprocess.get_context("fork").Process(target=_execute_command, args=(command, fds))
    warnings.filterwarnings("ignore", r".*multi-threaded, use of fork\(\)", DeprecationWarning)
    gc.disable()  # in the fork, a finalizer could wait for a lock that another thread held
    # Until the exec, the new process has this one's handlers, which would discard a SIGTERM.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*TERMINAL_SIGNALS, signal.SIGTERM])
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        gc.enable()
    pid: int = process.pid
    _processes.clear()  # `start` reaps those that have exited
    _processes.update((active.pid, active) for active in multiprocess.active_children())
    schedule_prefault()
    return pid


def reap_process(pid: int) -> None:
    """Reap the child process `pid`, which has exited, whether `spawn_process` started it or it was adopted."""
    if process := _processes.pop(pid, None):
        process.join()
        process.close()
    else:
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _execute_command(command: list[str], fds: list[int]) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                os.set_inheritable(fd, fd <= 2 or fd in fds)
        os.execv(command[0], command)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"))
    finally:
        os._exit(_EXEC_FAILED_EXIT_CODE)
