"""Converts values to and from the store's JSON text, and refuses any value that would not round-trip."""

import math
from typing import Any

import orjson

from pool.errors import Unstorable

MAX_COMMIT_BYTES = 64 * 1024 * 1024
_MAX_DEPTH = 250  # of lists and dicts; orjson's own limit, minus the objects that the commands wrap around a value
# `encode_value` wraps a value in this many lists, so that orjson itself rejects one near `_MAX_DEPTH`.
_PADDING_DEPTH = 6

decode_value = orjson.loads


def encode_value(value: object, label: str) -> str:
    """Return `value` as JSON text, or raise `Unstorable`. `label` is the root of the path that the error shows."""
    try:
        data = memoryview(orjson.dumps([[[[[[value]]]]]], default=_convert_subclass))[_PADDING_DEPTH:-_PADDING_DEPTH]
    except TypeError:
        _check_storable(value, label, 0)
        try:
            data = memoryview(orjson.dumps(value, default=_convert_subclass))
        except TypeError as error:
            raise Unstorable(f"{label} cannot be stored: {error}") from None
    check_size(len(data), label)
    # orjson silently converts NaN, enums, dates and more. The comparison runs in C; only a mismatch needs a traversal.
    try:
        is_equal = orjson.loads(data) == value
    except Exception:  # raised by a user-defined `__eq__`
        is_equal = False
    if is_equal is not True:
        _check_storable(value, label, 0)
    return str(data, "utf-8")


def render_json(value: object, *, pretty: bool = False) -> bytes:
    """Serialize `value`, which holds values from the store, for output."""
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if pretty else 0)
    except TypeError:  # A value stored by 0.1.1 can, once wrapped in an object, exceed orjson's depth limit.
        import json

        indent, separators = (2, (",", ": ")) if pretty else (None, (",", ":"))
        return json.dumps(value, ensure_ascii=False, indent=indent, separators=separators).encode()


def check_size(size: int, label: str) -> None:
    """Raise `Unstorable` if `size` bytes exceed the limit of one commit. `label` names the data in the error."""
    if size > MAX_COMMIT_BYTES:
        raise Unstorable(
            f"{label} takes {size / 2**20:.1f} MiB, and the limit is {MAX_COMMIT_BYTES >> 20} MiB a commit; "
            "commit it in parts, or keep large data in a file and store its path"
        )


def get_byte_length(text: str) -> int:
    """Return the length of `text` in UTF-8."""
    return len(text) if text.isascii() else len(text.encode())


def parse_json(text: str | bytes, label: str) -> Any:
    """Parse `text` from an external source, or raise `Unstorable` with `label` as its name.

    orjson would round an integer of over 64 bits. `json` preserves it, so that `encode_value` can refuse it.
    """
    import json

    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise Unstorable(f"{label} is not valid JSON: {error.msg} at character {error.pos + 1}") from None
    except (ValueError, RecursionError) as error:
        raise Unstorable(f"{label} is not valid JSON: {error}") from None


def sanitize_text(text: str) -> str:
    """Escape the NULs and lone surrogates in `text`, such as a reason or a traceback, which databases reject."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _convert_subclass(value: object) -> object:
    """Convert a subclass of tuple or float, which orjson does not serialize, to its JSON type."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError


def _check_storable(value: object, path: str, depth: int) -> None:
    """Raise `Unstorable` for the first part of `value` that JSON cannot represent. `path` locates `value`."""
    if depth >= _MAX_DEPTH and isinstance(value, dict | list | tuple):
        raise Unstorable(f"{path[:60]}... cannot be stored: it contains itself, or nests over {_MAX_DEPTH} deep")
    problem = None
    if isinstance(value, dict):
        for key, item in value.items():
            if type(key) is not str:
                raise Unstorable(f"{path} cannot be stored: its key {key!r} is not a plain str; use str(key)")
            _check_storable(key, f"a key of {path}", depth)
            _check_storable(item, f"{path}[{key!r}]", depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_storable(item, f"{path}[{index}]", depth + 1)
    elif isinstance(value, str):
        if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
            problem = "it holds a lone surrogate, which is not Unicode text"
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            problem = "the integer needs more than 64 bits; store it as a str"
    elif isinstance(value, float):
        if not math.isfinite(value):
            problem = f"JSON has no {value}; use None or a str"
    elif value is not None:
        problem = f"JSON has no {type(value).__name__}; convert it to a dict, list, str, number, bool or None"
    if problem:
        raise Unstorable(f"{path} cannot be stored: {problem}")


def escape_unprintable(line: str) -> str:
    """Escape the characters in `line` that would move the cursor, start a new line or reorder the text."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() or c in "\t\u00a0\u200c\u200d\u3000" else repr(c)[1:-1] for c in line)
