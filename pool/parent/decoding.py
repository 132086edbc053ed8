"""Checked decoding of what children and clients send, so that nothing malformed reaches the writer."""

from functools import cache
from typing import Any

import msgspec

from ipc.frames import FrameError
from pool.core.protocol import MESSAGE_IDS, MESSAGE_TYPES, Commit, Exiting, RunEnded


@cache
def _get_decoder(message_id: int) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(MESSAGE_TYPES[message_id])


def build_stop_decoders() -> None:
    """Build the decoders that a stop needs. Building them during it adds about 5% to a small pool's stop."""
    for message_type in (Commit, RunEnded, Exiting):
        _get_decoder(MESSAGE_IDS[message_type])


def decode_checked_message(message_id: int, body: bytes) -> Any:
    """Return the message with `message_id` and `body`, or raise `FrameError` if it does not match its type."""
    try:
        return _get_decoder(message_id).decode(body)
    except (KeyError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise FrameError(f"a malformed message with id {message_id} ({error})") from None
