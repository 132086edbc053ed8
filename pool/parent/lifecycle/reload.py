"""A reload: load the new version, and only then replace the runs, one at a time."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from ipc.futures import Future, Task
from pool.core.roles import ROLES, list_kinds
from pool.errors import STOPPING, DrainpoolError, Refused, ServiceError
from pool.parent.children.active_run import ActiveRun
from pool.parent.children.fork_servers import AppVersion, ForkServerManager, format_hazard_warning
from pool.parent.children.manager import ChildManager
from pool.parent.lifecycle.idle_report import log_idle_work
from pool.parent.lifecycle.rollout import MIN_UPTIME, RolloutMonitor
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.scheduler import Scheduler
from pool.parent.state import Phase, PoolState
from pool.parent.store_writer import StoreWriter
from pool.store.operations import hosts, residents

ReloadCounts = dict[str, int]  # how many runs were "reloaded", "scaled_down" and "still_draining"

_RESIDENT_KINDS = list_kinds(lambda role: role.is_resident)


@dataclass
class _Reload:
    responses: list[Future[ReloadCounts]]
    task: Task[ReloadCounts] | None = None
    is_loading: bool = True
    monitor: RolloutMonitor | None = None
    unmonitored_names: set[str] = field(default_factory=set)


@dataclass(kw_only=True)
class Reloader:
    """Runs one reload at a time. A request during one gets another after it, since the files may have changed again."""

    logger: PoolLogger
    state: PoolState
    writer: StoreWriter
    fork_servers: ForkServerManager
    children: ChildManager
    scheduler: Scheduler

    def __post_init__(self) -> None:
        self._current: _Reload | None = None
        self._queued_responses: list[Future[ReloadCounts]] = []
        self._unproven_declarations: set[str] = set()  # changed, or found failing, since a reload last succeeded
        self._halted_names: set[str] = set()  # the runs among those that were found failing
        self.children.on_run_started = self._on_run_started
        self.children.on_run_failed = self._on_run_failed

    # The sequence

    async def _run_reload(self, reload: _Reload) -> ReloadCounts:
        state, started_at = self.state, time.monotonic()
        version = await self.fork_servers.load_app()
        reload.is_loading = False
        old_specs = state.host.manifest.specs
        await self._switch_version(version)

        changed_specs = [spec for spec in version.manifest.specs.values() if spec != old_specs.get(spec.name)]
        self._unproven_declarations.update(spec.name for spec in changed_specs)
        changed_servers = {spec.name for spec in changed_specs if ROLES[spec.kind].is_dependency}
        state.set_awaiting_servers(bool(changed_servers))
        old_runs = [run for run in self.children.runs.values() if run.role.reload_order is not None]
        old_runs.sort(key=self._get_replacement_order)
        # With fork hazards each child imports the app first, which takes about as long as the load has.
        import_seconds = time.monotonic() - started_at if version.hazards else 0
        monitor = reload.monitor = RolloutMonitor(self.children.loop, MIN_UPTIME + import_seconds)
        counts = Counter(reloaded=0, scaled_down=0)
        # What halted the last reload goes first, so that trying again does not cost a healthy replica.
        if halted_runs := [run for run in old_runs if run.name in self._halted_names]:
            await self._replace_runs(halted_runs, monitor, changed_servers, counts)
        self._retry_failed_residents(reload, old_runs)
        await self.scheduler.run_round()

        old_servers = [run for run in old_runs if run.role.is_dependency and not self._is_removed(run)]
        await self._replace_runs(old_servers, monitor, changed_servers, counts)
        if state.is_awaiting_servers:
            state.set_awaiting_servers(False)
            await self.scheduler.run_round()
        await self._replace_runs(old_runs[len(old_servers) :], monitor, changed_servers, counts)
        while monitor.unverified_runs:
            await monitor.next_verification
            await self._wait_for_servers(changed_servers)

        host = state.host  # A command may have ended with its old `argv` since the new one was declared.
        self.writer.submit_write(lambda tx: residents.restart_changed_commands(tx, host.manifest, host.residents))
        self._unproven_declarations.clear()
        self._halted_names.clear()
        log_idle_work(self.writer, self.logger, host)
        return dict(counts)

    async def _switch_version(self, version: AppVersion) -> None:
        """Declare `version` in the store, and start every later run from it."""
        state = self.state
        host = state.host.with_manifest(version.manifest)
        try:
            await self.writer.submit_write(partial(hosts.declare_manifest, host=host))
        except BaseException as error:
            version.fork_server.request_exit()
            if isinstance(error, GeneratorExit) and not state.stop_reason:
                # The reload was cancelled and the old version stays, so declare that again.
                self.writer.submit_write(partial(hosts.declare_manifest, host=state.host))
            raise
        if version.hazards:
            self.logger.warning(POOL_LOG_NAME, format_hazard_warning(version.hazards))
        state.set_host(host)
        self.fork_servers.activate_server(version.fork_server)

    def _retry_failed_residents(self, reload: _Reload, old_runs: list[ActiveRun]) -> None:
        """Queue the residents that have failed, since the new version may be their fix.

        One that was failing already must not block every reload, unless a reload broke it or it has a
        replica among `old_runs`.
        """
        host = self.state.host

        def exclude_from_monitoring(names: list[str]) -> None:
            monitored = {run.spec.name for run in old_runs if run.name not in names} | self._unproven_declarations
            reload.unmonitored_names = {name for name in names if host.residents[name] not in monitored}

        retried = self.writer.submit_write(
            lambda transaction: residents.retry_failed_residents(
                transaction, host.manifest, host.residents, _RESIDENT_KINDS
            )
        )
        retried.add_callbacks(exclude_from_monitoring)

    async def _replace_runs(
        self, runs: list[ActiveRun], monitor: RolloutMonitor, changed_servers: set[str], counts: Counter[str]
    ) -> None:
        """Drain each of `runs` that is outdated and start its successor, adding the outcomes to `counts`."""
        for run in runs:
            await self._wait_for_servers(changed_servers)  # first, since a server that has failed is soon gone
            while self._get_replacement_reason(run) and not monitor.can_replace(run.spec.name):
                await monitor.next_verification
                await self._wait_for_servers(changed_servers)
            if reason := self._get_replacement_reason(run):
                drain = self.children.create_drain([run], reason)
                drain.start_drain()
                await drain.finished
                if self.children.runs.get(run.name) is run:
                    counts["still_draining"] += 1
                else:
                    counts["reloaded" if reason == "reload" else "scaled_down"] += 1
                await self.scheduler.run_round()
        await self._wait_for_servers(changed_servers)

    async def _wait_for_servers(self, changed_servers: set[str]) -> None:
        """Return once no server is starting. Raise `ServiceError` if one of `changed_servers` fails to get ready."""
        runs = self.children.runs

        def is_settled(server: ActiveRun) -> bool:
            return server.is_ready or runs.get(server.name) is not server

        def find_failure(servers: list[ActiveRun]) -> ServiceError | None:
            for server in filter(is_settled, servers):
                if server.outcome and not server.is_ready and server.spec.name in changed_servers:
                    return ServiceError(f"{server.label} failed: {server.outcome.reason}")
            return None

        while starting := [r for r in runs.values() if r.role.is_dependency and not (r.is_ready or r.drain_reason)]:
            await self.children.changed.wait_until(lambda: find_failure(starting) or all(map(is_settled, starting)))
            if failure := find_failure(starting):
                raise failure

    def _get_replacement_order(self, run: ActiveRun) -> float:
        """A server that is no longer declared goes last, after the old streams that use it."""
        return math.inf if run.role.is_dependency and self._is_removed(run) else run.role.reload_order or 0

    def _is_removed(self, run: ActiveRun) -> bool:
        return run.role.is_resident and run.name not in self.state.host.residents

    def _get_replacement_reason(self, run: ActiveRun) -> str | None:
        """Return the reason to drain `run` with, or None if it is gone, draining, or may run on."""
        if self.children.runs.get(run.name) is not run or run.drain_reason:
            return None
        if self._is_removed(run):
            return "scale-down"
        spec = self.state.host.manifest.specs.get(run.spec.name)
        if spec is None or (run.role.is_dependency and spec._replace(replicas=0) == run.spec._replace(replicas=0)):
            return None
        return "reload"

    # Requests

    def request_reload(self) -> Future[ReloadCounts]:
        """Reload now, or once the pool is running and the reload in progress has ended."""
        if self.state.stop_reason:
            return Future.from_error(Refused(STOPPING))
        response: Future[ReloadCounts] = Future()
        self._queued_responses.append(response)
        if self._current and self._current.is_loading:  # An import that hangs must not delay the reload that fixes it.
            self._queued_responses += self._end_current()
        self.start_queued_reload()
        return response

    def start_queued_reload(self) -> None:
        if self._queued_responses and not self._current and self.state.phase is Phase.RUNNING:
            reload = self._current = _Reload(self._queued_responses)
            self._queued_responses = []
            self.logger.info(POOL_LOG_NAME, "reloading")
            self.state.set_reloading(True)
            reload.task = Task(self._run_reload(reload), (DrainpoolError,))
            reload.task.add_callbacks(self._on_reload_succeeded, self._on_reload_failed)
            reload.task.start()

    def abort_reloads(self) -> None:
        """Refuse the reload in progress and those that are queued, because the pool is stopping or draining."""
        responses, self._queued_responses = [*self._end_current(), *self._queued_responses], []
        if self.state.is_reloading:
            self.state.set_reloading(False)
        for response in responses:
            response.set_error(self.state.make_rejection_error())

    def _on_run_started(self, run: ActiveRun) -> None:
        reload, role = self._current, run.role
        is_monitored = role.is_resident and role.reload_order is not None and not role.is_dependency
        if reload and reload.monitor and is_monitored and run.name not in reload.unmonitored_names:
            reload.monitor.watch_run(run)

    def _on_run_failed(self, run: ActiveRun) -> None:
        reload = self._current
        if reload and reload.monitor and run in reload.monitor.unverified_runs and run.outcome:
            self._unproven_declarations.add(run.spec.name)
            self._halted_names.add(run.name)
            self._on_reload_failed(ServiceError(f"{run.label} failed: {run.outcome.reason}"))

    def _on_reload_succeeded(self, counts: ReloadCounts) -> None:
        self.logger.info(POOL_LOG_NAME, ", ".join(f"{key.replace('_', ' ')} {count}" for key, count in counts.items()))
        for response in self._finish_current():
            response.set_result(counts)

    def _on_reload_failed(self, error: DrainpoolError) -> None:
        if isinstance(error, ServiceError):
            error = ServiceError(f"{error}. Running streams keep the old code; fix it and reload again")
            self.logger.error(POOL_LOG_NAME, f"the reload has stopped: {error}")
        else:
            self.logger.error(POOL_LOG_NAME, f"the reload failed, so the old code runs on: {error}")
        for response in self._finish_current():
            response.set_error(error)

    def _finish_current(self) -> list[Future[ReloadCounts]]:
        """End the reload in progress, let the next one start, and return the responses that are due."""
        responses = self._end_current()
        self.state.set_reloading(False)
        self.scheduler.request_scheduling()
        self.children.loop.call_soon(self.start_queued_reload)
        return responses

    def _end_current(self) -> list[Future[ReloadCounts]]:
        reload, self._current = self._current, None
        if reload and reload.task:
            reload.task.cancel()
        return reload.responses if reload else []
