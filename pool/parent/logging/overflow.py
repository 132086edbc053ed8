"""The file that stores log lines which their reader did not consume in time."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

_MAX_BYTES = 1024**3


class OverflowFile:
    """Created at the first write, in the directory that `get_directory` returns. It is used by one thread."""

    def __init__(self) -> None:
        self.get_directory: Callable[[], str | None] = lambda: None
        self.path: str | None = None
        self._size = 0

    def append(self, text: str) -> None:
        """Append `text`, or raise OSError if the file would exceed its limit or leave too little disk for the store."""
        path = self.path = self.path or self._create_with_fallback()
        data = text.encode() + b"\n"
        size = self._size + len(data)
        if size > _MAX_BYTES:
            raise OSError(f"{path} has reached its limit of {_MAX_BYTES >> 30} GiB")
        if size > shutil.disk_usage(path).free:
            raise OSError(f"{path} would take over half of the free space on its disk")
        with open(path, "ab") as file:
            file.write(data)
        self._size = size

    def _create_with_fallback(self) -> str:
        prefix = time.strftime("unread-output-%Y%m%d-%H%M%S-")
        with suppress(OSError):
            return _create_file(prefix, self.get_directory())
        return _create_file(prefix, None)


def _create_file(prefix: str, directory: str | None) -> str:
    fd, path = tempfile.mkstemp(".log", prefix, directory)
    os.close(fd)
    return path
