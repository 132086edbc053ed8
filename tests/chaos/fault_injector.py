"""Sends signals to the pools' processes. The seed fixes the random choices, but not the machine's timing."""

import random
import time
from collections import Counter
from signal import SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGTERM

from tests.chaos.event_log import EventLog
from tests.chaos.load_generator import LoadGenerator
from tests.chaos.pools import LEASE_SECONDS, PoolSet
from tests.chaos.sql import execute_sql
from tests.support.polling import WAIT_TIMEOUT

ROLE_WEIGHTS = {"parent": 4, "guardian": 3, "fork_server": 3, "child": 8, "subprocess": 1}
SIGNALS = [SIGTERM, SIGKILL, SIGSTOP]
FAULTS_PER_ROUND = 50
_BACKLOG_QUERY = """
SELECT name FROM runs WHERE (kind = 'task' AND status != 'done') OR consumed < last_message OR deferred > 0
"""


class StallError(Exception):
    """The pools did not reach an expected state within `WAIT_TIMEOUT`."""


class FaultInjector:
    """Runs pools on `store` under load, signals their processes, and logs each fault in `directory`."""

    def __init__(self, directory, store, seed):
        self.pools = PoolSet(directory, store)
        self.fault_counts = Counter()  # by (signal name, role, phase)
        self._event_log = EventLog(directory / "fault_injector")
        self._store = store
        self._random = random.Random(seed)
        self._load_generator = LoadGenerator(directory, store, seed)
        self._resume_times = {}  # when each process that got SIGSTOP gets SIGCONT
        self._follow_up_pools = []  # the index of a stopping pool, once for each further fault aimed at it

    def inject_faults(self, fault_count, before_stop=lambda: None):
        """Inject `fault_count` faults, wait for the backlog to empty, call `before_stop`, and stop the pools."""
        try:
            self._wait_for_recovery()
            # A role that `get_process_role` fails to recognize would otherwise silently get no faults.
            self._wait_until_none("a process of each role", self._find_missing_roles)
            self._load_generator.start()
            while (injected_count := self.fault_counts.total()) < fault_count:
                while self.fault_counts.total() < min(injected_count + FAULTS_PER_ROUND, fault_count):
                    self._inject_follow_up_fault() if self._follow_up_pools else self._inject_random_fault()
                self._wait_for_recovery()
            self._load_generator.stop_event.set()
            self._wait_until_none("the load generator to exit", self._load_generator.is_alive)
            self._wait_until_none("the backlog to empty", lambda: execute_sql(self._store, _BACKLOG_QUERY))
            before_stop()
            self._stop_pools()
        except StallError as error:
            self._event_log.write_record("stalled", text=str(error))
        finally:
            self._load_generator.stop_event.set()
            for process in self.pools.list_processes():
                self._event_log.write_record("leaked", **process._asdict())
                self._event_log.write_record("fault", signal="SIGKILL", **process._asdict())
            for parent in self.pools.parents:
                self._event_log.write_record("exit", pool=parent.index, code=parent.poll())
            self.pools.kill_processes()

    def _find_missing_roles(self):
        return ROLE_WEIGHTS.keys() - {process.role for process in self.pools.list_processes()}

    def _send_signal(self, process, signal_number):
        phase = self.pools.parents[process.pool].phase
        if process.send_signal(signal_number):
            self._event_log.write_record("fault", signal=signal_number.name, phase=phase, **process._asdict())
            self.fault_counts[signal_number.name, process.role, phase] += 1
            if signal_number is SIGSTOP:
                can_outlast_lease = self.pools.is_shared and process.role == "parent" and self._random.random() < 0.3
                max_seconds = 2 * LEASE_SECONDS if can_outlast_lease else 0.4
                self._resume_times[process] = time.monotonic() + self._random.uniform(0, max_seconds)

    def _inject_random_fault(self):
        rng = self._random
        # Short intervals hit states that last milliseconds; long ones let a pool reach the running phase.
        self._sleep_and_maintain_pools(rng.expovariate(1 / rng.choice([0.005, 0.02, 0.15])))
        if rng.random() < 0.05 and (running_parents := self._list_parents_in_phase("running")):
            rng.choice(running_parents).send_signal(SIGHUP)
        role = rng.choices(list(ROLE_WEIGHTS), list(ROLE_WEIGHTS.values()))[0]
        if targets := [process for process in self.pools.list_processes() if process.role == role]:
            standby_pools = {parent.index for parent in self._list_parents_in_phase("standby")}
            weights = [0.3 if process.pool in standby_pools else 1 for process in targets]
            target, signal_number = rng.choices(targets, weights)[0], rng.choice(SIGNALS)
            was_running = self.pools.parents[target.pool].phase in ("running", "reload")
            self._send_signal(target, signal_number)
            if was_running and role == "parent" and signal_number is not SIGSTOP:
                self._follow_up_pools = [target.pool] * rng.randrange(12 if signal_number is SIGTERM else 4)

    def _inject_follow_up_fault(self):
        """Signal a process of a stopping pool. A stop is too short for random faults to hit it often."""
        rng, pool_index = self._random, self._follow_up_pools.pop()
        self._sleep_and_maintain_pools(rng.uniform(0, 0.03))
        processes = self.pools.list_processes()
        if targets := [process for process in processes if process.pool == pool_index and process.role in ROLE_WEIGHTS]:
            role_counts = Counter(process.role for process in targets)
            weights = [ROLE_WEIGHTS[process.role] / role_counts[process.role] for process in targets]
            self._send_signal(rng.choices(targets, weights)[0], rng.choice(SIGNALS))

    def _list_parents_in_phase(self, phase):
        return [parent for parent in self.pools.list_live_parents() if parent.phase == phase]

    def _sleep_and_maintain_pools(self, seconds):
        """Sleep for `seconds`, meanwhile replacing pools that exit and resuming suspended processes that are due."""
        deadline = time.monotonic() + seconds
        while True:
            self.pools.launch_missing_pools()
            for process, resume_time in list(self._resume_times.items()):
                if resume_time <= time.monotonic():
                    del self._resume_times[process]
                    process.send_signal(SIGCONT)
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(remaining_seconds, 0.02))

    def _wait_for_recovery(self):
        """Wait, injecting nothing, until every stream commits again. A further SIGKILL could mask a deadlock."""
        pools = self.pools

        def find_pending_recovery():
            phases = {parent.index: parent.phase for parent in pools.list_live_parents()}
            is_stable = sorted(phases.values()) == sorted(["running", "standby"] * len(pools.hosts))
            orphans = [process for process in pools.list_processes() if process.pool not in phases]
            return orphans or list(self._resume_times) or (not is_stable and f"their phases are {phases}")

        def read_step_counts():
            return dict(execute_sql(self._store, "SELECT name, steps FROM runs WHERE kind IN ('stream', 'command')"))

        self._wait_until_none("the pools to recover", find_pending_recovery)
        initial_counts = read_step_counts()
        del initial_counts["turns"]  # It commits only on a message; `_BACKLOG_QUERY` detects its stall.
        self._wait_until_none(
            "each stream to commit",
            lambda: [name for name, count in read_step_counts().items() if count == initial_counts.get(name)],
        )

    def _wait_until_none(self, description, find_pending, sleep=None):
        """Poll until `find_pending` returns a false value, or raise `StallError` with its last result."""
        deadline = time.monotonic() + WAIT_TIMEOUT
        while pending := find_pending():
            if time.monotonic() > deadline:
                raise StallError(f"timed out after {WAIT_TIMEOUT}s waiting for {description}: {pending}")
            (sleep or self._sleep_and_maintain_pools)(0.03)

    def _stop_pools(self):
        self._wait_for_recovery()
        for parent in sorted(self.pools.list_live_parents(), key=lambda parent: parent.phase != "standby"):
            self._event_log.write_record("stop", pool=parent.index)
            parent.send_signal(SIGTERM)
            self._wait_until_none(
                f"pool {parent.index} to stop", lambda parent=parent: parent.poll() is None, time.sleep
            )
        self._wait_until_none(
            "the guardians to exit",
            lambda: [process for process in self.pools.list_processes() if process.role == "guardian"],
            time.sleep,
        )
