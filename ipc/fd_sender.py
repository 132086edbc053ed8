"""Passes descriptors to another process without blocking."""

import os
import select
import socket
from collections import deque

from ipc.event_loop import EventLoop


class FdSender:
    """Sends packets, each either descriptors or bytes, in order over a SOCK_SEQPACKET socket."""

    def __init__(self, loop: EventLoop, sock: socket.socket) -> None:
        self._loop = loop
        self._socket = sock
        self._queue: deque[list[int] | bytes] = deque()
        sock.setblocking(False)
        loop.watch_fd(sock.fileno(), self._flush_queue, select.EPOLLOUT | select.EPOLLET)

    def send_packet(self, packet: list[int] | bytes) -> None:
        """Queue `packet`. Its descriptors are closed in this process once they are sent or cannot be delivered."""
        self._queue.append(packet)
        self._flush_queue()

    def close(self) -> None:
        """Close the socket and the descriptors of every unsent packet."""
        while self._queue:
            self._discard_first_packet()
        if self._socket.fileno() >= 0:
            self._loop.close_fd(self._socket.detach())

    def _flush_queue(self) -> None:
        while self._queue:
            packet = self._queue[0]
            try:
                if isinstance(packet, bytes):
                    self._socket.send(packet)
                else:
                    socket.send_fds(self._socket, [b"\0"], packet)
            except BlockingIOError:
                return
            except OSError:
                pass  # The descriptors are closed below, so the holders of their other ends read EOF.
            self._discard_first_packet()

    def _discard_first_packet(self) -> None:
        packet = self._queue.popleft()
        if isinstance(packet, list):
            for fd in packet:
                os.close(fd)
