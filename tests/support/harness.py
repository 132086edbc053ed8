"""A directory, a store and real `drainpool` processes for one test."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from pool import Client, NotFound, Pool
from pool.process.lock import is_locked
from tests.support.polling import WAIT_TIMEOUT, wait_until

DRAINPOOL_EXECUTABLE = str(Path(sys.executable).with_name("drainpool"))
APP_PRELUDE = """\
import asyncio, os, signal, subprocess, sys, threading, time
from markers import block_until_released, has_marker, write_marker, wait_for_marker
from pool import App, Drained
app = App()
"""
FORK_SERVER_MODULE = "pool.child.fork_server.main"
GUARDIAN_MODULE = "pool.parent.recovery"


class PoolProcess(subprocess.Popen):
    """A process that a test started, usually `drainpool run`. `log` holds both its stdout and its stderr."""

    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text):
        wait_until(lambda: self.poll() is not None or text in self.log, text)
        assert text in self.log, f"the process exited with {self.returncode} before logging {text!r}"

    def wait_for_exit(self):
        return self.wait(WAIT_TIMEOUT)

    def terminate_and_wait(self):
        """Send SIGTERM and return the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait_for_exit()

    def wait_for_fork_server(self):
        return wait_until(lambda: self._find_helper(FORK_SERVER_MODULE), "a fork server")

    def wait_for_guardian(self):
        return wait_until(lambda: self._find_helper(GUARDIAN_MODULE), "a guardian")

    def _find_helper(self, module):
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if module in " ".join(child.cmdline()) and os.getsid(child.pid) == child.pid:
                    return child
        return None


class PoolHarness:
    """Runs pools and commands in `directory`, on `store` (by default a SQLite store in that directory)."""

    def __init__(self, directory, store=None):
        self.directory = directory
        self.store = store or str(directory / "store")
        self.marker_directory = directory / "markers"
        self.marker_directory.mkdir()
        shutil.copy(Path(__file__).with_name("markers.py"), directory)
        self.env = {**os.environ, "MARKER_DIRECTORY": str(self.marker_directory), "DRAINPOOL_STORE": self.store}
        # The suite may run in a systemd unit or a pod, whose notify socket and termination log a test must not use.
        self.env["DRAINPOOL_TERMINATION_LOG"] = str(directory / "termination-log")
        for name in ("NOTIFY_SOCKET", "DRAINPOOL_TOKEN"):
            self.env.pop(name, None)
        self.client = Client(self.store)
        self._processes = []
        self._log_indexes = itertools.count()

    def write_file(self, name, text):
        path = self.directory / name
        path.write_text(textwrap.dedent(text))
        return path

    def write_app(self, source, name="app.py"):
        """Write `source` after `APP_PRELUDE`, which defines `app` and imports the markers and common modules."""
        return self.write_file(name, APP_PRELUDE + textwrap.dedent(source))

    def start_process(self, argv, env=(), **options):
        """Start `argv` with `env` added to the environment. `close` kills it if it is still running."""
        log_path = self.directory / f"process-{next(self._log_indexes)}.log"
        with open(log_path, "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": self.directory, **options}
            process = PoolProcess(argv, env={**self.env, **dict(env)}, **options)
        process.log_path = log_path
        self._processes.append(process)
        return process

    def launch_pool(self, *arguments, target="app.py", **options):
        """Start `drainpool run` without waiting for it."""
        return self.start_process([DRAINPOOL_EXECUTABLE, "run", target, *arguments], **options)

    def start_pool(self, *arguments, target="app.py", **options):
        """Start `drainpool run` and wait until the pool is running."""
        process = self.launch_pool(*arguments, target=target, **options)
        process.wait_for_log(f"running {target}")
        return process

    def make_embedded_pool(self, target="app.py", **options):
        """Return an unstarted embedded pool. It logs to this process's stderr, which `capfd` captures."""
        return Pool(self.directory / target, self.store, **options)

    def run_cli(self, *arguments, code=0, input=None):
        """Run `drainpool` with `arguments`. Assert that it exits with `code` and prints no drainpool traceback."""
        result = subprocess.run(
            [DRAINPOOL_EXECUTABLE, *map(str, arguments)],
            cwd=self.directory,
            env=self.env,
            input=input,
            capture_output=True,
            text=True,
            timeout=WAIT_TIMEOUT,
        )
        assert result.returncode == code, result.stdout + result.stderr
        assert "/pool/" not in result.stderr, f"the command printed a traceback:\n{result.stderr}"
        return result

    def run_cli_json(self, *arguments, code=0):
        return json.loads(self.run_cli(*arguments, "--json", code=code).stdout)

    def get_run_status(self, name):
        """Return the entry of the run `name` in `Client.status`."""
        for child in self.client.status(all=True)["children"]:
            if child["name"] == name:
                return child
        raise NotFound(name)

    def wait_for_status(self, name, *statuses):
        return wait_until(
            lambda: (run := self.get_run_status(name))["status"] in statuses and run, f"{name} to be {statuses}"
        )

    def wait_for_pid(self, name):
        return wait_until(lambda: self.get_run_status(name)["pid"], f"{name} to have a pid")

    def get_history_entries(self, name):
        return [line["entry"] for line in self.client.history(name)]

    def get_stop_outcomes(self):
        return {child["label"]: child["outcome"] for child in self.client.report()["children"]}

    def is_store_locked(self):
        return is_locked(self.store)

    def read_marker(self, name):
        path = self.marker_directory / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_marker(self, name, count=1):
        return wait_until(
            lambda: len(lines := self.read_marker(name)) >= count and lines, f"{count} lines in the marker {name!r}"
        )

    def write_marker(self, name):
        (self.marker_directory / name).touch()

    def release_marker(self, name):
        """Unblock every `block_until_released(name)` call, present and future."""
        self.write_marker(f"{name}.released")

    def list_live_processes(self):
        """Return the live processes that this harness started, directly or not, identified by `MARKER_DIRECTORY`."""
        processes, marker_directory = [], str(self.marker_directory)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("MARKER_DIRECTORY") == marker_directory:
                    processes.append(process)
        return processes

    def close(self):
        """Kill the pools. Fail the test if a process outlives them, or if a parent logged a traceback."""
        self.client.close()
        for process in self._processes:
            if process.poll() is None:
                process.send_signal(signal.SIGCONT)
                process.send_signal(signal.SIGQUIT if DRAINPOOL_EXECUTABLE in process.args else signal.SIGKILL)
        with suppress(Exception), Client(self.store) as client:
            if not self.store.startswith("postgres"):
                client.kill()
        try:
            wait_until(lambda: not self.list_live_processes(), "every process to exit", timeout=15)
        finally:
            for process in self.list_live_processes():
                with suppress(psutil.Error):
                    process.kill()
            for process in self._processes:
                process.wait()
                print(f"--- {process.args}\n{process.log[-6000:]}")
        for process in self._processes:
            assert "/pool/parent/" not in process.log, f"the parent logged a traceback in {process.log_path}"
