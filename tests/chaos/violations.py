"""Deliberate violations of the invariants, which the fault injector does not log and the checker must detect."""

import os
import signal
import subprocess

from tests.chaos.event_log import get_process_id, read_records
from tests.chaos.workload import PROGRAM_ARGV
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

EXPECTED_VIOLATIONS = {"killed without cause", "lock free", "two live owners", "leaked process"}


def inject_violations(pools):
    """Cause each of `EXPECTED_VIOLATIONS` in the running `pools`."""

    def find_process(name):
        """Return the records and the `Process` of the live process that runs `name`, or None."""
        for process in pools.list_processes():
            path = pools.directory / "processes" / process.id
            if path.exists() and (records := read_records(path)) and records[0].get("name") == name:
                return records, process
        return None

    wait_until(lambda: find_process("plain"))[1].send_signal(signal.SIGKILL)

    # Children test the lock by its path, so temporarily put an unlocked file there.
    _, child = wait_until(lambda: find_process("plain-1"))
    parent = pools.parents[child.pool]
    lock_path = pools.get_lock_path(parent.host)
    os.link(lock_path, f"{lock_path}.real")
    open(f"{lock_path}.free", "w").close()
    os.rename(f"{lock_path}.free", lock_path)
    wait_until(lambda: any(record["type"] == "unlocked" for record in find_process("plain-1")[0]))
    os.rename(f"{lock_path}.real", lock_path)

    # Start a duplicate that is no pool's descendant, so that no pool stops it.
    parent = pools.parents[wait_until(lambda: find_process("subprocess"))[1].pool]
    duplicate = subprocess.Popen([*PROGRAM_ARGV, "subprocess", "no-owner"], env=parent.env, cwd=REPOSITORY_ROOT)
    path = pools.directory / "processes" / get_process_id(duplicate.pid)
    wait_until(lambda: path.exists() and len(read_records(path)) > 1)
