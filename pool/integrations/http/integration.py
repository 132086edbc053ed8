"""Starts the HTTP server. The address is bound at once; the server is imported, and runs, on a thread of its own."""

import gc
import socket
import threading
from collections.abc import Callable

from pool.errors import DrainpoolError, UsageError
from pool.integrations.http.listener import ListenAddress
from pool.integrations.http.statistics import PoolStatistics
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.observer import Observer, PoolHandle


class HttpIntegration(Observer):
    """Serves `pool` on `address`, a HOST:PORT. With an empty `token`, only the probes and the metrics are served."""

    def __init__(self, pool: PoolHandle, address: str, token: str) -> None:
        self._pool = pool
        self._token = token
        self._address = ListenAddress(address, str(pool.address))
        self._finish_responses: Callable[[], None] = lambda: None  # replaced when the server starts
        self._statistics = PoolStatistics()
        pool.add_observer(self._statistics)
        if listener := self._address.try_listen():
            self._log_address(listener)
        else:
            pool.logger.info(
                POOL_LOG_NAME, f"another pool on this store has {address}; HTTP starts here when that one exits"
            )
        thread = threading.Thread(target=self._run_server, args=(listener,), name="http", daemon=True)
        pool.loop.call_later(0, thread.start)  # after the app has begun to load, so that the two imports overlap

    def on_exit(self) -> None:
        self._finish_responses()

    def _log_address(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        scope = "" if self._token else " (probes and metrics only, as DRAINPOOL_TOKEN is not set)"
        self._pool.logger.info(POOL_LOG_NAME, f"serving http://{f'[{host}]' if ':' in host else host}:{port}{scope}")

    def _run_server(self, listener: socket.socket | None) -> None:
        pool = self._pool
        try:
            from pool.integrations.http.server import HttpServer

            server = HttpServer(pool, self._statistics, self._token)
            gc.freeze()  # Otherwise a collection during a stop would traverse everything that was just imported.
            if listener is None:
                self._log_address(listener := self._address.listen_after_predecessor())
            self._finish_responses = server.finish_responses
            server.serve_forever(listener)
        except Exception as error:  # Stop the pool rather than leave it running where its probes cannot reach it.
            failure = error if isinstance(error, DrainpoolError) else UsageError(f"cannot serve HTTP: {error!r}")
            pool.loop.call_soon_threadsafe(lambda: pool.report_failure(failure))
