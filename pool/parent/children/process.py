"""A child process as the parent sees it: its pipe, its process tree and its output. Its runs are in `active_run`."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

from ipc.channel import Channel
from ipc.event_loop import Timer
from ipc.frames import FrameError
from ipc.futures import Future
from pool.core.protocol import AnyMessage, Exiting, Failure, ProcessStarted, ReadRecords, Reply, encode_message
from pool.core.specs import LogFile
from pool.errors import DrainpoolError
from pool.parent.children.fork_server import ForkServer
from pool.parent.decoding import decode_checked_message
from pool.parent.logging.logger import PoolLogger
from pool.parent.logging.output_reader import OutputReader
from pool.parent.store_writer import StoreWriter
from pool.process.reaper import ProcessReaper
from pool.process.tree import ProcessTree

_FIRST_RESEND_INTERVAL = 0.05
_MAX_RESEND_INTERVAL = 2.0


class HostedRun(Protocol):
    """What a process reports to each of the runs in it."""

    last_message_at: float

    def on_message(self, message: Any, request_number: int) -> None: ...
    def on_process_started(self, pid: int) -> None: ...
    def on_start_failed(self, cause: str | None) -> None: ...
    def on_protocol_error(self, error: FrameError) -> None: ...
    def on_leader_exited(self) -> None: ...
    def on_descendants_remain(self) -> None: ...
    def on_process_gone(self) -> None: ...


class ChildProcess:
    """Routes each message to the run that it names, and notifies its runs of the process's events."""

    def __init__(self, reaper: ProcessReaper, logger: PoolLogger, writer: StoreWriter, tag: int) -> None:
        self.runs: dict[str, HostedRun] = {}
        self.tree = ProcessTree(reaper, tag, self._on_leader_exited, self._on_tree_gone)
        self.tree.on_descendants = self._on_descendants_remain
        self.on_fork_resolved: Callable[[ChildProcess], object] = lambda process: None  # it has started, or never will
        self.was_killed = False
        self._loop = reaper.loop
        self._logger = logger
        self._writer = writer
        self._channel: Channel | None = None
        self._output_reader: OutputReader | None = None
        self._fork_server: ForkServer | None = None
        self._is_fork_resolved = False
        self._has_no_descendants = False
        self._resend_timers: dict[int, Timer] = {}  # by signal number

    @property
    def is_connected(self) -> bool:
        return self._channel is not None and self._channel.is_open

    def request_fork(
        self,
        fork_server: ForkServer,
        lock_fd: int,
        log_name: str,
        log_file: LogFile | None,
        *first_messages: AnyMessage,
    ) -> None:
        """Have `fork_server` fork the process, with a copy of `lock_fd` and with `first_messages` in its pipe."""
        try:
            with ExitStack() as cleanup:

                def close_on_error(fd: int) -> int:
                    cleanup.callback(os.close, fd)
                    return fd

                pipe_fd, child_pipe_fd = [close_on_error(end.detach()) for end in socket.socketpair()]
                output_fd, child_output_fd = map(close_on_error, os.pipe())
                copied_fds = [close_on_error(os.dup(fd)) for fd in (output_fd, lock_fd)]
                self.tree.reserve_pidfd()
                cleanup.pop_all()
        except OSError as error:
            self._fail_start(error.strerror)
            return
        self._channel = Channel(self._loop, pipe_fd, self._on_frame, self._on_channel_closed)
        self._channel.send_frame(b"".join(map(encode_message, first_messages)))
        self._output_reader = OutputReader(self._loop, self._logger, output_fd, log_name, log_file)
        self._fork_server = fork_server
        fork_server.request_fork([child_pipe_fd, child_output_fd, *copied_fds])

    def adopt_process(self, pid: int | None, output_fd: int | None, log_name: str, log_file: LogFile | None) -> None:
        """Take over a dead parent's child `pid`, None if it has exited. It has no pipe, so only signals reach it."""
        if output_fd is not None:
            self._output_reader = OutputReader(self._loop, self._logger, output_fd, log_name, log_file)
        self._set_leader(pid)

    def send_message(self, message: AnyMessage, request_number: int = 0) -> None:
        assert self._channel is not None, f"{type(message).__name__} for a process that has no pipe"
        self._channel.send_frame(encode_message(message, request_number))

    def send_error(self, request_number: int, error: DrainpoolError) -> None:
        self.send_message(Failure.from_error(error), request_number)

    def send_response(self, request_number: int, response: Future[Any]) -> None:
        """Send the result or the error of `response` under `request_number`, once it has one."""
        response.add_callbacks(
            lambda result: self.send_message(Reply(result), request_number), partial(self.send_error, request_number)
        )

    def send_signal_repeatedly(self, signal_number: int, interval: float = _FIRST_RESEND_INTERVAL) -> None:
        """Send `signal_number` now, and again at doubling intervals until the process is gone.

        Python misses a signal that arrives just before a blocking call, or on another thread, until the next one.
        """
        self.tree.send_signal(signal_number)
        if timer := self._resend_timers.get(signal_number):
            timer.cancel()
        resend = partial(self.send_signal_repeatedly, signal_number, min(interval * 2, _MAX_RESEND_INTERVAL))
        self._resend_timers[signal_number] = self._loop.call_later(interval, resend)

    def kill_tree(self) -> None:
        """SIGKILL the process and its descendants."""
        self.was_killed = True
        self.tree.kill_all()
        if not self._is_fork_resolved and self._channel:  # Once forked, it finds its pipe closed and runs nothing.
            self._channel.close()
            self._set_leader(None)

    def _set_leader(self, pid: int | None) -> None:
        self._is_fork_resolved = True
        self.on_fork_resolved(self)
        self.tree.set_leader(pid)

    def _fail_start(self, cause: str | None) -> None:
        for run in self.runs.values():
            run.on_start_failed(cause)
        self._set_leader(None)

    def _on_frame(self, message_id: int, request_number: int, body: bytes) -> None:
        message = decode_checked_message(message_id, body)
        if run := self.runs.get(getattr(message, "name", "")):
            run.on_message(message, request_number)
        elif isinstance(message, Exiting):
            self._has_no_descendants = message.has_no_descendants
        elif isinstance(message, ProcessStarted):
            if not self._is_fork_resolved:
                self._set_leader(message.pid)
            for run in self.runs.values():
                run.on_process_started(message.pid)
        elif isinstance(message, ReadRecords):
            for run in self.runs.values():
                run.last_message_at = time.monotonic()
            self.send_response(request_number, self._writer.submit_write(message))
        else:
            raise FrameError(f"an unexpected {type(message).__name__} message, for none of {list(self.runs)}")

    def _on_channel_closed(self, error: FrameError | None) -> None:
        if error:  # The process now finds itself without a parent: it drains, and commits by itself.
            for run in self.runs.values():
                run.on_protocol_error(error)
        if not self._is_fork_resolved:
            self._fail_start(None)

    def _on_leader_exited(self) -> bool:
        """Handle the last messages, and return whether the process may have left descendants."""
        while self._channel and self._channel.read_frames():
            pass
        if self.tree.pid is None and self._channel:
            return self.was_killed  # It may have been forked and at work, with its `ProcessStarted` unread.
        for run in self.runs.values():
            run.on_leader_exited()
        return not self._has_no_descendants

    def _on_descendants_remain(self) -> None:
        for run in self.runs.values():
            run.on_descendants_remain()

    def _on_tree_gone(self) -> None:
        for timer in self._resend_timers.values():
            timer.cancel()
        for resource in (self._channel, self._output_reader):
            if resource:
                resource.close()
        if self._fork_server:
            self._fork_server.release_child(self.tree.pid)
        while self.runs:
            self.runs.popitem()[1].on_process_gone()
