"""Delivers messages and tracks turns. A message enters its target's history in order, and never inside a turn."""

import zlib

import orjson

from pool.core.protocol import Message, Receive
from pool.core.roles import Kind
from pool.errors import Conflict
from pool.store import queries
from pool.store.run_row import NO_TURN, TURN_OPEN, RunRow
from pool.store.transaction import Transaction


def canonicalize_json(value: str) -> bytes:
    """Return the JSON text `value` with sorted keys. Comparing decoded values instead would equate 0 and false."""
    return orjson.dumps(orjson.loads(value), option=orjson.OPT_SORT_KEYS)


def send_message(tx: Transaction, message: Message) -> str:
    """Store `message`, and return the status of its target."""
    # Until an app has run, any name may be a stream's.
    if not tx.catalog and tx.get_run(message.target) is None:
        tx.add_run(RunRow(message.target, Kind.STREAM, message.target))
    row = tx.require_run(message.target)
    if message.id is not None:
        digest = zlib.crc32(canonicalize_json(message.value))
        if stored_digests := tx.query("SELECT digest FROM message_ids WHERE name = ? AND id = ?", row.name, message.id):
            if stored_digests != [(digest,)]:
                raise Conflict(f"the id {message.id!r} was used for another message; choose a new one", row.name)
            return row.status
        tx.queue_statement("INSERT INTO message_ids VALUES (?, ?, ?, ?)", row.name, message.id, digest, tx.now)
    if row.turn == NO_TURN:
        _deliver_message(tx, row, message.value)
    else:
        row.deferred += 1
        tx.queue_statement("INSERT INTO inbox VALUES (?, ?, ?)", row.name, row.deferred, message.value)
    return row.status


def receive_messages(tx: Transaction, request: Receive) -> tuple[list[str], int | None] | None:
    """Open a turn, and return a page of its messages with the next page's `after`, which is None on the last page.

    Return None if there are no messages. Nothing is delivered while a turn is open, so a repeated request returns the
    same messages.
    """
    row = tx.get_run(request.name)
    if row is None or row.epoch != request.epoch or row.last_message_seq <= row.consumed_seq:
        return None
    row.turn = row.turn or TURN_OPEN
    sql = "SELECT seq, entry FROM history WHERE name = ? AND source = 'message' AND seq <= ? AND seq > ? ORDER BY seq"
    page = queries.read_entry_page(
        tx.flush_statements(), sql, row.name, row.last_message_seq, max(request.after, row.consumed_seq)
    )
    return [entry for _, entry in page], page[-1][0] if page and page[-1][0] < row.last_message_seq else None


def end_turn(tx: Transaction, row: RunRow) -> None:
    """Mark the messages of the open turn of `row` as consumed, and close the turn."""
    row.consumed_seq = row.entries
    flush_deferred(tx, row)


def flush_deferred(tx: Transaction, row: RunRow) -> None:
    """Close the turn of `row`, and deliver the messages that were deferred during it."""
    row.turn = NO_TURN
    if row.deferred:
        for _, entry in sorted(tx.query("DELETE FROM inbox WHERE name = ? RETURNING position, entry", row.name)):
            _deliver_message(tx, row, entry)
        row.deferred = 0


def _deliver_message(tx: Transaction, row: RunRow, entry: str) -> None:
    tx.append_entry(row, "message", entry)
    row.last_message_seq = row.entries
    tx.notices.add(row.name)
