"""The parent process itself: its limits, its signal handlers and its exit."""

import gc
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import NoReturn

from ipc.event_loop import EventLoop
from pool.core.statuses import UNTIL_DONE_REASON
from pool.parent.decoding import build_stop_decoders
from pool.parent.logging.logger import PoolLogger
from pool.parent.options import PoolOptions
from pool.parent.supervisor import Supervisor

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}


def create_supervisor(options: PoolOptions) -> Supervisor:
    """Set this process up as a pool's parent under `options`, and return its supervisor, which has not started."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # Each child takes three descriptors.
    for fd in range(3):  # If one is closed, an internal descriptor would get its number, and the log with it.
        if not os.path.lexists(f"/proc/self/fd/{fd}"):
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.setswitchinterval(0.001)  # The event loop shares the GIL with the writer and the logger.

    loop = EventLoop()
    supervisor = Supervisor(loop, PoolLogger(options.log_format), options._replace(open_files=soft_limit))
    loop.add_signal_handler(signal.SIGTERM, partial(supervisor.handle_stop_signal, "SIGTERM"))
    loop.add_signal_handler(signal.SIGINT, partial(supervisor.handle_stop_signal, "SIGINT"))
    loop.add_signal_handler(signal.SIGHUP, supervisor.handle_reload_signal)
    loop.add_signal_handler(signal.SIGQUIT, partial(supervisor.kill_pool, "SIGQUIT"))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # They were blocked while this process was starting.
    return supervisor


def run_until_exit(supervisor: Supervisor) -> NoReturn:
    """Run the event loop until `supervisor` has stopped, flush the log, and exit without the interpreter's teardown."""
    loop = supervisor.loop
    build_stop_decoders()
    gc.freeze()
    loop.run_until_stopped()
    for observer in supervisor.observers:
        observer.on_exit()
    is_work_done = supervisor.state.stop_reason == UNTIL_DONE_REASON  # Only the log's reader waits for that exit.
    supervisor.logger.flush(lambda: is_work_done and not loop.received_signals & _STOP_SIGNALS)
    with suppress(ChildProcessError):
        supervisor.reaper.reap_children()
    os._exit(supervisor.shutdown.exit_code)
