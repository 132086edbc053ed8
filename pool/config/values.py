"""Parsers for the values of settings.

Each returns a plain JSON value, or raises a `UsageError` whose message is to follow the setting's name.
"""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from pool.core.validation import parse_duration
from pool.errors import UsageError


def parse_optional_duration(value: object) -> float | None:
    """Return the seconds in `value`, or None for None."""
    return None if value is None else parse_duration(value)


def parse_positive_duration(value: object) -> float | None:
    """Return the seconds in `value`, which must not be zero, or None for None."""
    if (seconds := parse_optional_duration(value)) == 0:
        raise UsageError("must be more than zero; leave it out for none")
    return seconds


def parse_count(value: object, minimum: int = 0, maximum: int = 2**53) -> int:
    """Return `value` if it is an integer from `minimum` to `maximum`."""
    if type(value) is not int or value < minimum:
        raise UsageError(f"must be a whole number, {minimum} or more, not {value!r}")
    if value > maximum:
        raise UsageError(f"must be at most {maximum}, not {value!r}")
    return value


def parse_optional_count(value: object) -> int | None:
    """Return `value` if it is None or a positive integer."""
    return None if value is None else parse_count(value, minimum=1)


def parse_boolean(value: object) -> bool:
    """Return `value` if it is a `bool`."""
    if not isinstance(value, bool):
        raise UsageError(f"must be true or false, not {value!r}")
    return value


def parse_text(value: object) -> str:
    """Return `value`, a string or a path, as a string without NULs."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise UsageError(f"must be text, in quotes, not {value!r}")
    return text


def parse_argv(value: object) -> list[str]:
    """Return `value` as a list of a program and its arguments."""
    if not isinstance(value, list | tuple) or not value or not value[0]:
        raise UsageError(f'must be a list of words, such as ["node", "bot.js"], not {value!r}')
    return [parse_text(argument) for argument in value]


def parse_environment(value: object) -> dict[str, str]:
    """Return the variables in `value`, with integers converted to strings."""
    if not isinstance(value, Mapping):
        raise UsageError('must be a table, such as {PORT = "8000"}')
    for key, item in value.items():
        if not parse_text(key) or "=" in key or type(item) not in (str, int) or "\0" in str(item):
            # The value may be a secret, so it is not shown.
            raise UsageError(f"needs a name without '=' and a value in quotes for {key!r}")
    return {key: str(item) for key, item in value.items()}


def parse_signal(value: object) -> int:
    """Return the number of the signal `value`, given as a number or a name with or without "SIG"."""
    for member in signal.Signals:
        is_named = isinstance(value, str) and member.name in (value.upper(), f"SIG{value.upper()}")
        if (is_named or (value == member and value is not True)) and member is not signal.SIGSTOP:
            return int(member)
    raise UsageError(f'must be a signal that ends it, such as "TERM" or "INT", not {value!r}')


def parse_restart_policy(value: object) -> object:
    """Return `value` if it is one of the three restart policies."""
    if value not in ("always", "on-failure", "never"):
        raise UsageError(f'must be "always", "on-failure" or "never", not {value!r}')
    return value


def parse_readiness_probe(value: object) -> str | list[str]:
    """Return `value` as a command, an HTTP URL or "host:port"."""
    from urllib.parse import urlsplit

    if isinstance(value, list | tuple):
        return parse_argv(value)
    address = str(value).removeprefix("tcp://")
    address = f"127.0.0.1:{address}" if address.isdecimal() else address
    is_url = address.startswith(("http://", "https://"))
    with suppress(ValueError):
        parts = urlsplit(address if is_url else f"//{address}")
        is_complete = parts.netloc if is_url else parts.netloc == address and parts.port
        if is_complete and parts.port != 0 and " " not in address:
            return address
    raise UsageError(f'must be an http:// URL, a port, "host:port" or a command as a list, not {value!r}')
