"""What an app declares, as plain data, and the event type that modules receive."""

from typing import Any, NamedTuple

from pool.core.roles import ROLES, Kind

NEVER = 1e18  # a due time that is never reached


class StopPolicy(NamedTuple):
    """How a drain ends a child. `runs.policy` stores these fields in this order."""

    cancel_after: float | None = None  # seconds until the step in progress is cancelled
    budget: float | None = None  # seconds until the drain stops waiting
    kill: bool = False  # send SIGKILL when the budget runs out


class Program(NamedTuple):
    """An executable and its options. Each field has the name of its setting."""

    argv: list[str]
    stop_signal: int
    env: dict[str, str]
    cwd: str | None
    user: str | None
    restart: str
    pipe: bool
    ready: str | list[str] | None
    ready_timeout: float


class LogFile(NamedTuple):
    """A rotating file for a child's output. `runs.policy` stores these fields in this order."""

    path: str
    max_bytes: int
    backups: int


class Spec(NamedTuple):
    """One declaration: all of its settings, and none of its code."""

    name: str
    kind: Kind
    policy: StopPolicy = StopPolicy()
    replicas: int = 1
    retries: int | None = None  # consecutive failures after which it is `failed`; None for no limit
    max_failures: int | None = None  # the same for total failures, which progress does not reset
    timeout: float | None = None
    max_steps: int | None = None
    idle_timeout: float | None = None
    every: float | None = None
    log_file: LogFile | None = None
    program: Program | None = None

    def list_run_names(self) -> list[str]:
        """Return the name of each replica's run, or an empty list if the kind is not resident."""
        run_count = self.replicas if ROLES[self.kind].is_resident else 0
        return [f"{self.name}-{index}" if index else self.name for index in range(run_count)]


class Manifest(NamedTuple):
    """Every declaration of an app and its TOML file."""

    specs: dict[str, Spec]  # by name
    workers: int


class Event(NamedTuple):
    """A committed history entry or a status change, which a module receives in `on_event(run, event)`.

    Attributes:
        name: The name of the stream or run that the event is about.
        type: "entry" or "status".
        seq: The entry's sequence number. For a status change, that of the last entry before it.
        source: For an entry, "run" if the run appended it, or "message" if it was sent to the run.
        entry: For an entry, its value.
        status: For a status change, the new status.
        reason: For a status change, its reason, if it has one.
    """

    name: str
    type: str
    seq: int
    source: str | None
    entry: Any
    status: str | None
    reason: str | None
