"""Applies operators' commands to runs. A command for an active run is stored in its row, for its owner to execute."""

import orjson

from pool.core.protocol import Hold, Kick, Resume, RunCommandRequest
from pool.core.roles import ROLES, StopPhase
from pool.core.statuses import (
    ACTIVE_STATUSES,
    BLOCKED_STATUSES,
    FINISHED_STATUSES,
    RUNNABLE_STATUSES,
    RunCommand,
    RunStatus,
)
from pool.errors import Refused, UsageError
from pool.store.operations import compatibility, queue
from pool.store.operations.commits import transition_run
from pool.store.predicates import match_kinds, match_statuses
from pool.store.run_row import RunRow
from pool.store.shared_text import resolve_text
from pool.store.transaction import RUN_COMMAND_NOTICE, Transaction

_NO_EPOCH = -1
# A command replaces a pending one unless its priority is lower.
_PRIORITIES: dict[str | None, int] = {
    None: 0,
    RunCommand.KICK: 0,
    RunCommand.HOLD: 1,
    RunCommand.RESTART: 2,
    RunCommand.PAUSE: 2,
    RunCommand.KILL: 3,
    RunCommand.CANCEL: 3,
}


def apply_run_command(tx: Transaction, request: RunCommandRequest) -> int:
    """Apply `request`, and return the epoch of the process that it stops, or `_NO_EPOCH` if it stops none.

    That process has exited once the run has another epoch.
    """
    row = tx.require_run(request.name)
    if request.command == RunCommand.RESTART and ROLES[row.kind].is_ephemeral:
        raise UsageError(f"{row.name!r} was a {row.kind}, which is never run again; ask for a new one")
    if row.owner is not None:
        if request.fresh:
            raise UsageError(f"{row.name!r} is running; `drainpool drain {row.name} --wait` first")
        _set_pending_command(tx, row, request.command, request.reason)
        if row.status in ACTIVE_STATUSES or (
            request.command == RunCommand.KILL and row.status not in RUNNABLE_STATUSES
        ):
            return row.epoch
    if request.command == RunCommand.RESTART:
        if request.fresh:
            for key in ("state", "answers"):
                tx.put_record(row.name, key, None)
            compatibility.clear_rejections(tx, row)
        if row.status in FINISHED_STATUSES:
            queue.requeue_run(tx, row)
        _reset_and_queue(tx, row)
    elif ROLES[row.kind].is_ephemeral:
        if row.status in RUNNABLE_STATUSES:  # a failed one keeps its error when its caller disconnects
            transition_run(tx, row, RunStatus.CANCELLED, request.reason)
    elif (
        row.status in RUNNABLE_STATUSES
        or compatibility.is_incompatible(row)
        or (row.status in BLOCKED_STATUSES and request.command == RunCommand.CANCEL)
    ):
        compatibility.clear_rejections(tx, row)
        status = RunStatus.CANCELLED if request.command == RunCommand.CANCEL else RunStatus.PAUSED
        transition_run(tx, row, status, request.reason)
        if row.owner is not None and request.command == RunCommand.KILL:
            return row.epoch  # its attempt has ended, but its process is still alive
    return _NO_EPOCH


def issue_command(tx: Transaction, row: RunRow, command: RunCommand, reason: str) -> None:
    """Apply `command` to `row` on the pool's own behalf."""
    apply_run_command(tx, RunCommandRequest(row.name, command, reason))


