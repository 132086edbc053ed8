"""Waiting for a condition, a blocking call or a process, with a timeout."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress

import psutil

from pool import NotFound

WAIT_TIMEOUT = 40  # seconds; only a failing test waits this long


def wait_until(condition, description=None, timeout=WAIT_TIMEOUT):
    """Poll `condition` and return its first true value. `NotFound` (no store or run yet) counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(NotFound):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"timed out after {timeout}s waiting for {description or condition}"
        time.sleep(0.01)


def run_in_background(function, *arguments, **keywords):
    """Call `function` on a daemon thread and return a future. An executor's thread would block pytest's exit."""
    future = Future()

    def call_function():
        try:
            future.set_result(function(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call_function, daemon=True).start()
    return future


def is_process_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
