"""The demo in examples/stdlib_index."""

import re
import shutil
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.timeout(600)  # each parses the standard library twice

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/stdlib_index"


def run_demo(harness, example_directory):
    (temporary_directory := harness.directory / "tmp").mkdir()
    demo = harness.start_process(
        [sys.executable, example_directory / "demo.py"], env={"TMPDIR": str(temporary_directory)}
    )
    demo.wait()
    assert not list(temporary_directory.iterdir()), "the demo left temporary files"
    return demo


def test_the_demo_is_stopped_midway_and_builds_the_same_index_as_an_uninterrupted_run(harness):
    demo = run_demo(harness, EXAMPLE_DIRECTORY)
    assert demo.returncode == 0
    assert "OK: the indexes are identical" in demo.log
    assert re.search(r"^stream:indexer +drained", demo.log, re.MULTILINE)
    count_before, count_after = map(
        int, re.search(r"(\d+) files were indexed before SIGTERM and (\d+) after", demo.log).groups()
    )
    assert count_before > 0
    assert count_after > 0


def test_the_demo_fails_if_the_app_does_not_resume_from_its_checkpoint(harness):
    modified_example = shutil.copytree(EXAMPLE_DIRECTORY, harness.directory / "without_resume")
    source = (modified_example / "app.py").read_text()
    assert "run.state or 0" in source
    (modified_example / "app.py").write_text(source.replace("run.state or 0", "0"))
    demo = run_demo(harness, modified_example)
    assert demo.returncode == 1
    assert "FAILED: the indexes differ" in demo.log
