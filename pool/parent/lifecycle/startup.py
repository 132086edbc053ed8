"""A pool's start: load the app, open the store, take the lock, start the services, and then start the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pool.core.roles import ROLES, StopPhase
from pool.parent.children.fork_servers import ForkServerManager, format_hazard_warning
from pool.parent.children.manager import ChildManager
from pool.parent.control_server import ControlServer
from pool.parent.drain.budgets import plan_worst_case
from pool.parent.host_lock import HostLock
from pool.parent.lifecycle.idle_report import log_idle_work
from pool.parent.lifecycle.orphans import terminate_orphans
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.scheduler import Scheduler
from pool.parent.state import Phase, PoolState
from pool.parent.store_connector import StoreConnector
from pool.parent.store_writer import StoreWriter
from pool.process.reaper import ProcessReaper
from pool.store.address import StoreAddress
from pool.store.operations import hosts


@dataclass(kw_only=True)
class Startup:
    """A stop cancels its coroutines at whichever `await` they have reached. Any `DrainpoolError` fails the start."""

    logger: PoolLogger
    options: PoolOptions
    address: StoreAddress
    state: PoolState
    reaper: ProcessReaper
    writer: StoreWriter
    store_connector: StoreConnector
    host_lock: HostLock
    fork_servers: ForkServerManager
    children: ChildManager
    scheduler: Scheduler
    control_server: ControlServer
    on_registered: Callable[[], None]
    on_running: Callable[[], None]

    async def start_pool(self) -> bool:
        """Start from nothing. The result is that of `start_children`."""
        logger, options = self.logger, self.options
        version = await self.fork_servers.load_app()
        self.fork_servers.activate_server(version.fork_server)
        if version.hazards:
            logger.warning(POOL_LOG_NAME, format_hazard_warning(version.hazards))
        if not plan_worst_case(version.manifest, options.budget, options.grace).fits_grace(options.grace):
            logger.warning(POOL_LOG_NAME, "the budgets may not fit the grace; `drainpool check --grace` shows why")

        await self.store_connector.connect_writer(waits_for_server=True)
        await self.host_lock.acquire_lock(on_wait=self._enter_standby)
        await self.store_connector.prepare_locked_store()

        host_id = self.host_lock.host_id
        unreleased_runs = await self.writer.submit_write(partial(hosts.list_predecessor_runs, host_id=host_id))
        await terminate_orphans(self.reaper, logger, host_id, unreleased_runs)

        lease = options.lease if self.address.is_shared else None
        self.state.set_host(hosts.Host.from_manifest(host_id, version.manifest, lease))
        self.control_server.start_listening(self.host_lock.directory)
        return await self.start_children()

    async def start_children(self) -> bool:
        """Register the host and start its runs, also after a stop that left leftovers.

        Return False if a service has failed, and True once every child that was started has its pid in the store.
        """
        state, children = self.state, self.children
        registration = self.writer.submit_write(partial(hosts.register_host, host=state.host))
        state.set_registered(True)  # From here on, a stop has to unregister it.
        state.enter_phase(Phase.STARTING)
        self.on_registered()
        await registration

        if any(ROLES[spec.kind].is_service for spec in state.host.manifest.specs.values()):
            await self.scheduler.run_round()
        await children.changed.wait_until(lambda: children.failed_services or self._are_services_ready())
        if children.failed_services:
            return False

        state.enter_phase(Phase.RUNNING)
        await self.scheduler.run_round()
        self.logger.info(
            POOL_LOG_NAME, f"running {self.options.target} on {self.address}, with {len(children.runs)} started"
        )
        log_idle_work(self.writer, self.logger, state.host)
        self.on_running()

        await children.changed.wait_until(lambda: not children.pending_forks)
        await self.writer.flush_writes()
        return True

    def _enter_standby(self, holder: str) -> None:
        self.logger.info(POOL_LOG_NAME, f"{self.address} is held by {holder}; loaded, and waiting to take over")
        self.state.enter_phase(Phase.STANDBY)

    def _are_services_ready(self) -> bool:
        return all(run.is_ready or run.drain_reason for run in self.children.list_runs(StopPhase.SERVICES))
