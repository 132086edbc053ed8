"""Reads the runs that a deploy would have to resume. It uses only the columns of store format 1."""

from collections.abc import Iterator
from typing import NamedTuple

from pool.core.statuses import FINISHED_STATUSES
from pool.store.database import Database
from pool.store.predicates import IS_TASK, match_kinds, match_statuses
from pool.store.shared_text import resolve_text

_PAGE_ROWS = 1024


class UnfinishedRun(NamedTuple):
    """The columns of `runs` that identify a run and its declaration."""

    name: str
    kind: str
    task: str
    key: str | None
    status: str


def list_unfinished_runs(db: Database) -> Iterator[UnfinishedRun]:
    """Yield each unfinished run of a task, and each unfinished stream that has a checkpoint, by name."""
    is_python_stream = match_kinds(lambda role: role.is_balanced and not role.is_executable)
    sql = (
        f"SELECT name, kind, task, key, status FROM runs WHERE name > ? AND NOT ({match_statuses(*FINISHED_STATUSES)}) "
        f"AND ({IS_TASK} OR ({is_python_stream} AND steps > 0)) ORDER BY name LIMIT ?"
    )

    def read_page(last_name: str) -> list[UnfinishedRun]:
        return [UnfinishedRun(*row) for row in db.run_read(lambda: db.query(sql, last_name, _PAGE_ROWS))]

    page = read_page("")
    while page:
        yield from page
        page = read_page(page[-1].name)


def read_input_and_state(db: Database, name: str) -> tuple[str | None, str | None]:
    """Return the input and the checkpoint of the run `name`, as JSON text."""
    return db.run_read(lambda: (db.get_record(name, "input"), resolve_text(db, db.get_record(name, "state"))))
