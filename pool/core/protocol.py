"""Every message between drainpool's processes, with its direction and id. Users' values travel as JSON text.

A message about a run names that run, so a pipe does not depend on having only one.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import orjson

from ipc.frames import pack_frame
from pool import errors
from pool.core.statuses import ExitKind, RunCommand

# Increment it when a message changes incompatibly. `Reply`, `Failure`, `StopPool` and `Closing` never change, so that a
# client can stop a pool of any version.
PROTOCOL_VERSION = 2

AnyMessage = tuple[Any, ...]
_MessageType = TypeVar("_MessageType", bound=type)

MESSAGE_TYPES: dict[int, Any] = {}  # by id
MESSAGE_IDS: dict[type, int] = {}


def _assign_id(message_id: int) -> Callable[[_MessageType], _MessageType]:
    """Return a class decorator that gives a message type `message_id` in frame headers. An id is never reused."""

    def register_type(message_type: _MessageType) -> _MessageType:
        assert message_id not in MESSAGE_TYPES, f"message id {message_id} is assigned twice"
        MESSAGE_TYPES[message_id], MESSAGE_IDS[message_type] = message_type, message_id
        return message_type

    return register_type


# Responses, under the number of their request


@_assign_id(0)
class Reply(NamedTuple):
    """The result of a request."""

    value: Any


@_assign_id(1)
class Failure(NamedTuple):
    """The error that a request ended in."""

    error: str  # the name of a class in `pool.errors`
    arguments: list[Any]

    @classmethod
    def from_error(cls, error: errors.DrainpoolError) -> "Failure":
        """Return the message that carries `error`."""
        return cls(type(error).__name__, list(error.args))

    def to_exception(self) -> errors.DrainpoolError:
        """Return the error that this message carries."""
        error: errors.DrainpoolError = getattr(errors, self.error)(*self.arguments)
        return error


# Between the parent and a fork server


@_assign_id(2)
class Load(NamedTuple):
    """Load the app. The fork server responds with `Loaded` or `Failure`."""

    app: str | None
    directory: str
    path: list[str]
    preload: bool  # if false, each child imports the app for itself
    tag: int
    open_files: int  # the soft RLIMIT_NOFILE that the pool was started with


@_assign_id(3)
class Loaded(NamedTuple):
    """What the app declares, and what its import left behind."""

    defaults: dict[str, Any]
    declarations: Mapping[str, tuple[str, dict[str, Any]]]  # kind and settings, by name
    hazards: list[str]  # what forked children would share
    has_no_descendants: bool  # the import started no subprocess


# Parent to child


@_assign_id(40)
class SetTags(NamedTuple):
    """The first message to a process: the values by which its descendants are found."""

    tag: int
    lock_mark: int


@_assign_id(4)
class Start(NamedTuple):
    """Execute the run `name`."""

    name: str
    kind: str  # a `Kind`
    task: str  # the name of its declaration
    key: str | None
    epoch: int
    store: str
    input: str | None
    state: str | None
    answers: str | None
    turn_open: bool
    steps_left: int | None
    cancel_after: float | None
    budget: float | None
    program: Any  # the fields of a `Program`, or None
    is_forced: bool = False  # `resume --force`: it resumes even if the loaded code does not fit its state


@_assign_id(5)
class Drain(NamedTuple):
    """Request a drain of the run `name`."""

    name: str
    reason: str
    deadline: float | None  # on the monotonic clock, which all processes of a machine share
    stops_service: bool  # its last stop phase has begun, so a server or a module should now stop


# Child to parent, with no response


@_assign_id(6)
class ProcessStarted(NamedTuple):
    """The first message from a process."""

    pid: int


@_assign_id(12)
class Exiting(NamedTuple):
    """The last message from a process."""

    has_no_descendants: bool  # it never had a subprocess, so the parent skips the search for descendants


@_assign_id(7)
class ExecutableStarted(NamedTuple):
    """The run `name` has started its executable, whose `pid` is the one that users see."""

    name: str
    pid: int


@_assign_id(8)
class Ready(NamedTuple):
    """The module `name` has started, or the server `name` passes its readiness probe."""

    name: str


@_assign_id(9)
class EventLoopEnded(NamedTuple):
    """The module `name` takes no more events, and no call to `on_event` is in progress."""

    name: str


@_assign_id(10)
class StopHookEnded(NamedTuple):
    """The `stop` hook of the module `name` has ended while an `on_event` has not."""

    name: str
    error: str | None


@_assign_id(11)
class Progress(NamedTuple):
    """A value from `run.progress`. The parent passes it on to subscribed clients."""

    name: str
    value: str


@_assign_id(38)
class WaitingForRun(NamedTuple):
    """While `is_waiting`, the run `name` is blocked on another run and does not count against `workers`."""

    name: str
    is_waiting: bool
    awaited_name: str | None = None  # that other run, which goes to the front of the queue


@_assign_id(39)
class ThreadsRemain(NamedTuple):
    """The run `name` has committed its outcome, but these threads keep its process alive."""

    name: str
    thread_names: list[str]


@_assign_id(41)
class RunEnded(NamedTuple):
    """All the code of the run `name` has ended."""

    name: str
    drain_reason: str | None
    was_cancelled: bool


# Child to store, through the parent


@_assign_id(13)
class Message(NamedTuple):
    """A user's message for the run `target`: part of a `Commit`, or a client's request."""

    target: str
    value: str
    id: str | None = None


class Job(NamedTuple):
    """A run to be queued: part of a `Commit` or a `Submit`."""

    id: str
    task: str
    input: str
    key: str | None = None


class RunOutcome(NamedTuple):
    """How an attempt ended."""

    kind: ExitKind
    reason: str | None = None
    detail: str | None = None  # the result, the question or the traceback
    is_permanent: bool = False  # a failure that every retry would repeat


@_assign_id(16)
class Commit(NamedTuple):
    """Atomic writes of the run `name`. The result is False if `epoch` no longer owns the run."""

    name: str
    epoch: int
    seq: int  # increases within an epoch, so a commit that is sent twice is applied once
    state: str | None = None
    entries: tuple[str, ...] = ()
    messages: tuple[Message, ...] = ()
    jobs: tuple[Job, ...] = ()
    turn: str | None = None  # "open" or "end"
    answers: str | None = None
    records: tuple[tuple[str, str, str | None], ...] = ()  # scope, key, and the value or None to delete
    handled: tuple[int, ...] = ()  # the ids of a module's events
    released: tuple[tuple[str, str | None], ...] = ()  # an operation's holds, each with its replacement state
    outcome: RunOutcome | None = None
    is_progress: bool = False  # resets the count of consecutive failures


@_assign_id(17)
class Receive(NamedTuple):
    """Open a turn. The response comes once there are messages."""

    name: str
    epoch: int
    after: int = 0  # for a backlog that is too large for one response


@_assign_id(18)
class NextEvents(NamedTuple):
    """Read a module's events. The response comes once there are any."""

    name: str


