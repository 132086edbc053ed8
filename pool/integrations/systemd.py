"""systemd's notify protocol: readiness, reloads, the watchdog, and timeout extensions for a stop within its budgets."""

import socket
import time
from collections import deque

from ipc.event_loop import Timer
from pool.core.codec import escape_unprintable
from pool.core.reports import StopReport
from pool.core.roles import ROLES
from pool.integrations.readiness import READY_STATES, SERVER_DOWN, get_readiness
from pool.integrations.shutdown_summary import format_drain_progress, format_stop_summary
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.observer import Observer, PoolHandle, PoolSnapshot
from pool.parent.state import Phase

_REFRESH_INTERVAL = 0.5
_TIMEOUT_MARGIN = 5.0  # added to a budget, for a kill to take effect, the last write and the exit
_RETRY_INTERVAL = 0.05
_MAX_VALUE_LENGTH = 900  # characters; systemd drops a message of over 4,096 bytes
_MAX_UNSENT_MESSAGES = 256

Fields = dict[str, object]


class NotifySocket:
    """Sends messages to systemd's socket at `address` without blocking the event loop of `pool`."""

    def __init__(self, pool: PoolHandle, address: str) -> None:
        self._pool = pool
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._unsent_messages: deque[bytes] = deque(maxlen=_MAX_UNSENT_MESSAGES)
        self._retry_timer = Timer()
        self._has_warned = False

    def send_fields(self, fields: Fields, *, is_periodic: bool = False) -> None:
        """Send `fields` as one message. While the socket is full it is queued, or dropped if `is_periodic`."""
        message = "\n".join(
            f"{key}={escape_unprintable(str(value))[:_MAX_VALUE_LENGTH]}" for key, value in fields.items()
        )
        if not (is_periodic and self._unsent_messages):
            self._unsent_messages.append(message.encode())
        self._flush_messages()

    def _flush_messages(self) -> None:
        self._retry_timer.cancel()
        while self._unsent_messages:
            try:
                self._socket.sendto(self._unsent_messages[0], self._address)
            except BlockingIOError:
                self._retry_timer = self._pool.loop.call_later(_RETRY_INTERVAL, self._flush_messages)
                return
            except OSError as error:
                if not self._has_warned:
                    self._has_warned = True
                    cause = f"cannot notify systemd at {self._address!r}: {error.strerror or error}"
                    self._pool.logger.warning(
                        POOL_LOG_NAME, f"{cause}; unset NOTIFY_SOCKET if this is not a systemd service"
                    )
            self._unsent_messages.popleft()


class SystemdIntegration(Observer):
    """Reports the state of `pool` to the notify socket at `address`."""

    def __init__(self, pool: PoolHandle, address: str) -> None:
        self._pool = pool
        self._socket = NotifySocket(pool, address)
        self._refresh_timer = Timer()
        self._has_sent_ready = self._has_sent_reloading = self._has_sent_stopping = False
        self._report: StopReport | None = None

    def ping_watchdog(self, timeout: float) -> None:
        """Ping now and then twice per `timeout`. The pings run on the event loop, so they stop if it hangs."""
        self._socket.send_fields({"WATCHDOG": 1}, is_periodic=True)
        self._pool.loop.call_later(timeout / 2, lambda: self.ping_watchdog(timeout))

    def on_state_change(self) -> None:
        snapshot = self._pool.take_snapshot()
        readiness = get_readiness(self._pool, snapshot)
        fields: Fields = {}
        if snapshot.stop_reason:
            if not self._has_sent_stopping:
                self._has_sent_stopping, fields = True, {"STOPPING": 1}
        elif not self._has_sent_ready:
            # A pool that was drained during start-up, or has a paused server, is not ready but has finished starting.
            is_drained = snapshot.drain_reason and snapshot.phase is Phase.RUNNING
            if readiness in READY_STATES or readiness == SERVER_DOWN or is_drained:
                self._has_sent_ready, fields = True, {"READY": 1}
        elif snapshot.is_reloading != self._has_sent_reloading:
            self._has_sent_reloading = snapshot.is_reloading
            fields = _build_reloading_fields() if snapshot.is_reloading else {"READY": 1}
        self._schedule_refresh(snapshot, readiness)
        self._socket.send_fields(fields | self._build_progress_fields(snapshot, readiness))

    def on_reload_deferred(self) -> None:
        """Send RELOADING and READY, which Type=notify-reload awaits after each SIGHUP. The reload follows takeover."""
        if self._has_sent_ready and not self._has_sent_stopping:
            self._socket.send_fields(_build_reloading_fields())
            self._socket.send_fields({"READY": 1})

    def on_run_released(self, kind: str, status: str) -> None:
        if ROLES[kind].is_dependency and not self._pool.take_snapshot().rejection_reason:
            self._refresh_status()

    def on_stop_finished(self, report: StopReport) -> None:
        self._report = report

    def on_exit(self) -> None:
        self._socket.send_fields({"STATUS": format_stop_summary(self._pool.take_snapshot(), self._report)[0]})

    def _refresh_status(self) -> None:
        snapshot = self._pool.take_snapshot()
        readiness = get_readiness(self._pool, snapshot)
        self._schedule_refresh(snapshot, readiness)
        self._socket.send_fields(self._build_progress_fields(snapshot, readiness), is_periodic=True)

    def _schedule_refresh(self, snapshot: PoolSnapshot, readiness: str) -> None:
        """Keep refreshing the status for as long as it can change without an event."""
        self._refresh_timer.cancel()
        is_draining = snapshot.stop_reason or (snapshot.drain_reason and self._pool.list_runs())
        if is_draining or snapshot.is_reloading or readiness == SERVER_DOWN:
            self._refresh_timer = self._pool.loop.call_later(_REFRESH_INTERVAL, self._refresh_status)

    def _build_progress_fields(self, snapshot: PoolSnapshot, readiness: str) -> Fields:
        fields: Fields = {"STATUS": self._format_status(snapshot, readiness)}
        if snapshot.stop_reason or snapshot.is_reloading:
            # A child without a budget does not extend the timeout, which is then its only limit.
            waits = (wait for waits in self._pool.list_pending_waits() for wait in waits)
            remaining_seconds = max(
                (wait["budget"] - wait["waited"] for wait in waits if wait["budget"] is not None), default=0
            )
            if remaining_seconds > 0:
                fields["EXTEND_TIMEOUT_USEC"] = int((remaining_seconds + _TIMEOUT_MARGIN) * 1e6)
        return fields

    def _format_status(self, snapshot: PoolSnapshot, readiness: str) -> str:
        pool = self._pool
        if snapshot.rejection_reason:
            return format_drain_progress(pool, snapshot)
        if snapshot.is_reloading:
            return "reloading"
        if snapshot.phase is Phase.STANDBY:
            return f"standby: loaded, and waiting for {pool.address} to be free"
        if readiness == SERVER_DOWN:
            return f"{SERVER_DOWN}: {', '.join(pool.list_down_servers())}; see `drainpool status`"
        return f"{readiness}: {pool.options.target} on {pool.address}"


def _build_reloading_fields() -> Fields:
    return {"RELOADING": 1, "MONOTONIC_USEC": time.monotonic_ns() // 1000}
