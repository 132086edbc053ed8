"""Makes a run named SIGNAL.N send itself SIGNAL just before its Nth save, counted across all its processes."""

import os
import signal
import threading

from markers import write_marker

from pool.child.session import Session

_save_count_lock = threading.Lock()


def count_save(name):
    """Count one save of the run `name`, and send the signal in `name` if this is the save that `name` selects."""
    with _save_count_lock:
        write_marker(f"saves.{name}")
        save_count = os.path.getsize(os.path.join(os.environ["MARKER_DIRECTORY"], f"saves.{name}"))
    signal_name, _, save_number = name.partition(".")
    if save_number == str(save_count):
        write_marker(f"signalled.{name}")
        os.kill(os.getpid(), signal.Signals[signal_name])


def install_commit_hook():
    """Call `count_save` before every commit of a session."""
    original_commit = Session.commit_fields

    def count_and_commit(session, **fields):
        count_save(session.start.name)
        return original_commit(session, **fields)

    Session.commit_fields = count_and_commit
