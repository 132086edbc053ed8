"""The parent's components, wired together, and the one entry point for requests. No component refers back to it."""

import time
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from ipc.event_loop import EventLoop
from ipc.frames import FrameError
from ipc.futures import Future, Task
from pool.core import protocol
from pool.core.protocol import AnyMessage, Failure
from pool.core.reports import InspectReply, PendingWait, StopReply
from pool.core.roles import ROLES
from pool.core.specs import Manifest
from pool.core.statuses import UNTIL_DONE_REASON, HostState
from pool.errors import STOPPING, DrainpoolError, Refused, ShutdownTimeoutError
from pool.parent.children.fork_servers import ForkServerManager
from pool.parent.children.manager import ChildManager
from pool.parent.control_server import ControlServer
from pool.parent.host_lock import HostLock
from pool.parent.lifecycle.pool_drain import PoolDrain
from pool.parent.lifecycle.reload import Reloader
from pool.parent.lifecycle.shutdown import Shutdown, StopResult
from pool.parent.lifecycle.startup import Startup
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.observer import Observer, PoolSnapshot, RunSnapshot
from pool.parent.options import PoolOptions
from pool.parent.poll_delay import compute_poll_delay
from pool.parent.scheduler import Scheduler
from pool.parent.state import Phase, PoolState
from pool.parent.store_connector import StoreConnector
from pool.parent.store_writer import StoreWriter
from pool.parent.subscriptions import Subscriptions
from pool.process.reaper import ProcessReaper
from pool.store.address import StoreAddress
from pool.store.batch import BatchResult
from pool.store.operations import hosts, scheduling
from pool.store.transaction import RUN_COMMAND_NOTICE, SCHEDULE_NOTICE, Transaction

if TYPE_CHECKING:
    from pool.parent.cluster.membership import ClusterMembership


