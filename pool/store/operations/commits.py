"""Applies a running child's commits, and gives its run the next status when the process exits."""

import random
from typing import Any, NamedTuple

from pool.core.protocol import Commit, NextEvents, RunOutcome
from pool.core.roles import ROLES, Kind
from pool.core.statuses import ACTIVE_STATUSES, FINISHED_STATUSES, ExitKind, RunStatus
from pool.core.transitions import FailureCounts, RunExit, get_next_status
from pool.store import queries
from pool.store.operations import compatibility, messages, queue
from pool.store.run_row import NO_TURN, TURN_CHECKPOINTED, TURN_OPEN, RunRow
from pool.store.transaction import SCHEDULE_NOTICE, Transaction

# The record that stores `RunOutcome.detail`
_DETAIL_KEYS = {ExitKind.DONE: "result", ExitKind.INTERRUPTED: "question", ExitKind.FAILED: "error"}
_MAX_EVENTS_PER_READ = 64
_PERMANENT_FAILURE = "failed-permanently"  # stored in `RunRow.committed_outcome` instead of an `ExitKind`
_PAUSED_EXIT = ExitKind.PAUSED  # enum member access is slow, and a stop releases every run


class SetPid(NamedTuple):
    """Record the `pid` of the run `name`."""

    name: str
    epoch: int
    pid: int


class Release(NamedTuple):
    """The process of the run `name` in `epoch` has exited, or is to be treated as if it had."""

    name: str
    epoch: int
    exit: RunExit
    is_process_alive: bool = False  # the run takes its next status, but keeps its owner until a second `Release`


class MarkHealthy(NamedTuple):
    """The resident `name` has been running for long enough to reset its failure counts."""

    name: str
    epoch: int


def apply_commit(tx: Transaction, request: Commit) -> bool:
    """Apply `request` unless it is a duplicate. Return False if its epoch is stale or the run has ended."""
    row = tx.get_run(request.name)
    if row is None or row.epoch != request.epoch:
        return False
    if request.seq <= row.last_commit_seq:
        return True
    if row.status not in ACTIVE_STATUSES:  # from a thread that has outlived its run
        return False

    # Everything that can raise comes before the first write, because a batch does not roll back a single request.
    for message in request.messages:
        if not any(job.id == message.target for job in request.jobs):
            tx.require_run(message.target)
    released_holds = [(tx.require_run(name), state) for name, state in request.released]
    if request.jobs:
        queue.enqueue_jobs(tx, queue.validate_jobs(tx, request.jobs, Kind.TASK), Kind.TASK)

    row.last_commit_seq = request.seq
    if request.state is not None:
        tx.put_record(row.name, "state", request.state)
        row.steps += 1
    if request.is_progress or request.handled or (request.turn == "end" and row.turn != NO_TURN):
        _record_progress(tx, row)
    if request.answers is not None:
        tx.put_record(row.name, "answers", request.answers)
    for entry in request.entries:
        tx.append_entry(row, "run", entry)
    for scope, key, value in request.records:
        tx.put_record(scope, key, value)
    for event_id in request.handled:
        tx.queue_statement("DELETE FROM events WHERE id = ?", event_id)
    for held_row, state in released_holds:
        _release_hold(tx, held_row, row.name, state)
    if request.turn == "open" and row.turn != NO_TURN:
        row.turn = TURN_CHECKPOINTED
    elif request.turn == "end" and row.turn != NO_TURN:
        messages.end_turn(tx, row)
    for message in request.messages:
        messages.send_message(tx, message)
    if request.outcome:
        _store_detail(tx, row, request.outcome)
        stored_kind = _PERMANENT_FAILURE if request.outcome.is_permanent else request.outcome.kind
        row.committed_outcome = f"{stored_kind}:{request.outcome.reason or ''}"
    return True


def read_next_events(tx: Transaction, request: NextEvents) -> list[Any] | None:
    """Return the oldest unhandled events of the module `request.name`, or None if it has none."""
    sql = "SELECT id, name, seq, source, status, reason, entry FROM events WHERE module = ? AND id > ? ORDER BY id"
    return queries.read_entry_page(tx.flush_statements(), sql, request.name, 0, row_limit=_MAX_EVENTS_PER_READ) or None


