"""A child process from its fork to its exit: descriptors, signals and clean-up. Its run is in `execution`."""

import faulthandler
import os
import signal
import sys
from _thread import get_ident, start_new_thread  # bound before gevent replaces them
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType

from ipc.linux import create_memfd
from pool.app import App
from pool.child import cleanup, current, warmup
from pool.child.connection import ParentConnection
from pool.child.execution import RunExecution
from pool.child.fork_server.app_loader import list_open_fds
from pool.child.session import Session, wait_for_session
from pool.core.protocol import Exiting, ProcessStarted
from pool.core.roles import StopPhase, list_kinds
from pool.process import stack_dump
from pool.process.constants import CANCEL_SIGNAL, OUTPUT_FD, SERVICE_STOP_SIGNAL, STACK_FD, STACK_SIGNAL
from pool.process.tag_limits import set_lock_mark, set_tag

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# These may be sent to every process, but only the parent acts on them. Subprocesses would inherit `SIG_IGN`.
_PARENT_SIGNALS = (signal.SIGHUP, signal.SIGQUIT)
# An operation is left to finish, and a service must outlast the streams that use it.
_KINDS_IGNORING_STOP_SIGNALS = frozenset(list_kinds(lambda role: role.stop_phase >= StopPhase.OPERATIONS))


class CurrentProcess:
    """The child's own process. The fork server creates it and installs its signal handlers once for all children."""

    def __init__(self, start_app: Callable[[], App], liveness_fd: int) -> None:
        self._start_app = start_app
        self._liveness_fd = liveness_fd  # reaches the end of its file once the parent and the guardian have both exited
        self._session: Session | None = None  # of the run on the main thread, to which signals apply
        self._private_fds: list[int] = []  # A fork made by user code must close these.
        self._signal_handler = self._on_signal  # bound once, so that it can be compared with `is`
        self._masks_before_fork: dict[int, Iterable[int]] = {}  # by the id of the thread that is forking
        self._install_signal_handlers(CANCEL_SIGNAL, STACK_SIGNAL, SERVICE_STOP_SIGNAL)
        # This writes at once, even while a C call keeps Python's handler from running. `all_threads` would be unsafe.
        faulthandler.register(STACK_SIGNAL, STACK_FD, all_threads=False, chain=True)
        os.register_at_fork(after_in_child=self._detach_user_fork)

    def run_until_exit(self, pipe_fd: int, output_fd: int, output_reader_fd: int, lock_fd: int) -> None:
        """Execute the run that the parent starts on `pipe_fd`, and return when the process is ready to exit.

        `output_fd` becomes stdout and stderr. Its read end, `output_reader_fd`, stays open so that a print does not
        fail when the parent dies. `lock_fd` holds the host's lock.
        """
        for fd, target_fds in (
            (output_fd, (1, 2)),
            (output_reader_fd, (OUTPUT_FD,)),
            (create_memfd("stack"), (STACK_FD,)),
        ):
            for target_fd in target_fds:
                os.dup2(fd, target_fd, inheritable=target_fd <= 2)
            os.close(fd)
        self._private_fds = [pipe_fd, lock_fd, self._liveness_fd, OUTPUT_FD]
        os.set_blocking(pipe_fd, False)
        connection = self._connection = ParentConnection(pipe_fd)
        if (session := wait_for_session(connection)) is None:
            return
        set_tag(connection.tags.tag)
        set_lock_mark(connection.tags.lock_mark)
        self._session = current.session = session
        connection.on_closed = lambda: start_new_thread(self._watch_guardian, (session,))
        execution = RunExecution(session, self._load_target, self._has_sigterm_handler, warmup.prepare_for_stop)
        os.register_at_fork(
            before=self._block_signals, after_in_parent=self._restore_signals, after_in_child=self._restore_signals
        )
        connection.send_message(ProcessStarted(os.getpid()))

        execution.execute_run()
        execution.join_threads()

        cleanup.run_exit_cleanup()
        has_no_descendants = cleanup.has_never_had_subprocesses()
        execution.send_run_ended(Exiting(has_no_descendants))
        if not has_no_descendants:
            connection.poll_messages()
            if connection.is_closed:
                self._terminate_descendants()

    def _load_target(self, task: str) -> object:
        """Return the target of `task`, or None. If this process imports the app, repair what that import replaces."""
        app = self._start_app()
        if "gevent.monkey" in sys.modules:
            self._connection.create_locks()
        if not self._has_sigterm_handler():
            self._install_signal_handlers()
        declaration = app.declarations.get(task)
        return declaration.target if declaration else None

    def _terminate_descendants(self) -> None:
        """Terminate the descendants, and hold the lock until they exit, since the guardian may have died too."""
        from pool.process.tags import terminate_and_wait

        for fd in list_open_fds() - {0, 1, 2, STACK_FD, *self._private_fds}:  # Some wait for a pipe to close.
            os.close(fd)
        terminate_and_wait(self._connection.tags.tag)

    def _watch_guardian(self, session: Session) -> None:
        """Once the guardian has died too, take over its work: stop the service of `session`, and discard output."""
        os.read(self._liveness_fd, 1)
        session.drain_state.request_service_stop()
        with suppress(OSError):
            os.set_blocking(OUTPUT_FD, True)
            while os.read(OUTPUT_FD, 65536):
                pass

    # Signals

    def _install_signal_handlers(self, *extra_signals: int) -> None:
        for signal_number in (*_STOP_SIGNALS, *_PARENT_SIGNALS, *extra_signals):
            signal.signal(signal_number, self._signal_handler)

    def _has_sigterm_handler(self) -> bool:
        return cleanup.get_signal_handler(signal.SIGTERM) is self._signal_handler

    def _on_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if (session := self._session) is None:
            return
        if signal_number == CANCEL_SIGNAL:
            session.cancellation.request_delivery()
        elif signal_number == STACK_SIGNAL:
            stack_dump.write_stack_dump(stack_dump.format_python_stacks(frame))
        elif signal_number == SERVICE_STOP_SIGNAL:
            self._connection.poll_messages()
            session.drain_state.request_service_stop()
        elif signal_number in _STOP_SIGNALS and session.start.kind not in _KINDS_IGNORING_STOP_SIGNALS:
            self._connection.poll_messages()
            session.drain_state.request_drain(signal.Signals(signal_number).name, pause=False)

    # Forks made by user code

    def _block_signals(self) -> None:
        """Block the stop signals during a fork. One that arrived before `_detach_user_fork` would be lost."""
        self._masks_before_fork[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def _restore_signals(self) -> None:
        if (mask := self._masks_before_fork.pop(get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _detach_user_fork(self) -> None:
        """In a fork made by user code, close the lock and the pipe, and let SIGTERM end the process."""
        if self._session is None:
            return
        self._session = current.session = None
        for fd in self._private_fds:
            os.close(fd)
        self._connection.is_user_fork = True
        for signal_number in (*_STOP_SIGNALS, *_PARENT_SIGNALS):
            if cleanup.get_signal_handler(signal_number) is self._signal_handler:
                default_handler = signal.default_int_handler if signal_number == signal.SIGINT else signal.SIG_DFL
                signal.signal(signal_number, default_handler)
