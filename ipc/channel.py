"""A non-blocking socket on an `EventLoop` that sends and receives frames."""

import os
import select
from collections.abc import Callable

from ipc.event_loop import EventLoop
from ipc.frames import FrameError, FrameParser
from ipc.reading import read_available


class Channel:
    """Owns the descriptor `fd`. It never blocks, even if the peer stops reading or sends half a frame."""

    def __init__(
        self,
        loop: EventLoop,
        fd: int,
        on_frame: Callable[[int, int, bytes], None],
        on_close: Callable[[FrameError | None], None],
    ) -> None:
        """Call `on_frame` with each frame's type id, request number and body.

        `on_close` is called when the peer closes the socket, or with a `FrameError` when it sends invalid data.
        """
        self._loop = loop
        self._fd = fd
        self._on_frame = on_frame
        self._on_close = on_close
        self._parser = FrameParser()
        self.send_buffer = bytearray()
        self.is_open = True
        os.set_blocking(fd, False)
        loop.watch_fd(fd, self.read_frames)

    def send_frame(self, frame: bytes) -> None:
        """Write `frame`, and buffer what the socket does not accept. Do nothing if the channel is closed."""
        if not self.is_open:
            return
        if self.send_buffer:
            self.send_buffer += frame
        elif (sent_size := self._write_available(frame)) < len(frame):
            self.send_buffer += memoryview(frame)[sent_size:]
            self._loop.watch_fd(self._fd, self._read_and_write, select.EPOLLIN | select.EPOLLOUT)

    def read_frames(self) -> bool:
        """Read once and dispatch the complete frames. Return whether more data may be available."""
        if not self.is_open or (data := read_available(self._fd)) is None:
            return False
        error = None
        if data:
            try:
                for frame in self._parser.feed_data(data):
                    self._on_frame(*frame)
                return True
            except FrameError as frame_error:
                error = frame_error
        self.close()
        self._on_close(error)
        return False

    def close(self) -> None:
        """Close the descriptor and discard unsent data, without calling `on_close`."""
        if self.is_open:
            self.is_open = False
            self._loop.close_fd(self._fd)

    def _write_available(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except ConnectionError:
            return len(data)  # `read_frames` reports the disconnection, after the peer's last frames.

    def _read_and_write(self) -> None:
        del self.send_buffer[: self._write_available(self.send_buffer)]
        if not self.send_buffer:
            self._loop.watch_fd(self._fd, self.read_frames)
        self.read_frames()
