"""A copy of the source files that a version of the app was loaded from.

The first import writes it to a memory file that the parent keeps. Later imports of that version, by a child or by a
replacement fork server, use the copy of each file that has since been edited or deleted.
"""

import linecache
import marshal
import math
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from pool.core.installation import is_app_file, is_installed_package

_IMPORT_STATEMENT = r"(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[^#\n]*)"
_CLOCK_REALTIME_COARSE = 5  # the clock of file timestamps
_HEADER_SIZE = 8  # holds the offset of the index, which follows the sources

FileVersion = tuple[int, int, int]  # inode, size and modification time


class Snapshot:
    def __init__(self, fd: int) -> None:
        """Hook imports. If the file `fd` is empty, they are recorded for `save`; otherwise they are served from it."""
        self._fd = fd
        self._index: dict[str, tuple[FileVersion, int, int]] = {}  # by path; with the offset and length in the file
        self._size = _HEADER_SIZE
        self._imported_paths: set[str] = set()
        self._deferred_paths: list[str] = []
        self._lazy_paths: list[str] = []  # the modules that only the app's functions import
        self._child_start_time = math.inf
        index_offset = int.from_bytes(os.pread(fd, _HEADER_SIZE, 0))
        self._is_recording = not index_offset
        if index_offset:
            index_data = os.pread(fd, os.fstat(fd).st_size - index_offset, index_offset)
            sys.path[:], self._index, self._lazy_paths = marshal.loads(index_data)
        get_code = SourceFileLoader.get_code

        def get_loaded_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            return self._compile_if_changed(loader.path) or get_code(loader, name)

        SourceFileLoader.get_code = get_loaded_code  # type: ignore[method-assign, assignment]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def __contains__(self, path: object) -> bool:
        return path in self._index

    def __bool__(self) -> bool:
        return bool(self._index)

    def save(self, package_name: str, include_libraries: bool) -> None:
        """Complete the snapshot. Of installed packages it has `package_name`, or all if `include_libraries`."""
        if not self._is_recording:
            return
        self._is_recording = False
        for path in self._deferred_paths:
            if include_libraries or re.search(f"-packages/{re.escape(package_name)}[/.]", path):
                self._add_file(path)
        app_paths = list(filter(is_app_file, self._index))
        for path in app_paths:  # Functions may import modules that the app's import did not. The list grows.
            for imported_path in self._find_imported_files(path):
                if imported_path not in self._index and self._add_file(imported_path):
                    app_paths.append(imported_path)
                    self._lazy_paths.append(imported_path)
        os.pwrite(self._fd, marshal.dumps((list(map(str, sys.path)), self._index, self._lazy_paths)), self._size)
        os.pwrite(self._fd, self._size.to_bytes(_HEADER_SIZE), 0)

    def mark_child_start(self) -> None:
        """Record that a child is about to be forked. It may itself rewrite a module before it imports it."""
        self._child_start_time = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module whose file has been deleted."""
        for candidate in _list_candidate_files(sys.path if path is None else path, name.rpartition(".")[2]):
            if candidate in self._index and not os.path.exists(candidate):
                return spec_from_file_location(name, candidate)
        return None

    def _compile_if_changed(self, path: str) -> CodeType | None:
        if path in self._imported_paths:  # `importlib.reload` must read the current file.
            return None
        self._imported_paths.add(path)
        if self._is_recording:
            if is_app_file(path):
                self._add_file(path)
            elif is_installed_package(path):
                self._deferred_paths.append(path)
            return None
        if path not in self._index:
            return None
        with suppress(OSError):
            file_status = os.stat(path)
            is_rewritten = file_status.st_mtime_ns >= self._child_start_time and path in self._lazy_paths
            if is_rewritten or _get_file_version(file_status) == self._index[path][0]:
                return None
        source = self._read_source(path)
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[path] = (len(source), None, lines, path)  # for tracebacks and `inspect.getsource`
        return compile(source, path, "exec", dont_inherit=True)

    def _add_file(self, path: str) -> bool:
        try:
            with open(path, "rb", 0) as file:
                version, source = _get_file_version(os.fstat(file.fileno())), file.read()
        except OSError:
            return False
        self._index[path] = (version, self._size, len(source))
        self._size += os.pwrite(self._fd, source, self._size)
        return True

    def _read_source(self, path: str) -> bytes:
        _, offset, length = self._index[path]
        return os.pread(self._fd, length, offset)

    def _find_imported_files(self, path: str) -> Iterator[str]:
        """Yield the paths among the app's own files that the import statements in `path` could refer to."""
        roots = [entry for entry in sys.path if isinstance(entry, str) and is_app_file(entry + os.sep)]
        for package, names in re.findall(_IMPORT_STATEMENT, self._read_source(path).decode(errors="replace")):
            level = len(package) - len(package.lstrip("."))
            directories = [os.path.normpath(os.path.join(path, *[os.pardir] * level))] if level else roots
            for name in re.findall(r"[\w.]+", names) or [""]:
                parts = [part for part in f"{package}.{name}".split(".") if part]
                for count in range(1, len(parts) + 1):
                    yield from _list_candidate_files(directories, os.sep.join(parts[:count]))


def _list_candidate_files(directories: Sequence[Any], stem: str) -> list[str]:
    return [f"{directory}/{stem}{suffix}" for directory in directories for suffix in ("/__init__.py", ".py")]


def _get_file_version(status: os.stat_result) -> FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns
