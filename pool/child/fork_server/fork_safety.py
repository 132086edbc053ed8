"""Finding what the app's import has left that forked children would lack, or would share."""

import gc
import os
import stat
import sys
import threading
import warnings

from pool.child.fork_server import telemetry
from pool.child.fork_server.app_loader import list_open_fds
from pool.core.ports import LISTENING_SOCKET_PREFIX


def list_fork_hazards(internal_fds: set[int]) -> list[str]:
    """Describe each thread, connection and descriptor that makes a fork unsafe. `internal_fds` are drainpool's own."""
    fork_safe_threads = telemetry.flush_exporters()
    threads = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
    hazards = [f"thread {thread.name!r}" for thread in threads if thread not in fork_safe_threads]
    python_thread_ids = {os.getpid(), *(thread.native_id for thread in (*threads, *fork_safe_threads))}
    if not hazards and _list_native_threads(python_thread_ids):
        with warnings.catch_warnings(action="ignore"):
            if (pid := os.fork()) == 0:  # Libraries that are safe to fork, such as OpenBLAS, stop their threads now.
                os._exit(0)
        os.waitpid(pid, 0)
        hazards += [f"native thread {name!r}" for name in _list_native_threads(python_thread_ids)]
    if sqlite := sys.modules.get("sqlite3"):
        connections = [item for item in gc.get_objects() if issubclass(type(item), sqlite.Connection)]
        hazards += ["a SQLite connection" for connection in connections if _is_connection_open(connection)]
    hazards += filter(None, map(_describe_unshareable_fd, sorted(list_open_fds() - internal_fds)))
    return hazards


def describe_listening_sockets(internal_fds: set[int]) -> list[str]:
    """Describe each listening socket outside `internal_fds`.

    Forked children can share these, but children that import the app themselves each bind them again.
    """
    import socket

    descriptions = []
    for fd in sorted(list_open_fds() - internal_fds):
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            with socket.socket(fileno=os.dup(fd)) as sock:
                if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    address = sock.getsockname()
                    endpoint = f"port {address[1]}" if isinstance(address, tuple) else str(address)
                    descriptions.append(LISTENING_SOCKET_PREFIX + endpoint)
    return descriptions


def _list_native_threads(python_thread_ids: set[int | None]) -> list[str]:
    """Return the names of this process's threads other than `python_thread_ids`."""
    names = []
    for thread_id in set(map(int, os.listdir("/proc/self/task"))) - python_thread_ids:
        try:
            with open(f"/proc/self/task/{thread_id}/comm") as file:
                names.append(file.read().strip())
        except OSError:
            continue
    return names


def _is_connection_open(connection: object) -> bool:
    try:
        return hasattr(connection, "total_changes")
    except Exception:  # sqlite3.ProgrammingError
        return False


def _describe_unshareable_fd(fd: int) -> str | None:
    """Describe `fd`, or return None if children can share it."""
    import fcntl

    mode, target = os.fstat(fd).st_mode, os.readlink(f"/proc/self/fd/{fd}")
    if stat.S_ISSOCK(mode):
        import socket

        with socket.socket(fileno=os.dup(fd)) as sock:
            try:
                peer = sock.getpeername()
            except OSError:
                return None
            if sock.type == socket.SOCK_DGRAM and sock.family == socket.AF_UNIX:
                return None  # As for syslog, it carries whole messages in one direction.
        endpoint = f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else str(peer or "its pair")
        return f"a socket connected to {endpoint}"
    is_readable = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
    if stat.S_ISFIFO(mode) and is_readable:
        return "a pipe"
    if stat.S_ISREG(mode) and is_readable:  # The children would share one file offset.
        return f"the open file {target}"
    return "an event loop" if "eventpoll" in target else None