class Supervisor:
    """Implements `PoolHandle`. Signals, the control socket, HTTP and other hosts all come in through its methods."""

    def __init__(self, loop: EventLoop, logger: PoolLogger, options: PoolOptions) -> None:
        self.loop, self.logger, self.options = loop, logger, options
        self.address = address = StoreAddress(options.store)
        self.observers: list[Observer] = []
        self.state = state = PoolState(hosts.Host.from_manifest("", Manifest({}, 0), None))
        self.reaper = reaper = ProcessReaper(loop)
        self.writer = writer = StoreWriter(loop, self._on_batch_committed, self.report_failure)
        self.host_lock = host_lock = HostLock(reaper, logger, address, options)
        self.children = children = ChildManager(reaper, logger, writer, state, Subscriptions(), self.observers)
        self._fork_servers = fork_servers = ForkServerManager(
            reaper, logger, options, host_lock.liveness_fd, lambda: state.phase in (Phase.STOPPING, Phase.CLOSING)
        )
        self.scheduler = scheduler = Scheduler(
            state, options, logger, children, fork_servers, host_lock, partial(self.stop_pool, UNTIL_DONE_REASON)
        )
        self.control_server = control_server = ControlServer(state, logger, children, self.handle_request)
        self.cluster = cluster = self._create_cluster() if address.is_shared else None
        self.store_connector = StoreConnector(
            loop=loop,
            logger=logger,
            address=address,
            state=state,
            writer=writer,
            host_lock=host_lock,
            on_connected=cluster.attach_database if cluster else lambda database: None,
            on_failure=self.report_failure,
        )
        self._reloader = Reloader(
            logger=logger, state=state, writer=writer, fork_servers=fork_servers, children=children, scheduler=scheduler
        )
        self._startup = Startup(
            logger=logger,
            options=options,
            address=address,
            state=state,
            reaper=reaper,
            writer=writer,
            store_connector=self.store_connector,
            host_lock=host_lock,
            fork_servers=fork_servers,
            children=children,
            scheduler=scheduler,
            control_server=control_server,
            on_registered=cluster.start_membership if cluster else lambda: None,
            on_running=self._reloader.start_queued_reload,
        )
        self._pool_drain = PoolDrain(
            logger=logger,
            options=options,
            state=state,
            children=children,
            end_ephemeral_runs=self._end_ephemeral_runs,
            on_started=self._reloader.abort_reloads,
        )
        self.shutdown = Shutdown(
            logger=logger,
            options=options,
            state=state,
            writer=writer,
            host_lock=host_lock,
            fork_servers=fork_servers,
            children=children,
            scheduler=scheduler,
            control_server=control_server,
            observers=self.observers,
            get_prestop_drain=self._pool_drain.get_prestop_drain,
            end_ephemeral_runs=self._end_ephemeral_runs,
            on_started=self._on_stop_started,
            on_waits_ended=cluster.outage_monitor.on_waits_ended if cluster else lambda: None,
            on_result=self._on_stop_result,
        )
        self._startup_task: Task[bool] | None = None
        self._start_result: Future[None] | None = None  # while a caller waits for a start
        self._is_start_interrupted = False

        state.add_listener(self._on_state_change)
        children.request_scheduling = fork_servers.on_available = self._request_scheduling
        loop.get_poll_delay = partial(compute_poll_delay, state, children)
        logger.overflow_file.get_directory = lambda: host_lock.directory or None

    def _create_cluster(self) -> "ClusterMembership":
        from pool.parent.cluster.membership import ClusterMembership

        return ClusterMembership(
            logger=self.logger,
            options=self.options,
            address=self.address,
            state=self.state,
            children=self.children,
            scheduler=self.scheduler,
            handle_request=self.handle_request,
            on_notices=self._on_notices,
            on_failure=self.report_failure,
        )

    # Requests

    def handle_request(self, request: AnyMessage) -> Future[Any]:
        """Carry out `request`, one of the messages from a client to the parent."""
        return Task(self._dispatch_request(request), (DrainpoolError,)).start()

    async def _dispatch_request(self, request: AnyMessage) -> object:
        match request:
            case protocol.StopPool(budget, reason):
                return _build_stop_reply(await self.shutdown.request_stop(reason, budget))
            case protocol.KillPool():
                return _build_stop_reply(await self.kill_pool("kill"))
            case protocol.StartPool():
                await self._restart_pool()
            case protocol.DrainPool(reason, wait):
                return await self._pool_drain.drain_pool(reason, wait)
            case protocol.ResumePool():
                self._pool_drain.resume_pool()
            case protocol.Reload():
                return await self._reloader.request_reload()
            case protocol.Inspect():
                return self._inspect_pool()
            case protocol.Wake():
                self._on_notices(None)
            case _:
                raise FrameError(f"an unexpected {type(request).__name__} message from a client")
        return None

    def handle_stop_signal(self, signal_name: str) -> None:
        if self.state.stop_reason:
            self.shutdown.log_repeated_signal(signal_name)
        else:
            self.stop_pool(signal_name)

    def handle_reload_signal(self) -> None:
        response = self._reloader.request_reload()
        if not (response.is_done or self.state.is_reloading):
            for observer in self.observers:
                observer.on_reload_deferred()

    def stop_pool(self, reason: str) -> Future[StopResult]:
        return self.shutdown.request_stop(reason)

    def kill_pool(self, reason: str) -> Future[StopResult]:
        self.logger.warning(POOL_LOG_NAME, f"{reason}: killing every child")
        for run in list(self.children.runs.values()):
            run.kill_process(reason)
        self._fork_servers.kill_idle_servers()
        return self.stop_pool(reason)

    def report_failure(self, error: DrainpoolError) -> None:
        """Stop the pool because of `error`."""
        self.shutdown.record_error(error)
        if self.state.stop_reason is None:
            self.stop_pool("a failure")

    # Starting, and how a stop affects it

    def start_pool(self) -> None:
        if self.state.phase is Phase.LOADING:
            self._run_startup(self._startup.start_pool())

    def wait_until_started(self) -> Future[None]:
        """Return a future that completes when the start in progress, or the next one, has ended."""
        self._start_result = self._start_result or Future()
        return self._start_result

    def _restart_pool(self) -> Future[None]:
        """Start again after a stop that left leftovers. A stop that is still in progress finishes first."""
        if self.state.phase is Phase.RUNNING:
            return Future.from_result(None)
        if self.state.phase is Phase.CLOSING or not self._fork_servers.has_servers:
            return Future.from_error(Refused(STOPPING))
        start_result = self.wait_until_started()
        if self.state.phase is Phase.LEFTOVERS:
            self._start_children_again()
        return start_result

    def _start_children_again(self) -> None:
        self.shutdown.reset_for_start()
        self._run_startup(self._startup.start_children())

    def _run_startup(self, startup: Coroutine[Any, None, bool]) -> None:
        self._startup_task = Task(startup, (DrainpoolError,))
        self._startup_task.add_callbacks(self._on_startup_ended, self.report_failure)
        self._startup_task.start()

    def _on_startup_ended(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            self.stop_pool("a failed start")
        elif start_result := self._start_result:
            self._start_result = None
            start_result.set_result(None)

    def _on_stop_started(self) -> None:
        self._is_start_interrupted = self._start_result is not None
        if self._startup_task:
            self._startup_task.cancel()
        self._reloader.abort_reloads()

    def _on_stop_result(self, result: StopResult) -> None:
        """Fail the start that the stop interrupted, or begin the one that was requested during it."""
        if (start_result := self._start_result) is None:
            return
        if self._is_start_interrupted or self.state.phase is Phase.CLOSING:
            self._start_result = None
            causes = (error for error in result.errors if not isinstance(error, ShutdownTimeoutError))
            start_result.set_error(next(causes, Refused(STOPPING)))
        else:
            self._start_children_again()

    def _end_ephemeral_runs(self) -> None:
        for run in list(self.children.runs.values()):
            if run.role.ends_with_caller:
                self.children.end_call(run)
        if self.state.is_registered and self.control_server.has_pinned_runs:
            self.writer.submit_write(partial(hosts.cancel_pinned_runs, host_id=self.state.host.id))

    # Events

    def _on_state_change(self) -> None:
        for observer in self.observers:
            observer.on_state_change()

    def _on_batch_committed(self, batch_result: BatchResult, seconds: float) -> None:
        self._on_notices(batch_result.notices)
        if (output := self.children.subscriptions.output).listeners:
            output.notify_listeners(batch_result.appended_names)
        for observer in self.observers:
            observer.on_batch_committed(len(batch_result.results), seconds)

    def _on_notices(self, notices: set[str] | None) -> None:
        """React to `notices` from this host's writes or another's. None means that some may have been missed."""
        changes = self.children.subscriptions.changes
        if notices is None:
            notices = {*changes.listeners, SCHEDULE_NOTICE, RUN_COMMAND_NOTICE}
        changes.notify_listeners(notices)
        if RUN_COMMAND_NOTICE in notices:
            self.scheduler.request_scheduling()
        elif SCHEDULE_NOTICE in notices:
            self._request_scheduling()

    def _request_scheduling(self) -> None:
        if not self.state.stop_reason:
            self.scheduler.request_scheduling()

    # Views, which `PoolHandle` documents

    def add_observer(self, observer: Observer) -> None:
        self.observers.append(observer)

    def take_snapshot(self) -> PoolSnapshot:
        state = self.state
        return PoolSnapshot(
            phase=state.phase,
            host_id=self.host_lock.host_id,
            stop_reason=state.stop_reason,
            drain_reason=state.drain_reason,
            rejection_reason=state.rejection_reason,
            can_use_store=state.can_use_store,
            is_lease_valid=state.is_lease_valid,
            is_reloading=state.is_reloading,
            errors=tuple(self.shutdown.errors),
            exit_code=self.shutdown.exit_code,
        )

    def list_down_servers(self) -> list[str]:
        host, runs = self.state.host, self.children.runs
        down = {spec.name for spec in host.manifest.specs.values() if ROLES[spec.kind].is_dependency and spec.replicas}
        for name, declaration in host.residents.items() if down else ():
            if (run := runs.get(name)) and run.is_ready and not (run.drain_reason or run.outcome):
                down.discard(declaration)
        return sorted(down)

    def list_runs(self) -> list[RunSnapshot]:
        leftover_names = set(self._inspect_pool()["leftovers"])
        return [
            RunSnapshot(run.kind, run.label, run.drain_reason is not None, run.name in leftover_names)
            for run in self.children.runs.values()
        ]

    def list_pending_waits(self) -> list[list[PendingWait]]:
        return [waits for drain in self.children.active_drains if (waits := drain.list_pending_waits())]

    def count_statuses(self) -> Future[tuple[dict[str, int], float]]:
        host = self.state.host

        def count_with_timing(transaction: Transaction) -> tuple[dict[str, int], float]:
            started_at = time.monotonic()
            return scheduling.count_statuses(transaction, host), time.monotonic() - started_at

        return self.writer.submit_write(count_with_timing)

    def _inspect_pool(self) -> InspectReply:
        state = self.state
        waits_by_name = {wait["name"]: wait for waits in self.list_pending_waits() for wait in waits}
        drain_reasons = {run.name: run.drain_reason for run in self.children.runs.values() if run.drain_reason}
        return {
            "phase": state.phase,
            "pool": HostState.DRAINING if state.rejection_reason else HostState.RUNNING,
            "reason": state.rejection_reason,
            "host": state.host.id,
            "waiting": list(waits_by_name.values()),
            "draining": drain_reasons,
            "leftovers": [name for name in drain_reasons if name not in waits_by_name],
        }


def _build_stop_reply(result: StopResult) -> StopReply:
    report = result.report
    return {
        "exit_code": result.exit_code,
        "errors": list(map(Failure.from_error, result.errors)),
        "summary": {"reason": report["reason"], "seconds": report["seconds"], "at": report["at"]} if report else None,
    }
