"""Wakes other machines with LISTEN and NOTIFY.

A notice carries no state: a listener reads the store after receiving one, or after reconnecting.
"""

import itertools
import os
import select
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import orjson
import psycopg

from pool.store.address import StoreAddress
from pool.store.postgres.pipeline import PostgresError, connect

NOTIFY_SQL = "SELECT pg_notify('drainpool', ?)"
_CHUNK_LENGTH = 1900  # characters of up to 4 bytes, in a payload of under 8,000
_RECONNECT_INTERVAL = 0.1
_serials = itertools.count()


class Notifications(NamedTuple):
    """The contents of the notifications that arrived together."""

    notices: set[str]
    progress: list[tuple[str, str]]  # a run's name, and the value


def pack_notices(notices: Iterable[str]) -> Iterator[tuple[str]]:
    """Return the parameters of each `NOTIFY_SQL` that is needed for `notices`."""
    return _split_payload([names, []]) if (names := list(notices)) else iter(())


def pack_progress(name: str, value: str) -> Iterator[tuple[str]]:
    """Return the parameters of each `NOTIFY_SQL` that is needed for the progress `value` of the run `name`."""
    return _split_payload([[], [[name, value]]])


def _split_payload(content: object) -> Iterator[tuple[str]]:
    """Yield `content` as JSON in chunks. The prefix is "+" if more follow and "." on the last, then a serial number.

    A transaction's notifications arrive together and in order. PostgreSQL would merge equal ones without the serial.
    """
    text = orjson.dumps(content).decode()
    for start in range(0, len(text), _CHUNK_LENGTH):
        has_more = start + _CHUNK_LENGTH < len(text)
        yield (f"{'+' if has_more else '.'}{next(_serials)} {text[start : start + _CHUNK_LENGTH]}",)


class NotificationListener:
    """Calls `on_notifications` on its own thread with what arrives, and with None each time that it has connected.

    It ignores notifications from the server process whose pid `get_own_pid` returns.
    """

    def __init__(
        self,
        address: StoreAddress,
        on_notifications: Callable[[Notifications | None], None],
        get_own_pid: Callable[[], int | None] = lambda: None,
    ) -> None:
        self._address = address
        self._on_notifications = on_notifications
        self._get_own_pid = get_own_pid
        self._closing = threading.Event()
        self._wakeup_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        weakref.finalize(self, os.close, self._wakeup_fd).atexit = False
        threading.Thread(target=self._listen_until_closed, name="listener", daemon=True).start()

    def close(self) -> None:
        """Make the thread exit, without waiting for it."""
        self._closing.set()
        os.eventfd_write(self._wakeup_fd, 1)

    def _listen_until_closed(self) -> None:
        while True:
            with suppress(PostgresError, psycopg.Error), closing(connect(self._address)) as connection:
                self._listen(connection)
            if self._closing.wait(_RECONNECT_INTERVAL):
                return

    def _listen(self, connection: psycopg.Connection) -> None:
        connection.execute("LISTEN drainpool")
        self._on_notifications(None)
        pq, chunks = connection.pgconn, []
        poll = select.poll()
        for fd in (pq.socket, self._wakeup_fd):
            poll.register(fd, select.POLLIN)
        while not self._closing.is_set():
            received = Notifications(set(), [])
            while notification := pq.notifies():
                if notification.be_pid == self._get_own_pid():
                    continue
                chunks.append(notification.extra.partition(b" ")[2])
                if not notification.extra.startswith(b"+"):
                    with suppress(ValueError, TypeError):  # any session can send any payload on the channel
                        notices, progress = orjson.loads(b"".join(chunks))
                        received.notices.update(map(str, notices))
                        received.progress.extend((name, value) for name, value in progress)
                    chunks.clear()
            if any(received):
                self._on_notifications(received)
            if self._wakeup_fd in dict(poll.poll()):
                with suppress(BlockingIOError):
                    os.eventfd_read(self._wakeup_fd)  # a forked copy of this object writes to the same eventfd
            pq.consume_input()
