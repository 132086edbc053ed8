"""The aiohttp server: the public routes, token authentication, and the limits on connections and requests."""

import asyncio
import hmac
import logging
import os
import socket
from contextlib import suppress
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler

from pool.errors import DrainpoolError, Refused
from pool.integrations.http import limits
from pool.integrations.http.metrics import MetricsCollector
from pool.integrations.http.pool_proxy import PoolProxy
from pool.integrations.http.responses import RequestRejected, build_error_response, build_response
from pool.integrations.http.routes import ApiRoutes
from pool.integrations.http.statistics import PoolStatistics
from pool.integrations.readiness import READY_STATES, get_readiness
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.observer import PoolHandle

_PUBLIC_PATHS = ("/livez", "/readyz", "/metrics")
_PRE_STOP_PATH = "/lifecycle/pre-stop"  # exempt from `MAX_REQUESTS`


class HttpServer:
    """Serves the probes, the metrics and, to clients that present `token`, the API of `pool`."""

    def __init__(self, pool: PoolHandle, statistics: PoolStatistics, token: str) -> None:
        self._pool = pool
        self._proxy = PoolProxy(pool)
        self._token_digest = _hash_token(token) if token else None
        self._busy_connections: set[object] = set()  # those with an authorised request in progress
        self._header_timers: dict[object, asyncio.TimerHandle] = {}  # of connections that have sent no request yet
        self._loop: asyncio.AbstractEventLoop | None = None
        self._app = web.Application(middlewares=[self._handle_request], client_max_size=limits.MAX_BODY_BYTES)
        self._app.add_routes(
            [
                web.get("/livez", self._handle_livez),
                web.get("/readyz", self._handle_readyz),
                web.get("/metrics", MetricsCollector(self._proxy, statistics).handle_scrape),
                *ApiRoutes(self._proxy).list_routes(),
            ]
        )

    def serve_forever(self, listener: socket.socket) -> None:
        """Serve connections from `listener` on the calling thread until the process exits."""
        # Without a handler, these loggers write a traceback for each malformed request to stderr, which may block.
        for name in ("aiohttp", "asyncio"):
            logging.getLogger(name).addHandler(logging.NullHandler())
        asyncio.run(self._accept_connections(listener))

    def finish_responses(self) -> None:
        """Wait up to `EXIT_TIMEOUT` for the responses in progress. The pool's thread calls it before exiting."""
        if self._loop:
            with suppress(TimeoutError, RuntimeError):
                future = asyncio.run_coroutine_threadsafe(self._proxy.finish_responses(), self._loop)
                future.result(limits.EXIT_TIMEOUT)

    async def _accept_connections(self, listener: socket.socket) -> None:
        runner = web.AppRunner(
            self._app,
            handle_signals=False,
            handler_cancellation=True,  # frees the thread of a request whose client has disconnected
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=limits.KEEP_ALIVE_TIMEOUT,
        )
        await runner.setup()
        server = runner.server
        assert server is not None
        loop = self._loop = asyncio.get_running_loop()

        def create_connection() -> asyncio.Protocol:
            loop.call_later(0, self._evict_idle_connections, server)
            connection = server()
            self._header_timers[connection] = loop.call_later(
                limits.CLIENT_TIMEOUT, self._close_unused_connection, connection
            )
            return connection

        await (await loop.create_server(create_connection, sock=listener, backlog=limits.MAX_REQUESTS)).serve_forever()

    def _close_unused_connection(self, connection: web.RequestHandler) -> None:
        del self._header_timers[connection]
        connection.force_close()

    def _evict_idle_connections(self, server: web.Server) -> None:
        """Close the oldest idle connections above `MAX_CONNECTIONS`, so that idle clients cannot lock out a probe."""
        connections = [connection for connection in server.connections if connection.transport]
        if (excess_count := len(connections) - limits.MAX_CONNECTIONS) > 0:
            idle_connections = [connection for connection in connections if connection not in self._busy_connections]
            for connection in idle_connections[:excess_count]:
                if transport := connection.transport:
                    connection.force_close()
                    transport.abort()

    async def _handle_livez(self, request: web.Request) -> web.Response:
        return build_response({"status": "alive"})

    async def _handle_readyz(self, request: web.Request) -> web.Response:
        readiness = get_readiness(self._pool, self._pool.take_snapshot())
        return build_response({"status": readiness}, 200 if readiness in READY_STATES else 503)

    @web.middleware
    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Authenticate `request`, call `handler`, and convert any error to a JSON response."""
        if timer := self._header_timers.pop(request.protocol, None):
            timer.cancel()
        try:
            if request.path in _PUBLIC_PATHS:
                return await handler(request)
            self._check_token(request)
            if len(self._busy_connections) >= limits.MAX_REQUESTS and request.path != _PRE_STOP_PATH:
                raise Refused(f"refused: {limits.MAX_REQUESTS} requests are under way; try again")
            self._busy_connections.add(request.protocol)
            with self._proxy.track_response():
                return await handler(request)
        except RequestRejected as rejection:
            return rejection.response
        except web.HTTPException as error:
            headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return build_response(
                {"error": f"there is no route {request.method} {request.raw_path!a:.200}"}, error.status, headers
            )
        except ConnectionError:
            raise
        except Exception as error:
            if not isinstance(error, DrainpoolError):
                self._pool.logger.error(POOL_LOG_NAME, f"{request.method} {request.raw_path!a:.200} failed: {error!r}")
                error = DrainpoolError("the request failed; the pool's log says why")
            if request.writer.output_size:  # Part of a response has been sent, so the only option is to disconnect.
                raise
            return build_error_response(error)
        finally:
            self._busy_connections.discard(request.protocol)

    def _check_token(self, request: web.Request) -> None:
        if self._token_digest is None:
            raise RequestRejected(
                403, "only /livez, /readyz and /metrics are on; start the pool with DRAINPOOL_TOKEN set"
            )
        scheme, _, presented_token = request.headers.get("Authorization", "").partition(" ")
        if (
            not hmac.compare_digest(_hash_token(presented_token.strip()), self._token_digest)
            or scheme.lower() != "bearer"
        ):
            challenge = {"WWW-Authenticate": "Bearer"}
            raise RequestRejected(401, "send the header `Authorization: Bearer $DRAINPOOL_TOKEN`", challenge)


def _hash_token(token: str) -> bytes:
    """Hash `token` to a fixed length, so that the time of a comparison does not reveal the token's length."""
    return sha256(os.fsencode(token)).digest()
