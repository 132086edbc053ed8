"""Helpers for tests with several hosts on one database."""

import signal
from collections import Counter
from contextlib import suppress

import psutil

from tests.support.polling import wait_until

COUNTER_APP = """
@app.stream(replicas={replicas})
def counter(run):
    count = run.state or 0
    while True:
        count += 1
        run.append(count)
        run.checkpoint(count)
        run.sleep(0.05)
"""

SLOW_STEP_APP = """
@app.stream
def slow(run):
    if run.state is None:
        write_marker("step", os.getpid())
        wait_for_marker("proceed")
        run.append("the step")
        run.checkpoint("after")
    write_marker("resumed")
    run.sleep(600)

@app.stream
def idle(run):
    run.sleep(600)
"""


def count_runs_by_host(harness, kind="stream"):
    """Count the running processes of `kind` on each host."""
    runs = harness.client.status()["children"]
    return Counter(run["host"] for run in runs if run["kind"] == kind and run["status"] == "running" and run["pid"])


def wait_for_host(harness, name, host):
    """Wait until the run `name` has a process on `host`, and return its status."""
    return wait_until(
        lambda: (run := harness.get_run_status(name))["host"] == host and run["pid"] and run, f"{name} to be on {host}"
    )


def wait_for_host_removal(harness, postgres, host):
    """Wait until another host has deleted the `hosts` row of `host`, whose lease has expired."""
    sql = "SELECT 1 FROM hosts WHERE starts_with(id, %s)"
    wait_until(lambda: not postgres.execute_sql(harness.store, sql, f"{host}/"), f"{host} to be removed")


def kill_host_processes(harness, host):
    """Simulate a machine failure: kill every process of `harness` whose HOST_NAME variable is `host`.

    SIGSTOP precedes SIGKILL, so that no process can react to the exit of another.
    """

    def signal_all(signal_number):
        signalled_processes = []
        for process in harness.list_live_processes():
            with suppress(psutil.Error):
                if process.environ().get("HOST_NAME") == host:
                    process.send_signal(signal_number)
                    signalled_processes.append(process)
        return signalled_processes

    signal_all(signal.SIGSTOP)
    wait_until(lambda: not signal_all(signal.SIGKILL), f"{host} to be dead")


def assert_counted_once(harness, name):
    """Assert that the history of the counter `name` is not empty, and has no lost or repeated step."""
    entries = harness.get_history_entries(name)
    assert entries == list(range(1, len(entries) + 1))
    assert entries
