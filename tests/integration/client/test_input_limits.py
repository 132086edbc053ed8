"""The limits on one submission, on a drain's reason, and on the arguments of `resume`."""

import itertools

import pytest

from pool import UsageError
from pool.core import validation


def test_a_file_with_too_many_lines_is_refused_before_any_is_parsed(harness):
    harness.client.submit("job", id="earlier")
    harness.write_file("jobs.jsonl", "not JSON\n" + "1\n" * validation.MAX_JOB_COUNT)
    stderr = harness.run_cli("submit", "job", "--jsonl", "jobs.jsonl", code=2).stderr
    assert "at most 500,000 inputs" in stderr and "Nothing was queued" in stderr
    assert harness.client.status()["counts"] == {"queued": 1}


def test_submit_many_refuses_too_many_inputs(harness, monkeypatch):
    with pytest.raises(UsageError, match="at most 500,000 inputs"):
        harness.client.submit_many("job", range(10**12))
    with pytest.raises(UsageError, match="64 MiB"):
        harness.client.submit_many("job", itertools.repeat("x" * 2**20))
    monkeypatch.setattr(validation, "MAX_JOB_COUNT", 10)
    with pytest.raises(UsageError, match="at most 10 inputs"):
        harness.client.submit_many("job", itertools.count())
    harness.client.submit_many("job", iter(range(10)))
    assert harness.client.status()["counts"] == {"queued": 10}


def test_an_oversized_drain_reason_is_truncated(harness):
    harness.write_app("@app.stream\ndef live(run):\n    run.sleep(600)")
    harness.start_pool()
    harness.client.drain("live", reason="\0" * 10**7, wait=True)
    assert harness.get_run_status("live")["reason"] == "\\x00" * 250


@pytest.mark.parametrize("arguments", [{"answer": "yes"}, {"force": True}, {"force": True, "failed": True}])
def test_resume_refuses_arguments_that_need_a_name(harness, arguments):
    with pytest.raises(UsageError, match="needs the name"):
        harness.client.resume(**arguments)
