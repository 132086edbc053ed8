"""`submit --jsonl`, and the progress bar of `run --until-done`."""

import json
import re

import pytest

from pool.cli.views.progress import format_progress_line
from tests.support.terminal import Terminal

APP_SOURCE = """
    @app.task(retries=1)
    def job(run):
        print("working on", run.input)
        if run.input == "block":
            block_until_released("job")
        return 1 / 0 if run.input == "bad" else run.input
"""


def submit_jsonl(harness, data, *options, code=0):
    """Write `data` to a file, pass it to `submit --jsonl`, and assert that the exit code is `code`."""
    (harness.directory / "jobs.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
    return harness.run_cli("submit", "job", "--jsonl", "jobs.jsonl", *options, code=code)


def test_a_file_with_a_bom_and_crlf_is_accepted_and_resubmission_is_idempotent(harness):
    harness.write_app(APP_SOURCE)
    inputs = [{"id": "東京", "text": "a\u2028b"}, {"id": 2, "text": "é"}]
    data = "\ufeff" + "\r\n \r\n".join(json.dumps(job_input, ensure_ascii=False) for job_input in inputs)
    for _ in range(2):
        assert submit_jsonl(harness, data, "--id-field", "id", "--key-field", "id").stdout.split() == ["東京", "2"]
    pool = harness.launch_pool("--until-done")
    assert pool.wait_for_exit() == 0 and "\x1b" not in pool.log
    assert [(child["key"], harness.client.result(child["name"])) for child in harness.client.status()["children"]] == [
        ("東京", inputs[0]),
        ("2", inputs[1]),
    ]


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (b'{"id": "b",', "line 3: it is not valid JSON"),
        (b'{"id": "b", "n": NaN}', "line 3: input['n'] cannot be stored"),
        (b'{"id": "caf\xe9"}', "line 3: it is not UTF-8"),
        (b'{"n": 1}', "line 3: it needs the field 'id'"),
        (b'{"id": "a b"}', "line 3: 'a b' is not a valid id"),
        (b'{"id": "a", "n": 2}', "lines 1, 3: the id 'a' is taken"),
    ],
)
def test_an_invalid_line_is_reported_by_number_and_nothing_is_queued(harness, line, expected_error):
    harness.client.submit("job", id="earlier")
    stderr = submit_jsonl(harness, b'{"id": "a"}\n\n' + line, "--id-field", "id", code=2).stderr
    assert f"jobs.jsonl, {expected_error}" in stderr and "Nothing was queued" in stderr
    assert [child["name"] for child in harness.client.status()["children"]] == ["earlier"]


def test_wait_prints_a_line_for_each_input_despite_a_failure(harness):
    harness.write_app(APP_SOURCE)
    harness.start_pool()
    completed = harness.run_cli("submit", "job", "--jsonl", "-", "--wait", input='1\n"bad"\n3\n', code=1)
    first, failure, last = map(json.loads, completed.stdout.splitlines())
    assert (first, failure["status"], last) == (1, "failed", 3)


def test_the_progress_bar_stays_below_the_log_and_is_erased_at_exit(harness):
    harness.write_app(APP_SOURCE)
    harness.client.submit_many("job", [1, "bad", "block", 4])
    terminal = Terminal(harness, "run", "app.py", "--until-done")
    terminal.wait_for_output(r"\[#{22}\.{8}\] 2/4 done, 1 failed")
    harness.release_marker("job")
    assert terminal.wait_for_exit() == 1
    # The visible text of each line is the part after its last erase-line sequence.
    *lines, last_line = (line.rpartition("\r\x1b[K")[2] for line in terminal.raw.split("\r\n"))
    assert all(re.match(r"\d{4}-[^\x1b]*$", line) for line in lines) and last_line == ""
    assert sum("working on" in line for line in lines) == 4


def test_the_progress_bar_fits_the_width_and_estimates_from_runs_finished_since_startup():
    counts = {"done": 900, "running": 10, "queued": 90}
    assert format_progress_line(counts, 100, 90, 80).endswith("] 900/1,000 done, 1m30s left, 10 running")
    assert all(len(format_progress_line(counts, 100, 90, columns)) < columns for columns in range(20, 90))
    assert "0/0 done" in format_progress_line({}, 0, 0, 80)


def test_key_and_key_field_are_mutually_exclusive(harness):
    assert "not both" in submit_jsonl(harness, '{"k": "a"}', "--key", "b", "--key-field", "k", code=2).stderr
