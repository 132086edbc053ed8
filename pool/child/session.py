"""One attempt of a run: its pending writes, commits and waits, written once for `def` and `async def`."""

import sys
import threading
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import orjson

from pool.child.cancellation import Cancellation
from pool.child.connection import ParentConnection, WaitCondition, WaitGenerator
from pool.child.drain import DrainState
from pool.core import codec
from pool.core.protocol import (
    AnyMessage,
    Commit,
    Hold,
    Job,
    Message,
    Progress,
    ReadHistory,
    Receive,
    RunOutcome,
    Start,
    unwrap_response,
)
from pool.core.roles import ROLES
from pool.core.statuses import ExitKind
from pool.core.validation import check_name, make_drain_reason, make_job
from pool.errors import Conflict, Drained, NotFound, Unstorable, UsageError

MAX_WRITES_PER_COMMIT = 50_000  # The parent holds a whole commit in memory, and other commits wait behind it.
MAX_DISPLAYED_BYTES = 1024 * 1024  # for a question, which `status` shows whole, and for a progress value
_PROGRESS_PREVIEW_LENGTH = 1000
_RECEIVE_HANDOVER_TIMEOUT = 1.0  # for a cancelled `receive()` to unwind
_RESUMABLE_EXIT_KINDS = (ExitKind.DRAINED, ExitKind.PAUSED)
_NOT_DECODED: Any = object()


def check_question_size(question: str) -> None:
    """Raise `Unstorable` if the JSON text `question` is over `MAX_DISPLAYED_BYTES`."""
    if (size := codec.get_byte_length(question)) > MAX_DISPLAYED_BYTES:
        raise Unstorable(
            f"the question takes {size:,} bytes, and the limit is {MAX_DISPLAYED_BYTES >> 20} MiB; "
            "keep the details in the state or in a file, and refer to them in the question"
        )


class Interrupted(BaseException):
    """Unwinds a run whose `interrupt()` has no answer. The run becomes `interrupted` even if this is caught."""


