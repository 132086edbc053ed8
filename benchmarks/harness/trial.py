"""One trial's temporary directory, its processes, and the events that they send (see programs/probe.py)."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.harness import processes
from benchmarks.harness.results import TrialError

PROGRAMS_DIRECTORY = Path(__file__).parents[1] / "programs"
SCRATCH_DIRECTORY = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often in memory, where fsync is free
FIFO_BYTES = 2**20


class Event(NamedTuple):
    """One line from `probe.emit_event`: the worker's `name`, its `pid`, the monotonic `time` and a `value`."""

    name: str
    pid: int
    time: float
    value: float


class StopTiming(NamedTuple):
    """The monotonic times of the stop signal and of the last exit."""

    start_time: float
    end_time: float

    @property
    def duration_ms(self) -> float:
        return (self.end_time - self.start_time) * 1000


class Trial:
    """The directory, environment and process trees of one trial, which runs `job` in `worker_count` workers."""

    def __init__(self, directory: Path, job: str, worker_count: int, cleanup: contextlib.ExitStack) -> None:
        self.directory, self.job, self.worker_count = directory, job, worker_count
        self.postgres_url: str | None = None  # set when the trial's store is not SQLite
        # Not inherited, so that none of the user's API keys or tracing variables makes a peer use the network.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(PROGRAMS_DIRECTORY),
            "BENCH_DIRECTORY": str(directory),
            "BENCH_JOB": job,
            "BENCH_COUNT": str(worker_count),
        }
        self._roots: dict[int, subprocess.Popen[bytes]] = {}
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._log = cleanup.enter_context((directory / "log").open("ab"))
        self._barrier = cleanup.enter_context((directory / "barrier").open("w"))
        fcntl.flock(self._barrier, fcntl.LOCK_EX)
        os.mkfifo(directory / "events")
        self._fifo = os.open(directory / "events", os.O_RDWR | os.O_NONBLOCK)
        cleanup.callback(os.close, self._fifo)
        fcntl.fcntl(self._fifo, fcntl.F_SETPIPE_SZ, FIFO_BYTES)  # buffers the events sent between reads

    def spawn(self, argv: Sequence[object], **options: Any) -> int:
        """Start `argv` under the usual soft descriptor limit, in a new session (no Ctrl-C). Return its pid."""
        root = subprocess.Popen(
            ["sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh", *map(str, argv)],
            cwd=self.directory,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            **options,
        )
        self._roots[root.pid] = root
        return root.pid

    def release_barrier(self) -> float:
        """Unblock every worker in `probe.wait_at_barrier`, and return the monotonic time."""
        now = time.monotonic()
        fcntl.flock(self._barrier, fcntl.LOCK_UN)
        return now

    def collect_events(self, kind: str, count: int = 0) -> list[Event]:
        """Wait for `count` events of `kind`, and return all that have arrived since the last call."""
        with processes.open_pidfds(self._roots) as roots:
            poller = select.poll()
            for fd in (self._fifo, *roots):
                poller.register(fd, select.POLLIN)
            self._read_events()
            while len(self._events[kind]) < count:
                poller.poll()
                if not self._read_events():
                    raise TrialError(
                        f"a root process exited after {len(self._events[kind])} of {count} {kind!r} events"
                    )
        return self._events.pop(kind)

    def _read_events(self) -> bool:
        try:
            lines = os.read(self._fifo, FIFO_BYTES).decode().splitlines()
        except BlockingIOError:
            return False
        for kind, name, pid, timestamp, value in map(str.split, lines):
            self._events[kind].append(Event(name, int(pid), float(timestamp), float(value)))
        return True

    def stop_tree(self, root_pid: int, signum: int = signal.SIGTERM) -> StopTiming:
        """Send `signum` to `root_pid` alone, and measure until the last process of its tree has exited."""
        with processes.open_pidfds(processes.list_process_tree(root_pid)) as fds:
            start_time = time.monotonic()
            os.kill(root_pid, signum)
            end_time = processes.wait_for_exits(fds)
        while orphans := self._list_live_orphans():  # started during the stop, or orphaned before it
            with processes.open_pidfds(orphans) as fds:
                end_time = processes.wait_for_exits(fds)
        self.reap(root_pid)
        return StopTiming(start_time, end_time)

    def _list_live_orphans(self) -> list[int]:
        adopted = (child.pid for child in psutil.Process().children() if child.pid not in self._roots)
        return [pid for pid in adopted if not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG)]

    def reap(self, root_pid: int) -> None:
        """Wait for `root_pid`, and raise `TrialError` unless it exits with code 0."""
        exit_code = self._roots[root_pid].wait()
        del self._roots[root_pid]
        if exit_code:
            raise TrialError(f"root process {root_pid} exited with code {exit_code}")


@contextlib.contextmanager
def open_trial(job: str, worker_count: int = 1) -> Iterator[Trial]:
    """Yield a `Trial`, and remove its processes and files however the block ends."""
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH_DIRECTORY) as directory,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(processes.kill_descendants)
        try:
            yield Trial(Path(directory), job, worker_count, cleanup)
        except Exception as error:
            if lines := Path(directory, "log").read_text(errors="replace").splitlines():
                error.add_note("\n".join(["The end of the trial's log:", *lines[-20:]]))
            raise
