"""`apply_batch`, through which every write goes. A batch shares one transaction, and so one fsync."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pool.core import protocol
from pool.errors import DrainpoolError, StoreError
from pool.store import queries
from pool.store.database import Database
from pool.store.operations import commits, messages, prune, queue, run_commands
from pool.store.transaction import Transaction

# A request of a type in `_HANDLERS`, or a function to call inside the transaction.
Write = tuple[Any, ...] | Callable[[Transaction], Any]

_HANDLERS: dict[type, Callable[[Transaction, Any], Any]] = {
    protocol.Commit: commits.apply_commit,
    protocol.Receive: messages.receive_messages,
    protocol.NextEvents: commits.read_next_events,
    protocol.Hold: run_commands.hold_run,
    protocol.ReadHistory: lambda tx, request: queries.read_history(tx.flush_statements(), request),
    protocol.ReadRecords: lambda tx, request: queries.read_records(tx.flush_statements(), request),
    protocol.Message: messages.send_message,
    protocol.Submit: queue.submit_jobs,
    protocol.RunCommandRequest: run_commands.apply_run_command,
    protocol.Resume: run_commands.resume_runs,
    protocol.Kick: run_commands.kick_maintenance,
    protocol.Prune: prune.prune_store,
    commits.SetPid: commits.set_pid,
    commits.Release: commits.release_run,
    commits.MarkHealthy: commits.mark_healthy,
}
# The requests whose first field is a run's name. `apply_batch` loads all those runs with one query.
_SINGLE_RUN_REQUESTS = {
    protocol.Receive,
    protocol.Message,
    protocol.RunCommandRequest,
    commits.SetPid,
    commits.Release,
    commits.MarkHealthy,
}


class BatchResult(NamedTuple):
    """The results of a committed batch."""

    results: list[Any]  # for each write, its result, or None if it raised
    errors: dict[int, DrainpoolError]  # by the index of the write that raised
    notices: set[str]  # see `Transaction.notices`
    appended_names: set[str]  # the names of the runs with new history entries


def apply_batch(db: Database, batch: Sequence[Write]) -> BatchResult:
    """Apply the writes of `batch` in order, in one transaction.

    A write that raises `DrainpoolError` does not affect the others. Raises `StoreError`, with nothing written, if the
    database fails.
    """
    run_names = []
    for write in batch:
        if isinstance(write, protocol.Commit):
            run_names.append(write.name)
            if write.messages:
                run_names += (message.target for message in write.messages)
        elif isinstance(write, tuple) and type(write) in _SINGLE_RUN_REQUESTS:
            run_names.append(write[0])

    def apply_writes() -> BatchResult:
        tx = Transaction(db)
        tx.load_runs(run_names)
        results: list[Any] = []
        errors: dict[int, DrainpoolError] = {}
        for write in batch:
            try:
                results.append(_HANDLERS[type(write)](tx, write) if isinstance(write, tuple) else write(tx))
            except StoreError:
                raise
            except DrainpoolError as error:  # handlers raise before they write, so nothing is rolled back
                errors[len(results)] = error
                results.append(None)
        tx.flush_rows()
        db.publish_notices(tx.notices)
        return BatchResult(results, errors, tx.notices, tx.appended_names)

    return db.run_write(apply_writes)


def apply_one(db: Database, write: Write) -> Any:
    """Apply `write` in its own transaction, and return its result or raise its error."""
    batch_result = apply_batch(db, [write])
    if batch_result.errors:
        raise batch_result.errors[0]
    return batch_result.results[0]
