"""The runner of a command or a server.

The executable is a subprocess of an ordinary child, so budgets, the lock and the loss of the parent need no second
mechanism.
"""

import os
import pwd
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipc.linux import open_pidfd, send_pidfd_signal
from pool.child.connection import WaitCondition
from pool.child.environment import build_environment
from pool.child.runners.base import Runner, call_cancellable
from pool.child.session import Session
from pool.core.protocol import ExecutableStarted, Ready, RunOutcome
from pool.core.specs import Program
from pool.core.statuses import ExitKind
from pool.errors import Drained
from pool.process import stack_dump
from pool.process.constants import STACK_SIGNAL

if TYPE_CHECKING:
    from pool.child.runners.pipe_protocol import PipeRelay

_FIRST_PROBE_INTERVAL = 0.01
_MAX_PROBE_INTERVAL = 0.25
_DRAIN_MESSAGE_TIMEOUT = 0.25  # for the drain, after a SIGTERM that was sent to every process
_OUTPUT_PIPE_MODE = 0o622  # Only a process that holds the pipe, or may trace one that does, has a path to it.


class ExecutableRunner(Runner):
    """Starts `program` for one run, probes its readiness, signals it at a drain, and interprets its exit code."""

    _session: Session

    def __init__(self, program: Program) -> None:
        self._program = program
        self._relay: PipeRelay | None = None
        self._has_exited = False
        self._is_ready = False
        self._failure_reason: str | None = None  # fails the run whatever the exit code is

    def run(self, session: Session) -> RunOutcome | None:
        self._session = session
        self._is_server = session.role.is_service
        program, connection = self._program, session.connection
        if isinstance(program.ready, str) and self._probe_readiness(0) is None:  # It would be taken for this server.
            return RunOutcome(
                ExitKind.FAILED, f"something else already answers on {program.ready}; stop it, or change the port"
            )
        if program.pipe:
            from pool.child.runners import pipe_protocol

            self._relay = pipe_protocol.PipeRelay(session, self._fail_run)
        relay = self._relay
        with suppress(OSError):  # Opening /dev/stdout checks the pipe's mode, and the command may run as another user.
            os.fchmod(1, _OUTPUT_PIPE_MODE)
        try:
            self._process = self._spawn_process(program.argv, relay.executable_fd if relay else None)
        except OSError as error:
            return RunOutcome(ExitKind.FAILED, _describe_spawn_error(program.argv, error))
        pid = self._process.pid
        self._pidfd = open_pidfd(pid)
        signal.signal(STACK_SIGNAL, lambda *_: stack_dump.write_stack_dump(stack_dump.format_process_tree(str(pid))))
        connection.send_message(ExecutableStarted(session.start.name, pid))
        if relay:
            relay.start_thread()
        if self._is_server and program.ready is None:
            self._report_ready()
        elif self._is_server:
            threading.Thread(target=self._wait_until_ready, daemon=True).start()
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

        try:
            call_cancellable(session, self._supervise_process)
        except Drained:
            self._send_signal(program.stop_signal if relay else signal.SIGINT)
            connection.wait_until(WaitCondition(lambda: self._has_exited))
        exit_code = self._process.wait()
        if relay:
            relay.join_thread()
        return self._make_outcome(exit_code)

    def _supervise_process(self) -> None:
        """Wait until the process has exited, and terminate it at a drain or a failure."""
        connection, relay = self._session.connection, self._relay
        connection.wait_until(
            WaitCondition(lambda: self._has_exited or self._failure_reason or self._is_stop_requested())
        )
        if relay and not (self._has_exited or self._failure_reason):
            relay.send_drain()
            connection.wait_until(
                WaitCondition(lambda: self._has_exited or self._failure_reason or relay.has_missed_drain)
            )
        if self._failure_reason:  # Committed first, so that the run's policy applies if the process ignores the signal.
            connection.run_blocking(self._session.commit_outcome(RunOutcome(ExitKind.FAILED, self._failure_reason)))
        self._send_signal(self._program.stop_signal)
        connection.wait_until(WaitCondition(lambda: self._has_exited))

    def _make_outcome(self, exit_code: int) -> RunOutcome | None:
        """Return the outcome for `exit_code`, which is negative for a signal, or None if the process drained."""
        program, connection = self._program, self._session.connection
        reason = f"exit code {exit_code}" if exit_code >= 0 else f"signal {-exit_code} ({signal.strsignal(-exit_code)})"
        if self._failure_reason:
            return RunOutcome(ExitKind.FAILED, self._failure_reason)
        if self._relay and self._relay.result is not None:
            return RunOutcome(ExitKind.DONE, None, self._relay.result)
        connection.poll_messages()
        if exit_code == 0 and program.restart != "always" and not self._is_server:
            # A SIGTERM to every process may have reached the executable first, and `done` is permanent.
            connection.wait_until(WaitCondition(self._is_stop_requested, time.monotonic() + _DRAIN_MESSAGE_TIMEOUT))
        signal_number = -exit_code if exit_code < 0 else exit_code - 128  # A shell adds 128 to a signal's number.
        is_clean_stop = exit_code == 0 or signal_number in (program.stop_signal, signal.SIGINT, signal.SIGTERM)
        if self._is_stop_requested():
            self._session.drain_state.observe_drain()
            return None if is_clean_stop else RunOutcome(ExitKind.FAILED, reason)
        if self._is_server and not self._is_ready:
            return RunOutcome(ExitKind.FAILED, f"{reason} before it was ready")
        # Some orchestrators signal every process, which stops a server before its phase of the stop.
        if program.restart == "always" and (is_clean_stop if self._is_server else exit_code == 0):
            return RunOutcome(ExitKind.EXITED, reason)
        return RunOutcome(ExitKind.DONE, None, "0") if exit_code == 0 else RunOutcome(ExitKind.FAILED, reason)

    def _is_stop_requested(self) -> object:
        drain_state = self._session.drain_state
        return drain_state.is_service_stopping if self._is_server else drain_state.get_drain_reason()

    def _spawn_process(self, argv: list[str], pipe_fd: int | None, **options: Any) -> subprocess.Popen[bytes]:
        """Start `argv` with the program's user, directory and environment. `options` are passed to `Popen`."""
        program, start = self._program, self._session.start
        environment = {"DRAINPOOL_NAME": start.name}
        if pipe_fd is not None:
            environment["DRAINPOOL_FD"] = str(pipe_fd)
        if program.user is not None and (user := pwd.getpwnam(program.user)).pw_uid != os.geteuid():
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            options.update(user=user.pw_uid, group=user.pw_gid, extra_groups=groups)
            environment.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        environment = build_environment(start.store, environment | program.env)
        if "user" in options and "DRAINPOOL_STORE" not in program.env:  # The store is private to the pool's user.
            environment.pop("DRAINPOOL_STORE", None)
        passed_fds = () if pipe_fd is None else (pipe_fd,)
        # With only a new process group, the kernel would send it SIGHUP if it were suspended when this process died.
        options.update(cwd=program.cwd, env=environment, pass_fds=passed_fds, start_new_session=True)
        return subprocess.Popen(argv, **options)

    def _send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            send_pidfd_signal(self._pidfd, signal_number)

    def _fail_run(self, reason: str) -> None:
        self._failure_reason = reason
        self._session.connection.wake_waiters()

    def _wait_for_exit(self) -> None:
        os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._has_exited = True
        self._session.connection.wake_waiters()

    def _report_ready(self) -> None:
        self._is_ready = True
        self._session.connection.send_message(Ready(self._session.start.name))

    def _wait_until_ready(self) -> None:
        """Poll until the server is ready, since it cannot report that itself. Fail the run after `ready_timeout`."""
        timeout = self._program.ready_timeout
        deadline = time.monotonic() + timeout
        interval = _FIRST_PROBE_INTERVAL
        while True:
            cause = self._probe_readiness(deadline)
            if self._has_exited or self._session.drain_state.is_service_stopping:
                return
            if cause is None:
                self._report_ready()
                return
            if time.monotonic() >= deadline:
                self._fail_run(f"not ready after {timeout:g}s: {cause}; check `ready`, or raise ready_timeout")
                return
            time.sleep(interval)
            interval = min(interval * 1.5, _MAX_PROBE_INTERVAL)

    def _probe_readiness(self, deadline: float) -> str | None:
        """Return why the server is not ready, or None if it is. A probe command is killed at about `deadline`."""
        probe = self._program.ready
        assert probe is not None
        if isinstance(probe, str):
            from pool.child.probes import probe_address

            try:
                probe_address(probe)
            except OSError as error:
                return error.strerror or str(error)
            return None
        try:
            process = self._spawn_process(probe, None, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        except OSError as error:
            return _describe_spawn_error(probe, error)
        try:
            exit_code = process.wait(max(deadline - time.monotonic(), _MAX_PROBE_INTERVAL))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # A probe has no work to lose.
            process.wait()
            return f"{probe[0]!r} did not return"
        return f"{probe[0]!r} ended with exit code {exit_code}" if exit_code else None


def _describe_spawn_error(argv: list[str], error: OSError) -> str:
    hint = ""
    if error.filename != argv[0]:
        hint = f": {error.filename}" if error.filename else ""
    elif isinstance(error, FileNotFoundError):
        hint = "; if it is there, check its #! line, and that its lines do not end in CRLF"
    return f"cannot run {argv[0]!r}: {error.strerror}{hint}"
