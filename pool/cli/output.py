"""Writes to stdout and stderr, escaping control characters that a terminal would interpret."""

import sys
from collections.abc import Iterable

import click

from pool.core import codec
from pool.core.codec import escape_unprintable
from pool.errors import DrainpoolError


def print_json(values: Iterable[object], *, pretty: bool = False) -> None:
    """Print each of `values` as JSON: on one line, or indented if `pretty`."""
    data = b"".join(codec.render_json(value, pretty=pretty) + b"\n" for value in values)
    if sys.stdout:  # JSON encoding does not escape every control character.
        _write_stdout(_escape_lines(data.decode()).encode() if sys.stdout.isatty() else data)


def print_output(text: str) -> None:
    """Print `text` and a newline to stdout, unless stdout is closed."""
    if sys.stdout:
        _write_stdout(f"{_escape_lines(text)}\n".encode(sys.stdout.encoding, "backslashreplace"))


def print_error(text: str, prefix: str = "drainpool: ") -> None:
    """Print `prefix`, `text` and a newline to stderr."""
    click.echo(prefix + _escape_lines(text), err=True)


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_unprintable, text.split("\n")))


def _write_stdout(data: bytes) -> None:
    """Write all of `data`. `sys.stdout` is bypassed because with PYTHONUNBUFFERED it ignores a partial write."""
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(data)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        raise DrainpoolError(f"cannot write the output: {error.strerror}") from None
