"""Converts a graph's values to JSON for display. The checkpointer stores the exact values."""

import dataclasses
import math
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

_MAX_DEPTH = 100
_MAX_PREVIEW_BYTES = 8192  # for each key of the state


def to_json_value(value: object, ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Convert `value` to JSON types, using text for anything that JSON cannot represent. It never raises.

    `ancestor_ids` has the ids of the containers around `value`, to detect cycles.
    """
    match value:
        case None | bool():
            return value
        case Enum():
            return to_json_value(value.value, ancestor_ids)
        case str():
            return str.__str__(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
        case int():
            return int(value) if -(2**63) <= value < 2**64 else str(value)
        case float():
            return float(value) if math.isfinite(value) else str(value)
    if len(ancestor_ids) > _MAX_DEPTH or id(value) in ancestor_ids:
        return "..."
    ancestor_ids += (id(value),)
    match value:
        case BaseMessage():
            fields = {name: field for name, field in value if not _is_empty(field)}
            return to_json_value({"type": value.type, "content": value.content, **fields}, ancestor_ids)
        case Mapping():
            return {
                str(to_json_value(key, ancestor_ids)): to_json_value(item, ancestor_ids)
                for key, item in list(value.items())
            }
        case list() | tuple() | deque():
            return [to_json_value(item, ancestor_ids) for item in list(value)]
        case set() | frozenset():
            return sorted((to_json_value(item, ancestor_ids) for item in list(value)), key=str)
        case BaseModel():  # not `dict(value)`, which a field named `keys` or an own `__iter__` would mislead
            return to_json_value(dict(BaseModel.__iter__(value)), ancestor_ids)
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray():
            return b64encode(value).decode()
        case UUID() | Decimal() | PurePath():
            return to_json_value(str(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_json_value(
            {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}, ancestor_ids
        )
    try:
        return to_json_value(repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def encode_json(value: object) -> str:
    """Return `value` as JSON text, with nothing truncated."""
    return orjson.dumps(to_json_value(value)).decode()


def encode_preview(values: object) -> tuple[str, bool]:
    """Return `values` as JSON of a bounded size, and whether it is complete.

    The bound keeps each superstep from rewriting a long conversation.
    """
    if not isinstance(values, dict):
        json_value, is_complete = _truncate_value(values)
        return orjson.dumps(json_value).decode(), is_complete
    previews = {str(to_json_value(key)): _truncate_value(value) for key, value in values.items()}
    text = orjson.dumps({key: json_value for key, (json_value, _) in previews.items()}).decode()
    return text, all(is_complete for _, is_complete in previews.values())


def _truncate_value(value: object) -> tuple[Any, bool]:
    if not isinstance(value, list):
        size = len(orjson.dumps(json_value := to_json_value(value)))
        return (json_value, True) if size <= _MAX_PREVIEW_BYTES else (f"... {size} bytes", False)
    tail: list[Any] = []
    remaining_bytes = _MAX_PREVIEW_BYTES
    for item in map(to_json_value, reversed(value)):
        if (remaining_bytes := remaining_bytes - len(orjson.dumps(item)) - 1) < 0:
            return [f"... {len(value) - len(tail)} earlier", *reversed(tail)], False
        tail.append(item)
    return tail[::-1], True


def _is_empty(field: object) -> bool:
    return field is None or (isinstance(field, dict | list) and not field)
