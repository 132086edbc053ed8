"""Validates users' names, keys, durations and jobs, identically in a child and in a client."""

import os
import unicodedata
from collections.abc import Iterable, Sized

from pool.core import codec
from pool.core.protocol import Job
from pool.errors import UsageError

Duration = float | str

MAX_JOB_COUNT = 500_000
_MAX_REASON_LENGTH = 1000
_MAX_NAME_LENGTH = 200
_MAX_KEY_BYTES = 1024
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_DURATION_NUMBER = 1e12  # a larger number, in any unit, is refused
_MAX_DURATION_SECONDS = 1e9  # 31 years; longer durations are clamped, as a socket's or lock's timeout overflows at 292


def make_job(task: object, input: object, id: str | None = None, key: str | None = None) -> Job:
    """Return a validated job for `task`, a name or a declared function. Generate an `id` if none is given."""
    name = check_name(getattr(task, "__drainpool_name__", task), "task name")
    id = f"{name[:100]}-{os.urandom(8).hex()}" if id is None else check_name(id, "id")
    return Job(id, name, codec.encode_value(input, "input"), check_key(key))


def make_jobs(task: object, inputs: Iterable[object]) -> list[Job]:
    """Return a job for each of `inputs`. Stop reading them as soon as they exceed a limit of one submission."""
    if isinstance(inputs, Sized):
        check_job_count(len(inputs))
    jobs: list[Job] = []
    total_size = 0
    for input in inputs:
        jobs.append(job := make_job(task, input))
        check_job_count(len(jobs))
        codec.check_size(total_size := total_size + len(job.input), "the input so far")
    return jobs


def check_job_count(count: int) -> None:
    """Raise `UsageError` if `count` jobs are too many for one submission."""
    if count > MAX_JOB_COUNT:
        raise UsageError(f"one submission takes at most {MAX_JOB_COUNT:,} inputs; submit them in parts")


def check_jobs(jobs: list[Job]) -> None:
    """Raise `UsageError` if `jobs` exceed a limit of one submission."""
    check_job_count(len(jobs))
    codec.check_size(sum(codec.get_byte_length(job.input) for job in jobs), "the input")
    codec.check_size(
        sum(len(job.id) + codec.get_byte_length(job.key or "") for job in jobs), "the list of ids and keys"
    )


def make_drain_reason(text: str) -> str:
    """Return `text` as a reason that any store accepts and `status` can show: truncated, and never empty."""
    return codec.sanitize_text(text[:_MAX_REASON_LENGTH])[:_MAX_REASON_LENGTH] or "shutdown"


def check_name(name: object, label: str = "name") -> str:
    """Return `name`, or raise `UsageError` with `label` as its description.

    Names appear in logs, URLs and shell commands, so characters that are special there are not allowed.
    """
    if (
        not isinstance(name, str)
        or not 0 < len(name) <= _MAX_NAME_LENGTH
        or name[0] in "-."
        or not all(c.isalnum() or c in "_-.:@+=" or unicodedata.category(c)[0] == "M" for c in name)
    ):
        raise UsageError(
            f"{name!r:.80} is not a valid {label}: use up to {_MAX_NAME_LENGTH} letters, digits and _-.:@+=, "
            "and do not start with - or ."
        )
    return name


def check_key(key: object, label: str = "key") -> str | None:
    """Return `key`, which may be None, or raise `UsageError` with `label` as its description."""
    if key is None or (isinstance(key, str) and key.isprintable() and 0 < len(key.encode()) <= _MAX_KEY_BYTES):
        return key
    raise UsageError(f"{key!r:.80} is not a valid {label}: use printable text of up to {_MAX_KEY_BYTES} bytes")


def parse_duration(value: object) -> float:
    """Return the seconds in `value`, a number or text such as "500ms". The `UsageError` omits the subject."""
    number, scale = value, 1.0
    if isinstance(value, str):
        text = value.strip()
        unit = next((unit for unit in _SECONDS_BY_UNIT if text.endswith(unit)), "")
        try:
            number, scale = float(text.removesuffix(unit)), _SECONDS_BY_UNIT.get(unit, 1)
        except ValueError:
            number = None
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < _MAX_DURATION_NUMBER:
        raise UsageError(f'must be zero or more seconds, such as 10, "500ms" or "2m", not {value!r}')
    return min(number * scale, _MAX_DURATION_SECONDS)


def parse_named_duration(value: object, label: str) -> float:
    """Return the seconds in `value`, or raise a `UsageError` that begins with `label`."""
    try:
        return parse_duration(value)
    except UsageError as error:
        raise UsageError(f"{label} {error}") from None
