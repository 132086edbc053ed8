"""The parent's end of one fork server: the process that has imported one version of the app and forks its children."""

import array
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from ipc.channel import Channel
from ipc.event_loop import Timer
from ipc.fd_sender import FdSender
from ipc.frames import FrameError
from ipc.futures import Future
from ipc.linux import create_memfd
from pool.core.protocol import Failure, Load, Loaded, encode_message
from pool.errors import AppError
from pool.parent.decoding import decode_checked_message
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.logging.output_reader import OutputReader
from pool.process.reaper import ProcessReaper
from pool.process.spawn import build_python_command, spawn_process
from pool.process.tags import compute_tag
from pool.process.tree import ProcessTree

_EXIT_TIMEOUT = 3.0
_MAX_PIDS_PER_PACKET = 1024


class AppSource(NamedTuple):
    """Everything that determines which code a fork server loads."""

    load: Load
    working_directory: str
    snapshot_fd: int | None = None  # if None, it loads from disk and records a new snapshot


class ForkServerContext(NamedTuple):
    """What all the fork servers of a pool share."""

    reaper: ProcessReaper
    logger: PoolLogger
    liveness_fd: int
    checksum: str  # of the parent's own drainpool
    is_stopping: Callable[[], bool]
    on_crash: Callable[["ForkServer"], None]
    on_gone: Callable[["ForkServer"], None]


class ForkServer:
    """Starts the process, and sends it requests to fork and to reap."""

    def __init__(self, context: ForkServerContext, source: AppSource) -> None:
        """Start a process that loads `source`. Raises `OSError` if there are no descriptors for it."""
        self.loaded: Future[Loaded] = Future()
        self.child_count = 0
        self.crash_cause: str | None = None
        self._context = context
        self._loop = loop = context.reaper.loop
        self._is_exit_requested = False
        self._is_exiting = False
        self._reapable_pids: list[int] = []
        self._exit_timer = Timer()

        with ExitStack() as cleanup:

            def close_on_error(fd: int) -> int:
                cleanup.callback(os.close, fd)
                return fd

            pipe_fd, server_pipe_fd = [close_on_error(end.detach()) for end in socket.socketpair()]
            request_fd, server_request_fd = [
                close_on_error(end.detach()) for end in socket.socketpair(type=socket.SOCK_SEQPACKET)
            ]
            output_fd, server_output_fd = map(close_on_error, os.pipe())
            snapshot_fd = create_memfd("snapshot") if source.snapshot_fd is None else os.dup(source.snapshot_fd)
            cleanup.pop_all()
        load = source.load._replace(tag=compute_tag(os.urandom(8)))
        self.source = AppSource(load, source.working_directory, snapshot_fd)  # `request_exit` closes the snapshot
        self.tree = ProcessTree(context.reaper, load.tag, self._on_leader_exited, self._on_tree_gone)
        self._channel = Channel(loop, pipe_fd, self._on_frame, lambda _: None)
        self._request_sender = FdSender(loop, socket.socket(fileno=request_fd))
        self._output_reader = OutputReader(loop, context.logger, output_fd, "app")

        server_fds = [server_pipe_fd, server_request_fd, server_output_fd]
        passed_fds = [*server_fds, context.liveness_fd, snapshot_fd]
        arguments = (*passed_fds, context.checksum, source.working_directory)
        try:
            pid = spawn_process(build_python_command("pool.child.fork_server.main", *arguments), passed_fds)
        except OSError as error:
            self.loaded.set_error(make_spawn_error(error))
            pid = None
        self.tree.set_leader(pid)
        for fd in server_fds:
            os.close(fd)
        self._channel.send_frame(encode_message(load))

    def request_fork(self, fds: list[int]) -> None:
        """Request a child that inherits `fds`, which are closed here once they are sent."""
        self.child_count += 1
        self._request_sender.send_packet(fds)

    def release_child(self, pid: int | None) -> None:
        """Let the fork server reap the child `pid`, which is gone. It is None if that child never reported."""
        self.child_count -= 1
        if self._is_exit_requested:
            self.request_exit()
        elif pid is not None:
            self._reapable_pids.append(pid)
            if not self._context.is_stopping():  # It reaps them all as it exits, which costs a stop less.
                self._loop.call_soon(self._send_reapable_pids)

    def request_exit(self) -> None:
        """Have it exit after its last child, since its `atexit` handlers may remove what they use."""
        if not self._is_exit_requested and self.source.snapshot_fd is not None:
            os.close(self.source.snapshot_fd)
        self._is_exit_requested = True
        if self.child_count or self._is_exiting:
            return
        self._is_exiting = True
        self._request_sender.close()
        if self.loaded.is_done:  # Its exit handlers may have work to lose, so it is not killed.
            self.tree.send_signal(signal.SIGCONT)
            self._exit_timer = self._loop.call_later(_EXIT_TIMEOUT, self._log_slow_exit)
        else:
            self.tree.send_signal(signal.SIGTERM)
            self._exit_timer = self._loop.call_later(_EXIT_TIMEOUT, self.tree.kill_all)

    def _send_reapable_pids(self) -> None:
        while self._reapable_pids:
            self._request_sender.send_packet(array.array("i", self._reapable_pids[:_MAX_PIDS_PER_PACKET]).tobytes())
            del self._reapable_pids[:_MAX_PIDS_PER_PACKET]

    def _log_slow_exit(self) -> None:
        message = "waiting for the exit handlers that the app's import set; SIGQUIT ends them"
        self._context.logger.warning(POOL_LOG_NAME, message)

    def _on_frame(self, message_id: int, request_number: int, body: bytes) -> None:
        message = decode_checked_message(message_id, body)
        if not isinstance(message, Loaded | Failure):
            raise FrameError(f"an unexpected {type(message).__name__} message from the fork server")
        self.tree.can_have_descendants = not (isinstance(message, Loaded) and message.has_no_descendants)
        if self._is_exit_requested:
            return
        self._channel.close()
        if isinstance(message, Loaded):
            self.loaded.set_result(message)
        else:
            self.loaded.set_error(message.to_exception())

    def _on_leader_exited(self) -> bool:
        """Handle the last message, and return whether the process may have left descendants."""
        while self._channel.read_frames():
            pass
        self._channel.close()
        self._request_sender.close()
        if not self._is_exit_requested:
            self.crash_cause = self.tree.describe_exit()
            self.loaded.set_error(AppError(f"the process that imports the app ended by {self.crash_cause}"))
            self._context.on_crash(self)
        return self.tree.can_have_descendants

    def _on_tree_gone(self) -> None:
        self._is_exiting = True
        self._exit_timer.cancel()
        self._output_reader.close()
        self._context.on_gone(self)


def make_spawn_error(error: OSError) -> AppError:
    """Return the error for a fork server that could not be started because of `error`."""
    return AppError(f"cannot start a process to load the app: {error.strerror}")
