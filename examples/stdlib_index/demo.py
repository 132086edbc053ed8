"""Stop the indexer part-way, resume it, and compare its index with that of an undisturbed run."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pool import Client, NotFound

RUN = ("run", "app.py", "--until-done")
STOP_AFTER_FILES = 150
EXIT_WORK_LEFT = 75  # the exit code of `--until-done` after a drain


@contextmanager
def start_drainpool(store: Path, *arguments: str, expected_code: int = 0) -> Iterator[subprocess.Popen]:
    """Print a command and start it. The end of the block waits for it to exit with `expected_code`."""
    print("$ drainpool", *arguments, flush=True)
    command = [sys.executable, "-m", "pool", *arguments]
    with subprocess.Popen(command, cwd=Path(__file__).parent, env=os.environ | {"DRAINPOOL_STORE": str(store)}) as job:
        try:
            yield job
            job.wait()
        finally:
            job.terminate()
    if job.returncode != expected_code:
        sys.exit(f"FAILED: exit code {job.returncode}, not {expected_code}")


def run_to_end(store: Path, *arguments: str) -> None:
    with start_drainpool(store, *arguments) as job:
        job.wait()


def count_indexed_files(store: Path) -> int:
    with Client(store) as client:
        try:
            return sum(child["steps"] for child in client.status()["children"])
        except NotFound:  # the pool has not made its store yet
            return 0


def read_index(store: Path) -> list[dict]:
    with Client(store) as client:
        streams = sorted(child["name"] for child in client.status()["children"])
        return [line["entry"] for name in streams for line in client.history(name)]


def main(directory: Path) -> None:
    stopped, undisturbed = directory / "stopped", directory / "undisturbed"

    print("# Index the standard library in four streams, and send SIGTERM part-way.")
    with start_drainpool(stopped, *RUN, expected_code=EXIT_WORK_LEFT) as job:
        while job.poll() is None and count_indexed_files(stopped) < STOP_AFTER_FILES:
            time.sleep(0.02)
        print(f"$ kill -TERM {job.pid}", flush=True)
        job.terminate()
    count_at_stop = count_indexed_files(stopped)

    print(f"\n# It stopped with {count_at_stop} files indexed.")
    run_to_end(stopped, "report")

    print("\n# The same command resumes it.")
    run_to_end(stopped, *RUN)

    print("\n# For comparison, an undisturbed run on a fresh store.")
    run_to_end(undisturbed, *RUN)

    index, expected = read_index(stopped), read_index(undisturbed)
    if index != expected:
        sys.exit(f"FAILED: the indexes differ ({len(index)} files resumed, {len(expected)} undisturbed)")
    definitions = sum(len(entry["defines"]) for entry in index)
    print(f"\nOK: the indexes are identical, with {definitions} definitions in {len(index)} files.")
    print(f"{count_at_stop} files were indexed before SIGTERM and {len(index) - count_at_stop} after it.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="drainpool-demo-") as temporary:
        main(Path(temporary))
