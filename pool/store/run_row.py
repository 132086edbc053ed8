"""`RunRow`, one row of the `runs` table, and the mapping from its attributes to columns."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any

import orjson

from pool.core.roles import Kind
from pool.core.specs import LogFile, Spec, StopPolicy
from pool.core.statuses import RUNNABLE_STATUSES, RunStatus

NO_TURN, TURN_OPEN, TURN_CHECKPOINTED = range(3)  # stored in `runs.turn`


@dataclass(slots=True, eq=False, repr=False)
class RunRow:
    """A row of `runs`. Values too large to rewrite with it (input, state, result) are in `records`, under its name.

    An attribute is stored in the column of the same name, unless `Annotated` names another column.
    """

    name: str
    kind: str
    task: str  # the name of its declaration
    key: str | None = None
    position: int = 0  # its order in the queue
    status: str = RunStatus.QUEUED
    reason: str | None = None
    updated: float = 0.0  # the time of the last change of `status`

    claimable: int = 0  # derived by `to_values`, so that the queue is one small partial index
    due: float = 0.0  # the earliest start time; 0 once it has passed
    blocked: int = 0  # 1 while an earlier run with the same `key` is unfinished
    holder: str | None = None  # the name of the operation that holds it
    pinned_host_id: Annotated[str | None, "pin"] = None  # the only host that may run it

    owner: str | None = None  # the id of the host that has claimed it
    epoch: int = 0  # increases with each change of `owner`, which invalidates the previous owner's commits
    last_commit_seq: Annotated[int, "seq"] = 0  # of the last commit applied in this epoch
    pid: int | None = None
    policy: str | None = None  # JSON for `get_stored_spec`
    pending_command: Annotated[str | None, "wanted"] = None  # a `RunCommand` that takes effect when the process exits
    committed_outcome: Annotated[str | None, "ending"] = None  # "KIND:REASON"; it too takes effect at the exit

    steps: int = 0
    entries: int = 0  # the seq of the last entry in its history
    deferred: int = 0  # the number of messages in `inbox`
    last_message_seq: Annotated[int, "last_message"] = 0
    consumed_seq: Annotated[int, "consumed"] = 0  # messages up to this seq belong to turns that have ended
    turn: int = NO_TURN

    failures: int = 0  # consecutive failures since the last progress
    elapsed_seconds: Annotated[float, "spent"] = 0.0  # seconds of execution since the last resume
    steps_at_resume: Annotated[int, "steps_base"] = 0  # `steps` at the last resume
    watched_until: Annotated[float, "watched"] = 0.0  # a client on another machine is subscribed until this time
    total_failures: int = 0  # unlike `failures`, progress does not reset it
    made_progress: int = 0  # 1 if it has made progress in this epoch
    rejected_by: str | None = None  # a JSON list of the ids of the hosts whose code cannot resume it

    def get_stored_spec(self) -> Spec:
        """Return the part of the run's declaration that is needed to stop it after its parent has died."""
        policy, log_file = orjson.loads(self.policy or "[[], null]")
        return Spec(self.task, Kind(self.kind), StopPolicy(*policy), log_file=log_file and LogFile(*log_file))

    def to_values(self) -> tuple[Any, ...]:
        """Update `claimable`, and return the values in the order of `COLUMNS`."""
        is_free = self.owner is None and self.holder is None and not self.blocked
        self.claimable = int(is_free and self.status in RUNNABLE_STATUSES)
        values: tuple[Any, ...] = _get_values(self)
        return values


COLUMN_BY_ATTRIBUTE: dict[str, str] = {
    attribute: getattr(annotation, "__metadata__", (attribute,))[0]
    for attribute, annotation in RunRow.__annotations__.items()
}
COLUMNS = tuple(COLUMN_BY_ATTRIBUTE.values())
SELECT_RUNS = f"SELECT {', '.join(COLUMNS)} FROM runs"  # each result row is the arguments of `RunRow`
_get_values = attrgetter(*COLUMN_BY_ATTRIBUTE)
