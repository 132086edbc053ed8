"""A log entry, and its text and JSON formats."""

from datetime import datetime
from typing import NamedTuple

import orjson

from pool.core.codec import escape_unprintable

OUTPUT_LEVEL = "OUTPUT"  # what a child wrote to its stdout or stderr
FOOTER_LEVEL = "FOOTER"  # not a line of the log, but the one that stays below the log on a terminal


class LogEntry(NamedTuple):
    """A message from the pool, or a chunk of a child's output."""

    timestamp: float
    level: str
    name: str
    content: str | bytes  # a message, or complete lines of output


def format_entry(entry: LogEntry, is_json: bool) -> str:
    """Return `entry` as lines of text, or of JSON if `is_json`, without a final newline."""
    timestamp, level, name, content = entry
    text = content.decode(errors="backslashreplace") if isinstance(content, bytes) else content
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    local_time = datetime.fromtimestamp(timestamp).astimezone()
    if is_json:
        fields = {"time": local_time.isoformat(timespec="milliseconds"), "level": level, "name": name}
        messages = lines if isinstance(content, bytes) else [text.encode(errors="backslashreplace").decode()]
        return b"\n".join(orjson.dumps({**fields, "message": message}) for message in messages).decode()
    prefix = f"{local_time:%Y-%m-%d %H:%M:%S}.{local_time.microsecond // 1000:03} {level:<7} {name} | "
    return "\n".join(prefix + escape_unprintable(line) for line in lines)
