"""Running the command line on a pseudo-terminal."""

import os
import pty
import re
import termios
import threading
from contextlib import suppress

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until


class Terminal:
    """A `drainpool` process on a pseudo-terminal. `raw` is its output, and `text` is that without escape sequences."""

    def __init__(self, harness, *arguments, columns=100, rows=24):
        self._master_fd, slave_fd = pty.openpty()
        termios.tcsetwinsize(slave_fd, (rows, columns))
        env = {"TERM": "xterm-256color", "COLUMNS": "", "LINES": "", "LC_ALL": "C.UTF-8"}
        self.process = harness.start_process(
            [DRAINPOOL_EXECUTABLE, *arguments], env, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd
        )
        os.close(slave_fd)
        self._output = bytearray()
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    @property
    def raw(self):
        return self._output.decode(errors="replace")

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.raw)

    def wait_for_output(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text), pattern)

    def wait_for_exit(self):
        exit_code = self.process.wait_for_exit()
        self._reader_thread.join()
        return exit_code

    def _read_output(self):
        with suppress(OSError):  # Reading the master raises EIO once the slave is closed.
            while data := os.read(self._master_fd, 65536):
                self._output += data
        os.close(self._master_fd)
