"""Append-only records outside the store. Each process has its own file, so a kill can truncate only the last line."""

import atexit
import fcntl
import json
import os
import struct
import time

_FLOCK_STRUCT = struct.Struct("hhqqi4x")


def get_process_id(pid):
    """Return `pid` joined with its start time, which stays unique although a long chaos run reuses pids."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return f"{pid}.{int(file.read().rpartition(b')')[2].split()[19])}"


def is_lock_held(path):
    with open(path, "rb") as file:
        lock_info = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK_STRUCT.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
    return _FLOCK_STRUCT.unpack(lock_info)[0] != fcntl.F_UNLCK


def read_records(path):
    with open(path) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]


class EventLog:
    """A file of timestamped JSON records, one on each line."""

    def __init__(self, path):
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write_record(self, record_type, **fields):
        os.write(self._fd, json.dumps({"type": record_type, "time": time.monotonic(), **fields}).encode() + b"\n")


class ProcessLog(EventLog):
    """The event log of one process of the workload. A log with no "exit" record means that the process was killed."""

    def __init__(self, name, *, is_killable=False, owner_id=None):
        """Record the start of the run `name`. For a subprocess, `owner_id` identifies the child that started it."""
        directory, host = os.environ["CHAOS_DIRECTORY"], os.environ["CHAOS_HOST"]
        self.id = get_process_id(os.getpid())
        super().__init__(f"{directory}/processes/{self.id}")
        atexit.register(self._record_exit)  # A cancellation could interrupt a `finally` block.
        pool_index = int(os.environ["CHAOS_POOL"])
        self.write_record("start", name=name, host=host, pool=pool_index, is_killable=is_killable, owner_id=owner_id)
        try:
            # The kernel releases this lock only at exit, so it also detects a previous owner that is suspended.
            lock_fd = os.open(f"{directory}/owner_locks/{host}.{name}", os.O_RDWR | os.O_CREAT)
            fcntl.lockf(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.write_record("duplicate_owner")
        self.check_lock()

    def check_lock(self):
        if not is_lock_held(os.environ["CHAOS_LOCK"]):
            self.write_record("unlocked")

    def record_acknowledgement(self, name, step):
        self.write_record("ack", name=name, step=step)
        self.check_lock()

    def _record_exit(self):
        self.check_lock()
        self.write_record("exit")
