"""Stores the values of a `TranscriptChannel`: numbered messages and, for a fork, its position in the parent."""

from typing import Any

from langgraph.checkpoint.serde import types as serde_types
from langgraph.checkpoint.serde.base import SerializerProtocol

from pool.adapters.langgraph.checkpointer.keyspace import KeyPrefix, Record, deserialize_value, serialize_value
from pool.child.connection import WaitGenerator
from pool.errors import UsageError

_FORK_KEY = "fork"


def is_write(value: object) -> bool:
    """Return whether `value` is what a `TranscriptChannel` passes to `put`, which holds only the new messages."""
    is_library_type = type(value).__module__.startswith("langgraph.")
    return is_library_type and hasattr(value, "entries") and isinstance(value, _get_private_type("_TranscriptWrite"))


def make_reference(write: Any) -> Any:
    """Return the value that a checkpoint stores in place of `write`."""
    return _get_private_type("_TranscriptRef")(write.transcript_id, write.head)


def make_records(transcripts: KeyPrefix, serde: SerializerProtocol, write: Any) -> list[Record]:
    """Return the records, under `transcripts`, for the new messages of `write`."""
    prefix = transcripts / write.transcript_id
    records = [
        (prefix / str(entry.seq)).make_record([entry.message_id, serialize_value(serde, entry.value)])
        for entry in write.entries
    ]
    if write.parent_transcript_id is not None:
        records.append((prefix / _FORK_KEY).make_record([write.parent_transcript_id, write.fork_seq]))
    return records


def load_transcript(transcripts: KeyPrefix, serde: SerializerProtocol, ref: Any) -> WaitGenerator[Any]:
    """Read the transcript that `ref` refers to from the records under `transcripts`, following its forks."""
    entry_type = _get_private_type("_TranscriptEntry")
    entries: list[Any] = []
    has_later_entries = False
    transcript_id, head = ref
    while head:
        rows = {parts[0]: row for parts, row in (yield from (transcripts / transcript_id).read())}
        parent, fork_seq = rows.get(_FORK_KEY, ("", 0))
        has_later_entries |= transcript_id == ref.transcript_id and str(head + 1) in rows
        for seq in range(head, fork_seq, -1):
            if str(seq) not in rows:
                raise ValueError(f"transcript {transcript_id} has no entry {seq}")
            message_id, serialized = rows[str(seq)]
            entries.append(entry_type(seq, message_id, deserialize_value(serde, serialized)))
        transcript_id, head = parent, min(head, fork_seq)
    if not ref.head:
        has_later_entries = bool((yield from (transcripts / ref.transcript_id / "1").read_raw()))
    return _get_private_type("_Transcript")(ref.transcript_id, entries[::-1], has_later_entries)


def _get_private_type(name: str) -> Any:
    """Look up `name` at each use, so that a rename in LangGraph affects only graphs with a `TranscriptChannel`."""
    if not hasattr(serde_types, name):
        raise UsageError(
            f"cannot store a TranscriptChannel, since this langgraph-checkpoint has no {name}; "
            "upgrade drainpool, install langgraph-checkpoint 4.4, or give the graph a durable checkpointer"
        )
    return getattr(serde_types, name)
