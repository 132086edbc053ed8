"""`Client`: a method for each command. The command line and the HTTP API only parse and render around it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

from pool.client import reading, replica_names, results, watching
from pool.client.connection import ControlConnection, Hangup
from pool.client.return_types import HistoryLine, PoolStatus, RunDescription
from pool.client.status import read_pool_status
from pool.client.store_access import StoreAccess
from pool.client.transports.base import Transport
from pool.client.transports.socket import SocketTransport
from pool.client.waiting import get_session, raise_if_drained
from pool.core import codec, protocol
from pool.core.protocol import AnyMessage, Failure, Job, RunCommandRequest, Submit
from pool.core.reports import DrainReply, StopReply, StopReport
from pool.core.roles import Kind
from pool.core.statuses import RunCommand, RunStatus
from pool.core.validation import (
    Duration,
    check_jobs,
    check_key,
    check_name,
    make_drain_reason,
    make_job,
    make_jobs,
    parse_named_duration,
)
from pool.errors import ShutdownTimeoutError, UsageError
from pool.store.address import StoreAddress

Task = str | Callable[..., Any]  # a declaration's name, or its function
NO_ANSWER: Any = object()  # the default of `Client.resume`, for which None is a valid answer


class Client:
    """Inspects and controls the pools on a store, and submits work to them. It is safe to share between threads.

    `store` is a directory or a postgresql:// URL. It defaults to $DRAINPOOL_STORE, then to `.drainpool`; inside a run,
    to the store of that run's pool. On PostgreSQL, `host` names the one pool to go through.

    Inside a run, a drain ends a wait by raising `Drained`. Inside `run.shield()`, a wait for a result continues for as
    long as the awaited run is running.

    A duration is a number of seconds, or a string such as "5m". An unknown run's name raises `NotFound`.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, *, host: str | None = None) -> None:
        self._current_transport = create_transport(
            StoreAccess(StoreAddress(store)), host and check_name(host, "host name")
        )
        self._has_default_store = not store

    @property
    def _transport(self) -> Transport:
        """The transport. It switches to the run's store at its first use in a run, which may be long after import."""
        if self._has_default_store and (session := get_session()):
            access = StoreAccess(StoreAddress(session.start.store))
            self._current_transport = create_transport(access, self._current_transport.host)
            self._has_default_store = False
        return self._current_transport

    @property
    def _access(self) -> StoreAccess:
        return self._transport.access

    @property
    def created_store(self) -> str | None:
        """The address of the store if a `send` or `submit` of this client created it, and otherwise None."""
        return str(self._access.address) if self._access.has_created_store else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close this client's connections to the store. A later call reopens them."""
        self._transport.close()

    # Inspection

    def status(self, *, all: bool = False) -> PoolStatus:
        """Return the state of the `pool`, its `hosts`, its runs as `children`, and their `counts` by status.

        `children` has every resident and active run. Of other runs it has up to 100 for each status, unless `all`.
        """
        return read_pool_status(self._transport, all)

    def is_running(self) -> bool:
        """Return whether a pool holds the store. Children that have outlived their parent count as one."""
        return reading.is_pool_running(self._access)

    def describe(self, name: str) -> RunDescription:
        """Return the run `name` as `status` lists it, with its `result` or `error` if it has one."""
        return reading.describe_run(self._access, self._resolve_name(name))

    def state(self, name: str) -> Any:
        """Return the last checkpoint of the run `name`, or None if it has none."""
        return reading.read_state(self._access, self._resolve_name(name))

    def result(self, name: str, *, wait: bool = False, timeout: Duration | None = None) -> Any:
        """Return the return value of the run `name`, or raise `RunFailed` if it has none.

        With `wait`, first wait until the run has finished or needs `resume`. The wait raises `Refused` after `timeout`,
        and `RunDrained` if the pool stops.
        """
        if not wait:
            return results.extract_result(self.describe(name))
        name = self._resolve_name(name)
        with results.subscribe_to_result(self._transport, name) as subscription:
            return results.wait_for_result(self._access, subscription, name, _parse_timeout(timeout))

    def history(self, name: str, *, after: int = 0) -> list[HistoryLine]:
        """Return the entries and delivered messages of the run `name`, as dicts of `seq`, `source` and `entry`.

        Lines whose `seq` is at most `after` are skipped.
        """
        return [line for page in self.history_batches(name, after=after) for line in page]

    def history_batches(self, name: str, *, after: int = 0) -> Iterator[list[HistoryLine]]:
        """Yield the lines of `history(name, after=after)` in pages, with one page in memory at a time."""
        yield from reading.read_history_pages(self._access, self._resolve_name(name), after)

    def watch(self, name: str, *, after: int = 0) -> Iterator[HistoryLine]:
        """Yield the lines of `history(name, after=after)`, then new entries and progress as they arrive.

        A progress line has the `source` "progress" and no `seq`. Ends when the run has ended or no pool is running.
        """
        for batch in self.watch_batches(name, after=after):
            yield from batch

    def watch_batches(self, name: str, *, after: int = 0) -> Iterator[list[HistoryLine]]:
        """Yield the lines of `watch(name, after=after)`, batched as they arrive.

        The first batch is empty, and signals that no later progress will be missed.
        """
        yield from watching.watch_output(self._transport, self._resolve_name(name), after)

    def report(self) -> StopReport:
        """Return the report of the last stop, or raise `NotFound` if there has been none.

        On a shared store it is the report of `host`, or else of a pool on this machine, or else of any pool.
        """
        return reading.read_stop_report(self._access, self._transport.host)

    # Submission

    def send(self, name: str, message: object, *, id: str | None = None) -> str:
        """Store `message` durably for the run `name`, and return that run's status. With `id`, a retry is idempotent.

        A run that is `done`, `cancelled` or `failed` reads the message only after a `restart` or a `resume`.
        """
        request = protocol.Message(check_name(name), codec.encode_value(message, "message"), check_key(id, "id"))
        return str(self._transport.send_request(request, create=True))

    def submit(
        self, task: Task, input: object = None, *, id: str | None = None, key: str | None = None, wait: bool = False
    ) -> Any:
        """Queue a durable run of `task` with `input`, and return its id. No pool needs to be running.

        With `id`, a retry is idempotent. Runs with the same `key` run one at a time, in order. With `wait`, return the
        run's result instead, as `result` does.
        """
        job = make_job(task, input, id, key)
        if not wait:
            return self.submit_jobs([job])[0]
        raise_if_drained()
        self._access.create_if_shared()
        # Subscribe first, or a stop right after the submission would be missed.
        with results.subscribe_to_result(self._transport, job.id) as subscription:
            self.submit_jobs([job])
            return results.wait_for_result(self._access, subscription, job.id, None)

    def submit_many(self, task: Task, inputs: Iterable[object]) -> list[str]:
        """Queue a run of `task` for each of `inputs`, in one transaction, and return their ids."""
        return self.submit_jobs(make_jobs(task, inputs))

    def submit_jobs(self, jobs: list[Job]) -> list[str]:
        """Queue `jobs`, each with its own task, id and key, in one transaction, and return their ids."""
        check_jobs(jobs)
        self._transport.send_request(Submit(jobs), create=True)
        return [job.id for job in jobs]

    def call(self, task: Task, input: object = None, *, key: str | None = None, timeout: Duration | None = None) -> Any:
        """Run `task` with `input` on a running pool, and return its result. `key` is as for `submit`.

        The run is never resumed, and is cancelled if this call ends first. Raises `Refused` after `timeout` or if the
        pool stops, and `RunFailed` if the run fails.
        """
        return self._run_ephemeral(make_job(task, input, key=key), Kind.CALL, _parse_timeout(timeout))

    def op(self, verb: Task, input: object = None) -> Any:
        """Run the operation `verb` with `input` on a running pool. Return its result, or raise `RunFailed`."""
        return self._run_ephemeral(make_job(verb, input), Kind.OPERATION, None)

    def kick(self, name: str) -> None:
        """Start a pass of the maintenance `name` now, or after the pass in progress."""
        self._transport.send_request(protocol.Kick(check_name(name)))

    # Control

    def drain(
        self, name: str | None = None, *, reason: str = "shutdown", wait: bool = False, all_hosts: bool = False
    ) -> dict[str, Any]:
        """Pause the run `name`, every replica of the declaration `name`, or the whole pool, until `resume`.

        Returns {"active": how many had a process}. The runs see `reason` as their drain reason. With `wait`, return
        only when they have drained; for a pool, raise `ShutdownTimeoutError` if a budget expires first. Draining the
        pools of several hosts needs `all_hosts`.
        """
        self._check_all_hosts(name, all_hosts)
        reason = make_drain_reason(reason)
        if name is not None:
            commands = [RunCommandRequest(replica, RunCommand.PAUSE, reason) for replica in self._select_replicas(name)]
            return {"active": self._send_run_commands(commands, wait)}
        request = protocol.DrainPool(reason, wait)
        reply: DrainReply = self._transport.broadcast(request, all_hosts=all_hosts, is_drainable=wait)
        if reply["pending"]:
            raise ShutdownTimeoutError(reply["pending"])
        return {"active": reply["active"]}

    def resume(
        self, name: str | None = None, answer: object = NO_ANSWER, *, failed: bool = False, force: bool = False
    ) -> int:
        """Continue the run `name`, every replica of the declaration `name`, every `failed` run, or the drained pool.

        Returns how many runs it resumed, or 0 for the pool. `answer` is the reply to one run's `interrupt`, so it goes
        to the first replica. With `force`, `name` continues even if the loaded code is incompatible with its state.
        """
        if force and name is None:
            raise UsageError("--force needs the name of a run, as in `drainpool resume NAME --force`")
        if answer is not NO_ANSWER and name is None:
            raise UsageError("an answer needs the name of the run that asked the question")
        if failed and name is not None:
            raise UsageError("resume takes a name or --failed, not both")
        if name is None and not failed:
            self._transport.broadcast(protocol.ResumePool())
            return 0
        answer_text = None if answer is NO_ANSWER else codec.encode_value(answer, "answer")
        if name is None or answer_text is not None:
            return int(self._transport.send_request(protocol.Resume(name and check_name(name), answer_text, force)))
        resumed_count, errors = 0, []
        for replica in self._select_replicas(name):
            try:
                resumed_count += self._transport.send_request(protocol.Resume(replica, None, force))
            except UsageError as error:  # A replica that has finished, or needs an answer, must not block the others.
                errors.append(error)
        if errors and not resumed_count:
            raise errors[0]
        return resumed_count

    def stop(self, budget: Duration | None = None) -> dict[str, Any] | None:
        """Drain and stop the pool on this machine, with `budget` as the upper limit of every wait.

        Returns the stop's `exit_code` and `seconds` once its waits have ended, or None if no pool is running. Raises
        `ShutdownTimeoutError` if a wait timed out, and an `ExceptionGroup` for several failures.
        """
        request = protocol.StopPool(None if budget is None else parse_named_duration(budget, "budget"))
        # A pool's stop waits for its own runs, so their wait must be drainable. Stopping another pool may be part of a
        # draining run's cleanup, so that wait must not be.
        session = get_session()
        is_own_pool = session is not None and session.start.store == self._access.address.dsn
        connection = self._connect_to_parent()
        return None if connection is None else _request_shutdown(connection, request, is_drainable=is_own_pool)

    def kill(self, name: str | None = None, *, all_hosts: bool = False) -> int:
        """Send SIGKILL to the run `name`, which is then paused, or to a whole pool, and wait until it has exited.

        Returns how many it killed: children with `name`, and otherwise pools. Killing the pools of several hosts needs
        `all_hosts`.
        """
        self._check_all_hosts(name, all_hosts)
        if name is not None:
            command = RunCommandRequest(self._select_one_replica(name, "kill"), RunCommand.KILL, "killed")
            return self._send_run_commands([command], wait=True)
        if connection := self._transport.connect():
            with suppress(ShutdownTimeoutError):
                _request_shutdown(connection, protocol.KillPool())
            return 1
        if self._access.address.is_shared and self.is_running():
            return int(self._transport.broadcast(protocol.KillPool(), all_hosts=all_hosts))
        return 0

    def cancel(self, name: str, *, wait: bool = False) -> None:
        """End the run `name` permanently, interrupting its current step. With `wait`, wait for its process to exit."""
        command = RunCommandRequest(self._select_one_replica(name, "cancel"), RunCommand.CANCEL, "cancel")
        self._send_run_commands([command], wait)

    def restart(self, name: str, *, fresh: bool = False) -> None:
        """Start the run `name`, or every replica of the declaration `name`, again from its checkpoint.

        A run that is active drains first. `fresh` discards the checkpoint, and applies to one run only.
        """
        replicas = [self._select_one_replica(name, "restart --fresh")] if fresh else self._select_replicas(name)
        commands = [RunCommandRequest(replica, RunCommand.RESTART, "restart", fresh) for replica in replicas]
        self._send_run_commands(commands, wait=False)

    def reload(self) -> dict[str, Any]:
        """Make the pool load its code and configuration again, and return the counts of what changed.

        Raises `AppError` if they do not load; the pool then keeps running the old code.
        """
        return dict(self._transport.broadcast(protocol.Reload(), is_drainable=True))

    def prune(self, older_than: Duration) -> dict[str, int]:
        """Delete finished runs and streams' history older than `older_than`. Return how many `runs` and `entries`."""
        request = protocol.Prune(parse_named_duration(older_than, "older_than"))
        totals = {"runs": 0, "entries": 0}
        while any((deleted_counts := self._transport.send_request(request)).values()):
            totals = {key: total + deleted_counts[key] for key, total in totals.items()}
        return totals

    def _resolve_name(self, name: str) -> str:
        return replica_names.resolve_run_name(self._access, name)

    def _select_replicas(self, name: str) -> list[str]:
        return replica_names.select_replicas(self._access, name, self._transport.host)

    def _select_one_replica(self, name: str, command_name: str) -> str:
        return replica_names.select_one_replica(self._access, name, self._transport.host, command_name)

    def _check_all_hosts(self, name: str | None, all_hosts: bool) -> None:
        if all_hosts and (name is not None or self._transport.host is not None):
            raise UsageError("--all-hosts applies to whole pools; it takes neither a name nor --host")

    def _run_ephemeral(self, job: Job, kind: Kind, timeout: float | None) -> Any:
        raise_if_drained()
        with results.subscribe_to_result(self._transport, job.id) as subscription:
            subscription.submit_ephemeral(Submit([job], kind))
            return results.wait_for_result(self._access, subscription, job.id, timeout)

    def _send_run_commands(self, commands: list[RunCommandRequest], wait: bool) -> int:
        """Send `commands`, and return how many of their runs had a process. With `wait`, wait for those to exit."""
        epochs = {command.name: epoch for command in commands if (epoch := self._transport.send_request(command)) >= 0}
        if wait:
            for name, epoch in epochs.items():
                watching.wait_for_exit(self._transport, name, epoch)
        return len(epochs)

    def _connect_to_parent(self) -> ControlConnection | None:
        """Connect to the parent that `stop` applies to."""
        return self._transport.connect_to_local_pool()


