"""The harness recognizes a traceback by the paths in it. These tests fail if those paths change."""

import sys

import pytest

from pool.parent.main import create_supervisor
from tests.support.harness import PoolHarness


def test_a_traceback_from_the_parent_fails_the_test(tmp_path):
    harness = PoolHarness(tmp_path)
    source = f"from {create_supervisor.__module__} import create_supervisor; create_supervisor(None)"
    harness.start_process([sys.executable, "-c", source]).wait_for_exit()
    with pytest.raises(AssertionError, match="the parent logged a traceback"):
        harness.close()


def test_a_traceback_from_the_command_line_fails_the_test(harness):
    harness.write_file("click.py", "raise RuntimeError('expected failure')")
    harness.env["PYTHONPATH"] = str(harness.directory)
    with pytest.raises(AssertionError, match="the command printed a traceback"):
        harness.run_cli("status", code=1)
