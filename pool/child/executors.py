"""The threads of `concurrent.futures` executors, for which the standard library has no public interface."""

import os
import sys
import threading
import traceback
from typing import Any


def is_executor_thread(thread: threading.Thread) -> bool:
    """Whether `thread` is a worker of a `ThreadPoolExecutor`, or the manager of a `ProcessPoolExecutor`."""
    worker_function = getattr(sys.modules.get("concurrent.futures.thread"), "_worker", False)
    manager_class = getattr(sys.modules.get("concurrent.futures.process"), "_ExecutorManagerThread", ())
    return getattr(thread, "_target", None) is worker_function or isinstance(thread, manager_class)


def is_idle_executor_thread(thread: threading.Thread) -> bool:
    """Whether `thread` belongs to an executor and has no call in progress, so that joining it will not block."""
    if not is_executor_thread(thread):
        return False
    if (pending_work_items := getattr(thread, "pending_work_items", None)) is not None:
        return not pending_work_items
    if (top_frame := sys._current_frames().get(thread.ident or 0)) is None:  # a greenlet, or a thread that has ended
        return False
    worker_module = vars(sys.modules["concurrent.futures.thread"])
    for frame, _ in traceback.walk_stack(top_frame):
        if frame.f_globals is worker_module and frame.f_code.co_name == "_worker":
            work_item = frame.f_locals.get("work_item")
            return work_item is None or work_item.future.done()
    return True


def is_asyncio_shutdown_thread(thread: threading.Thread) -> bool:
    """Whether `thread` is joining an event loop's default executor. The loop hangs if that raises `Drained`."""
    return thread.name.endswith("(_do_shutdown)")


def terminate_worker_processes() -> None:
    """Send SIGTERM to this process's `multiprocessing` children, which that module's exit handler would join."""
    for thread in filter(is_executor_thread, threading.enumerate()):
        if call_queue := getattr(thread, "call_queue", None):
            call_queue.cancel_join_thread()  # Its feeder may be blocked on a pipe that no worker will read.
            thread.terminate_broken = lambda _: None  # type: ignore[attr-defined]  # It fails on cancelled futures.
    multiprocessing: Any = sys.modules.get("multiprocessing.process")
    for process in multiprocessing.active_children() if multiprocessing else ():
        if process._parent_pid == os.getpid():  # The others belong to the fork server.
            process.terminate()
