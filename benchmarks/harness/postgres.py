"""A private PostgreSQL server for one trial, on loopback, with its default durability."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Iterator

from benchmarks.harness.dependencies import find_postgres_bin
from benchmarks.harness.trial import Trial


def find_free_port() -> int:
    """Return a loopback TCP port that is unused at the time of the call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def run_postgres(trial: Trial) -> Iterator[None]:
    """Run a server, and make it the store of `trial`, for the duration of the block."""
    import psycopg

    bin_directory = find_postgres_bin()
    assert bin_directory, "a workload that calls run_postgres must list postgresql in its dependencies"
    home, port, password = trial.directory / "postgres", find_free_port(), secrets.token_hex()
    home.mkdir(mode=0o700)
    (home / "password").write_text(password)
    user_options: dict[str, object] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        user_options = {"user": "postgres", "group": "postgres", "extra_groups": []}
        trial.directory.chmod(0o711)
        for path in (home, home / "password"):
            shutil.chown(path, "postgres")
    auth_arguments = ["--username=bench", "--auth=scram-sha-256", f"--pwfile={home / 'password'}"]
    trial.reap(trial.spawn([bin_directory / "initdb", "--no-sync", *auth_arguments, home / "data"], **user_options))
    server_pid = trial.spawn(
        [bin_directory / "postgres", "-D", home / "data", "-h", "127.0.0.1", "-p", port, "-k", ""], **user_options
    )
    try:
        url = f"postgresql://bench:{password}@127.0.0.1:{port}/postgres"
        while True:  # the trial's timeout bounds this loop
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
                break
            time.sleep(0.05)
        trial.postgres_url = trial.env["BENCH_POSTGRES"] = url
        yield
    finally:
        os.kill(server_pid, signal.SIGQUIT)  # SIGKILL would leak its shared memory
        os.waitid(os.P_PID, server_pid, os.WEXITED | os.WNOWAIT)
