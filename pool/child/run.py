"""The argument of a declared function: `Run`, or `AsyncRun` for an `async def`."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from pool.child.cancellation import Cancellation
from pool.child.connection import T, WaitGenerator
from pool.child.drain import RunControl
from pool.child.session import Session
from pool.core import codec
from pool.errors import Drained


class Shield:
    """The result of `run.shield()`: a `with` or `async with` block that `cancel_after` does not interrupt."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._threads: list[threading.Thread] = []  # Several threads may enter the same object.

    def __enter__(self) -> None:
        cancellation, thread = self._cancellation, threading.current_thread()
        is_nested = thread in cancellation.shielded_threads
        cancellation.__enter__()
        # Appended before `refuses_shields` is read, so that the exit either waits for this block or has refused it.
        cancellation.shielded_threads.append(thread)
        self._threads.append(thread)
        if cancellation.refuses_shields and not is_nested and thread is not threading.main_thread():
            self.__exit__()
            raise Drained("the process is exiting")

    def __exit__(self, *_: object) -> None:
        thread = threading.current_thread()
        if thread not in self._threads:  # A generator can be closed by another thread than the one that entered.
            thread = self._threads[0]
        self._threads.remove(thread)
        self._cancellation.shielded_threads.remove(thread)
        self._cancellation.__exit__()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class HeldStream:
    """The stream `name`, held by an operation through `run.hold(name)`. It has no process until the block ends."""

    def __init__(self, name: str, state: Any) -> None:
        self.name = name
        self._state = state
        self._replacement_text: str | None = None

    @property
    def state(self) -> Any:
        """The stream's last committed state, or the value last passed to `replace_state`."""
        return self._state

    def replace_state(self, state: object) -> None:
        """Make the stream resume from `state`. It is committed when the block ends, unless the block raises."""
        self._replacement_text = codec.encode_value(state, "state")
        self._state = codec.decode_value(self._replacement_text)


class _BaseRun:
    """The members that do not wait, and so are the same in `Run` and `AsyncRun`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.name = session.start.name
        self.control = RunControl(session.connection, session.drain_state)

    @property
    def replica(self) -> int:
        """The index of this run among its stream's replicas, from 0. It is 0 for every other kind of run."""
        start = self._session.start
        return int(start.name.removeprefix(start.task)[1:] or 0) if self._session.role.is_balanced else 0

    @property
    def input(self) -> Any:
        """The value that the run was submitted with, or None."""
        return self._session.input

    @property
    def state(self) -> Any:
        """The state of the last committed checkpoint, or None before the first."""
        return self._session.state

    @property
    def drain_requested(self) -> bool:
        """Whether a drain has been requested. Once this has been true, a return counts as a drain and not as `done`."""
        return self.control.drain_requested

    @property
    def drain_reason(self) -> str | None:
        """The reason for the drain, such as "SIGTERM", or None. Reading it counts as reading `drain_requested`."""
        return self.control.drain_reason

    @property
    def time_left(self) -> float | None:
        """The seconds until the drain's budget ends, or None if there is no drain or no budget."""
        return self.control.time_left

    def append(self, entry: object) -> None:
        """Add `entry` to the run's history. It is committed with the next checkpoint."""
        self._session.append_entry(entry)

    def send(self, name: str, message: object) -> None:
        """Send `message` to the run `name`. It is committed with the next checkpoint."""
        self._session.queue_message(name, message)

    def submit(
        self, task: str | Callable[..., Any], input: object = None, *, id: str | None = None, key: str | None = None
    ) -> str:
        """Queue a run of `task` with `input`, and return its id. It is committed with the next checkpoint.

        `task` is a declared task or its name. `id` and `key` are as in `Client.submit`.
        """
        return self._session.queue_job(task, input, id, key)

    def progress(self, value: object) -> None:
        """Send `value` at once to the clients that are watching this run. It is not stored."""
        self._session.send_progress(value)

    def shield(self) -> Shield:
        """Return a context manager, for `with` or `async with`, that defers `cancel_after` until its block ends."""
        return Shield(self._session.cancellation)

    def _release_hold(self, held: HeldStream, is_completed: bool) -> WaitGenerator[object]:
        if is_completed:
            return self._session.commit_pending_writes(released=[(held.name, held._replacement_text)])
        return self._session.commit_fields(released=[(held.name, None)])


