"""Disks that are full, slow or read-only."""

import os
import shutil
import signal

import pytest

from tests.faults.counter import COUNTER, assert_no_commit_lost, wait_for_more_commits
from tests.faults.namespace import MountNamespace
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until


@pytest.fixture
def namespace(harness, require_mount_namespaces):
    """A mount namespace in which the store is a small tmpfs."""
    namespace = MountNamespace(harness)
    os.mkdir(harness.store)
    namespace.mount("-t", "tmpfs", "-o", "size=8m,mode=700", "none", harness.store)
    harness.write_app(COUNTER)
    return namespace


def copy_store_from_namespace(harness, namespace):
    shutil.copytree(
        namespace.get_external_path(harness.store),
        harness.store,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("*.sock"),
    )


def test_a_full_disk_stops_the_pool_and_runs_resume_once_space_is_freed(harness, namespace):
    pool = namespace.start_process(DRAINPOOL_EXECUTABLE, "run", "app.py")
    wait_for_more_commits(harness)
    padding_file = namespace.get_external_path(harness.store) / "filler"
    with pytest.raises(OSError, match="No space"):
        padding_file.write_bytes(bytes(9 << 20))
    assert pool.wait_for_exit() == 1
    assert "Free some disk space" in pool.log
    assert "Traceback" not in pool.log
    padding_file.unlink()
    pool = namespace.start_process(DRAINPOOL_EXECUTABLE, "run", "app.py")
    wait_for_more_commits(harness)
    assert pool.terminate_and_wait() == 0
    copy_store_from_namespace(harness, namespace)
    assert_no_commit_lost(harness)


def test_a_read_only_store_is_refused_with_the_remedy(harness, namespace):
    pool = namespace.start_process(DRAINPOOL_EXECUTABLE, "run", "app.py")
    wait_for_more_commits(harness)
    assert pool.terminate_and_wait() == 0
    namespace.mount("-o", "remount,ro", harness.store)
    for arguments in (["run", "app.py"], ["send", "counter", "1"]):
        process = namespace.start_process(DRAINPOOL_EXECUTABLE, *arguments)
        assert process.wait_for_exit() == 1
        assert "writable" in process.log
        assert "Traceback" not in process.log
    copy_store_from_namespace(harness, namespace)
    assert_no_commit_lost(harness)


def test_a_commit_is_acknowledged_only_after_its_fsync_and_a_drain_does_not_wait_for_it(harness, shim_env):
    harness.write_app("""
    @app.stream
    def writer(run):
        block_until_released("step")
        try:
            run.checkpoint(1)
        finally:
            write_marker("acknowledged", "too early" if has_marker("slow-disk") else "synced")

    @app.stream
    def sleeper(run):
        try:
            write_marker("asleep")
            run.sleep(1000)
        finally:
            write_marker("drained")
    """)
    pool = harness.start_pool(env=shim_env)
    harness.wait_for_marker("step")
    harness.wait_for_marker("asleep")
    for name in ("writer", "sleeper"):
        harness.wait_for_pid(name)  # The pids are the last writes of startup, so the next fsync is the checkpoint's.
    harness.write_marker("slow-disk")
    harness.release_marker("step")
    wait_until((harness.marker_directory / "syncing").exists)
    pool.send_signal(signal.SIGTERM)
    harness.wait_for_marker("drained")
    assert harness.read_marker("acknowledged") == []
    (harness.marker_directory / "slow-disk").unlink()
    assert pool.wait_for_exit() == 0
    assert (harness.read_marker("acknowledged"), harness.client.state("writer")) == (["synced"], 1)


def test_a_store_path_may_exceed_the_socket_address_limit(harness):
    harness.write_app(COUNTER)
    store = harness.directory / ("long" * 40) / ("path" * 40)
    pool = harness.start_pool("--store", store)
    wait_for_more_commits(harness)
    assert harness.run_cli_json("status", "--store", store)["pool"] == "running"
    harness.run_cli("stop", "--store", store)
    assert pool.wait_for_exit() == 0
    store.rename(harness.store)
    assert_no_commit_lost(harness)
