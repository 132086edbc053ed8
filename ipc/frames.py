"""The wire format: a fixed header, then an opaque body."""

import struct

# The first byte is never valid in UTF-8, so text written to the wrong descriptor is detected immediately.
MAGIC = 0xF7
HEADER = struct.Struct("<BBII")  # magic, type id, request number, body length
MAX_BODY_BYTES = 512 * 1024 * 1024
READ_SIZE = 65536  # under malloc's mmap threshold, so a read needs no mmap call

Frame = tuple[int, int, bytes]  # type id, request number, body


class FrameError(Exception):
    """The peer sent an invalid frame. The rest of the stream cannot be parsed."""


def pack_frame(type_id: int, request_number: int, body: bytes) -> bytes:
    """Return `body` preceded by a header with `type_id` and `request_number`."""
    return HEADER.pack(MAGIC, type_id, request_number, len(body)) + body


class FrameParser:
    """Parses frames from bytes that arrive in arbitrary chunks. It does no I/O, so a partial frame never blocks."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed_data(self, data: bytes) -> list[Frame]:
        """Buffer `data`, and return the frames that it completes. Raise `FrameError` for an invalid header."""
        buffer = self._buffer
        buffer += data
        frames = []
        while buffer:
            if buffer[0] != MAGIC:
                raise FrameError(f"a frame that begins with byte {buffer[0]:#04x} instead of {MAGIC:#04x}")
            if len(buffer) < HEADER.size:
                break
            _, type_id, request_number, length = HEADER.unpack_from(buffer)
            if length > MAX_BODY_BYTES:
                raise FrameError(f"a frame of {length} bytes, over the limit of {MAX_BODY_BYTES}")
            end = HEADER.size + length
            if len(buffer) < end:
                break
            frames.append((type_id, request_number, bytes(memoryview(buffer)[HEADER.size : end])))
            del buffer[:end]
        return frames
