"""Stack dumps for the report of a stop. A child writes one to `STACK_FD` on `STACK_SIGNAL`, and the parent reads it."""

import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FrameType

from pool.core.installation import INTERNAL_PATH_PREFIXES
from pool.process.constants import STACK_FD

_HIDDEN_PATH_PREFIXES = (*INTERNAL_PATH_PREFIXES, "<string>")
_FAULTHANDLER_TITLE = "Stack (most recent call first):\n"


def write_stack_dump(lines: Iterable[str]) -> None:
    """Overwrite the previous dump with `lines`. It is truncated afterwards, so the parent never reads an empty one."""
    size = os.pwrite(STACK_FD, "".join(lines).encode(errors="backslashreplace"), 0)
    os.ftruncate(STACK_FD, size)
    os.lseek(STACK_FD, size, os.SEEK_SET)


def format_python_stacks(main_frame: FrameType | None) -> Iterator[str]:
    """Yield the stack of each thread and asyncio task. `main_frame` is the frame that the signal interrupted."""
    thread_names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = {
        f"Thread {thread_names.get(ident, ident)}": traceback.extract_stack(
            main_frame if ident == threading.get_ident() else frame
        )
        for ident, frame in sys._current_frames().items()
    }
    if asyncio_support := sys.modules.get("pool.child.asyncio_support"):
        stacks |= asyncio_support.extract_task_stacks()
    for title, stack in stacks.items():
        if frames := [frame for frame in stack if not frame.filename.startswith(_HIDDEN_PATH_PREFIXES)]:
            yield f"{title} (most recent call last):\n"
            yield from traceback.format_list(frames[-30:])


def format_process_tree(pid: str, indent: str = "") -> Iterator[str]:
    """Yield a line for process `pid` and each descendant, without command lines, which may hold secrets.

    This reads /proc directly, since importing psutil would take longer than the parent waits for the dump.
    """

    def read_proc_file(relative_path: str) -> str:
        with suppress(OSError), open(f"/proc/{pid}/{relative_path}", errors="replace") as file:
            return file.read().strip()
        return ""

    if name := read_proc_file("comm"):
        wait_channel = read_proc_file("wchan")
        yield f"{indent}process {pid}: {name}" + (
            "\n" if wait_channel in ("", "0") else f", waiting in {wait_channel}\n"
        )
        for child_pid in read_proc_file(f"task/{pid}/children").split():
            yield from format_process_tree(child_pid, indent + "  ")


def parse_stack_dump(text: str) -> str:
    """Return the part of the dump `text` that a report shows.

    While a child is in a C call only `faulthandler` responds, and it appends a dump for each signal. The last is kept.
    """
    stack_text, *dumps = text.split(_FAULTHANDLER_TITLE)
    lines = dumps[-1].splitlines(keepends=True) if dumps else []
    if frames := [line for line in lines if not line.removeprefix('  File "').startswith(_HIDDEN_PATH_PREFIXES)]:
        stack_text += _FAULTHANDLER_TITLE + "".join(frames)
    return stack_text.rstrip()