class Run(_BaseRun):
    """What a declared function receives: its input and state, and the calls that save its work.

    `append`, `send` and `submit` are pending writes. They are committed atomically with the next `checkpoint` or
    `end_turn`, or when the function returns as `done`. After a drain or a crash the function is called again, with
    `state` as last committed. All values must be JSON-serializable.

    `name` is the run's name, which for a task is its id. `control` is its `RunControl`.
    """

    def checkpoint(self, state: object) -> None:
        """Commit `state` and all pending writes atomically. Then raise `Drained` if a drain has been requested."""
        self._run_blocking(self._session.commit_checkpoint(state))

    def receive(self) -> list[Any]:
        """Wait for messages, open a turn and return them. A drain ends the wait with `Drained`.

        The messages are delivered again after a restart until `end_turn` consumes them.
        """
        return self._run_blocking(self._session.receive_messages())

    def end_turn(self, state: object) -> None:
        """Commit `state` as `checkpoint` does, and in the same commit consume the messages of the open turn."""
        self._run_blocking(self._session.commit_checkpoint(state, ends_turn=True))

    def history(self) -> list[Any]:
        """Return the run's committed entries and delivered messages, in order."""
        return self._run_blocking(self._session.read_history())

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`. A drain ends the wait with `Drained`."""
        self._run_blocking(self._session.sleep(seconds))

    def interrupt(self, question: object) -> Any:
        """Return the answer to `question`. If there is none yet, end the process with the status `interrupted`.

        After `resume` with an answer, the function runs again from its last checkpoint and this call returns it.
        """
        return self._session.get_answer(question)

    @contextmanager
    def hold(self, name: str) -> Iterator[HeldStream]:
        """Drain the stream `name`, and keep it from running until the `with` block ends. Only for operations.

        The block receives a `HeldStream`, through which it can read and replace the stream's state.
        """
        held, is_completed = HeldStream(name, self._run_blocking(self._session.hold_run(name))), False
        try:
            yield held
            is_completed = True
        finally:
            self._run_blocking(self._release_hold(held, is_completed))

    def _run_blocking(self, generator: WaitGenerator[T]) -> T:
        return self._session.connection.run_blocking(generator)


class AsyncRun(_BaseRun):
    """What a declared `async def` receives: a `Run` whose waiting methods are coroutines.

    A call to one of them that is never awaited fails the run.
    """

    async def checkpoint(self, state: object) -> None:
        """Commit `state` and all pending writes atomically. Then raise `Drained` if a drain has been requested."""
        self._session.raise_if_failed()
        await self._run_async(self._session.commit_checkpoint(state))

    async def receive(self) -> list[Any]:
        """Wait for messages, open a turn and return them. A drain ends the wait with `Drained`.

        The messages are delivered again after a restart until `end_turn` consumes them.
        """
        self._session.raise_if_failed()
        return await self._run_async(self._session.receive_messages())

    async def end_turn(self, state: object) -> None:
        """Commit `state` as `checkpoint` does, and in the same commit consume the messages of the open turn."""
        self._session.raise_if_failed()
        await self._run_async(self._session.commit_checkpoint(state, ends_turn=True))

    async def history(self) -> list[Any]:
        """Return the run's committed entries and delivered messages, in order."""
        self._session.raise_if_failed()
        return await self._run_async(self._session.read_history())

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`. A drain ends the wait with `Drained`."""
        self._session.raise_if_failed()
        await self._run_async(self._session.sleep(seconds))

    def interrupt(self, question: object) -> Coroutine[Any, Any, Any]:
        """Return the answer to `question`. If there is none yet, end the process with the status `interrupted`.

        After `resume` with an answer, the function runs again from its last checkpoint and this call returns it.
        """
        from pool.child.unawaited import PendingAnswer

        async def interrupt() -> Any:
            self._session.raise_if_failed()
            return self._session.get_answer(question)

        return PendingAnswer(self._session, interrupt)

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[HeldStream]:
        """Drain the stream `name`, and keep it from running until the `async with` block ends. Only for operations.

        The block receives a `HeldStream`, through which it can read and replace the stream's state.
        """
        held, is_completed = HeldStream(name, await self._run_async(self._session.hold_run(name))), False
        try:
            yield held
            is_completed = True
        finally:
            await self._run_async(self._release_hold(held, is_completed))

    def _run_async(self, generator: WaitGenerator[T]) -> Awaitable[T]:
        from pool.child.asyncio_support import run_async

        return run_async(self._session.connection, generator)