def resume_runs(tx: Transaction, request: Resume) -> int:
    """Resume the run `request.name`, or with None every failed run. Return the number of runs resumed."""
    if request.name is None:
        is_durable = match_kinds(lambda role: not role.is_ephemeral)
        failed_rows = tx.select_runs(f"{is_durable} AND {match_statuses(RunStatus.FAILED)} ORDER BY name")
        for row in failed_rows:
            _reset_and_queue(tx, row)
        return len(failed_rows)

    row = tx.require_run(request.name)
    if row.status in FINISHED_STATUSES or ROLES[row.kind].is_ephemeral:
        remedy = (
            "ask for a new one" if ROLES[row.kind].is_ephemeral else f"`drainpool restart {row.name}` runs it again"
        )
        raise UsageError(f"{row.name!r} is {row.status} and cannot be resumed; {remedy}")
    if compatibility.is_incompatible(row) and not request.force:
        raise UsageError(
            f"{row.name!r} is paused ({row.reason}). It resumes by itself once code that fits is loaded; "
            f"`drainpool resume {row.name} --force` goes on with this code"
        )
    if row.status == RunStatus.INTERRUPTED:
        question = tx.get_record(row.name, "question") or "null"
        if request.answer is None and not _is_at_breakpoint(tx, row):
            raise UsageError(f"{row.name!r} asks {row.reason}; answer it with `drainpool resume {row.name} VALUE`")
        answers = orjson.loads(tx.get_record(row.name, "answers") or "[]")
        answers.append([question, request.answer or "null"])
        tx.put_record(row.name, "answers", orjson.dumps(answers).decode())
    elif request.answer is not None:
        raise UsageError(f"{row.name!r} is {row.status} and has no question to answer; nothing was changed")
    if request.force and row.status in BLOCKED_STATUSES:
        compatibility.force_resume(tx, row)
    if row.pending_command in (RunCommand.PAUSE, RunCommand.KILL) and row.status in ACTIVE_STATUSES:
        row.pending_command, row.elapsed_seconds, row.steps_at_resume = RunCommand.RESTART, 0, row.steps
    elif row.status in (*BLOCKED_STATUSES, RunStatus.BACKOFF):
        _reset_and_queue(tx, row)
    else:
        return 0
    return 1


def kick_maintenance(tx: Transaction, request: Kick) -> None:
    """Start a pass of the maintenance `request.name`, after the current pass if one is in progress."""
    kind = tx.catalog.get(request.name) or tx.require_run(request.name).kind
    if not ROLES[kind].is_periodic:
        raise UsageError(f"{request.name!r} is a {kind}; only maintenance can be kicked")
    row = tx.require_run(request.name)
    if row.status in ACTIVE_STATUSES:
        row.pending_command = row.pending_command or RunCommand.KICK
    elif row.status in (*RUNNABLE_STATUSES, RunStatus.FAILED):
        _reset_and_queue(tx, row)
    else:
        raise UsageError(f"{row.name!r} is {row.status}; `drainpool restart {row.name}` starts a pass")


def hold_run(tx: Transaction, request: Hold) -> list[str | None] | None:
    """Hold `request.target` for the operation `request.name`, and drain it if it is active.

    Return `[state]` once the target has no process, and None while the operation must wait.
    """
    row, holder = tx.require_run(request.target), tx.require_run(request.name)
    if ROLES[row.kind].stop_phase is not StopPhase.STREAMS or ROLES[row.kind].is_ephemeral:
        raise UsageError(f"{row.name!r} is a {row.kind}; only a stream or a task's run can be held")
    if holder.owner is None:
        return None
    if row.holder not in (None, holder.name):
        if tx.select_runs("holder = ?", holder.name):  # `row.holder` may be waiting for one of those runs
            raise Refused(f"{row.name!r} is held by {row.holder}, and waiting while holding another could deadlock")
        return None
    row.holder = holder.name
    if row.owner is None:
        return [resolve_text(tx.flush_statements(), tx.get_record(row.name, "state"))]
    if row.pending_command is None:
        _set_pending_command(tx, row, RunCommand.HOLD, f"operation:{holder.task}")
    return None


def _is_at_breakpoint(tx: Transaction, row: RunRow) -> bool:
    """Return whether `row` is a graph's run stopped at a breakpoint, which needs no answer."""
    return "checkpoints" in orjson.loads(tx.get_record(row.name, "graph-questions") or "{}").get("open", {})


def _set_pending_command(tx: Transaction, row: RunRow, command: str, reason: str) -> None:
    if _PRIORITIES[command] >= _PRIORITIES[row.pending_command]:
        row.pending_command = command
        if row.status in ACTIVE_STATUSES:  # otherwise the run has ended, and only its process is left
            tx.set_status(row, RunStatus.DRAINING, reason)
        tx.notices.add(RUN_COMMAND_NOTICE)


def _reset_and_queue(tx: Transaction, row: RunRow) -> None:
    """Queue `row`, and reset its backoff and its limits."""
    # Resuming after a pause or a question does not reset the count for `max_failures`.
    if row.status not in (RunStatus.PAUSED, RunStatus.INTERRUPTED):
        row.total_failures = 0
    row.due, row.failures, row.elapsed_seconds, row.steps_at_resume = 0, 0, 0, row.steps
    tx.set_status(row, RunStatus.QUEUED, row.reason if row.blocked else None)
