"""The process of `check --runs`: it imports the app and checks each stored run against its declaration."""

import atexit
import faulthandler
import os
import sys
import threading
from contextlib import closing
from typing import Any, NamedTuple, NoReturn, Protocol, runtime_checkable

import orjson

from pool.app import App
from pool.child.connection import ParentConnection, WaitGenerator
from pool.child.fork_server import app_loader
from pool.child.runners.base import make_failed_outcome
from pool.child.session import Session
from pool.core.protocol import AnyMessage, Failure, ReadRecords, Start
from pool.errors import DrainpoolError, StoreError, UsageError
from pool.process.tag_limits import set_tag
from pool.store import queries
from pool.store.address import StoreAddress
from pool.store.connect import open_database
from pool.store.database import Database
from pool.store.unfinished import UnfinishedRun, list_unfinished_runs, read_input_and_state

CHECK_TIMEOUT = 60  # seconds for the app's code, for each run


class CheckRequest(NamedTuple):
    """What the command line sends: the app to import from `directory`, and the store whose runs to check."""

    app: str | None
    directory: str
    store: str
    kinds: dict[str, str]  # of each name that the target declares
    tag: int


@runtime_checkable
class CheckableRunner(Protocol):
    """A runner that can test a stored run without executing it."""

    def find_incompatibility(self, session: Session) -> str | None:
        """Return why this code cannot resume the run of `session.start`, or None. It must only read."""


class ReadOnlySession(Session):
    """A stored run's session that reads `database` directly, with no parent."""

    def __init__(self, database: Database, connection: ParentConnection, start: Start) -> None:
        super().__init__(connection, start)
        self._database = database

    def send_request(self, request: AnyMessage, **_: Any) -> WaitGenerator[Any]:
        yield from ()
        assert isinstance(request, ReadRecords), f"unexpected request {type(request).__name__} during a check"
        return self._database.run_read(lambda: queries.read_records(self._database, request))

    def commit_fields(self, **fields: Any) -> NoReturn:
        raise UsageError("`check --runs` cannot write to the store")


def main(exchange_fd: int, liveness_fd: int) -> NoReturn:
    """Replace the `CheckRequest` in the file `exchange_fd` with the response. Exit as soon as `liveness_fd` closes."""
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # The app's output must not mix with the report.
    sys.stdout = sys.stderr
    threading.Thread(target=lambda: (os.read(liveness_fd, 1), os._exit(1)), daemon=True).start()
    with open(exchange_fd, "r+b") as exchange_file:
        request = CheckRequest(*orjson.loads(exchange_file.read()))
        exchange_file.seek(0)
        exchange_file.truncate()
        set_tag(request.tag)
        response: dict[str, Any]
        try:
            response = {"runs": _check_runs(request)}
        except DrainpoolError as error:
            response = {"failure": Failure.from_error(error)}
        exchange_file.write(orjson.dumps(response, default=tuple))
    atexit._run_exitfuncs()
    os._exit(0)


def _check_runs(request: CheckRequest) -> list[dict[str, str | None]]:
    sys.argv[:] = [request.app or "drainpool"]
    app = app_loader.load_app(request.app, request.directory) if request.app else App()
    runners = {
        name: declaration.target
        for name, declaration in app.declarations.items()
        if isinstance(declaration.target, CheckableRunner)
    }
    faulthandler.dump_traceback_later(CHECK_TIMEOUT, exit=True)
    for hook in app.child_start_hooks if runners else ():  # A graph's factory may depend on them.
        hook()
    faulthandler.cancel_dump_traceback_later()
    connection = ParentConnection(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))  # Nothing ever arrives on it.
    incompatible_runs = []
    with closing(open_database(StoreAddress(request.store), writable=False, migrate=False)) as database:
        for run in list_unfinished_runs(database):
            reason = None
            if request.kinds.get(run.task) != run.kind:
                reason = f"the app has no {run.kind} named {run.task!r}"
            elif run.task in runners:
                reason = _check_run(runners[run.task], database, connection, run)
            if reason:
                incompatible_runs.append({**run._asdict(), "reason": reason})
    faulthandler.dump_traceback_later(CHECK_TIMEOUT, exit=True)  # for exit handlers
    return incompatible_runs


def _check_run(
    runner: CheckableRunner, database: Database, connection: ParentConnection, run: UnfinishedRun
) -> str | None:
    input, state = read_input_and_state(database, run.name)
    fields: dict[str, Any] = {name: None for name in Start._fields if name not in Start._field_defaults}
    fields.update(name=run.name, kind=run.kind, task=run.task, key=run.key, input=input, state=state)
    faulthandler.dump_traceback_later(CHECK_TIMEOUT, exit=True)
    try:
        return runner.find_incompatibility(ReadOnlySession(database, connection, Start(**fields)))
    except StoreError:
        raise
    except Exception as error:
        return f"loading it raised {make_failed_outcome(error).reason}"
    finally:
        faulthandler.cancel_dump_traceback_later()
