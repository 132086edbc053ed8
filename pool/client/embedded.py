"""`Pool`: a pool embedded in a program. Its parent is a subprocess, so the program keeps its signals and children."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Self

import orjson

from ipc.reading import read_single_frame
from pool.client.cancellation import call_on_cancellation
from pool.client.client import Client, create_transport
from pool.client.connection import ControlConnection
from pool.core.installation import is_installed_package
from pool.core.protocol import StartPool, decode_message, unwrap_response
from pool.core.validation import Duration
from pool.errors import DrainpoolError, Refused, ShutdownTimeoutError, UsageError
from pool.parent.options import make_options
from pool.process.requirements import check_platform
from pool.process.spawn import build_python_command
from pool.store.address import StoreAddress

_EXIT_TIMEOUT = 5.0


class Pool(Client):
    """A pool that this program starts and stops, with every method of `Client`. If the program dies, the pool drains.

    A `with` block calls `start` and `stop`. `target` names the app, as in "myapp:app", or a configuration file. The
    other arguments are the options of `drainpool run`:

    - `store`: a directory or a postgresql:// URL.
    - `budget`: the upper limit of every wait of a stop. `grace`: the orchestrator's deadline for the whole stop.
    - `wait`: if another pool holds the store, wait for it instead of raising `StoreHeld`.
    - `http`: the address on which to serve the HTTP API.
    - `log_format`: "text" or "json".
    - `host`, `lease`: on PostgreSQL, this pool's name, and how long it keeps its runs without renewing its lease.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        store: str | os.PathLike[str] | None = None,
        *,
        budget: Duration | None = None,
        grace: Duration | None = None,
        wait: bool = True,
        http: str | None = None,
        log_format: str = "text",
        host: str | None = None,
        lease: Duration = 15.0,
    ) -> None:
        if not isinstance(target, str | os.PathLike):
            raise UsageError('Pool takes the name of the app, such as "myapp:app": its children import it themselves')
        super().__init__(StoreAddress(store).dsn, host=host)  # In a child, `None` would mean that child's own pool.
        self._options = make_options(
            os.fspath(target), store, budget, grace, lease, wait=wait, http=http, log_format=log_format, host=host
        )
        # Python resolves the symbolic links in the path of the program's script, and so in `sys.path[0]`.
        script_directory = os.path.dirname(os.path.join(self._options.working_directory, *sys.argv[:1]))
        directories = (script_directory, self._options.working_directory)
        self._symlink_paths = {os.path.realpath(directory): directory for directory in directories}
        self._start_lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._has_start_response = False  # the parent has reported whether it started
        self._is_started = False  # as of the last `start` or `stop`; the parent may have died since

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self.close()

    @property
    def pid(self) -> int | None:
        """The pid of the pool's parent process, or None if it is not running."""
        process = self._process
        return process.pid if process and process.poll() is None else None

    def start(self) -> None:
        """Start the pool, unless it is running. Return when servers and modules are ready and streams have started.

        If the start fails, it raises, and nothing is left running.
        """
        with self._start_lock:
            if connection := self._connect_to_parent():
                with connection:
                    try:
                        connection.send_request(StartPool())
                        self._is_started = True
                        return
                    except Refused:
                        pass  # The parent is exiting, so start a new one.
            if self._process:
                self._process.wait()
            self._spawn_parent()

    def stop(self, budget: Duration | None = None) -> dict[str, Any] | None:
        """Stop this pool as `Client.stop` does, with `budget` as the upper limit of every wait.

        Raises `DrainpoolError` if the pool had failed or been killed since `start`.
        """
        process = self._process
        if process and not self._has_start_response and not self._is_serving():
            process.terminate()  # A `start` on another thread is still loading the app, or waiting for the lock.
        was_started, self._is_started = self._is_started, False
        try:
            summary = super().stop(budget)
        finally:
            self._reap_unless_serving(process)
        code = process.returncode if process else None  # negative for a signal
        if summary is None and was_started and code and code < ShutdownTimeoutError.exit_code:
            cause = f"was killed by signal {-code}, and its children drain by themselves" if code < 0 else "had failed"
            raise DrainpoolError(f"before this stop, the pool {cause}; its log has the details")
        return summary

    def _connect_to_parent(self) -> ControlConnection | None:
        """Connect to this object's own parent process, never to a later pool on the same store."""
        pid = self.pid
        if pid is None or (connection := self._transport.connect()) is None:
            return None
        if connection.peer_pid == pid:
            return connection
        connection.close()
        return None

    def _reap_unless_serving(self, process: subprocess.Popen[bytes] | None) -> None:
        """Wait for `process` to exit, unless it still listens, which means that it is supervising leftovers."""
        if process and not self._is_serving():
            with suppress(subprocess.TimeoutExpired):  # The store is free, but the app's exit handlers may be slow.
                process.wait(_EXIT_TIMEOUT)

    def _is_serving(self) -> bool:
        if connection := self._connect_to_parent():
            connection.close()
        return connection is not None

    def _restore_symlink(self, path: str) -> str:
        """Rewrite `path` through the symbolic link that the program was started by, so that a reload resolves it."""
        for resolved_directory, symlink_path in self._symlink_paths.items():
            is_inside = f"{path}{os.sep}".startswith(resolved_directory + os.sep)
            if is_inside and symlink_path != resolved_directory and not is_installed_package(path + os.sep):
                return symlink_path + path.removeprefix(resolved_directory)
        return path

    def _spawn_parent(self) -> None:
        check_platform()
        self._has_start_response = False
        client_socket, parent_socket = socket.socketpair()
        with client_socket:
            with parent_socket:
                process = self._process = subprocess.Popen(
                    build_python_command("pool.serve", parent_socket.fileno(), os.getpid()),
                    cwd=self._options.working_directory,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[parent_socket.fileno()],
                    start_new_session=True,  # The program decides what Ctrl-C means, so it must not reach the pool.
                    # The program, not the pool, reports to systemd.
                    env={name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"},
                )
            call_on_cancellation(process.terminate)
            options = self._options._replace(
                target=self._restore_symlink(self._options.target),
                path=[self._restore_symlink(os.path.abspath(entry)) for entry in sys.path],
            )
            try:
                with suppress(ConnectionError):
                    client_socket.sendall(orjson.dumps(tuple(options)) + b"\n", socket.MSG_NOSIGNAL)
                host_directory = _read_start_response(client_socket)
            except DrainpoolError:
                self._has_start_response = True
                self._reap_unless_serving(process)
                raise
            except BaseException:
                process.terminate()
                process.wait()
                raise
        if self._access.address.is_shared and (host := os.path.basename(host_directory)) != self._transport.host:
            self._current_transport = create_transport(self._access, host)
        self._has_start_response = self._is_started = True


def _read_start_response(client_socket: socket.socket) -> str:
    """Return the directory of the new parent's control socket, or raise the error that ended its start."""
    client_socket.settimeout(None)
    if (frame := read_single_frame(client_socket.fileno())) is None:
        raise Refused("the pool ended before it had started")
    message_id, _, body = frame
    return str(unwrap_response(decode_message(message_id, body)))
