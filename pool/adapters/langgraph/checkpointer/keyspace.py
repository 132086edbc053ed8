"""Gives the store's records hierarchical keys, which are made of parts and read by range."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol

from pool.child.connection import WaitGenerator
from pool.child.session import Session
from pool.core import codec
from pool.core.protocol import ReadRecords

Record = tuple[str, str, str | None]  # scope, key, and the value or None to delete

# Parts are JSON, which escapes both characters, so a part can hold any text and a prefix selects a range of keys.
_SEPARATOR = "\x1e"
_AFTER_SEPARATOR = "\x1f"
_PAGE_SIZE = 256


class KeyPrefix:
    """The records in `scope` whose keys start with `key`. `prefix / part` appends a part."""

    def __init__(self, session: Session, scope: str, key: str = "") -> None:
        self._session = session
        self.scope = scope
        self.key = key

    def __truediv__(self, part: str) -> "KeyPrefix":
        return KeyPrefix(self._session, self.scope, self.key + orjson.dumps(part).decode() + _SEPARATOR)

    def make_record(self, value: object) -> Record:
        """Return the record that stores `value` as JSON at exactly this prefix."""
        return self.scope, self.key, orjson.dumps(value).decode()

    def split_key(self, key: str) -> list[str]:
        """Return the parts of `key` that follow this prefix."""
        return [orjson.loads(part) for part in key[len(self.key) :].split(_SEPARATOR)[:-1]]

    def read_raw(
        self, *, first: str | None = None, last: str | None = None, reverse_limit: int | None = None
    ) -> WaitGenerator[list[tuple[str, str]]]:
        """Return the keys and values whose next part is from `first` through `last`, in key order.

        With `reverse_limit`, return only that many from the end, in reverse order.
        """
        low = self.key if first is None else (self / first).key
        high = (self.key if last is None else (self / last).key)[:-1] + _AFTER_SEPARATOR if self.key else "#"
        return read_range(self._session, self.scope, low, high, reverse_limit)

    def read(self, **bounds: Any) -> WaitGenerator[list[tuple[list[str], Any]]]:
        """Like `read_raw`, but with each key split into parts and each value parsed."""
        rows = yield from self.read_raw(**bounds)
        return [(self.split_key(key), orjson.loads(value)) for key, value in rows]


class ThreadStore:
    """The threads of the graph `graph_name` in the pool's store. Each save is a separate commit."""

    def __init__(self, session: Session, graph_name: str) -> None:
        self.session = session
        self.all_threads = KeyPrefix(session, f"graph/{graph_name}")

    def get_thread(self, thread_id: object) -> KeyPrefix:
        """Return the prefix of all records of the thread `thread_id`."""
        return self.all_threads / str(thread_id)

    def save_checkpoint(
        self, config: RunnableConfig, metadata: CheckpointMetadata, records: list[Record]
    ) -> WaitGenerator[None]:
        """Save the `records` of a checkpoint. A subclass may defer them, depending on `config` and `metadata`."""
        return self.commit_records(records)

    def save_writes(self, config: RunnableConfig, task_id: str, records: list[Record]) -> WaitGenerator[None]:
        """Save the `records` of a task's writes. A subclass may defer them, depending on `config` and `task_id`."""
        return self.commit_records(records)

    def commit_records(self, records: list[Record]) -> WaitGenerator[None]:
        """Commit `records`, if there are any."""
        if records:
            yield from self.session.commit_fields(records=check_commit_size(records))


def read_range(
    session: Session, scope: str, low: str, high: str, reverse_limit: int | None = None
) -> WaitGenerator[list[tuple[str, str]]]:
    """Return the keys and values with `low <= key < high` in order, or the last `reverse_limit` in reverse."""
    rows: list[tuple[str, str]] = []
    while True:
        limit = reverse_limit - len(rows) if reverse_limit else _PAGE_SIZE
        page, has_more = yield from session.send_request(ReadRecords(scope, low, high, bool(reverse_limit), limit))
        rows += page
        if not has_more or len(rows) == reverse_limit:
            return rows
        low, high = (low, page[-1][0]) if reverse_limit else (page[-1][0] + "\x01", high)


def check_commit_size(records: list[Record]) -> list[Record]:
    """Return `records`, or raise `Unstorable` if they exceed the size limit of a commit."""
    codec.check_size(sum(len(value or "") for _, _, value in records), "one step of the graph")
    return records


def encode_base64(data: bytes) -> str:
    """Return `data` as base64 text."""
    return b64encode(data).decode()


def serialize_value(serde: SerializerProtocol, value: object) -> list[str]:
    """Return the type name and base64 data that `serde` gives for `value`."""
    type_name, data = serde.dumps_typed(value)
    return [type_name, encode_base64(data)]


def deserialize_value(serde: SerializerProtocol, serialized: Sequence[str]) -> Any:
    """Return the value for which `serialize_value` gave `serialized`."""
    return serde.loads_typed((serialized[0], b64decode(serialized[1])))
