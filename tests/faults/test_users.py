"""A pool that runs without root, and another user on the same machine."""

import os
import shutil

import pytest

from tests.faults.counter import COUNTER, assert_no_commit_lost, wait_for_more_commits
from tests.faults.namespace import MountNamespace
from tests.support.harness import DRAINPOOL_EXECUTABLE


@pytest.fixture
def namespace(harness, require_mount_namespaces):
    """A mount namespace in which the user `nobody` owns the harness's directories, and every user can read them."""
    harness.write_app(COUNTER)
    for directory in (harness.directory, harness.marker_directory):
        shutil.chown(directory, "nobody")
        directory.chmod(0o755)
    namespace = MountNamespace(harness)
    namespace.make_paths_accessible()
    return namespace


def test_a_pool_runs_without_root_and_another_user_can_neither_read_nor_control_it(harness, namespace):
    pool = namespace.start_process("sh", "-c", f"umask 0; exec {DRAINPOOL_EXECUTABLE} run app.py", user="nobody")
    pool.wait_for_log("running app.py")
    wait_for_more_commits(harness)
    attempts = [
        namespace.start_process(DRAINPOOL_EXECUTABLE, *verb, user="daemon")
        for verb in (
            ["status"],
            ["history", "counter"],
            ["send", "counter", "1"],
            ["stop"],
            ["kill"],
            ["run", "app.py"],
        )
    ]
    attempts += [
        namespace.start_process("cat", f"{harness.store}/{name}", user="daemon") for name in os.listdir(harness.store)
    ]
    for attempt in attempts:
        assert attempt.wait_for_exit() == 1, attempt.log
        assert "Permission denied" in attempt.log
        assert "Traceback" not in attempt.log
    wait_for_more_commits(harness)
    assert namespace.start_process(DRAINPOOL_EXECUTABLE, "stop", user="nobody").wait_for_exit() == 0
    assert pool.wait_for_exit() == 0
    assert_no_commit_lost(harness)


def test_a_store_without_write_permission_is_refused(harness, namespace):
    os.mkdir(harness.store, 0o755)
    pool = namespace.start_process(DRAINPOOL_EXECUTABLE, "run", "app.py", user="nobody")
    assert pool.wait_for_exit() == 1
    assert "Permission denied. Make it writable" in pool.log
    assert os.listdir(harness.store) == []
