"""A temporary PostgreSQL server on loopback, which a test may restart, crash or suspend."""

import glob
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from pool.store.address import StoreAddress
from tests.support.polling import WAIT_TIMEOUT, wait_until

USER = "tester"


def find_postgres_bin_directory():
    """Return the directory of the newest PostgreSQL's executables, or None."""
    initdb_paths = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(Path(path).parts[-3]))
    initdb = initdb_paths[-1] if initdb_paths else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    """A context manager that runs a server from `bin_directory`. Every URL that it returns contains `password`."""

    def __init__(self, bin_directory):
        self.password = f"secret-{secrets.token_hex(8)}"
        self._bin_directory = bin_directory
        self._process = None
        self._suspended_processes = []
        self._database_indexes = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user_options = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="drainpool-postgres-"))
        try:
            password_path = self._directory / "password"
            password_path.write_text(self.password)
            for path in (self._directory, password_path) if self._user_options else ():
                shutil.chown(path, "postgres")
            auth_options = [f"--username={USER}", "--auth=password", f"--pwfile={password_path}"]
            initdb = self._start_program("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *auth_options, "data")
            assert initdb.wait(WAIT_TIMEOUT) == 0, self.log
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._directory)

    @property
    def log(self):
        return (self._directory / "log").read_text(errors="replace")

    def make_url(self, database="postgres", port=None):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def create_database(self, options=""):
        """Create an empty database and return its URL."""
        name = f"test{next(self._database_indexes)}"
        self.execute_sql(self.make_url(), f"CREATE DATABASE {name} {options}")
        return self.make_url(name)

    def connect(self, url):
        return psycopg.connect(url, autocommit=True, options="-c search_path=drainpool")

    def execute_sql(self, url, statement, *parameters):
        with self.connect(url) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def list_session_pids(self, url):
        """Return the pids of drainpool's sessions on the database at `url`."""
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'drainpool'"
        return [pid for (pid,) in self.execute_sql(url, sql)]

    def start(self):
        """Start or resume the server if necessary, and wait until it accepts connections."""
        self.resume()
        if self._process is None:
            # With fsync off, a commit still survives a crash of the server, though not one of the machine.
            settings = ["-c", "fsync=off", "-c", "shared_buffers=32MB"]
            self._process = self._start_program(
                "postgres", "-D", "data", "-h127.0.0.1", f"-p{self.port}", "-k", "", *settings
            )
            wait_until(self._is_accepting_connections, "PostgreSQL to start")

    def stop(self):
        """Do a fast shutdown, which terminates sessions and rolls back their transactions."""
        self._shut_down(signal.SIGINT)

    def crash(self):
        """Do an immediate shutdown, so that the next start recovers from the write-ahead log."""
        self._shut_down(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def suspend(self):
        """Send SIGSTOP to every server process, so that connections stay open but get no response."""
        postmaster = psutil.Process(self._process.pid)
        postmaster.suspend()
        self._suspended_processes = [postmaster, *postmaster.children()]
        for process in self._suspended_processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self):
        while self._suspended_processes:
            with suppress(psutil.NoSuchProcess):
                self._suspended_processes.pop().resume()

    def _shut_down(self, signal_number):
        self.resume()
        if process := self._process:
            self._process = None
            process.send_signal(signal_number)
            process.wait(WAIT_TIMEOUT)

    def _start_program(self, program, *arguments):
        with open(self._directory / "log", "ab") as log:
            return subprocess.Popen(
                [self._bin_directory / program, *arguments],
                cwd=self._directory,
                env={"PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._user_options,
            )

    def _is_accepting_connections(self):
        assert self._process.poll() is None, self.log
        with suppress(psycopg.OperationalError):
            return self.execute_sql(self.make_url(), "SELECT 1")
        return False


def remove_host_directories(url):
    """Remove the locks and sockets that this machine's pools created for the store at `url`."""
    shutil.rmtree(StoreAddress(url).get_host_directory(""))
