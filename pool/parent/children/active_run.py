"""One attempt of a run as the parent sees it: its epoch, its requests, its drain and its outcome."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from ipc.event_loop import EventLoop, Timer
from ipc.frames import FrameError
from pool.core import protocol
from pool.core.protocol import Commit, Drain, Progress, Reply, RunEnded, RunOutcome, Start
from pool.core.roles import ROLES, StopPhase
from pool.core.specs import Spec
from pool.core.statuses import PARENT_LOST_REASON, ExitKind, RunCommand, StopOutcome
from pool.core.transitions import RunExit
from pool.parent.children.process import ChildProcess
from pool.parent.store_writer import StoreWriter
from pool.parent.subscriptions import LongPollRequest, Subscriptions
from pool.process.constants import CANCEL_SIGNAL, SERVICE_STOP_SIGNAL
from pool.store.operations.commits import SetPid
from pool.store.operations.compatibility import FORCE_KEY
from pool.store.operations.queue import prioritize_run
from pool.store.operations.scheduling import Claim
from pool.store.run_row import NO_TURN, RunRow

_EXIT_TIMEOUT = 3.0  # from the commit of the outcome until the run is released although its process is alive
_MAX_THREAD_NAMES_LENGTH = 1000


class RunOwner(Protocol):
    """What a run needs of `ChildManager`, and reports to it."""

    loop: EventLoop
    writer: StoreWriter
    subscriptions: Subscriptions

    def on_run_ready(self, run: "ActiveRun") -> None: ...
    def on_run_progress(self, progress: Progress) -> None: ...
    def on_capacity_change(self) -> None: ...
    def on_run_still_running(self, run: "ActiveRun") -> None: ...
    def on_exit_overdue(self, run: "ActiveRun", cause: str) -> None: ...
    def on_run_gone(self, run: "ActiveRun") -> None: ...


class ActiveRun:
    """A run that this host owns, from its claim until the process that hosts it is gone."""

    def __init__(self, owner: RunOwner, process: ChildProcess, row: RunRow, epoch: int, spec: Spec) -> None:
        self.name = row.name
        self.kind = row.kind
        self.role = ROLES[row.kind]
        self.label = self.role.label.format(name=row.name, task=row.task)
        self.epoch = epoch
        self.spec = spec
        self.process = process
        self.pending_phases = set(self.role.stop_phases)  # the stop phases that would still wait for it
        self.phase_waiters: list[tuple[StopPhase, Callable[[], object]]] = []
        self.timers_until_drain: list[Timer] = []
        self.timers_until_gone: list[Timer] = []
        self.applied_commands: set[RunCommand] = set()
        self.started_at = self.last_message_at = time.monotonic()
        self.drain_reason: str | None = None
        self.outcome: RunOutcome | None = None
        self.is_ready = False
        self.is_released = False  # it has taken its next status in the store
        self._owner = owner
        self._long_polls: dict[int, LongPollRequest] = {}  # by request number
        self._receive_request_number = 0
        self._end_message: RunEnded | None = None
        self._is_waiting_for_run = False
        self._is_cancelling = False
        self._was_drained_before_outcome = False
        self._has_event_loop_ended = False
        process.runs[row.name] = self

    @property
    def occupies_worker(self) -> bool:
        return self.role.uses_worker and not (self._is_waiting_for_run or self.is_released)

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.kind is ExitKind.FAILED

    def build_start_message(self, claim: Claim, store_dsn: str) -> Start:
        """Return the message that makes a process execute `claim` on the store at `store_dsn`."""
        row, spec = claim.row, self.spec
        return Start(
            name=row.name,
            kind=row.kind,
            task=row.task,
            key=row.key,
            epoch=self.epoch,
            store=store_dsn,
            input=claim.records.get("input"),
            state=claim.records.get("state"),
            answers=claim.records.get("answers"),
            turn_open=row.turn != NO_TURN,
            steps_left=spec.max_steps and spec.max_steps - (row.steps - row.steps_at_resume),
            cancel_after=spec.policy.cancel_after,
            budget=spec.policy.budget,
            program=spec.program,
            is_forced=FORCE_KEY in claim.records,
        )

    def mark_adopted(self) -> None:
        """Record that the run lost its parent. It has then drained by itself, and cannot report its event loop."""
        self.pending_phases.discard(StopPhase.EVENT_LOOP)
        self._end_message = RunEnded(self.name, PARENT_LOST_REASON, was_cancelled=False)
        self._was_drained_before_outcome = True

    # Draining

    def begin_stop_phase(self, phase: StopPhase, reason: str, deadline: float | None) -> None:
        """Notify the run that `phase` is waiting for it until `deadline`, because of `reason`."""
        if phase is not StopPhase.OPERATIONS:  # An operation is left to finish.
            self._send_drain(reason, deadline, stops_service=phase is StopPhase.SERVICES)

    def cancel_step(self, reason: str) -> None:
        """Interrupt the step in progress, after a drain for `reason` if there has been none."""
        if self.drain_reason is None:
            self._send_drain(reason, None, stops_service=False)
        if not self._is_cancelling:
            self._is_cancelling = True
            self._send_signal(CANCEL_SIGNAL)

    def kill_process(self, reason: str) -> None:
        self.drain_reason = self.drain_reason or reason
        self.process.kill_tree()

    def get_stop_outcome(self, phase: StopPhase, has_overrun: bool) -> StopOutcome:
        """Return the run's outcome for the report in `phase`, whose budget ran out if `has_overrun`."""
        if phase is StopPhase.EVENT_LOOP and not has_overrun and self._has_event_loop_ended:
            return StopOutcome.DRAINED
        if self.process.was_killed and not (has_overrun and phase is StopPhase.EVENT_LOOP):
            return StopOutcome.KILLED
        if has_overrun:
            return StopOutcome.OVERRAN
        if self.has_failed:
            return StopOutcome.CRASHED
        return StopOutcome.CANCELLED if self._end_message and self._end_message.was_cancelled else StopOutcome.DRAINED

    def build_exit(self) -> RunExit:
        """Return what the store needs to give the run its next status."""
        reason = (self._end_message and self._end_message.drain_reason) or self.drain_reason
        outcome = self.outcome or RunOutcome(ExitKind.KILLED if self.process.was_killed else ExitKind.DRAINED, reason)
        # A kill here was a policy's or an operator's, so it counts as a failure no more than a drain does.
        is_draining = self._was_drained_before_outcome or outcome.kind is ExitKind.KILLED
        spec, seconds = self.spec, time.monotonic() - self.started_at
        return RunExit(outcome, seconds, is_draining, spec.retries, spec.max_failures, spec.every)

    def _send_drain(self, reason: str, deadline: float | None, *, stops_service: bool) -> None:
        self.drain_reason = self.drain_reason or reason
        self._was_drained_before_outcome |= self.outcome is None
        if self.process.is_connected:
            self.process.send_message(Drain(self.name, reason, deadline, stops_service))
        else:
            self._send_signal(SERVICE_STOP_SIGNAL)
        for timer in self.timers_until_drain:
            timer.cancel()

    def _send_signal(self, signal_number: int) -> None:
        if self.pending_phases:
            self.process.send_signal_repeatedly(signal_number)

    def _complete_phase(self, phase: StopPhase) -> None:
        self.pending_phases.discard(phase)
        for awaited_phase, callback in self.phase_waiters:
            if awaited_phase is phase:
                callback()

    # Messages from the run

    def on_message(self, message: Any, request_number: int) -> None:
        """Handle `message`, which names this run. A request has a `request_number` to respond under."""
        owner = self._owner
        self.last_message_at = time.monotonic()
        match message:
            case Commit() if message.epoch == self.epoch:
                owner.writer.submit_write(message).add_callbacks(
                    partial(self._on_commit_applied, request_number, message.outcome, bool(message.handled)),
                    partial(self.process.send_error, request_number),
                )
            case RunEnded():
                self._end_message = message
                self._was_drained_before_outcome |= message.drain_reason in ("SIGTERM", "SIGINT")
            case protocol.Receive():
                if earlier_poll := self._long_polls.pop(self._receive_request_number, None):
                    earlier_poll.cancel()  # asyncio has cancelled the last `receive`.
                self._receive_request_number = request_number
                self._start_long_poll(message, request_number, self.name)
            case protocol.NextEvents():
                self._start_long_poll(message, request_number, self.name)
            case protocol.Hold():
                self._start_long_poll(message, request_number, message.target)
            case protocol.ReadHistory():
                self.process.send_response(request_number, owner.writer.submit_write(message))
            case Progress():
                owner.on_run_progress(message)
            case protocol.ExecutableStarted():
                owner.writer.submit_write(SetPid(self.name, self.epoch, message.pid))
            case protocol.Ready():
                self.is_ready = True
                owner.on_run_ready(self)
            case protocol.EventLoopEnded():
                self._has_event_loop_ended = True
                self._complete_phase(StopPhase.EVENT_LOOP)
                owner.on_run_still_running(self)
            case protocol.StopHookEnded(error=error):
                if error:
                    self.outcome = RunOutcome(ExitKind.FAILED, error.rpartition("\n")[2], error)
                if not self.spec.policy.kill:
                    self._complete_phase(StopPhase.SERVICES)
            case protocol.WaitingForRun():
                if message.awaited_name is not None:
                    owner.writer.submit_write(partial(prioritize_run, name=message.awaited_name))
                self._is_waiting_for_run = message.is_waiting
                owner.on_capacity_change()
            case protocol.ThreadsRemain():
                thread_names = ", ".join(message.thread_names)[:_MAX_THREAD_NAMES_LENGTH]
                owner.on_exit_overdue(self, f"these threads keep its process: {thread_names}")
            case _:
                raise FrameError(f"an unexpected {type(message).__name__} message (epoch {self.epoch})")

    def _start_long_poll(self, request: protocol.AnyMessage, request_number: int, watched_name: str) -> None:
        owner = self._owner
        poll = LongPollRequest(owner.loop, owner.writer, owner.subscriptions.changes, watched_name, request)
        self._long_polls[request_number] = poll
        poll.response.add_done_callback(partial(self._long_polls.pop, request_number, None))
        self.process.send_response(request_number, poll.response)

    def _on_commit_applied(
        self, request_number: int, outcome: RunOutcome | None, has_handled_events: bool, is_accepted: bool
    ) -> None:
        self.process.send_message(Reply(is_accepted), request_number)
        owner = self._owner
        if is_accepted and outcome:
            self.outcome = outcome
            if self.role.is_executable and self.has_failed:  # It may still be alive, as a server that never got ready.
                owner.on_run_still_running(self)
            elif outcome.kind not in (ExitKind.PAUSED, ExitKind.DRAINED):  # Then other threads may still checkpoint.
                on_timeout = partial(owner.on_exit_overdue, self, "a thread or an exit handler keeps its process")
                self.timers_until_drain.append(owner.loop.call_later(_EXIT_TIMEOUT, on_timeout))
        if has_handled_events:  # `--until-done` waits for modules to catch up.
            owner.on_capacity_change()

    # Events of its process

    def on_process_started(self, pid: int) -> None:
        self.last_message_at = time.monotonic()
        if self._is_cancelling:
            self.process.tree.send_signal(CANCEL_SIGNAL)
        self._owner.writer.submit_write(SetPid(self.name, self.epoch, pid))

    def on_start_failed(self, cause: str | None) -> None:
        if self.drain_reason is None and self.outcome is None:
            self.outcome = RunOutcome(ExitKind.EXITED, "it could not be started" + (f": {cause}" if cause else ""))

    def on_protocol_error(self, error: FrameError) -> None:
        reason = f"it wrote {error} to its pipe, a descriptor that is drainpool's alone"
        self.outcome = RunOutcome(ExitKind.FAILED, reason)
        self._owner.on_run_still_running(self)

    def on_leader_exited(self) -> None:
        if not (self._end_message or self.outcome or self.process.was_killed):
            self.outcome = RunOutcome(ExitKind.FAILED, f"its process ended by {self.process.tree.describe_exit()}")

    def on_descendants_remain(self) -> None:
        self._owner.on_run_still_running(self)

    def on_process_gone(self) -> None:
        for poll in self._long_polls.values():
            poll.cancel()
        for timer in (*self.timers_until_drain, *self.timers_until_gone):
            timer.cancel()
        self._owner.on_run_gone(self)
        for phase in sorted(self.pending_phases):
            self._complete_phase(phase)
        self.phase_waiters.clear()
