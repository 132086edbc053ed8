"""The statuses of runs and hosts, and the other enumerated values that are stored or shown. The values are fixed."""

from enum import StrEnum


class TextEnum(StrEnum):
    """A `StrEnum` that also shows as its plain value in `repr`, and so in error messages and printed dicts."""

    __repr__ = str.__repr__


class RunStatus(TextEnum):
    """The `status` column of a run, in the order that `status` lists them."""

    RUNNING = "running"
    DRAINING = "draining"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    QUEUED = "queued"
    DRAINED = "drained"
    KILLED = "killed"
    BACKOFF = "backoff"
    DONE = "done"
    CANCELLED = "cancelled"


ACTIVE_STATUSES = (RunStatus.RUNNING, RunStatus.DRAINING)
BLOCKED_STATUSES = (RunStatus.PAUSED, RunStatus.INTERRUPTED, RunStatus.FAILED)  # these wait for `resume`
RUNNABLE_STATUSES = (RunStatus.QUEUED, RunStatus.DRAINED, RunStatus.KILLED, RunStatus.BACKOFF)  # start by themselves
FINISHED_STATUSES = (RunStatus.DONE, RunStatus.CANCELLED)
STATUSES = tuple(RunStatus)


class ExitKind(TextEnum):
    """How one attempt of a run ended. `transitions.get_next_status` turns it into a status."""

    DONE = "done"
    INTERRUPTED = "interrupted"
    PAUSED = "paused"
    FAILED = "failed"
    EXITED = "exited"  # neither finished nor failed: a command that always restarts, or a fork that did not succeed
    DRAINED = "drained"
    KILLED = "killed"


class RunCommand(TextEnum):
    """A command from an operator or an operation. For a live run it is stored in the row until the process exits."""

    PAUSE = "pause"
    KILL = "kill"
    CANCEL = "cancel"
    RESTART = "restart"
    KICK = "kick"
    HOLD = "hold"


class HostState(TextEnum):
    """The `state` column of a host."""

    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "draining"


class StopOutcome(TextEnum):
    """What became of a child in a stop's report."""

    DRAINED = "drained"
    CANCELLED = "cancelled"
    OVERRAN = "overran"
    KILLED = "killed"
    CRASHED = "crashed"


INCOMPATIBLE = "incompatible"  # begins the reason of a run that the loaded code cannot resume
PRESTOP_REASON = "k8s-prestop"  # of a drain that begins the orchestrator's stop, and so its grace period
PARENT_LOST_REASON = "parent-lost"
UNTIL_DONE_REASON = "until-done"
