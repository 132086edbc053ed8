"""The pools of a chaos run: one active pool and one standby for each host."""

import os
import signal
import subprocess
import sys

from pool.store.address import StoreAddress
from tests.chaos.processes import DescendantTracker
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

LEASE_SECONDS = 1.5
# The last of these texts in a parent's log determines its phase.
_PHASE_BY_LOG_TEXT = {
    "waiting to take over": "standby",
    "| running ": "running",
    "| reloading": "reload",
    "| reloaded ": "running",
    "| the reload failed": "running",
    "| the reload has stopped": "running",
    "| stopping (": "stop",
    "| stopped in": "stop",
}


class ParentProcess(subprocess.Popen):
    """One `drainpool run` process. `index` identifies its pool in every log."""

    def __init__(self, pools, host, target):
        self.index = len(pools.parents)
        self.host = host
        self.log_path = pools.directory / "logs" / f"{self.index}.log"
        self.env = {
            **os.environ,
            "PYTHONPATH": str(REPOSITORY_ROOT),
            "CHAOS_DIRECTORY": str(pools.directory),
            "CHAOS_HOST": host,
            "CHAOS_POOL": str(self.index),
            "CHAOS_LOCK": pools.get_lock_path(host),
        }
        argv = [sys.executable, "-m", "pool", "run", target, "--store", pools.store]
        if pools.is_shared:
            argv += ["--host", host, "--lease", str(LEASE_SECONDS)]
        with open(self.log_path, "ab") as log:
            super().__init__(
                argv,
                env=self.env,
                cwd=REPOSITORY_ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def phase(self):
        if self.poll() is not None:
            return "orphaned"
        log = self.log_path.read_text(errors="replace")
        offset, phase = max((log.rfind(text), phase) for text, phase in _PHASE_BY_LOG_TEXT.items())
        return phase if offset >= 0 else "start-up"


class PoolSet:
    """Every pool started on `store`. `parents` includes those that have exited."""

    def __init__(self, directory, store):
        self.directory = directory
        self.store = store
        self.is_shared = store.startswith("postgres")
        self.hosts = ["a", "b"] if self.is_shared else ["a"]
        self.parents = []
        self._descendants = DescendantTracker()
        for name in ("processes", "owner_locks", "logs"):
            (directory / name).mkdir()

    def get_lock_path(self, host):
        return os.path.join(StoreAddress(self.store).get_host_directory(host), "lock")

    def list_live_parents(self):
        return [parent for parent in self.parents if parent.poll() is None]

    def list_processes(self):
        return self._descendants.list_live_processes({parent.pid for parent in self.list_live_parents()})

    def launch_pool(self, host, target="tests.chaos.workload:app"):
        self.parents.append(ParentProcess(self, host, target))
        return self.parents[-1]

    def launch_missing_pools(self):
        for host in self.hosts:
            if sum(parent.host == host for parent in self.list_live_parents()) < 2:
                self.launch_pool(host)

    def kill_processes(self):
        def kill_remaining():
            processes = self.list_processes()
            for process in processes:
                process.send_signal(signal.SIGKILL)
            return not processes and not self.list_live_parents()

        wait_until(kill_remaining, "killed processes to exit")
