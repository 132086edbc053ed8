"""Passing descriptors to a process that is slow to read them."""

import os
import socket

from ipc.event_loop import EventLoop
from ipc.fd_sender import FdSender


def test_each_packet_arrives_once_when_the_socket_fills():
    loop = EventLoop()
    sender, receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    fd_sender = FdSender(loop, sender)
    for index in range(100):
        fd_sender.send_packet([os.eventfd(index + 1)])
    fd_sender.send_packet(b"end")
    values = []

    def receive_packet():
        data, fds, _, _ = socket.recv_fds(receiver, 16, 1)
        loop.is_running = data != b"end"
        for fd in fds:
            values.append(os.eventfd_read(fd))
            os.close(fd)

    with receiver:
        loop.watch_fd(receiver.fileno(), receive_packet)
        loop.run_until_stopped()
        fd_sender.close()
    assert values == list(range(1, 101))