@_assign_id(19)
class Hold(NamedTuple):
    """Hold the run `target` for the operation `name`. The response, its state, comes once it has no process."""

    name: str
    target: str


@_assign_id(20)
class ReadHistory(NamedTuple):
    """Read one page of the history of the run `name`, from the entry after `after`."""

    name: str
    after: int


@_assign_id(21)
class ReadRecords(NamedTuple):
    """Read one page of the records of `scope` with `low <= key < high`."""

    scope: str
    low: str
    high: str
    descending: bool = False
    limit: int | None = None


# Client to store, through the parent if one is running


@_assign_id(22)
class Submit(NamedTuple):
    """Queue `jobs`, all or none."""

    jobs: list[Job]
    kind: str = "task"  # a `Kind` that is not resident
    pin: str | None = None  # the only host that may run them


@_assign_id(23)
class RunCommandRequest(NamedTuple):
    """Pause, kill, cancel or restart the run `name`."""

    name: str
    command: RunCommand
    reason: str
    fresh: bool = False


@_assign_id(24)
class Resume(NamedTuple):
    """Resume the run `name`, or with None every failed run."""

    name: str | None
    answer: str | None = None
    force: bool = False


@_assign_id(25)
class Kick(NamedTuple):
    """Start a pass of the maintenance `name`."""

    name: str


@_assign_id(26)
class Prune(NamedTuple):
    """Delete a bounded amount of old data, so that commits are not delayed. Repeat it until it deletes nothing."""

    older_than: float


# Client to parent


@_assign_id(27)
class Subscribe(NamedTuple):
    """Send `Changed` whenever the status of the run `name` changes."""

    name: str
    output: bool  # also for new entries, and send its `Progress`


@_assign_id(28)
class StartPool(NamedTuple):
    """Run again after a stop that left leftovers."""


@_assign_id(29)
class StopPool(NamedTuple):
    """Stop the pool. The result is a `StopReply`."""

    budget: float | None
    reason: str = "shutdown"


@_assign_id(30)
class DrainPool(NamedTuple):
    """Drain streams, tasks and maintenance, and stay up. The result is a `DrainReply`."""

    reason: str
    wait: bool


@_assign_id(31)
class ResumePool(NamedTuple):
    """End a pool-wide drain."""


@_assign_id(32)
class KillPool(NamedTuple):
    """Kill every child, and stop. The result is a `StopReply`."""


@_assign_id(33)
class Reload(NamedTuple):
    """Load the app again, and replace the children."""


@_assign_id(34)
class Inspect(NamedTuple):
    """Read what only the live parent knows. The result is an `InspectReply`."""


@_assign_id(35)
class Wake(NamedTuple):
    """The store was written to directly, so the parent must read it again."""


# Parent to a subscribed client


@_assign_id(36)
class Changed(NamedTuple):
    """The run may have changed in the store."""


@_assign_id(37)
class Closing(NamedTuple):
    """This pool will do no more for the run."""


def encode_message(message: AnyMessage, request_number: int = 0) -> bytes:
    """Return the frame for `message`. A request and its response share a `request_number` other than 0."""
    return pack_frame(MESSAGE_IDS[type(message)], request_number, orjson.dumps(message, default=tuple))


def decode_message(message_id: int, body: bytes) -> Any:
    """Return the message with `message_id` and `body`, unchecked. Use it for the parent's, which are flat."""
    return MESSAGE_TYPES[message_id](*orjson.loads(body))


def unwrap_response(response: Reply | Failure) -> Any:
    """Return the result in `response`, or raise the error in it."""
    if isinstance(response, Failure):
        raise response.to_exception()
    return response.value