def set_pid(tx: Transaction, request: SetPid) -> None:
    """Apply `request` unless its epoch is stale."""
    if (row := tx.get_run(request.name)) and row.epoch == request.epoch:
        row.pid = request.pid


def mark_healthy(tx: Transaction, request: MarkHealthy) -> None:
    """Reset the run's failure counts, unless `request.epoch` is stale or the run has ended."""
    if (row := tx.get_run(request.name)) and row.epoch == request.epoch and row.status in ACTIVE_STATUSES:
        _record_progress(tx, row)
        row.total_failures = 0


def _record_progress(tx: Transaction, row: RunRow) -> None:
    row.failures, row.made_progress = 0, 1
    compatibility.clear_rejections(tx, row)


def release_run(tx: Transaction, request: Release) -> RunRow | None:
    """Apply `request.exit` to the run, and return its row. Return None if `request.epoch` is stale."""
    if (row := tx.get_run(request.name)) is None or row.epoch != request.epoch:
        return None
    if request.is_process_alive:
        _apply_exit(tx, row, request.exit)
    else:
        finalize_run(tx, row, request.exit)
    return row


def finalize_run(tx: Transaction, row: RunRow, exit: RunExit) -> None:
    """Give `row` the status that follows `exit`, remove its owner, and start a new epoch."""
    _apply_exit(tx, row, exit)
    row.owner = row.pid = row.policy = row.pending_command = None
    row.epoch += 1
    tx.notices.update((row.name, SCHEDULE_NOTICE))


def _apply_exit(tx: Transaction, row: RunRow, exit: RunExit) -> None:
    """Give `row` the status that follows `exit`, unless it took one while its process was still alive."""
    if row.status not in ACTIVE_STATUSES:
        return
    if row.committed_outcome:  # it takes precedence over how the process then exited
        stored_kind, _, reason = row.committed_outcome.partition(":")
        is_permanent = stored_kind == _PERMANENT_FAILURE
        exit_kind = ExitKind.FAILED if is_permanent else ExitKind(stored_kind)
        exit = exit._replace(outcome=RunOutcome(exit_kind, reason or None, None, is_permanent))
    else:
        _store_detail(tx, row, exit.outcome)
    failures = FailureCounts(row.failures, row.total_failures)
    transition = get_next_status(row.kind, exit, failures, row.pending_command, row.reason, random.random())
    row.pending_command = row.committed_outcome = None
    row.failures, row.total_failures = transition.failures
    row.due = transition.delay and tx.now + transition.delay
    row.elapsed_seconds += exit.seconds
    # A turn with no checkpoint stored nothing, so deferred messages cannot split it. One with a checkpoint resumes.
    if row.turn == TURN_OPEN:
        messages.flush_deferred(tx, row)
    if ROLES[row.kind].can_hold_runs:
        for held_row in tx.select_runs("holder = ?", row.name):
            _release_hold(tx, held_row, row.name, None)
    transition_run(tx, row, transition.status, transition.reason)
    if exit.outcome.kind == _PAUSED_EXIT and row.owner is not None:
        compatibility.record_rejection(tx, row, row.owner)
    elif row.rejected_by is not None:
        row.pinned_host_id = None
        if row.status == RunStatus.PAUSED:  # by a command, so loading new code must not resume it
            compatibility.clear_rejections(tx, row)


def transition_run(tx: Transaction, row: RunRow, status: str, reason: str | None) -> None:
    """Set the `status` of `row`. If that is final, also deliver its deferred messages and release its key."""
    if status in FINISHED_STATUSES or ROLES[row.kind].is_ephemeral:
        if row.turn != NO_TURN:
            messages.flush_deferred(tx, row)
        queue.release_key(tx, row)
        compatibility.clear_rejections(tx, row)
    tx.set_status(row, status, reason)


def _store_detail(tx: Transaction, row: RunRow, outcome: RunOutcome) -> None:
    if key := _DETAIL_KEYS.get(outcome.kind):
        tx.put_record(row.name, key, outcome.detail)


def _release_hold(tx: Transaction, held_row: RunRow, holder: str, state: str | None) -> None:
    if held_row.holder == holder:
        held_row.holder = None
        if state is not None:
            tx.put_record(held_row.name, "state", state)
        tx.notices.update((held_row.name, SCHEDULE_NOTICE))
