"""Connecting the writer to the store, and looking after a SQLite store for as long as its lock is held."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ipc.event_loop import EventLoop
from ipc.futures import Future
from pool.core.statuses import HostState
from pool.errors import DrainpoolError
from pool.parent.host_lock import HostLock
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.state import Phase, PoolState
from pool.parent.store_watcher import StoreWatcher
from pool.parent.store_writer import StoreWriter
from pool.store.address import StoreAddress
from pool.store.connect import open_database
from pool.store.database import Database, ServerUnavailableError
from pool.store.operations import hosts

_CONNECT_RETRY_INTERVAL = 0.5
_STATE_WRITE_DELAY = 0.02  # so that the write shares a transaction with a stop's first commits


@dataclass(kw_only=True)
class StoreConnector:
    """`on_connected` is called on the writer's thread, before the first write."""

    loop: EventLoop
    logger: PoolLogger
    address: StoreAddress
    state: PoolState
    writer: StoreWriter
    host_lock: HostLock
    on_connected: Callable[[Database], None]
    on_failure: Callable[[DrainpoolError], None]
    _is_recorded_as_draining: bool = False

    def __post_init__(self) -> None:
        if not self.address.is_shared:
            self.state.add_listener(self._record_host_state)

    def connect_writer(self, *, waits_for_server: bool) -> Future[None]:
        """Open the store, and create it if it is missing. With `waits_for_server`, outlast an unavailable server."""
        return self.writer.start_thread(partial(self._open_database, waits_for_server))

    async def prepare_locked_store(self) -> None:
        """Migrate a SQLite store, now that no other pool can be using it, and begin to watch its files."""
        if not self.address.is_shared:
            StoreWatcher(self.loop, self.host_lock.directory, self._check_store_files)
            await self.writer.submit_write(
                lambda transaction: transaction.db.migrate() if self.host_lock.is_held else None
            )

    def _open_database(self, waits_for_server: bool) -> Database:
        address, logged_cause = self.address, None
        while True:
            try:
                database = open_database(address, writable=True, create=True, verify=True, migrate=address.is_shared)
                if database.has_created_store:
                    self._log_from_thread(self.logger.info, f"created a new store at {address}")
                self.on_connected(database)
                return database
            except ServerUnavailableError as error:
                if not waits_for_server:
                    raise
                if str(error) != logged_cause:
                    logged_cause = str(error)
                    self._log_from_thread(self.logger.warning, f"waiting for the database: {logged_cause}")
                time.sleep(_CONNECT_RETRY_INTERVAL)

    def _log_from_thread(self, write_line: Callable[[str, str], None], message: str) -> None:
        self.loop.call_soon_threadsafe(partial(write_line, POOL_LOG_NAME, message))

    def _check_store_files(self) -> None:
        from pool.store.sqlite import make_detached_error

        if not self.host_lock.is_held or self.state.phase is Phase.CLOSING:
            return
        if self.host_lock.is_lock_detached():
            self.on_failure(make_detached_error(self.host_lock.directory))
        else:
            self.writer.flush_writes()  # Every write checks the database's files.

    def _record_host_state(self) -> None:
        """Store whether the pool is draining, as a lease renewal does on a shared store.

        If the pool is killed while it drains, its successor then knows that the runs were not at fault.
        """
        is_draining = self.state.rejection_reason is not None
        if self.state.is_registered and is_draining != self._is_recorded_as_draining:
            self._is_recorded_as_draining = is_draining
            host_state = HostState.DRAINING if is_draining else HostState.RUNNING
            write = partial(hosts.set_host_state, host_id=self.state.host.id, state=host_state)
            self.writer.submit_write(write, _STATE_WRITE_DELAY)
