"""Starts or resumes one run of a graph in this process, and maps the way it ends to a `RunOutcome`."""

import os
import sys
from contextlib import aclosing
from typing import Any, NamedTuple

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START
from langgraph.errors import GraphDrained, GraphRecursionError, is_invalid_resume
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command

from pool.adapters.langgraph import compatibility, inputs, state_types
from pool.adapters.langgraph.checkpointer import threads
from pool.adapters.langgraph.checkpointer.keyspace import read_range
from pool.adapters.langgraph.checkpointer.saver import StoreSaver
from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer
from pool.adapters.langgraph.driver import GraphDriver
from pool.adapters.langgraph.durability import is_durable
from pool.adapters.langgraph.finished_tasks import FINISHED_TASKS_KEY
from pool.adapters.langgraph.interrupts import QuestionTracker
from pool.adapters.langgraph.recorder import PENDING_HISTORY_KEY, RECORDED_CHECKPOINT_KEY, STREAM_MODES, Recorder
from pool.adapters.langgraph.saver_proxy import RUN_MARKER_KEY, CheckpointerProxy
from pool.child.connection import WaitGenerator
from pool.child.runners.base import make_interrupted_outcome
from pool.child.session import Session
from pool.core.protocol import RunOutcome
from pool.core.statuses import INCOMPATIBLE, ExitKind
from pool.errors import Drained

# Keys of the run's own records
_MARKER_KEY = "graph-mark"
_QUESTIONS_KEY = "graph-questions"


