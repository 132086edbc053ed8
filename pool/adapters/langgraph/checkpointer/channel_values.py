"""Stores channel values so that one that has grown since the last checkpoint costs only the added bytes.

The serialized bytes are compared, so this works for any reducer, and detects a message that was edited in place.
"""

from base64 import b64decode
from bisect import bisect_left
from typing import Any, NamedTuple

from pool.adapters.langgraph.checkpointer.keyspace import KeyPrefix, Record, encode_base64
from pool.child.connection import WaitGenerator

_MIN_CHAINED_BYTES = 256  # smaller values go in the checkpoint's own record
_HEADER_BYTES = 8  # These bytes encode a list's or a string's length, so they change whenever it grows.
_LINK_OVERHEAD_BYTES = 64
_MAX_READ_AMPLIFICATION = 3  # a chain's stored size over the size of its value

# In the checkpoint's record: {"type", "data"}, or {"type", "chain", "link"} for a value made of a chain of links.
Pointer = dict[str, str]


class StoredValue(NamedTuple):
    """A channel's serialized value, and the pointer by which a checkpoint refers to it."""

    pointer: Pointer
    data: bytes
    chain_bytes: int = 0  # bytes that must be read to load it


def encode_value(
    channel: KeyPrefix, checkpoint_id: str, serialized: tuple[str, bytes], old: StoredValue | None
) -> tuple[StoredValue, list[Record]]:
    """Return the stored form of `serialized` and its new records under `channel`, extending `old` where possible."""
    type_name, data = serialized
    if len(data) < _MIN_CHAINED_BYTES:
        return StoredValue({"type": type_name, "data": encode_base64(data)}, data), []
    chain, base_id, kept_length, chain_bytes = checkpoint_id, None, 0, len(data)
    if old and "link" in old.pointer and old.pointer["link"] != checkpoint_id:
        if (old.pointer["type"], old.data) == serialized:
            return old, []
        common_length = _measure_common_prefix(old.data, data)
        extended_bytes = old.chain_bytes + _LINK_OVERHEAD_BYTES + len(data) - common_length
        # Otherwise reading the chain would cost more than extending it saves.
        if extended_bytes <= _MAX_READ_AMPLIFICATION * len(data) and common_length >= _MIN_CHAINED_BYTES:
            chain, base_id, kept_length, chain_bytes = (
                old.pointer["chain"],
                old.pointer["link"],
                common_length,
                extended_bytes,
            )
    link = [
        base_id,
        kept_length,
        encode_base64(data[:_HEADER_BYTES]),
        encode_base64(data[_HEADER_BYTES + kept_length :]),
    ]
    value = StoredValue({"type": type_name, "chain": chain, "link": checkpoint_id}, data, chain_bytes)
    return value, [(channel / chain / checkpoint_id).make_record(link)]


def load_value(channel: KeyPrefix, pointer: Pointer) -> WaitGenerator[StoredValue]:
    """Read the value that `pointer` refers to from the records under `channel`."""
    if "data" in pointer:
        return StoredValue(pointer, b64decode(pointer["data"]))
    links = {parts[0]: link for parts, link in (yield from (channel / pointer["chain"]).read())}
    path: list[Any] = [links[pointer["link"]]]
    while base_id := path[-1][0]:
        path.append(links[base_id])
    body, chain_bytes = bytearray(), 0
    for _, kept_length, _, tail in reversed(path):
        body[kept_length:] = b64decode(tail)
        chain_bytes += len(body) - kept_length + _LINK_OVERHEAD_BYTES
    return StoredValue(pointer, b64decode(path[0][2]) + body, chain_bytes)


def _measure_common_prefix(old: bytes, new: bytes) -> int:
    """Return how many bytes after the header are equal in `old` and `new`."""
    body = memoryview(old)[_HEADER_BYTES:]
    if new.startswith(body, _HEADER_BYTES):
        return len(body)
    return bisect_left(range(len(body)), True, key=lambda length: not new.startswith(body[: length + 1], _HEADER_BYTES))
