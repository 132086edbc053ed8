"""The options of `drainpool run` and `Pool`, and their validation."""

import os
from typing import Any, NamedTuple

from pool.core.validation import Duration, check_name, parse_named_duration
from pool.errors import UsageError
from pool.store.address import StoreAddress


class PoolOptions(NamedTuple):
    """A pool's validated options. They are sent between processes by position, so their order is fixed."""

    target: str  # an app or a TOML file
    store: str
    budget: float | None = None
    grace: float | None = None
    until_done: bool = False
    wait: bool = True  # wait for the store's lock if another pool holds it
    http: str | None = None
    log_format: str = "text"
    host: str | None = None
    lease: float = 15.0
    path: list[str] = []  # noqa: RUF012  # an embedding program's `sys.path`
    open_files: int = 1024  # the soft limit for children; the parent raises its own
    working_directory: str = ""  # from `find_working_directory`


def find_working_directory(target: str) -> str:
    """Return the working directory with its symbolic links unresolved, so that a reload can follow a changed one.

    The kernel has only the resolved path. A shell sets $PWD; under systemd only an absolute `target` shows the symlink.
    """
    try:
        resolved_directory = os.getcwd()
    except FileNotFoundError:
        return os.sep
    for path in (os.environ.get("PWD", ""), os.path.dirname(target)):
        if os.path.isabs(path) and os.path.normpath(path) != resolved_directory == os.path.realpath(path):
            return path
    return resolved_directory


def make_options(
    target: str,
    store: str | os.PathLike[str] | None,
    budget: Duration | None,
    grace: Duration | None,
    lease: Duration,
    **other_options: Any,
) -> PoolOptions:
    """Return validated options, or raise `UsageError`. `other_options` are further fields of `PoolOptions`."""
    options = PoolOptions(
        target,
        StoreAddress(store).dsn,
        budget=None if budget is None else parse_named_duration(budget, "budget"),
        grace=None if grace is None else parse_named_duration(grace, "grace"),
        lease=parse_named_duration(lease, "lease"),
        working_directory=find_working_directory(target),
        **other_options,
    )
    if options.lease < 1:
        raise UsageError("lease must be a second or more, or no host could renew it in time")
    if options.log_format not in ("text", "json"):
        raise UsageError(f'log_format must be "text" or "json", not {options.log_format!r}')
    if options.host is not None:
        check_name(options.host, "host name")
    return options
