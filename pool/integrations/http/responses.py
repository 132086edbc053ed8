"""Parses the query and body of a request, and builds JSON responses from values and errors."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError

from pool import errors
from pool.core import codec
from pool.integrations.http import limits

_STATUS_CODES = (
    (errors.Conflict, 409),
    (errors.UsageError, 400),
    (errors.NotFound, 404),
    (errors.RunFailed, 424),
    (errors.Refused, 503),
    (errors.StoreError, 503),
)
_BOOLEAN_VALUES = {"": True, "1": True, "true": True, "0": False, "false": False}


class RequestRejected(Exception):
    """Raised to respond with `status` and `message` to a request that is not passed to the pool."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.response = build_response({"error": codec.sanitize_text(message)}, status, headers)


def build_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    """Return `value` as JSON. A 503 also has `Retry-After`, and closes the connection."""
    body = codec.render_json(value) + b"\n"
    response = web.Response(body=body, status=status, headers=headers, content_type="application/json")
    if status == 503:
        response.headers["Retry-After"] = str(limits.RETRY_AFTER_SECONDS)
        response.force_close()  # so that the retry goes back through the load balancer
    return response


def build_error_response(error: errors.DrainpoolError) -> web.Response:
    """Return the JSON response for `error`, with the status code of its class."""
    body: dict[str, Any] = {"error": codec.sanitize_text(str(error))}
    if isinstance(error, errors.RunDrained):
        body.update(id=error.id)
    elif isinstance(error, errors.RunFailed):
        body.update(id=error.id, status=error.status, traceback=error.error)
    status = next((code for error_class, code in _STATUS_CODES if isinstance(error, error_class)), 500)
    return build_response(body, status)


def parse_query(request: web.Request, *allowed_names: str) -> Mapping[str, str]:
    """Return the query of `request`, or raise `UsageError` if it has a parameter that is not in `allowed_names`.

    Ignoring a misspelt `id` would make a retried request run twice.
    """
    try:
        unquote(request.rel_url.raw_query_string, errors="strict")
    except UnicodeError:  # aiohttp would substitute U+FFFD, making two different ids or keys equal.
        raise errors.UsageError("the query is not UTF-8; encode it as UTF-8, and then with percent signs") from None
    for name in request.query.keys() - allowed_names:
        hint = errors.suggest_name(name, allowed_names) or f"; this route takes {', '.join(allowed_names) or 'none'}"
        raise errors.UsageError(f"unknown parameter {name!r:.80}{hint}")
    return request.query


def parse_flag(query: Mapping[str, str], name: str) -> bool:
    """Return the boolean parameter `name` of `query`: false if it is absent, and true if it has no value."""
    text = query.get(name, "false")
    if text.lower() not in _BOOLEAN_VALUES:
        raise errors.UsageError(f"{name} must be true or false, not {text!r:.80}")
    return _BOOLEAN_VALUES[text.lower()]


async def read_body(request: web.Request) -> bytes:
    """Return the body of `request`. Raises `RequestRejected` if it is too large, too slow, encoded or malformed."""
    size_message = (
        f"the limit is {limits.MAX_BODY_BYTES >> 20} MiB a request; keep large data in a file and send its path"
    )
    if (request.content_length or 0) > limits.MAX_BODY_BYTES:
        raise RequestRejected(413, size_message)
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise RequestRejected(415, "send the body without a Content-Encoding")
    try:
        async with asyncio.timeout(limits.CLIENT_TIMEOUT):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise RequestRejected(413, size_message) from None
    except TimeoutError:
        raise RequestRejected(408, f"the body did not arrive within {limits.CLIENT_TIMEOUT:g}s") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise RequestRejected(400, "the body is not framed as its headers say") from None
