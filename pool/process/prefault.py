"""Takes the page faults that follow a fork ahead of time, in the process that forked.

A fork write-protects every private page, so the first write to each one afterwards is a page fault. A stop would take
about 160 of those, a tenth of its time in a small pool.
"""

import os
import re
import threading
from contextlib import suppress

from ipc.procfs import read_entry

_MADV_POPULATE_WRITE = 23  # before Linux 5.14 the call fails, and the faults are not avoided
_EXEC_DELAY_SECONDS = 0.02  # before the fork's exec, populating a page would copy it
_MAX_ADDED_KIB = 1024  # for one mapping, so that thread stacks do not become resident
_WRITABLE_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p .*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL)


def schedule_prefault() -> None:
    """Make this process's resident pages writable again, on a thread."""
    timer = threading.Timer(_EXEC_DELAY_SECONDS, _prefault_pages)
    timer.daemon = True
    with suppress(RuntimeError):  # the limit on threads has been reached
        timer.start()


def _prefault_pages() -> None:
    import ctypes

    madvise = ctypes.CDLL(None).madvise
    try:  # psutil's `memory_maps` parses every field in Python, and would hold the GIL against the event loop.
        smaps = read_entry(os.getpid(), "smaps")
    except OSError:
        return
    for start, end, resident_kib in _WRITABLE_MAPPING.findall(smaps):
        address, size = int(start, 16), int(end, 16) - int(start, 16)
        if int(resident_kib) and size // 1024 - int(resident_kib) <= _MAX_ADDED_KIB:
            madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), _MADV_POPULATE_WRITE)
