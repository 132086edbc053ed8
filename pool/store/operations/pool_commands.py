"""Carries commands for whole pools between machines. Each host has its own row in `orders`, and responds in it."""

from typing import Any

import orjson

from pool.core import protocol
from pool.core.protocol import Failure, Reply
from pool.store.database import Database
from pool.store.transaction import HOSTS_NOTICE, RESPONSE_NOTICE, Transaction

_MAX_COMMAND_AGE = 7 * 86400.0  # seconds, for a command whose sender was killed before deleting it


def send_command(tx: Transaction, request: tuple[Any, ...], host_ids: list[str]) -> list[int]:
    """Store `request` as a command for each of `host_ids`, and return the ids of those commands."""
    tx.notices.add(HOSTS_NOTICE)
    tx.queue_statement("DELETE FROM orders WHERE at < ?", tx.now - _MAX_COMMAND_AGE)
    sql = "INSERT INTO orders (host, at, request, taken) VALUES (?, ?, ?, 0) RETURNING id"
    return [tx.query(sql, host_id, tx.now, _encode_message(request))[0][0] for host_id in host_ids]


def receive_commands(tx: Transaction, host_id: str) -> list[tuple[int, Any]]:
    """Mark the unread commands for `host_id` as read, and return (id, request) for each, oldest first."""
    results = tx.query("UPDATE orders SET taken = 1 WHERE host = ? AND taken = 0 RETURNING id, request", host_id)
    return [(id, _decode_message(request)) for id, request in sorted(results)]


def save_response(tx: Transaction, command_id: int, response: Reply | Failure) -> None:
    """Store a host's `response` to the command `command_id`."""
    tx.queue_statement("UPDATE orders SET answer = ? WHERE id = ?", _encode_message(response), command_id)
    tx.notices.add(RESPONSE_NOTICE)


def read_responses(db: Database, ids: list[int]) -> list[Reply | Failure] | None:
    """Return the responses to the commands `ids`, or None while a live host has not responded."""
    sql = "SELECT answer, lease > ? FROM orders LEFT JOIN hosts ON hosts.id = orders.host WHERE orders.id = ?"
    results = [row for id in ids for row in db.query(sql, db.get_time(), id)]
    if any(is_host_live and text is None for text, is_host_live in results):
        return None
    return [_decode_message(text) for text, _ in results if text is not None]


def delete_commands(tx: Transaction, ids: list[int]) -> None:
    """Delete the commands `ids` and their responses."""
    for id in ids:
        tx.queue_statement("DELETE FROM orders WHERE id = ?", id)


def _encode_message(message: tuple[Any, ...]) -> str:
    """Return `message` as JSON with its class name, since hosts may run versions with different message ids."""
    return orjson.dumps([type(message).__name__, *message], default=tuple).decode()


def _decode_message(text: str) -> Any:
    name, *fields = orjson.loads(text)
    return getattr(protocol, name)(*fields)