class Session:
    """The run that `start` began. A method that waits is a `WaitGenerator`; `Run` documents the public behavior."""

    def __init__(self, connection: ParentConnection, start: Start, sibling: "Session | None" = None) -> None:
        self.connection = connection
        self.start = start
        self.role = ROLES[start.kind]
        self.drain_state: DrainState = sibling.drain_state if sibling else DrainState(connection, start)
        self.cancellation: Cancellation = sibling.cancellation if sibling else Cancellation()
        self.raises_at_checkpoint = True  # After a drain, `checkpoint` raises `Drained`.
        self.raises_in_waits = True  # A drain ends a wait with `Drained`.
        self.question: str | None = None  # of the first `interrupt` that had no answer
        # Selects the threads that the exit need not wait for after a cancellation.
        self.should_abandon_thread: Callable[[threading.Thread], bool] | None = None
        self.has_ended = False  # An outcome has been committed, and it is not a drain or a pause.
        self.handled_event_ids: list[int] = []  # a module's, for the next commit
        self._receiver: dict[None, object] = {}  # the `receive()` in progress; a dict because `setdefault` is atomic
        self._pending_writes: list[str | Message | Job] = []  # A `str` is a history entry.
        self._pending_bytes = 0
        self._state_text = start.state
        self._state = _NOT_DECODED
        self._state_commit_number = 0
        self._steps_left = start.steps_left
        self._is_in_turn = False
        self._has_inherited_turn = start.turn_open  # An earlier attempt opened a turn and did not end it.
        self._unused_answers: list[list[str]] = orjson.loads(start.answers) if start.answers else []
        self._used_answers: list[list[str]] = []  # Each item of both lists is a question and its answer.

    @cached_property
    def input(self) -> Any:
        return None if self.start.input is None else codec.decode_value(self.start.input)

    @property
    def state(self) -> Any:
        if self._state is _NOT_DECODED:
            self._state = None if self._state_text is None else codec.decode_value(self._state_text)
        return self._state

    @property
    def has_pending_writes(self) -> bool:
        return bool(self._pending_writes)

    def create_sibling(self) -> "Session":
        """Return a session of the same run, at its committed state and with separate pending writes."""
        return Session(self.connection, self.start._replace(state=self._state_text), self)

    # Calls that do not wait

    def append_entry(self, entry: object) -> None:
        text = codec.encode_value(entry, "entry")
        self._add_pending_write(text, text)

    def queue_message(self, name: str, message: object) -> None:
        text = codec.encode_value(message, "message")
        self._add_pending_write(Message(check_name(name), text), text)

    def queue_job(self, task: str | Callable[..., Any], input: object, id: str | None, key: str | None) -> str:
        job = make_job(task, input, id, key)
        self._add_pending_write(job, job.input)
        return job.id

    def send_progress(self, value: object) -> None:
        """Send `value` to subscribed clients. One that is too large is truncated, so that it cannot fail the run."""
        text = codec.encode_value(value, "progress")
        if (size := codec.get_byte_length(text)) > MAX_DISPLAYED_BYTES:
            notice = f"truncated from {size:,} bytes: the limit for progress is {MAX_DISPLAYED_BYTES >> 20} MiB"
            text = codec.encode_value(f"{text[:_PROGRESS_PREVIEW_LENGTH]}... ({notice})", "progress")
        self.connection.send_message(Progress(self.start.name, text))

    def get_answer(self, question: object) -> Any:
        """Consume and return the stored answer to `question`. If there is none, raise `Interrupted`."""
        text = codec.encode_value(question, "question")
        for pair in self._unused_answers:
            if codec.decode_value(pair[0]) == codec.decode_value(text):
                self._unused_answers.remove(pair)
                self._used_answers.append(pair)
                return codec.decode_value(pair[1])
        check_question_size(text)
        self.question = self.question or text
        raise Interrupted

    def count_step(self) -> None:
        """Count a step against `max_steps`, and pause the run after the last one."""
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left <= 0:
                self.drain_state.request_drain("max_steps", pause=True)

    def _add_pending_write(self, write: str | Message | Job, text: str) -> None:
        if len(self._pending_writes) >= MAX_WRITES_PER_COMMIT:
            raise Unstorable(
                f"a commit holds at most {MAX_WRITES_PER_COMMIT:,} entries, messages and submits; "
                "call checkpoint() more often, to commit them in parts"
            )
        size = self._pending_bytes + codec.get_byte_length(text)
        codec.check_size(size, "what has been written since the last checkpoint")
        self._pending_writes.append(write)
        self._pending_bytes = size

    # Failure and cancellation

    def fail_run(self, error: UsageError) -> None:
        """Cancel the run's function and fail the run with `error`, from code that cannot raise into it."""
        if self.drain_state.fatal_error is None:
            self.drain_state.fatal_error = error
            self.drain_state.request_drain(str(error), pause=False)
            self.cancellation.request_delivery()

    def raise_if_failed(self) -> None:
        """Raise `Drained` after `fail_run`, since a loop with `except Exception` would swallow the error itself."""
        if self.drain_state.fatal_error:
            raise Drained(str(self.drain_state.fatal_error))

    def is_exempt_from_cancellation(self, caller_id: object) -> bool:
        """Return whether the thread or task `caller_id` must be left to finish its clean-up.

        With `cancel_after=0` the signal races the `Drain` message, and must not interrupt what the message began.
        """
        return self.start.cancel_after == 0 and caller_id in self.drain_state.drain_observers

    def try_mark_cancelled(self, caller_id: object) -> bool:
        """Mark the cancellation as delivered and return True, unless the thread or task `caller_id` is exempt."""
        cancellation = self.cancellation
        cancellation.was_delivered = not self.is_exempt_from_cancellation(caller_id)
        if cancellation.was_delivered:
            self.drain_state.on_step_interrupted()
            self.connection.poll_messages()
            self.drain_state.request_drain("shutdown", pause=False)
        return cancellation.was_delivered

    def raise_cancellation(self, caller_id: object) -> None:
        """Raise `Drained` unless `caller_id`, the thread or task that the cancellation interrupts, is exempt."""
        if self.try_mark_cancelled(caller_id):
            # Under the user's own `asyncio.run`, the exception may end only the task that happens to be running.
            if (asyncio := sys.modules.get("asyncio")) and (loop := asyncio._get_running_loop()):
                loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks(loop)])
            self.drain_state.raise_if_drained()

    # Commits

    def commit_checkpoint(self, state: object, *, ends_turn: bool = False) -> WaitGenerator[None]:
        """Commit `state` with the pending writes as one step, and then raise `Drained` if a drain has begun."""
        if ends_turn and not (self._is_in_turn or self._has_inherited_turn):
            raise UsageError("end_turn() outside a turn: call receive() first, or use checkpoint()")
        if self.question is not None:
            raise Interrupted
        with self.cancellation:  # The shield covers the encoding too, so that a finished step is not redone.
            yield from self.commit_pending_writes(codec.encode_value(state, "state"), ends_turn=ends_turn)
            self.count_step()
        if self.raises_at_checkpoint:
            self.drain_state.raise_if_drained()

    def commit_pending_writes(
        self, state: str | None = None, *, ends_turn: bool = False, **fields: Any
    ) -> WaitGenerator[None]:
        """Commit the pending writes, with the JSON text `state` and any other `fields` of `Commit`."""
        with self.cancellation:
            codec.check_size(self._pending_bytes + codec.get_byte_length(state or ""), "the commit")
            writes, write_bytes = self._pending_writes[:], self._pending_bytes
            used_answer_count = len(self._used_answers)
            if writes:
                del self._pending_writes[: len(writes)]
                self._pending_bytes = 0
                fields["entries"] = [write for write in writes if isinstance(write, str)]
                fields["messages"] = [write for write in writes if isinstance(write, Message)]
                fields["jobs"] = [write for write in writes if isinstance(write, Job)]
            if used_answer_count and state is not None:
                fields["answers"] = orjson.dumps(self._unused_answers).decode()
            if state is not None and state != (self._state_text or "null"):
                fields["is_progress"] = True
            previous_turn_flags = self._is_in_turn, self._has_inherited_turn
            if ends_turn:  # The flags change before the wait, or another thread's checkpoint would reopen the turn.
                fields["turn"] = "end"
                self._is_in_turn = self._has_inherited_turn = False
            elif self._is_in_turn:
                fields["turn"] = "open"
            try:
                commit_number = yield from self.commit_fields(state=state, **fields)
            except (NotFound, Conflict) as error:
                # Nothing was written. In case the run continues, keep all but the writes that `error` is about.
                self._pending_writes[:0] = [
                    write for write in writes if isinstance(write, str) or write[0] != error.name
                ]
                self._pending_bytes += write_bytes
                if ends_turn:
                    self._is_in_turn, self._has_inherited_turn = previous_turn_flags
                raise
            if state is not None and commit_number > self._state_commit_number:
                self._state_text, self._state, self._state_commit_number = state, _NOT_DECODED, commit_number
                del self._used_answers[:used_answer_count]

    def commit_fields(self, **fields: Any) -> WaitGenerator[int]:
        """Commit `fields` of `Commit` without the pending writes, and return the commit's sequence number.

        Raises `Drained` if the run has another owner.
        """

        def build_commit(request_number: int) -> Commit:
            if self.drain_state.refuses_commits:  # Tested under the write lock, so no commit follows `ThreadsRemain`.
                raise Drained("the run has ended, so this commit was not stored")
            return Commit(self.start.name, self.start.epoch, request_number, **fields)

        connection = self.connection
        with self.cancellation:
            if self.handled_event_ids:
                fields["handled"], self.handled_event_ids = self.handled_event_ids, []
            request_number = connection.send_request(build_commit)
            yield WaitCondition(partial(connection.has_response, request_number), None, True)
            response = connection.pop_response(request_number)
            assert response is not None
            if not unwrap_response(response):
                self.drain_state.request_drain("fenced", pause=False)
                self.drain_state.raise_if_drained()
            return request_number

    def commit_outcome(self, outcome: RunOutcome) -> WaitGenerator[None]:
        """Commit `outcome`. The pending writes are committed with it only if the run is done."""
        outcome = outcome._replace(reason=outcome.reason and make_drain_reason(outcome.reason))
        if outcome.kind == ExitKind.DONE:
            codec.check_size(self._pending_bytes + codec.get_byte_length(outcome.detail or ""), "the last commit")
            ends_turn = self._is_in_turn or self._has_inherited_turn
            yield from self.commit_pending_writes(ends_turn=ends_turn, outcome=outcome, answers="[]")
        elif outcome.kind == ExitKind.INTERRUPTED:  # An unused answer was for a question that has since changed.
            yield from self.commit_fields(outcome=outcome, answers=orjson.dumps(self._used_answers).decode())
        else:
            yield from self.commit_fields(outcome=outcome)
        self.has_ended = outcome.kind not in _RESUMABLE_EXIT_KINDS

    # Other calls that wait

    def send_request(self, request: AnyMessage, *, is_drainable: bool = False) -> WaitGenerator[Any]:
        """Send `request` and return its result. If it `is_drainable`, a drain ends the wait with `Drained`."""
        connection, drain_state = self.connection, self.drain_state
        is_drainable = is_drainable and self.raises_in_waits
        if is_drainable:
            drain_state.observe_drain()
            drain_state.raise_if_drained()
        request_number = connection.send_request(request)
        try:
            yield WaitCondition(
                lambda: (is_drainable and drain_state.get_drain_reason()) or connection.has_response(request_number)
            )
        finally:
            response = connection.pop_response(request_number)
        if is_drainable:
            drain_state.raise_if_drained()
        assert response is not None
        return unwrap_response(response)

    def sleep(self, seconds: float) -> WaitGenerator[None]:
        """Wait for `seconds`. If `raises_in_waits`, a drain ends the wait with `Drained`."""
        deadline = time.monotonic() + seconds
        if not self.raises_in_waits:
            yield WaitCondition(bool, deadline)  # `bool()` is always false.
            return
        yield WaitCondition(self.drain_state.get_drain_reason, deadline)
        self.drain_state.observe_drain()
        self.drain_state.raise_if_drained()

    def receive_messages(self) -> WaitGenerator[list[Any]]:
        """Wait for messages, open a turn and return them. Only one thread or task may do so at a time."""
        token = object()

        def claim_receiver() -> bool:
            return self._receiver.setdefault(None, token) is token

        try:
            if not claim_receiver():
                yield WaitCondition(claim_receiver, time.monotonic() + _RECEIVE_HANDOVER_TIMEOUT)
            if not claim_receiver():
                self.drain_state.raise_if_drained()
                raise UsageError(
                    "another thread or task is already waiting in receive(), and a run has one turn at a time; "
                    "call receive() in one place, and hand out the messages from there"
                )
            return (yield from self._open_turn())
        finally:
            if self._receiver.get(None) is token:
                self._receiver.clear()
                self.connection.wake_waiters()

    def _open_turn(self) -> WaitGenerator[list[Any]]:
        if self._is_in_turn:
            raise UsageError("receive() inside an open turn: call end_turn(state) first")
        messages: list[Any] = []
        cursor = 0
        while cursor is not None:
            request = Receive(self.start.name, self.start.epoch, cursor)
            page, cursor = yield from self.send_request(request, is_drainable=True)
            messages += map(codec.decode_value, page)
        self._is_in_turn = True
        return messages

    def read_history(self) -> WaitGenerator[list[Any]]:
        """Return the run's committed entries and delivered messages, in order."""
        entries: list[Any] = []
        cursor = 0
        while page := (yield from self.send_request(ReadHistory(self.start.name, cursor))):
            entries += (codec.decode_value(entry) for _, _, entry in page)
            cursor = page[-1][0]
        return entries

    def hold_run(self, name: str) -> WaitGenerator[Any]:
        """Hold the run `name`, wait until it has no process, and return its state."""
        if not self.role.can_hold_runs:
            raise UsageError("hold() is for operations; declare this function with @app.operation")
        (state,) = yield from self.send_request(Hold(self.start.name, check_name(name)), is_drainable=True)
        return None if state is None else codec.decode_value(state)


def wait_for_session(connection: ParentConnection) -> Session | None:
    """Wait for a `Start` on `connection`, and return its session. Return None if the pipe closes first."""
    sessions: list[Session] = []

    def create_session(start: Start) -> DrainState:
        sessions.append(Session(connection, start))
        return sessions[-1].drain_state

    connection.on_start = create_session
    connection.wait_until(WaitCondition(lambda: sessions or connection.is_closed))
    if not sessions:
        return None
    connection.signal_guard = sessions[0].cancellation  # This run has the main thread, where signal handlers raise.
    return sessions[0]
