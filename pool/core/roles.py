"""The kinds of child, and the table of their behaviour. Other modules consult it instead of naming kinds."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from pool.core.statuses import TextEnum


class Kind(TextEnum):
    """The `kind` column of a run."""

    STREAM = "stream"
    COMMAND = "command"
    TASK = "task"
    CALL = "call"
    MAINTENANCE = "maintenance"
    OPERATION = "operation"
    MODULE = "module"
    SERVER = "server"


class StopPhase(IntEnum):
    """The five waits of a stop, in order."""

    STREAMS = 0
    MAINTENANCE = 1
    EVENT_LOOP = 2
    OPERATIONS = 3
    SERVICES = 4


STOP_PHASE_TITLES = ("streams and runs", "maintenance", "event loop", "operations", "modules and servers")
EVENT_LOOP_LABEL = "event loop"


class Role(NamedTuple):
    """How the runs of one kind behave."""

    declared_kind: Kind  # the kind of declaration that they execute
    label: str  # their name in a stop; formatted with the run's `name` and its declaration's name, `task`
    stop_phases: tuple[StopPhase, ...]  # the phases of a stop that wait for them
    reload_order: int | None = None  # lower is replaced first; None if they are short-lived and left to finish
    is_resident: bool = False  # has its run from the moment it is declared, rather than one for each request
    is_queued: bool = False  # waits in the durable task queue
    is_ephemeral: bool = False  # never resumed or retried
    is_executable: bool = False  # runs a program instead of Python code
    is_balanced: bool = False  # shared evenly between the hosts that declare it
    is_periodic: bool = False  # runs again after it has returned
    is_per_host: bool = False  # every host has its own run
    is_dependency: bool = False  # no other kind starts while one of these is not ready
    uses_worker: bool = False  # counts against `workers=`
    ends_with_caller: bool = False
    handles_events: bool = False
    can_hold_runs: bool = False
    inherits_cancel_after: bool = True  # an app-wide `cancel_after` is meant for steps that can be redone

    @property
    def stop_phase(self) -> StopPhase:
        """The phase of a stop in which the process exits."""
        return self.stop_phases[-1]

    @property
    def is_service(self) -> bool:
        """Whether it starts before streams and stops after them."""
        return self.stop_phases[-1] is StopPhase.SERVICES


_STREAM_LABEL = "stream:{name}"
_STREAM_PHASES = (StopPhase.STREAMS,)

ROLES: dict[str, Role] = {
    Kind.STREAM: Role(Kind.STREAM, _STREAM_LABEL, _STREAM_PHASES, reload_order=2, is_resident=True, is_balanced=True),
    Kind.COMMAND: Role(
        Kind.COMMAND,
        _STREAM_LABEL,
        _STREAM_PHASES,
        reload_order=3,
        is_resident=True,
        is_executable=True,
        is_balanced=True,
        inherits_cancel_after=False,
    ),
    Kind.TASK: Role(Kind.TASK, _STREAM_LABEL, _STREAM_PHASES, reload_order=4, is_queued=True, uses_worker=True),
    Kind.CALL: Role(
        Kind.TASK, _STREAM_LABEL, _STREAM_PHASES, is_ephemeral=True, uses_worker=True, ends_with_caller=True
    ),
    Kind.MAINTENANCE: Role(
        Kind.MAINTENANCE, "maintenance", (StopPhase.MAINTENANCE,), is_resident=True, is_periodic=True
    ),
    Kind.OPERATION: Role(
        Kind.OPERATION,
        "operation:{task}",
        (StopPhase.OPERATIONS,),
        is_ephemeral=True,
        can_hold_runs=True,
        inherits_cancel_after=False,
    ),
    Kind.MODULE: Role(
        Kind.MODULE,
        "module:{name}",
        (StopPhase.EVENT_LOOP, StopPhase.SERVICES),
        reload_order=1,
        is_resident=True,
        handles_events=True,
    ),
    Kind.SERVER: Role(
        Kind.SERVER,
        "server:{task}",
        (StopPhase.SERVICES,),
        reload_order=0,
        is_resident=True,
        is_executable=True,
        is_per_host=True,
        is_dependency=True,
        inherits_cancel_after=False,
    ),
}


def list_kinds(predicate: Callable[[Role], object]) -> tuple[Kind, ...]:
    """Return the kinds whose role satisfies `predicate`."""
    return tuple(kind for kind in Kind if predicate(ROLES[kind]))


SERVICE_KINDS = frozenset(list_kinds(lambda role: role.is_service))
