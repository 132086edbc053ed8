"""Ends a cancelled run's process from a helper thread, when a node does not release the main thread."""

import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from pool.child import cleanup, executors
from pool.child.runners.base import call_and_commit_outcome
from pool.child.session import Session
from pool.core.protocol import Exiting, RunEnded
from pool.errors import DrainpoolError


def exit_as_cancelled(session: Session, flush_writes: Callable[[], None]) -> NoReturn:
    """Call `flush_writes`, then take the steps with which `pool.child.main` ends a cancelled run, except its joins."""

    def raise_drained() -> None:
        flush_writes()
        session.drain_state.raise_if_drained()

    try:
        try:
            call_and_commit_outcome(session, raise_drained)
        except DrainpoolError as error:  # The store has failed, and the parent has reported it.
            print(error, file=sys.stderr)
        executors.terminate_worker_processes()
        cleanup.run_exit_cleanup()
        reason = session.drain_state.get_drain_reason()
        session.connection.send_message(RunEnded(session.start.name, reason, True), Exiting(False))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
