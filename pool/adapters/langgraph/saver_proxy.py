"""Intercepts the calls between a graph and its checkpointer, whether that is the pool's or the graph's own."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Interrupt

from pool.adapters.langgraph.checkpointer.saver import Writes
from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer
from pool.adapters.langgraph.compatibility import ERROR_HANDLED
from pool.adapters.langgraph.recorder import Recorder
from pool.adapters.langgraph.state_types import TYPE_FINGERPRINTS
from pool.adapters.langgraph.subgraphs import SubgraphTracker, check_interrupt_after, find_calling_loop
from pool.child import asyncio_support

RUN_MARKER_KEY = "drainpool_run"  # in a checkpoint's metadata: which run wrote it

Saver = BaseCheckpointSaver[Any]


class InterruptedTask(NamedTuple):
    """A task through which an interrupt propagated. It is stored as a list, so the order of fields is fixed."""

    namespace: str
    checkpoint_id: str
    task_id: str
    answer_count: int  # answers that the task had received before the interrupt


class CheckpointerProxy:
    """Wraps `saver` to tag checkpoints, collect interrupts and drop the writes of unfinished tasks.

    The attribute `saver` is the wrapped copy, which the graph uses.
    """

    def __init__(self, saver: Saver, write_buffer: WriteBuffer, recorder: Recorder) -> None:
        self.run_marker = ""
        self.type_fingerprints: dict[str, int] = {}
        self.interrupts: dict[str, Interrupt[Any]] = {}  # those that reached the root, by their task's path
        self.interrupted_tasks: dict[str, list[InterruptedTask]] = {}  # by interrupt id
        self.subgraphs = SubgraphTracker(
            write_buffer.session.drain_state, is_forced=write_buffer.session.start.is_forced
        )
        self._inner_saver = saver
        self._write_buffer = write_buffer
        self._recorder = recorder
        self.saver = self._wrap_saver(saver)

    def _wrap_saver(self, saver: Saver) -> Saver:
        wrapped = copy.copy(saver)
        vars(wrapped).update(
            get_tuple=partial(self._get_tuple, saver),
            aget_tuple=partial(self._aget_tuple, saver),
            put=self._put,
            aput=self._aput,
            put_writes=self._put_writes,
            aput_writes=self._aput_writes,
            with_allowlist=lambda allowlist: self._wrap_saver(saver.with_allowlist(allowlist)),
        )
        return wrapped

    def _get_tuple(self, saver: Saver, config: RunnableConfig) -> CheckpointTuple | None:
        loop, saved = find_calling_loop(), saver.get_tuple(config)
        if parent_config := self.subgraphs.on_checkpoint_loaded(config, saved, loop):
            check_interrupt_after(loop, saver.get_tuple(parent_config), saved)
        return saved

    async def _aget_tuple(self, saver: Saver, config: RunnableConfig) -> CheckpointTuple | None:
        loop, saved = find_calling_loop(), await saver.aget_tuple(config)
        if parent_config := self.subgraphs.on_checkpoint_loaded(config, saved, loop):
            check_interrupt_after(loop, await saver.aget_tuple(parent_config), saved)
        return saved

    def _put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        self.subgraphs.raise_if_stopped(config)
        if self._write_buffer.is_root(config):
            self._write_buffer.session.connection.run_blocking(self._recorder.save_pending_history())
        return self._inner_saver.put(
            config, checkpoint, self._extend_metadata(config, checkpoint, metadata), new_versions
        )

    async def _aput(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        self.subgraphs.raise_if_stopped(config)
        if self._write_buffer.is_root(config):
            await asyncio_support.run_async(
                self._write_buffer.session.connection, self._recorder.save_pending_history()
            )
        return await self._inner_saver.aput(
            config, checkpoint, self._extend_metadata(config, checkpoint, metadata), new_versions
        )

    def _put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        if writes := self._filter_writes(config, writes, task_id, task_path):
            self._inner_saver.put_writes(
                config, writes, task_id, **_make_path_argument(self._inner_saver.put_writes, task_path)
            )

    async def _aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        if writes := self._filter_writes(config, writes, task_id, task_path):
            await self._inner_saver.aput_writes(
                config, writes, task_id, **_make_path_argument(self._inner_saver.aput_writes, task_path)
            )

    def _extend_metadata(self, config: RunnableConfig, checkpoint: Any, metadata: Any) -> Any:
        self._write_buffer.raise_if_closed()
        fingerprints = {TYPE_FINGERPRINTS: self.type_fingerprints} if self._write_buffer.is_root(config) else {}
        return {
            **metadata,
            **fingerprints,
            **self.subgraphs.on_checkpoint_saving(config, checkpoint),
            RUN_MARKER_KEY: self.run_marker,
        }

    def _filter_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str) -> Writes:
        """Return those of `writes` that should be stored, and collect the interrupts among them."""
        self._write_buffer.raise_if_closed()
        last_values = dict(writes)
        if isinstance(last_values.get(ERROR), asyncio.CancelledError):
            return ()
        if any(task_id in path for path in self.subgraphs.list_stopped_callers()):
            return ()
        if ERROR_HANDLED in last_values:
            self._write_buffer.forget_unfinished_tasks()
        elif ERROR in last_values:
            # A node whose edge raised has written its output. If stored, it would count as finished with no successor.
            return [(channel, last_values[channel]) for channel in (ERROR, RESUME) if channel in last_values]
        if last_values.keys().isdisjoint((ERROR, INTERRUPT)) and last_values.keys() - {RESUME}:
            self._write_buffer.has_progress = True
        interrupts = last_values.get(INTERRUPT, ())
        for interrupt in interrupts if isinstance(interrupts, Sequence) else [interrupts]:
            configurable = config["configurable"]
            task = InterruptedTask(
                configurable["checkpoint_ns"], configurable["checkpoint_id"], task_id, len(last_values.get(RESUME, ()))
            )
            self.interrupted_tasks.setdefault(interrupt.id, []).append(task)
            if self._write_buffer.is_root(config):
                self.interrupts.setdefault(task_path, interrupt)
        return writes


def _make_path_argument(put_writes: Callable[..., object], task_path: str) -> dict[str, str]:
    return {"task_path": task_path} if _accepts_task_path(put_writes) else {}


@cache
def _accepts_task_path(put_writes: Callable[..., object]) -> bool:
    """Older checkpointers have no `task_path` parameter."""
    return "task_path" in inspect.signature(put_writes).parameters
