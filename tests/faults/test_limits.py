"""Exhaustion of file descriptors and of processes."""

import os
import resource

import pytest

from tests.faults.counter import COUNTER, assert_no_commit_lost, wait_for_more_commits
from tests.support.polling import wait_until

JOB = """
    @app.task(retries=1)
    def job(run):
        return "ran"
"""


def make_fd_limit_setter(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_pool_survives_more_children_than_descriptors(harness):
    harness.write_app(
        COUNTER
        + """
    @app.stream(replicas=40)
    def many(run):
        run.sleep(1000)
    """
    )
    pool = harness.start_pool(preexec_fn=make_fd_limit_setter(80, 80))
    pool.wait_for_log("Too many open files")
    wait_for_more_commits(harness)
    assert pool.terminate_and_wait() == 0
    assert_no_commit_lost(harness)
    assert {child["status"] for child in harness.client.status()["children"]} <= {"drained", "backoff"}


def test_a_pool_recovers_from_temporary_descriptor_exhaustion(harness):
    harness.write_app(COUNTER + JOB)
    pool = harness.start_pool()
    wait_for_more_commits(harness)
    limits = resource.prlimit(pool.pid, resource.RLIMIT_NOFILE)
    fd_count = len(os.listdir(f"/proc/{pool.pid}/fd"))
    resource.prlimit(pool.pid, resource.RLIMIT_NOFILE, (fd_count + 3, limits[1]))  # enough for a client, not a child
    run_id = harness.client.submit("job")
    pool.wait_for_log("Too many open files")
    wait_for_more_commits(harness)
    resource.prlimit(pool.pid, resource.RLIMIT_NOFILE, limits)
    assert harness.client.result(run_id, wait=True) == "ran"
    assert pool.terminate_and_wait() == 0
    assert_no_commit_lost(harness)


def test_a_failing_fork_is_reported_and_does_not_count_against_the_run(harness, shim_env):
    harness.write_app(COUNTER + JOB)
    pool = harness.start_pool(env=shim_env)
    wait_for_more_commits(harness)
    harness.write_marker("no-fork")
    run_id = harness.client.submit("job")
    pool.wait_for_log("cannot fork: Resource temporarily unavailable")
    wait_for_more_commits(harness)
    (harness.marker_directory / "no-fork").unlink()
    assert harness.client.result(run_id, wait=True) == "ran"
    assert pool.terminate_and_wait() == 0
    assert_no_commit_lost(harness)


def test_a_thousand_children_run_under_the_default_soft_limit(harness):
    if (hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < 8192:
        pytest.skip("the hard limit on open files is under 8,192")
    harness.write_app("""
    import resource

    @app.stream(replicas=1000)
    def many(run):
        write_marker("up", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        run.sleep(1000)
    """)
    pool = harness.start_pool(preexec_fn=make_fd_limit_setter(1024, hard))
    wait_until(lambda: len(harness.read_marker("up")) == 1000)
    assert pool.terminate_and_wait() == 0
    assert set(harness.read_marker("up")) == {"1024"}
    assert list(harness.get_stop_outcomes().values()) == ["drained"] * 1000
