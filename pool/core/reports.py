"""The shapes of the stop's report and of the parent's replies. They travel, and are stored, as JSON objects."""

from typing import Any, TypedDict


class StopReportEntry(TypedDict):
    """One child in one phase of a stop."""

    label: str
    outcome: str  # a `StopOutcome`
    seconds: float
    stack: str | None  # where it was when its budget ran out
    name: str
    started: float  # seconds from the start of the stop
    budget: float | None


class StopSummary(TypedDict):
    """A stop's report without its entries."""

    reason: str
    seconds: float
    at: float  # the Unix time of its end


class StopReport(StopSummary):
    """What `drainpool report` shows."""

    children: list[StopReportEntry]


class PendingWait(TypedDict):
    """A child that a drain is waiting for."""

    name: str
    label: str
    waited: float
    budget: float | None


class StopReply(TypedDict):
    """The reply to `StopPool` and `KillPool`."""

    exit_code: int
    errors: list[Any]  # the fields of a `Failure` each
    summary: StopSummary | None  # not the whole report: the parent is about to exit, and cannot wait for a slow client


class DrainReply(TypedDict):
    """The reply to `DrainPool`."""

    active: int
    pending: list[str]  # the labels of the children whose budgets ran out


class InspectReply(TypedDict):
    """The reply to `Inspect`."""

    phase: str
    pool: str  # a `HostState`
    reason: str | None
    host: str
    waiting: list[PendingWait]
    draining: dict[str, str]  # each drain's reason, by run name
    leftovers: list[str]
