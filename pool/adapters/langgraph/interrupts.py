"""Presents a graph's interrupts as the run's questions, one at a time, and delivers each answer exactly once."""

from typing import Any

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import RESUME

from pool.adapters.langgraph import breakpoints
from pool.adapters.langgraph.driver import GraphDriver
from pool.adapters.langgraph.json_preview import to_json_value
from pool.adapters.langgraph.saver_proxy import CheckpointerProxy, InterruptedTask


class QuestionTracker:
    """Tracks a run's open question and its undelivered answers.

    `record` is the last stored result of `encode_record`, and `answers` is the JSON that `resume` has added since.
    """

    def __init__(self, driver: GraphDriver, config: RunnableConfig, record: str | None, answers: str | None) -> None:
        self._driver = driver
        self._config = config
        fields = orjson.loads(record or "{}")
        # "question", and either the "id" and "askers" (`InterruptedTask`s) of an interrupt, or the "checkpoints" of
        # breakpoints.
        self._open_question: dict[str, Any] = fields.get("open", {})
        # By interrupt id, until a task stores the answer.
        self._answered_questions: dict[str, Any] = fields.get("answered", {})
        self.passed_ids = set(fields.get("passed", ()))  # checkpoints whose breakpoints are answered
        self._last_answered_id: str | None = None
        if self._open_question and (pairs := orjson.loads(answers or "[]")):
            entry, self._open_question = self._open_question, {}
            self.passed_ids.update(entry.get("checkpoints", ()))
            if "id" in entry:
                self._last_answered_id = entry["id"]
                self._answered_questions[entry["id"]] = {**entry, "answer": orjson.loads(pairs[-1][1])}

    @property
    def question(self) -> Any:
        """The open question, as a JSON value."""
        return self._open_question["question"]

    def encode_record(self) -> str:
        """Return the JSON from which the run's next process restores this tracker."""
        return orjson.dumps(
            {"open": self._open_question, "answered": self._answered_questions, "passed": [*self.passed_ids]}
        ).decode()

    async def get_undelivered_answers(self) -> dict[str, Any]:
        """Return the answers for `Command(resume=)`, by interrupt id.

        An answer that a task has stored is left out, because resending it would also answer the task's next interrupt.
        """
        for interrupt_id, entry in list(self._answered_questions.items()):
            if any([await self._has_stored_answer(InterruptedTask(*task)) for task in entry["askers"]]):
                del self._answered_questions[interrupt_id]
        return {interrupt_id: entry["answer"] for interrupt_id, entry in self._answered_questions.items()}

    async def stop_at_breakpoint(self) -> bool:
        """Return whether the thread is at an unanswered breakpoint, and if so make that the open question."""
        if "checkpoints" in self._open_question:
            return True
        reached = await breakpoints.list_reached(self._driver, self._config)
        if unanswered := [item for item in reached if item.checkpoint_id not in self.passed_ids]:
            checkpoint_ids = [item.checkpoint_id for item in unanswered]
            self._open_question = {"question": breakpoints.make_question(unanswered), "checkpoints": checkpoint_ids}
        return bool(unanswered)

    async def open_question(self, proxy: CheckpointerProxy, nodes: list[str]) -> None:
        """Set the open question from the interrupts that `proxy` saw, after the graph has stopped before `nodes` ended.

        Breakpoints take precedence, because resuming an interrupt would also pass them.
        """
        if await self.stop_at_breakpoint():
            return
        if proxy.interrupts:
            first = proxy.interrupts[min(proxy.interrupts)]
            self._answered_questions.pop(first.id, None)
            self._open_question = {
                "question": to_json_value(first.value),
                "id": first.id,
                "askers": [*map(list, proxy.interrupted_tasks[first.id])],
            }
        else:  # a breakpoint in a subgraph that LangGraph cannot discover, such as one that a tool calls
            self._open_question = {
                "question": {"interrupt_in": nodes},
                "checkpoints": [*proxy.subgraphs.head_ids.values()],
            }

    def reject_answer(self) -> bool:
        """Discard the last answer and reopen its question. Return False if there is no such answer."""
        if self._last_answered_id not in self._answered_questions:
            return False
        self._open_question = self._answered_questions.pop(self._last_answered_id)
        return True

    async def _has_stored_answer(self, task: InterruptedTask) -> bool:
        configurable = {
            **self._config["configurable"],
            "checkpoint_ns": task.namespace,
            "checkpoint_id": task.checkpoint_id,
        }
        saved = await self._driver.get_checkpoint({"configurable": configurable})
        writes = saved.pending_writes if saved else None
        return any(write[:2] == (task.task_id, RESUME) and len(write[2]) > task.answer_count for write in writes or ())
