"""The optional pipe of an executable: lines of JSON in both directions, as docs/pipe-protocol.md describes."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pool.child.session import Session
from pool.core import codec
from pool.core.statuses import PARENT_LOST_REASON
from pool.errors import Drained, DrainpoolError, UsageError

_MAX_LINE_BYTES = 2 * codec.MAX_COMMIT_BYTES
_FIELDS_BY_TYPE = {"checkpoint": ("state", "append"), "progress": ("value",), "done": ("result",)}


class PipeRelay:
    """Applies an executable's requests to `session` on a thread. `fail_run` takes the reason for a fatal error."""

    def __init__(self, session: Session, fail_run: Callable[[str], None]) -> None:
        self._session = session
        self._fail_run = fail_run
        self._socket, self._executable_socket = socket.socketpair()
        self._send_lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self.executable_fd = self._executable_socket.fileno()
        self.result: str | None = None  # the JSON text from a `done` request
        self.has_missed_drain = False  # The executable had closed its pipe, so only a signal can reach it.

    def start_thread(self) -> None:
        """Send the `start` line and begin to serve requests. Call it once the executable has `executable_fd`."""
        self._executable_socket.close()
        self._send_lock.acquire()  # released after the `start` line, so that a `drain` line cannot precede it
        self._thread.start()

    def send_drain(self) -> None:
        """Send the `drain` line, on a thread so that a full pipe cannot delay `cancel_after`."""
        drain_state = self._session.drain_state
        time_left = drain_state.get_time_left()
        reason = drain_state.get_drain_reason() or PARENT_LOST_REASON

        def send_line() -> None:
            self.has_missed_drain = not self._send_message({"type": "drain", "reason": reason, "time_left": time_left})
            self._session.connection.wake_waiters()

        threading.Thread(target=send_line, daemon=True).start()

    def join_thread(self) -> None:
        """Serve what the executable wrote before it exited, even if one of its subprocesses still holds the pipe."""
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _serve_requests(self) -> None:
        session = self._session
        with suppress(OSError):
            self._socket.sendall(_encode_line({"type": "start", "name": session.start.name, "state": session.state}))
        self._send_lock.release()
        with suppress(ConnectionError), self._socket.makefile("rb") as file:
            for line_number, line in enumerate(iter(partial(file.readline, _MAX_LINE_BYTES), b""), 1):
                if len(line) == _MAX_LINE_BYTES:
                    self._fail_run(f"it wrote a line of over {_MAX_LINE_BYTES >> 20} MiB to its pipe")
                    self._socket.shutdown(socket.SHUT_RDWR)  # Otherwise it would block on the rest of the line.
                    return
                if line.strip():
                    self._handle_line(line_number, line)

    def _handle_line(self, line_number: int, line: bytes) -> None:
        try:
            self._apply_request(line_number, _validate_request(codec.parse_json(line, "the line")))
        except (DrainpoolError, Drained) as error:
            message = "the run has another owner now" if isinstance(error, Drained) else str(error)
            with suppress(OSError):  # It goes to the log too, since the executable may not read its pipe.
                os.write(2, codec.sanitize_text(f"line {line_number} on its pipe was refused: {message}\n").encode())
            self._send_message({"type": "error", "line": line_number, "message": codec.sanitize_text(message)})

    def _apply_request(self, line_number: int, request: dict[str, Any]) -> None:
        session, drain_state = self._session, self._session.drain_state
        if request["type"] == "progress":
            session.send_progress(request["value"])
        elif request["type"] == "done":
            self.result = codec.encode_value(request.get("result"), "result")
        else:
            sibling = session.create_sibling()  # so that a refused line leaves no pending entries
            sibling.raises_at_checkpoint = False
            for entry in request.get("append", []):
                sibling.append_entry(entry)
            session.connection.run_blocking(sibling.commit_checkpoint(request["state"]))
            can_drain = not session.role.is_service or drain_state.is_service_stopping  # A server outlasts the streams.
            drain_reason = drain_state.get_drain_reason() if can_drain else None
            self._send_message({"type": "committed", "line": line_number, "drain": drain_reason})

    def _send_message(self, message: dict[str, Any]) -> bool:
        """Send `message`, and return False if the pipe is closed."""
        with self._send_lock, suppress(OSError):
            self._socket.sendall(_encode_line(message))
            return True
        return False


def _validate_request(request: object) -> dict[str, Any]:
    """Return `request`, or raise `UsageError`. Ignoring an unknown field would lose a misspelled `append`."""
    request_type = request.get("type") if isinstance(request, dict) else None
    if not isinstance(request, dict) or not isinstance(request_type, str) or request_type not in _FIELDS_BY_TYPE:
        raise UsageError('expected an object whose "type" is "checkpoint", "progress" or "done"')
    fields = _FIELDS_BY_TYPE[request_type]
    for field in request.keys() - {"type", *fields}:
        raise UsageError(f"{request_type} has no field {field!r:.80}; it takes {' and '.join(fields)}")
    if request_type != "done" and fields[0] not in request:
        raise UsageError(f"{request_type} needs the field {fields[0]!r}")
    if not isinstance(request.get("append", []), list):
        raise UsageError("append must be a list of entries")
    return request


def _encode_line(message: dict[str, Any]) -> bytes:
    return codec.render_json(message) + b"\n"
