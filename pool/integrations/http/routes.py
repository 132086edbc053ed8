"""The routes that need the token. Each handler parses its request, calls the pool or its client, and responds."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web

from ipc.futures import Future
from pool.client.client import NO_ANSWER, describe_unread_message
from pool.client.return_types import HistoryLine
from pool.core import codec, protocol
from pool.core.reports import DrainReply
from pool.core.statuses import BLOCKED_STATUSES, FINISHED_STATUSES, PRESTOP_REASON, HostState, RunStatus
from pool.core.validation import make_drain_reason
from pool.errors import STOPPING, Refused, RunDrained, UsageError
from pool.integrations.http import limits
from pool.integrations.http.pool_proxy import PoolProxy
from pool.integrations.http.responses import build_response, parse_flag, parse_query, read_body

_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ENDED_STATUSES = (*FINISHED_STATUSES, RunStatus.FAILED)


class ApiRoutes:
    """The handlers of the API, for the pool behind `proxy`."""

    def __init__(self, proxy: PoolProxy) -> None:
        self._proxy = proxy

    def list_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/lifecycle/pre-stop", self._handle_pre_stop, allow_head=False),
            web.post("/lifecycle/pre-stop", self._handle_pre_stop),
            web.post("/drain", self._drain_pool),
            web.post("/resume", self._resume_pool),
            web.post("/tasks/{task}", self._submit_task),
            web.get("/runs/{name}", self._describe_run),
            web.get("/runs/{name}/events", self._stream_events, allow_head=False),
            web.post("/runs/{name}/messages", self._send_message),
            web.post("/runs/{name}/resume", self._resume_run),
            web.post("/runs/{name}/drain", self._drain_run),
        ]

    async def _handle_pre_stop(self, request: web.Request) -> web.Response:
        pool = self._proxy.pool

        def start_drain() -> Future[Any]:
            if pool.take_snapshot().can_use_store:
                return pool.handle_request(protocol.DrainPool(PRESTOP_REASON, wait=True))
            return Future.from_result(DrainReply(active=0, pending=[]))

        return build_response(await self._proxy.call_on_pool_loop(start_drain))

    async def _drain_pool(self, request: web.Request) -> web.Response:
        query = parse_query(request, "reason", "wait")
        reason = make_drain_reason(query.get("reason", ""))
        return build_response(await self._send_to_pool(protocol.DrainPool(reason, parse_flag(query, "wait"))))

    async def _resume_pool(self, request: web.Request) -> web.Response:
        parse_query(request)
        await self._send_to_pool(protocol.ResumePool())
        return build_response({"pool": HostState.RUNNING})

    async def _submit_task(self, request: web.Request) -> web.Response:
        query = parse_query(request, "id", "key", "wait")
        wait = parse_flag(query, "wait")
        task_input = await self._read_json(request, None)
        client = self._proxy.get_write_client()
        run_id = await client.submit(
            request.match_info["task"], task_input, id=_get_idempotency_key(request), key=query.get("key")
        )
        headers = {"Location": f"/runs/{quote(run_id)}"}
        if not wait:
            return build_response({"id": run_id}, 202, headers)
        async with self._proxy.cancel_on_exit():
            result = await client.result(run_id, wait=True)
            return build_response({"id": run_id, "status": RunStatus.DONE, "result": result}, 200, headers)
        # The pool is exiting, but its stop may have finished the run.
        if (await client.describe(run_id))["status"] in (*FINISHED_STATUSES, *BLOCKED_STATUSES):
            result = await client.result(run_id)
            return build_response({"id": run_id, "status": RunStatus.DONE, "result": result}, 200, headers)
        raise RunDrained(
            f"this pool stopped before run {run_id} finished; it resumes at the next start, or on another host", run_id
        )

    async def _describe_run(self, request: web.Request) -> web.Response:
        parse_query(request)
        return build_response(await self._proxy.get_read_client().describe(request.match_info["name"]))

    async def _send_message(self, request: web.Request) -> web.Response:
        parse_query(request, "id")
        if (message := await self._read_json(request, NO_ANSWER)) is NO_ANSWER:
            raise UsageError("the body is empty; send the message as JSON")
        name = request.match_info["name"]
        status = await self._proxy.get_write_client().send(name, message, id=_get_idempotency_key(request))
        warning = describe_unread_message(name, status)
        return build_response({"name": name, "warning": warning} if warning else {"name": name}, 202)

    async def _resume_run(self, request: web.Request) -> web.Response:
        force = parse_flag(parse_query(request, "force"), "force")
        answer = await self._read_json(request, NO_ANSWER)
        client = self._proxy.get_write_client()
        return build_response({"resumed": await client.resume(request.match_info["name"], answer, force=force)})

    async def _drain_run(self, request: web.Request) -> web.Response:
        query = parse_query(request, "reason", "wait")
        name, reason = request.match_info["name"], query.get("reason", "")
        async with self._proxy.cancel_on_stop():
            client = self._proxy.get_write_client()
            return build_response(await client.drain(name, reason=reason, wait=parse_flag(query, "wait")))
        raise Refused(STOPPING)

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        query = parse_query(request, "after")
        # A client that reconnects repeats its first URL, so the header takes precedence over `after`.
        after = request.headers.get("Last-Event-ID") or query.get("after", "0")
        if not (after.isascii() and after.isdigit() and len(after) <= 18):
            raise UsageError(f"after and Last-Event-ID take the seq of an entry, not {after!r:.80}")
        client, name = self._proxy.get_read_client(), request.match_info["name"]
        response = web.StreamResponse(headers=_STREAM_HEADERS)

        async def write_data(data: bytes) -> None:
            with self._proxy.suspend_tracking():
                await response.write(data)

        async def send_heartbeats() -> None:
            while True:
                await asyncio.sleep(limits.HEARTBEAT_INTERVAL)
                await response.write(b":\n\n")

        async with aclosing(client.watch_batches(name, after=int(after))) as batches:
            await anext(batches)  # Raises `NotFound` for an unknown `name`, and subscribes before the headers are sent.
            await response.prepare(request)
            heartbeat_task = asyncio.create_task(send_heartbeats())
            try:
                is_complete = False
                async with self._proxy.cancel_on_stop():
                    async for batch in batches:
                        await write_data(b"".join(map(_encode_event, batch)))
                    is_complete = True
                run = await client.describe(name)
                # Given an `end` event for an ended run, a client would not reconnect for the entries that it missed.
                if is_complete or run["status"] not in _ENDED_STATUSES:
                    await write_data(b"event: end\ndata: %s\n\n" % codec.render_json(run))
            finally:
                heartbeat_task.cancel()
        return response

    async def _read_json(self, request: web.Request, default: object) -> Any:
        """Return the parsed body of `request`, or `default` if the body is empty."""
        with self._proxy.suspend_tracking():
            body = await read_body(request)
        return codec.parse_json(body, "the body") if body else default

    async def _send_to_pool(self, request: protocol.AnyMessage) -> Any:
        """Send `request` to this pool only, even if other pools share its store."""
        self._proxy.require_store()
        return await self._proxy.call_on_pool_loop(partial(self._proxy.pool.handle_request, request))


def _get_idempotency_key(request: web.Request) -> str | None:
    return request.query.get("id", request.headers.get("Idempotency-Key"))


def _encode_event(line: HistoryLine) -> bytes:
    """Encode `line` as a server-sent event. Progress has no `seq`, and so no event id."""
    id_field = b"" if line["seq"] is None else b"id: %d\n" % line["seq"]
    return b"%sdata: %s\n\n" % (id_field, codec.render_json(line))
