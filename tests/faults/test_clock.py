"""The pool's wall clock jumps by a day."""

import signal
import time

import pytest

from tests.faults.counter import COUNTER, assert_no_commit_lost

APP = """
    @app.maintenance(every=0.05)
    def frequent(run):
        write_marker("frequent", time.time())

    @app.maintenance(every="1h")
    def hourly(run):
        write_marker("hourly")

    @app.stream(timeout="1h", budget="1h", kill=True)
    def long_budget(run):
        try:
            write_marker("up")
            run.sleep(3600)
        finally:
            block_until_released("draining")

    @app.stream(budget=0.3, kill=True)
    def short_budget(run):
        block_until_released("short_budget")
"""


@pytest.mark.parametrize(("fault_name", "offset"), [("clock-ahead", 86400), ("clock-behind", -86400)])
def test_a_clock_jump_affects_no_period_timeout_or_budget(harness, shim_env, fault_name, offset):
    harness.write_app(COUNTER + APP)
    pool = harness.start_pool(env=shim_env)
    for marker_name in ("up", "short_budget", "acknowledged"):
        harness.wait_for_marker(marker_name)
    harness.write_marker(fault_name)
    timestamps = harness.wait_for_marker("frequent", len(harness.read_marker("frequent")) + 3)
    assert float(timestamps[-1]) == pytest.approx(time.time() + offset, abs=600)
    assert (harness.read_marker("hourly"), harness.read_marker("draining")) == ([], [])

    pool.send_signal(signal.SIGTERM)
    harness.wait_for_marker("draining")
    (harness.marker_directory / fault_name).unlink()  # The clock jumps back during the stop.
    harness.wait_for_status("short_budget", "killed")
    harness.release_marker("draining")
    assert pool.wait_for_exit() == 3
    assert harness.get_stop_outcomes()["stream:long_budget"] == "drained"
    assert_no_commit_lost(harness)
