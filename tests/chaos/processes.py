"""The fault injector's own descendants, which are the only processes that it may signal."""

import ctypes
import os
import signal
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.chaos.event_log import get_process_id
from tests.support.harness import FORK_SERVER_MODULE, GUARDIAN_MODULE

_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    id: str
    role: str  # parent, fork_server, guardian, child, subprocess, or "forking" between a fork and its exec
    pool: int

    def send_signal(self, signal_number):
        """Return False if the process has exited. Opening the pidfd before comparing `id` excludes a reused pid."""
        try:
            pidfd = os.pidfd_open(self.pid)
        except OSError:
            return False
        try:
            if get_process_id(self.pid) != self.id:
                return False
            signal.pidfd_send_signal(pidfd, signal_number)
        except (ProcessLookupError, FileNotFoundError):
            return False
        finally:
            os.close(pidfd)
        return True


class DescendantTracker:
    def __init__(self):
        """Make this process a subreaper, so that orphans remain its descendants."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._preexisting_children = set(psutil.Process().children())  # such as a database server

    def list_live_processes(self, parent_pids):
        """Return the pools' live processes. Reap zombies, except `parent_pids`, whose exit codes `Popen` collects."""
        processes = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if process.status() == psutil.STATUS_ZOMBIE:
                    if process.pid not in parent_pids and process not in self._preexisting_children:
                        os.waitpid(process.pid, os.WNOHANG)
                elif pool_index := process.environ().get("CHAOS_POOL"):
                    role = "parent" if process.pid in parent_pids else get_process_role(process)
                    process_info = Process(process.pid, get_process_id(process.pid), role, int(pool_index))
                    if process.is_running():  # The pid has not been reused meanwhile.
                        processes.append(process_info)
        return processes


def get_process_role(process):
    command = " ".join(process.cmdline())
    if GUARDIAN_MODULE in command:
        return "guardian"
    if FORK_SERVER_MODULE in command:
        # A fork server is a session leader, except just before its `setsid`, when it is in its parent's session.
        session = os.getsid(process.pid)
        is_starting = session == process.ppid() and FORK_SERVER_MODULE not in " ".join(
            psutil.Process(session).cmdline()
        )
        return "fork_server" if session == process.pid or is_starting else "child"
    return "subprocess" if "tests.chaos.programs" in command else "forking"
