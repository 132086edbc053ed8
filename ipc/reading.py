"""Reads from a pipe or a socket. It is apart from `sockets`, so that a child does not import the `socket` module."""

import os

from ipc.frames import READ_SIZE, Frame, FrameParser


def read_available(fd: int) -> bytes | None:
    """Read once from `fd`. Return empty bytes if the peer has disconnected, and None if the read would block."""
    try:
        return os.read(fd, READ_SIZE)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


def read_single_frame(fd: int) -> Frame | None:
    """Block until the peer's only frame arrives on `fd`. Return None if the peer disconnects first."""
    parser = FrameParser()
    while data := read_available(fd):
        for frame in parser.feed_data(data):
            return frame
    return None
