"""LangGraph's checkpointer interface on the pool's store, as sync and async wrappers of `CheckpointRepository`."""

from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from pool.adapters.langgraph.checkpointer import threads, transcripts
from pool.adapters.langgraph.checkpointer.checkpoints import CachedCheckpoint, CheckpointRepository
from pool.adapters.langgraph.checkpointer.keyspace import ThreadStore
from pool.child import asyncio_support
from pool.child.connection import T, WaitGenerator
from pool.child.run import AsyncRun, Run
from pool.core.validation import check_name

Writes = Sequence[tuple[str, Any]]


def checkpointer(run: Run | AsyncRun, graph: str, *, serde: SerializerProtocol | None = None) -> "StoreSaver":
    """Return a LangGraph checkpointer for the threads of the graph that is declared with the name `graph`.

    `run` is the calling task, stream or operation. Pass `serde` if the graph uses a custom serializer. Change a thread
    only from a run that has the thread id as its key, so that no other run is using it.
    """
    return StoreSaver(ThreadStore(run._session, check_name(graph)), serde=serde)


class StoreSaver(BaseCheckpointSaver[int]):
    """A checkpointer on the pool's store.

    A thread must have one writer at a time, which the pool ensures among runs that have the thread id as their key.
    """

    def __init__(self, thread_store: ThreadStore, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._thread_store = thread_store
        self._heads: dict[str, CachedCheckpoint] = {}

    @property
    def _repository(self) -> CheckpointRepository:
        # Not cached, because `with_allowlist` copies the saver and replaces the copy's `serde`.
        return CheckpointRepository(self._thread_store, self.serde, self._heads)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or the thread's latest if it names none."""
        return self._run_blocking(self._repository.get_checkpoint(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The async form of `get_tuple`."""
        return await self._run_async(self._repository.get_checkpoint(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield up to `limit` checkpoints of `config` that match `filter` and precede `before`, newest first."""
        for match in self._run_blocking(self._repository.search_rows(config, filter, before))[:limit]:
            yield self._run_blocking(self._repository.load_checkpoint(*match))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """The async form of `list`."""
        for match in (await self._run_async(self._repository.search_rows(config, filter, before)))[:limit]:
            yield await self._run_async(self._repository.load_checkpoint(*match))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Save `checkpoint` as a child of the one in `config`, and return its config."""
        return self._run_blocking(self._repository.put_checkpoint(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """The async form of `put`."""
        return await self._run_async(self._repository.put_checkpoint(config, checkpoint, metadata, new_versions))

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        """Save the `writes` that the task `task_id` made after the checkpoint in `config`."""
        self._run_blocking(self._repository.put_writes(config, writes, task_id, task_path))

    async def aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        """The async form of `put_writes`."""
        await self._run_async(self._repository.put_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return the last snapshot and the later writes of each of the delta `channels` at `config`."""
        return self._run_blocking(self._repository.get_delta_history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """The async form of `get_delta_channel_history`."""
        return await self._run_async(self._repository.get_delta_history(config, channels))

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        """Return the messages of the `TranscriptChannel` value that `ref` refers to."""
        return self._run_blocking(
            transcripts.load_transcript(self._repository.get_prefix(config, "transcripts"), self.serde, ref)
        )

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        """The async form of `get_transcript`."""
        return await self._run_async(
            transcripts.load_transcript(self._repository.get_prefix(config, "transcripts"), self.serde, ref)
        )

    def delete_thread(self, thread_id: str) -> None:
        """Delete all checkpoints and writes of the thread `thread_id`."""
        self.prune([thread_id], strategy="delete")

    async def adelete_thread(self, thread_id: str) -> None:
        """The async form of `delete_thread`."""
        await self.aprune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete the older checkpoints of `thread_ids`, or with `strategy="delete"` the whole threads."""
        self._heads.clear()
        self._run_blocking(threads.prune_threads(self._thread_store, self.serde, thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """The async form of `prune`."""
        self._heads.clear()
        await self._run_async(threads.prune_threads(self._thread_store, self.serde, thread_ids, strategy))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy all checkpoints and writes of `source_thread_id` to `target_thread_id`."""
        self._run_blocking(threads.copy_thread(self._thread_store, source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The async form of `copy_thread`."""
        await self._run_async(threads.copy_thread(self._thread_store, source_thread_id, target_thread_id))

    def _run_blocking(self, waits: WaitGenerator[T]) -> T:
        return self._thread_store.session.connection.run_blocking(waits)

    def _run_async(self, waits: WaitGenerator[T]) -> Awaitable[T]:
        return asyncio_support.run_async(self._thread_store.session.connection, waits)
