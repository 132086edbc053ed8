"""`submit --jsonl`: queues one run for each line of a file, atomically."""

import click

from pool.client.client import Client
from pool.core import codec
from pool.core.protocol import Job
from pool.core.validation import check_job_count, check_key, check_name, make_job
from pool.errors import Conflict, UsageError

_NOTHING_QUEUED = "Nothing was queued"
_MAX_REPORTED_LINES = 10


def submit_file(
    client: Client, task: str, path: str, id_field: str | None, key_field: str | None, key: str | None
) -> list[str]:
    """Queue a run of `task` for each line of `path`, and return the run ids. An invalid line queues nothing.

    `id_field` and `key_field` name the fields of a line that hold its run's id and key; `key` applies to every run.
    """
    check_name(task, "task name")
    check_key(key)
    jobs: list[Job] = []
    line_numbers_by_id: dict[str, list[int]] = {}
    for line_number, line in _read_lines(path):
        try:
            jobs.append(job := _parse_job(task, line, id_field, key_field, key))
        except UsageError as error:
            raise UsageError(f"{path}, line {line_number}: {error}. {_NOTHING_QUEUED}") from None
        line_numbers_by_id.setdefault(job.id, []).append(line_number)
    try:
        return client.submit_jobs(jobs)
    except Conflict as error:
        conflicting_lines = line_numbers_by_id[error.name]
        noun = "line" if len(conflicting_lines) == 1 else "lines"
        location = f"{noun} {', '.join(map(str, conflicting_lines[:_MAX_REPORTED_LINES]))}"
        raise UsageError(f"{path}, {location}: {error}. {_NOTHING_QUEUED}") from None


def _read_lines(path: str) -> list[tuple[int, str]]:
    """Return the non-blank lines of `path` with their numbers. Limits are checked before any line is parsed."""
    lines: list[tuple[int, str]] = []
    line_number = total_size = 0
    try:
        # Undecodable bytes become surrogates, so that `_parse_job` can reject them with a line number.
        with click.open_file(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            while line := file.readline(codec.MAX_COMMIT_BYTES + 1):
                line_number += 1
                codec.check_size(total_size := total_size + len(line), "the file so far")
                if not line.isspace():
                    lines.append((line_number, line))
                    check_job_count(len(lines))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{path}, line {line_number}: {error}. {_NOTHING_QUEUED}") from None
    return lines


def _parse_job(task: str, line: str, id_field: str | None, key_field: str | None, key: str | None) -> Job:
    if codec.sanitize_text(line) != line:
        raise UsageError("it is not UTF-8 text; save the file as UTF-8")
    try:
        value = codec.parse_json(line.rstrip("\n"), "it")
    except UsageError as error:
        raise UsageError(f"{error}; each line must be one whole JSON value") from None
    return make_job(task, value, _get_field(value, id_field), key or _get_field(value, key_field))


def _get_field(value: object, name: str | None) -> str | None:
    if name is None:
        return None
    if not isinstance(value, dict) or type(value.get(name)) not in (str, int):
        raise UsageError(f"it needs the field {name!r}, as text or a whole number")
    return str(value[name])
