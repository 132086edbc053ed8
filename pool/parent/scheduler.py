"""Queries the store for runs to start and commands to apply, whenever something may have changed."""

from collections.abc import Callable
from functools import partial

from ipc.event_loop import Timer
from ipc.futures import Future
from pool.core.roles import ROLES, SERVICE_KINDS
from pool.core.specs import NEVER
from pool.core.statuses import RunCommand
from pool.parent.children.fork_servers import ForkServerManager
from pool.parent.children.manager import ChildManager
from pool.parent.coalesced_request import CoalescedRequest
from pool.parent.host_lock import HostLock
from pool.parent.logging.logger import PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.state import Phase, PoolState
from pool.store.operations import scheduling
from pool.store.operations.hosts import Host
from pool.store.operations.scheduling import Claim, ClaimLimits, Schedule
from pool.store.transaction import Transaction

_ALL_KINDS = frozenset(ROLES)


class Scheduler:
    """A round is one scheduling transaction, and starting what it has claimed. One round runs at a time."""

    def __init__(
        self,
        state: PoolState,
        options: PoolOptions,
        logger: PoolLogger,
        children: ChildManager,
        fork_servers: ForkServerManager,
        host_lock: HostLock,
        on_idle: Callable[[], object],
    ) -> None:
        """With `options.until_done`, `on_idle` is called when no work is left."""
        self.on_watched_run: Callable[[str], None] = lambda name: None  # a client on another machine follows it
        self._state = state
        self._options = options
        self._logger = logger
        self._children = children
        self._fork_servers = fork_servers
        self._host_lock = host_lock
        self._on_idle = on_idle
        self._loop = children.loop
        self._round = CoalescedRequest(self._loop, self._submit_round, self._apply_round)
        self._next_due_timer = Timer()

    def request_scheduling(self) -> None:
        """Run a round soon."""
        self._loop.call_soon(self._round.send_request)

    async def run_round(self) -> None:
        """Return once everything that can be started now has been."""
        await self.wait_for_round()
        self._round.send_request()
        await self.wait_for_round()

    def wait_for_round(self) -> Future[None]:
        """Return a future that completes once the round in flight, if any, has started or released its claims.

        A failed round is not an error here, since the writer has reported it.
        """
        if self._round.in_flight is None:
            return Future.from_result(None)
        completed: Future[None] = Future()
        self._round.in_flight.add_done_callback(partial(completed.set_result, None))
        return completed

    def _get_allowed_kinds(self) -> frozenset[str]:
        state = self._state
        is_active = state.phase in (Phase.STARTING, Phase.RUNNING) and state.is_lease_valid
        if not is_active or self._fork_servers.current is None:
            return frozenset()
        if not state.can_start_runs or state.is_awaiting_servers:
            return SERVICE_KINDS
        are_servers_ready = all(run.is_ready for run in self._children.runs.values() if run.role.is_dependency)
        return _ALL_KINDS if are_servers_ready else SERVICE_KINDS

    def _submit_round(self) -> Future[tuple[Schedule, bool]] | None:
        state, runs = self._state, self._children.runs
        if not state.is_registered:
            return None
        limits = ClaimLimits(
            allowed_kinds=self._get_allowed_kinds(),
            free_worker_count=state.host.manifest.workers - sum(run.occupies_worker for run in runs.values()),
            running_names=frozenset(runs),
            draining_names=frozenset(name for name, run in runs.items() if run.drain_reason),
        )
        checks_idle = self._options.until_done and state.can_start_runs
        return self._children.writer.submit_write(partial(_schedule_round, state.host, limits, checks_idle))

    def _apply_round(self, result: tuple[Schedule, bool]) -> None:
        schedule, is_idle = result
        children, allowed_kinds = self._children, self._get_allowed_kinds()
        for claim in schedule.claims:
            self._start_or_release(claim, allowed_kinds)
        for row in schedule.exhausted_runs:
            self._logger.error(row.name, f"failed: {row.reason}; `drainpool resume {row.name}` tries again")
        for name, epoch, command, reason in schedule.commands:
            children.apply_run_command(name, epoch, RunCommand(command), reason)
        for name in schedule.surplus_streams:
            if run := children.runs.get(name):
                children.drain_run(run, "rebalance")
        self._next_due_timer.cancel()
        if schedule.next_due < NEVER / 2:
            self._next_due_timer = self._loop.call_later(schedule.next_due, self.request_scheduling)
        if is_idle and self._state.can_start_runs:
            self._on_idle()

    def _start_or_release(self, claim: Claim, allowed_kinds: frozenset[str]) -> None:
        """Start `claim`, unless a reload, a drain or a stop has come since its transaction."""
        state, row, fork_server = self._state, claim.row, self._fork_servers.current
        role, spec = ROLES[row.kind], state.host.manifest.specs.get(row.task)
        is_declared = not role.is_resident or row.name in state.host.residents
        is_allowed = row.kind in allowed_kinds or (role.is_ephemeral and state.can_start_runs)
        if fork_server and spec and is_declared and is_allowed:
            if row.watched_until > row.updated:
                self.on_watched_run(row.name)
            self._children.start_run(claim, spec, fork_server, self._options.store, self._host_lock.fd)
        else:
            self._children.release_claim(claim, state.rejection_reason or "reload")


def _schedule_round(
    host: Host, limits: ClaimLimits, checks_idle: bool, transaction: Transaction
) -> tuple[Schedule, bool]:
    """Return the schedule for `host` within `limits`, and if `checks_idle`, whether no work is left."""
    schedule = scheduling.schedule_runs(transaction, host, limits)
    return schedule, checks_idle and not scheduling.has_pending_work(transaction, host)
