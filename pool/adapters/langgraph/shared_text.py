"""Writes a run's state and result as manifests, so that a thread stores each turn once. See `store.shared_text`."""

import os
from bisect import bisect_left
from typing import Any, NamedTuple

import orjson

from pool.adapters.langgraph.checkpointer.keyspace import read_range
from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer
from pool.adapters.langgraph.json_preview import to_json_value
from pool.child.connection import WaitGenerator
from pool.store import shared_text
from pool.store.shared_text import HEAD_KEY, LOCK_KEY, MANIFEST_PREFIX, make_delta_key, make_reference_key

_MIN_SHARED_LENGTH = 512  # shorter text stays in the run's own record
_MAX_READ_AMPLIFICATION = 3  # a chain's stored length over the length of the text that it gives


class _Link(NamedTuple):
    chain: str
    position: int
    text: str
    chain_length: int  # characters stored in the chain up to this link


class SharedTextWriter:
    """Encodes the values of one run, appending to the chains of text that its thread has already stored."""

    def __init__(self, write_buffer: WriteBuffer) -> None:
        start = write_buffer.session.start
        self._write_buffer = write_buffer
        self._run_name = start.name
        self._scope = None if start.key is None else shared_text.make_scope(start.task, start.key)
        self._is_registered: bool | None = None
        self._stored_head: dict[str, Any] = {}
        self._links: dict[str, _Link] = {}  # by state key

    def register_run(self) -> None:
        """Keep `prune` from deleting the head's chains. It must be committed before `encode_value` reads them."""
        self._set_reference("", "1")

    def unregister_run(self) -> None:
        """Undo `register_run`, with the next commit."""
        self._set_reference("", None)
        self._stored_head = {}

    def encode_value(self, value: object) -> WaitGenerator[str]:
        """Return a manifest or plain JSON for `value`. The records that it refers to go with the next commit."""
        json_value = to_json_value(value)
        items = json_value if isinstance(json_value, dict) else {"": json_value}
        texts = {key: _dump_json(item) for key, item in items.items()}
        long_keys = [key for key, text in texts.items() if len(text) >= _MIN_SHARED_LENGTH]
        if not long_keys or not (yield from self._load_head()):
            return _dump_json(json_value)
        parts: dict[str, object] = dict(texts)
        for key in long_keys:
            link = self._add_link(self._links.get(key) or (yield from self._load_link(key)), texts[key])
            if link is not self._links.get(key):
                self._links[key] = link
                self._set_reference(link.chain, "1")
                self._set_record(HEAD_KEY, _dump_json({key: item[:2] for key, item in self._links.items()}))
            parts[key] = link[:2]
        if not isinstance(json_value, dict):
            return MANIFEST_PREFIX + _dump_json([self._scope, [parts[""]]])
        members = [part for key in parts for part in (",", f"{_dump_json(key)}:", parts[key])]
        return MANIFEST_PREFIX + _dump_json([self._scope, ["{", *members[1:], "}"]])

    def _load_head(self) -> WaitGenerator[bool]:
        """Return whether the run may share text. That needs a key, and `register_run` when the run started."""
        if self._is_registered is None and self._scope is not None:
            key = make_reference_key(self._run_name)
            is_registered = bool((yield from self._read_values(key, key)))
            for head in (yield from self._read_values(HEAD_KEY, HEAD_KEY)):
                self._stored_head = orjson.loads(head)
            self._is_registered = is_registered
        return bool(self._is_registered)

    def _load_link(self, key: str) -> WaitGenerator[_Link | None]:
        if key not in self._stored_head:
            return None
        chain, position = self._stored_head[key]
        links = yield from self._read_values(make_delta_key(chain, 0), make_delta_key(chain, position))
        return _Link(chain, position, shared_text.apply_deltas(links), sum(map(len, links)))

    def _add_link(self, previous: _Link | None, text: str) -> _Link:
        if previous:
            if previous.text == text:
                return previous
            kept_length = _measure_common_prefix(previous.text, text)
            record = _dump_json([kept_length, text[kept_length:]])
            chain_length = previous.chain_length + len(record)
            if 2 * kept_length >= len(previous.text) and chain_length <= _MAX_READ_AMPLIFICATION * len(text):
                self._set_record(make_delta_key(previous.chain, previous.position + 1), record)
                return _Link(previous.chain, previous.position + 1, text, chain_length)
        chain, record = os.urandom(8).hex(), _dump_json([0, text])
        self._set_record(make_delta_key(chain, 0), record)
        return _Link(chain, 0, text, len(record))

    def _read_values(self, first_key: str, last_key: str) -> WaitGenerator[list[str]]:
        assert self._scope is not None
        rows = yield from read_range(self._write_buffer.session, self._scope, first_key, last_key + "\x01")
        return [value for _, value in rows]

    def _set_reference(self, chain: str, value: str | None) -> None:
        self._set_record(LOCK_KEY, "1")
        self._set_record(make_reference_key(self._run_name, chain), value)

    def _set_record(self, key: str, value: str | None) -> None:
        if self._scope is not None:
            self._write_buffer.defer_record((self._scope, key, value))


def _dump_json(value: object) -> str:
    return orjson.dumps(value, default=list).decode()


def _measure_common_prefix(old: str, new: str) -> int:
    return bisect_left(range(len(old)), True, key=lambda length: not new.startswith(old[: length + 1]))
