"""Running the code of a drain ahead of time, so that a stop does not pay for its first execution in every child."""

import _socket

from pool.child import cleanup
from pool.child.connection import ParentConnection
from pool.child.execution import RunExecution
from pool.child.run import Run
from pool.child.session import wait_for_session
from pool.core.protocol import Drain, Exiting, Reply, Start, encode_message
from pool.core.roles import Kind
from pool.errors import Drained

_START_FRAME = encode_message(
    Start("name", Kind.STREAM, "name", None, 1, "", None, "0", None, False, None, None, None, None)
)
_DRAIN_FRAME = encode_message(Drain("name", "SIGTERM", None, False))
_COMMIT_REPLY_FRAME = encode_message(Reply(True), 1)


def prepare_for_stop() -> None:
    """Do ahead of time, in a child, what would otherwise delay its stop."""
    rehearse_drain()
    cleanup.freeze_objects()


def rehearse_drain() -> None:
    """Drain a dummy stream with the code of a real drain, over a socket pair that stands in for the parent.

    In the fork server, this lets the interpreter specialize that code once for all children. In a child, it triggers
    the copy-on-write faults of the pages that the code touches before a stop has to wait for them.
    """
    child_socket, parent_socket = _socket.socketpair()
    child_socket.setblocking(False)

    def run_stream(run: Run) -> None:
        parent_socket.send(_DRAIN_FRAME)
        try:
            run.sleep(1)
        except Drained:
            parent_socket.send(_COMMIT_REPLY_FRAME)
            run.checkpoint({"name": [run.name]})

    connection = ParentConnection(child_socket.fileno())
    parent_socket.send(_START_FRAME)
    session = wait_for_session(connection)
    assert session is not None
    execution = RunExecution(session, lambda task: run_stream, lambda: True, lambda: None)
    execution.execute_run()
    cleanup.flush_output()
    execution.send_run_ended(Exiting(cleanup.has_never_had_subprocesses()))
    child_socket.close()
    parent_socket.close()
