"""OpenTelemetry and Sentry restart their threads after a fork, so those are not fork hazards."""

import threading
from contextlib import suppress
from typing import Any

_FLUSH_TIMEOUT = 2.0
_SENTRY_MODULES = ("monitor", "sessions", "_batcher", "_span_batcher", "_log_batcher", "_metrics_batcher")


def flush_exporters() -> set[threading.Thread]:
    """Export what the import has recorded, and return the threads that children do not need.

    Children then cannot export it again, and a connection that the export opens is found as a hazard.
    """
    fork_safe_threads = set()
    for thread in sorted(threading.enumerate(), key=lambda thread: _get_module_name(thread) == "sentry_sdk.worker"):
        with suppress(Exception):  # With a version that has other internals, the thread remains a hazard.
            if _flush_exporter(thread):
                fork_safe_threads.add(thread)
    return fork_safe_threads


def _get_module_name(thread: threading.Thread) -> str:
    return getattr(getattr(thread, "_target", None), "__module__", None) or ""


def _flush_exporter(thread: threading.Thread) -> bool:
    module_name = _get_module_name(thread)
    owner: Any = getattr(getattr(thread, "_target", None), "__self__", None)
    if module_name.startswith("opentelemetry.sdk.") and hasattr(owner, "_at_fork_reinit"):
        if hasattr(owner, "_ticker"):  # A metric reader would go on exporting here, on a connection children inherit.
            owner._shutdown_event.set()
            thread.join()
            owner._shutdown_event.clear()
        else:
            owner.force_flush()
        return True
    if module_name == "sentry_sdk.worker":  # It starts again on demand, but its queue must be empty and unwatched.
        owner.flush(_FLUSH_TIMEOUT)
        owner.kill()
        thread.join(_FLUSH_TIMEOUT)
        return not thread.is_alive()
    if module_name.startswith("sentry_sdk.") and module_name.partition(".")[2] in _SENTRY_MODULES:
        if hasattr(owner, "flush"):
            owner.flush()
        return True
    return False
