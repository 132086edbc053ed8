"""A wheel built from this tree runs the README's app outside the checkout."""

import subprocess
import sys
import zipfile

from tests.examples.manual import read_code_blocks
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until


def test_the_wheel_is_complete_and_typed(harness):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", harness.directory],
        cwd=REPOSITORY_ROOT,
        check=True,
    )
    site_directory = harness.directory / "site"
    with zipfile.ZipFile(next(harness.directory.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    assert {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"} == {"pool", "ipc"}
    assert (site_directory / "pool" / "py.typed").exists()

    harness.write_file("app.py", read_code_blocks("README.md")[0] + "\nimport pool\nprint(pool.__file__)\n")
    process = harness.start_process(
        [sys.executable, "-m", "pool", "run", "app.py"], env={"PYTHONPATH": str(site_directory)}
    )
    wait_until(lambda: harness.client.state("crawler"))
    assert process.terminate_and_wait() == 0
    assert str(site_directory / "pool") in process.log