def create_transport(access: StoreAccess, host: str | None) -> Transport:
    """Return the transport for the store of `access`, and for the pool named `host` if that is not None."""
    if not access.address.is_shared:
        return SocketTransport(access, host)
    from pool.client.transports.database import DatabaseTransport, NamedHostTransport

    return DatabaseTransport(access, None) if host is None else NamedHostTransport(access, host)


def describe_unread_message(name: str, status: str) -> str | None:
    """Return a warning if the run `name`, which has `status`, will not read a message without an operator."""
    if status not in watching.ENDED_STATUSES:
        return None
    command_name = "resume" if status == RunStatus.FAILED else "restart"
    return f"{name} is {status}; the message is stored, but is not read until `drainpool {command_name} {name}`"


def _parse_timeout(timeout: Duration | None) -> float | None:
    return None if timeout is None else parse_named_duration(timeout, "timeout")


def _request_shutdown(
    connection: ControlConnection, request: AnyMessage, *, is_drainable: bool = False
) -> dict[str, Any] | None:
    """Send `request` and close `connection`. Return the stop's summary, or None if the pool was already exiting."""
    with connection:
        try:
            reply: StopReply = connection.send_request(request, is_drainable=is_drainable)
        except Hangup:
            if connection.has_received_closing:
                return None
            raise
    errors = [Failure(*fields).to_exception() for fields in reply["errors"]]
    if errors:
        raise errors[0] if len(errors) == 1 else ExceptionGroup("the stop had several failures", errors)
    return {**(reply["summary"] or {}), "exit_code": reply["exit_code"]}