class PoolRunControl(RunControl):
    """LangGraph's `RunControl`, backed by the drain state of `session`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def request_drain(self, reason: str = "shutdown") -> None:
        self._session.connection.poll_messages()
        self._session.drain_state.request_drain(str(reason), pause=True)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        self._session.connection.poll_messages()
        return self._session.drain_state.get_drain_reason()


class _StartingPoint(NamedTuple):
    run_records: dict[str, str]
    latest: CheckpointTuple | None  # of the thread; None if the run does not continue it
    head: CheckpointTuple | None  # the run's own last checkpoint; None if its input has not been applied
    edit_ids: list[str]  # the checkpoints that `update_state` has added after `head`


class Invocation:
    """One execution of `driver.graph` for the run of `session`. It replaces the graph's checkpointer with a proxy."""

    def __init__(self, name: str, driver: GraphDriver, session: Session, context: object) -> None:
        graph = driver.graph
        self._name = name
        self._driver = driver
        self._session = session
        self._context = context
        self.write_buffer = WriteBuffer(session, name, can_defer_input=isinstance(graph, CompiledStateGraph))
        self._config: RunnableConfig = {"configurable": {"thread_id": self.write_buffer.thread_id}}
        own_saver = graph.checkpointer if isinstance(graph.checkpointer, BaseCheckpointSaver) else None
        self._uses_pool_store = own_saver is None or not is_durable(own_saver)
        saver = (
            StoreSaver(self.write_buffer, serde=getattr(own_saver, "serde", None))
            if own_saver is None or self._uses_pool_store
            else own_saver
        )
        self._recorder = Recorder(graph, self.write_buffer, uses_pool_store=self._uses_pool_store)
        self._proxy = CheckpointerProxy(saver, self.write_buffer, self._recorder)
        self._proxy.type_fingerprints = state_types.compute_fingerprints(graph)
        graph.checkpointer = self._proxy.saver  # This process has its own copy of the graph.

    async def run(self) -> RunOutcome:
        """Run the graph until it ends or stops, and raise `Drained` on a drain. `close` must follow in every case."""
        start = self._session.start
        run_records, latest, head, edit_ids = starting_point = await self._load_starting_point()
        if cause := await self._check_starting_point(starting_point):
            return _pause_as_incompatible(cause)
        input: object
        if head:
            questions = QuestionTracker(self._driver, self._config, run_records.get(_QUESTIONS_KEY), start.answers)
            if edit_ids:
                self._proxy.subgraphs.edited_ids = {head.checkpoint["id"], *edit_ids}
                if questions.passed_ids & self._proxy.subgraphs.edited_ids:  # An edit keeps a breakpoint answered.
                    questions.passed_ids.update(edit_ids)
            self._proxy.run_marker, self._proxy.subgraphs.passed_ids = run_records[_MARKER_KEY], questions.passed_ids
            if not self._uses_pool_store and run_records.get(RECORDED_CHECKPOINT_KEY) != head.checkpoint["id"]:
                await self._recover_history(head, run_records.get(PENDING_HISTORY_KEY))
            if await questions.stop_at_breakpoint():
                return await self._commit_question(questions)
            answers = await questions.get_undelivered_answers()
            input = Command(resume=answers) if answers else None
        else:
            questions = QuestionTracker(self._driver, self._config, None, None)
            input = await self._prepare_new_run(latest)
        try:
            await self._stream_graph(input)
        except GraphDrained as drained:
            if cause := self._proxy.subgraphs.incompatibility:
                return _pause_as_incompatible(cause)
            # Until this run's input is committed, any breakpoint on the thread is the previous run's.
            if self._recorder.next_nodes != [START] and await questions.stop_at_breakpoint():
                return await self._commit_question(questions)
            raise Drained(drained.reason) from None
        except GraphRecursionError:
            return RunOutcome(ExitKind.PAUSED, "recursion_limit")
        except Exception as error:
            if not (is_invalid_resume(error) and questions.reject_answer()):
                raise
            print(f"the answer does not fit the question, which is asked again: {error}", file=sys.stderr)
            return await self._commit_question(questions)
        if cause := self._proxy.subgraphs.incompatibility:  # A parallel node's interrupt hid the `GraphDrained`.
            return _pause_as_incompatible(cause)
        if not self._recorder.next_nodes:
            await self._driver.run_waits(self._recorder.save_shared_state())
            return RunOutcome(ExitKind.DONE, None, await self._driver.run_waits(self._recorder.encode_result()))
        await questions.open_question(self._proxy, self._recorder.next_nodes)
        return await self._commit_question(questions)

    async def find_incompatibility(self) -> str | None:
        """Return the cause for which `run` would pause as incompatible, or None. It only reads."""
        return await self._check_starting_point(await self._load_starting_point())

    def close(self) -> WaitGenerator[None]:
        """Commit the full state and the buffered writes, and reject later writes."""
        self._recorder.save_full_state()
        return self.write_buffer.close()

    async def _read_run_records(self) -> dict[str, str]:
        waits = read_range(self._session, self._session.start.name, "graph-", "graph.")  # "." sorts right after "-"
        return dict(await self._driver.run_waits(waits))

    async def _load_starting_point(self) -> _StartingPoint:
        start = self._session.start
        # A run has no state if it is new, or after `restart --fresh`.
        run_records = {} if start.state is None else await self._read_run_records()
        if _MARKER_KEY not in run_records and start.key is None:
            return _StartingPoint(run_records, None, None, [])
        edit_ids = []
        head = latest = await self._driver.get_checkpoint(self._config)
        if _MARKER_KEY not in run_records:
            return _StartingPoint(run_records, latest, None, [])
        while (
            head and RUN_MARKER_KEY not in head.metadata and head.metadata["source"] != "input" and head.parent_config
        ):
            edit_ids.append(head.checkpoint["id"])
            head = await self._driver.get_checkpoint(head.parent_config)
        is_own_head = head and head.metadata.get(RUN_MARKER_KEY) == run_records[_MARKER_KEY]
        return _StartingPoint(run_records, latest, head if is_own_head else None, edit_ids)

    async def _check_starting_point(self, point: _StartingPoint) -> str | None:
        if point.head:
            self._recorder.finished_tasks.load_record(point.run_records.get(FINISHED_TASKS_KEY))
        if self._session.start.is_forced:
            self._recorder.finished_tasks.discard_removed_tasks()
            self._recorder.save_finished_tasks()
            return None
        if point.head and point.latest:
            cause = await compatibility.check_resume(self._driver, point.latest)
            return cause or self._recorder.finished_tasks.find_removed_task()
        input = self._session.input
        cause = await compatibility.check_new_run(self._driver, point.latest, input) if point.latest else None
        return cause or compatibility.check_input(self._driver.graph, input)

    async def _prepare_new_run(self, latest: CheckpointTuple | None) -> object:
        """Prepare the thread, whose last checkpoint is `latest`, for a new run, and return the graph's input.

        The run's checkpoints get a random marker, so that the latest one shows whether the input has been applied. The
        run's id cannot serve as the marker: `prune` frees it for another run, and `restart --fresh` keeps it.
        """
        input = inputs.validate_input(self._name, self._driver.graph, self._session.input)
        if self._session.start.key is not None:
            if latest and compatibility.has_pending_nodes(latest):
                input = await inputs.add_missing_tool_results(self._driver, self._config, input)
            self._recorder.shared_text.register_run()
        elif self._uses_pool_store:
            await self._driver.run_waits(threads.delete_thread(self.write_buffer, self.write_buffer.thread_id))
        elif await self._is_sole_writer():  # `restart --fresh`
            await self._driver.delete_thread(self.write_buffer.thread_id)
        self._proxy.run_marker = os.urandom(16).hex()
        for key, value in ((_MARKER_KEY, self._proxy.run_marker), (_QUESTIONS_KEY, "{}"), ("state", "null")):
            self.write_buffer.defer_run_record(key, value)
        self._recorder.save_finished_tasks()  # `restart --fresh` must not keep those of the previous attempt.
        if not self._uses_pool_store:
            self.write_buffer.defer_run_record(PENDING_HISTORY_KEY, "")
            await self._driver.run_waits(self.write_buffer.commit_records([]))
        return input

    async def _is_sole_writer(self) -> bool:
        """Return whether this run wrote the whole thread. Its id may also name a thread that other code created."""
        if (marker := (await self._read_run_records()).get(_MARKER_KEY)) is None:
            return False
        saved = await self._driver.get_checkpoint(self._config)
        while saved and saved.metadata.get(RUN_MARKER_KEY) == marker:
            if not saved.parent_config:
                return True
            saved = await self._driver.get_checkpoint(saved.parent_config)
        return False

    async def _stream_graph(self, input: object) -> None:
        options: dict[str, Any] = {"stream_mode": STREAM_MODES, "subgraphs": True, "durability": "sync"}
        control = PoolRunControl(self._session)
        stream = self._driver.stream(input, self._config, control=control, context=self._context, **options)
        async with aclosing(stream) as events:
            async for namespace, mode, payload in events:
                if mode == "checkpoints" and not namespace:
                    self._proxy.subgraphs.raise_if_stopped(self._config)
                await self._driver.run_waits(self._recorder.record_event(namespace, mode, payload))

    async def _recover_history(self, head: CheckpointTuple, pending_history: str | None) -> None:
        if head.parent_config and head.metadata["source"] == "loop":
            previous = await self._driver.get_state(head.parent_config)
            latest = await self._driver.get_state(head.config)
            await self._driver.run_waits(self._recorder.recover_history(previous, latest, pending_history))

    async def _commit_question(self, questions: QuestionTracker) -> RunOutcome:
        """Store the open question and clear old answers in one commit, so that none can answer the new question."""
        await self._driver.run_waits(self._recorder.save_shared_state())
        self.write_buffer.defer_run_record(_QUESTIONS_KEY, questions.encode_record())
        await self._driver.run_waits(self.write_buffer.commit_records([], answers="[]"))
        return make_interrupted_outcome(orjson.dumps(questions.question).decode())


def _pause_as_incompatible(cause: str) -> RunOutcome:
    return RunOutcome(ExitKind.PAUSED, f"{INCOMPATIBLE}: {cause}")
