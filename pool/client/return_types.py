"""The shapes of the dicts that `Client` returns. They are also the command line's and the HTTP API's JSON."""

from typing import Any, NotRequired, TypedDict

from pool.store import queries


class RunDescription(queries.RunDescription):
    """One run, from `Client.describe` or in the `children` of `Client.status`."""

    result: NotRequired[Any]  # from `describe`, if it is done
    error: NotRequired[str | None]  # from `describe`, if it has failed or is in backoff
    waited: NotRequired[float]  # from `status`, while a drain waits for it
    budget: NotRequired[float | None]  # with `waited`
    leftover: NotRequired[bool]  # from `status`, if it has outlived its pool's stop


class HostDescription(TypedDict):
    """One live pool."""

    name: str
    state: str  # a `HostState`


class PoolStatus(TypedDict):
    """The result of `Client.status`."""

    pool: str  # "running", "draining" or "stopped"
    children: list[RunDescription]
    counts: dict[str, int]  # of all runs, by status
    omitted: int  # how many runs are not in `children`
    hosts: list[HostDescription]


class HistoryLine(TypedDict):
    """One item of `Client.history` or `Client.watch`."""

    seq: Any  # an int; None for progress, which only `watch` yields
    source: str
    entry: Any
