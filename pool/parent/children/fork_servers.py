"""Loading a version of the app, and keeping a fork server of the current version alive."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from ipc.futures import Condition, Future, Task, wait_for_delay
from pool.config.manifest import make_manifest
from pool.config.settings import DEFAULT_RETRIES
from pool.config.toml import read_config
from pool.core.installation import check_not_upgraded, compute_checksum
from pool.core.ports import LISTENING_SOCKET_PREFIX, PORT_REMEDY
from pool.core.protocol import Load, Loaded
from pool.core.roles import ROLES
from pool.core.specs import Manifest
from pool.errors import AppError, DrainpoolError
from pool.parent.children.fork_server import AppSource, ForkServer, ForkServerContext, make_spawn_error
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.options import PoolOptions, find_working_directory
from pool.process.reaper import ProcessReaper

_RELAUNCH_INTERVAL = 1.0


class AppVersion(NamedTuple):
    """An app that has loaded."""

    manifest: Manifest
    fork_server: ForkServer
    hazards: list[str]


class ForkServerManager:
    """Cancelling one of its coroutines ends the fork servers that this coroutine has started."""

    def __init__(
        self,
        reaper: ProcessReaper,
        logger: PoolLogger,
        options: PoolOptions,
        liveness_fd: int,
        is_stopping: Callable[[], bool] = bool,
    ) -> None:
        self.current: ForkServer | None = None  # None while a crashed one is being replaced
        self.on_available: Callable[[], None] = lambda: None
        self._loop = reaper.loop
        self._logger = logger
        self._options = options
        self._context = ForkServerContext(
            reaper, logger, liveness_fd, compute_checksum(), is_stopping, self._on_server_crash, self._on_server_gone
        )
        self._working_directory = options.working_directory or find_working_directory(options.target)
        self._live_servers: set[ForkServer] = set()
        self._server_exited = Condition()
        self._last_activated: ForkServer | None = None  # kept after a crash, for its snapshot
        self._relaunch_task: Task[None] | None = None

    @property
    def has_servers(self) -> bool:
        return bool(self._live_servers)

    async def load_app(self) -> AppVersion:
        """Read the target again and import it. Nothing changes until `activate_server`."""
        options = self._options
        config = read_config(options.target, self._working_directory)
        load = Load(config.app, config.directory, options.path, preload=True, tag=0, open_files=options.open_files)
        server, loaded = await self._start_server(AppSource(load, config.release_directory or self._working_directory))
        if options.until_done:  # An executable that was retried for ever would keep the pool from ending.
            loaded = loaded._replace(defaults={"retries": DEFAULT_RETRIES, **loaded.defaults})
        with ExitStack() as cleanup:
            cleanup.callback(server.request_exit)
            manifest = make_manifest(config, loaded)
            sockets = [hazard for hazard in loaded.hazards if hazard.startswith(LISTENING_SOCKET_PREFIX)]
            if sockets and _count_python_children(manifest) > 1:
                await self._check_second_import(server, config.source, sockets)
            cleanup.pop_all()
        return AppVersion(manifest, await self._replace_if_hazardous(server, loaded), loaded.hazards)

    def activate_server(self, server: ForkServer) -> None:
        """Fork all further children from `server`."""
        self._cancel_relaunch()
        if self._last_activated:
            self._last_activated.request_exit()
        self.current = self._last_activated = server
        if server.crash_cause:
            self._on_server_crash(server)
        self.on_available()

    def close_servers(self) -> None:
        """Have every fork server exit after its last child."""
        self._cancel_relaunch()
        self.current = None
        for server in self._live_servers:
            server.request_exit()

    def kill_idle_servers(self) -> None:
        """SIGKILL the fork servers that are neither current nor the parent of a child."""
        for server in self._live_servers:
            if server is not self.current and not server.child_count:
                server.tree.kill_all()

    def wait_until_closed(self) -> Future[None]:
        return self._server_exited.wait_until(lambda: not self._live_servers)

    async def _start_server(self, source: AppSource) -> tuple[ForkServer, Loaded]:
        try:
            check_not_upgraded(self._context.checksum)  # The fork server checks too, but an older one would not.
            server = ForkServer(self._context, source)
        except OSError as error:
            raise make_spawn_error(error) from None
        self._live_servers.add(server)
        try:
            return server, await server.loaded
        except BaseException:
            server.request_exit()
            raise

    async def _replace_if_hazardous(self, server: ForkServer, loaded: Loaded) -> ForkServer:
        """Return `server`, or if `loaded` has fork hazards, a replacement that has not imported the app."""
        if not loaded.hazards:
            return server
        source = server.source._replace(load=server.source.load._replace(preload=False))
        self._loop.call_soon(server.request_exit)  # It exits while the replacement, which needs its snapshot, starts.
        replacement, _ = await self._start_server(source)
        return replacement

    async def _check_second_import(self, server: ForkServer, target: str, sockets: list[str]) -> None:
        """Raise `AppError` if the listening `sockets` of `server` keep a second process from importing `target`.

        The app may use port 0 or SO_REUSEPORT, or catch the error, so only a concurrent second import is proof.
        """
        try:
            second_server, _ = await self._start_server(server.source)
        except DrainpoolError as error:
            if PORT_REMEDY in str(error):
                raise AppError(f"{target}: importing the app leaves {', '.join(sockets)}. {PORT_REMEDY}") from None
            raise
        second_server.request_exit()

    def _on_server_crash(self, server: ForkServer) -> None:
        if server is self.current:
            self.current = None
            message = f"the process that forks children ended by {server.crash_cause}; running children carry on"
            self._logger.warning(POOL_LOG_NAME, message)
            self._relaunch_task = Task(self._relaunch_server(server.source))
            self._relaunch_task.start()

    async def _relaunch_server(self, source: AppSource) -> None:
        """Load `source` again, for as long as that fails."""
        logged_error = None
        while True:
            try:
                server = await self._replace_if_hazardous(*await self._start_server(source))
            except DrainpoolError as error:
                if str(error) != logged_error:
                    logged_error = str(error)
                    self._logger.error(POOL_LOG_NAME, f"nothing can be started until the app loads again: {error}")
            else:
                self.activate_server(server)
                return
            await wait_for_delay(self._loop, _RELAUNCH_INTERVAL)

    def _cancel_relaunch(self) -> None:
        if self._relaunch_task:
            self._relaunch_task.cancel()
            self._relaunch_task = None

    def _on_server_gone(self, server: ForkServer) -> None:
        self._live_servers.discard(server)
        self._server_exited.notify_waiters()


def _count_python_children(manifest: Manifest) -> int:
    """Return how many children that import the app can run at once under `manifest`."""
    specs = [spec for spec in manifest.specs.values() if not ROLES[spec.kind].is_executable]
    worker_count = manifest.workers if any(ROLES[spec.kind].uses_worker for spec in specs) else 0
    return worker_count + sum(spec.replicas for spec in specs if not ROLES[spec.kind].uses_worker)


def format_hazard_warning(hazards: list[str]) -> str:
    """Return the warning for an app whose import leaves `hazards`."""
    return (
        f"importing the app leaves {', '.join(hazards)}. Forked children must not share these, so each child imports "
        "the app afresh, which is slower; to get the fast start back, set them up in an @app.on_child_start function"
    )
