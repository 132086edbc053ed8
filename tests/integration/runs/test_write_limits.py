"""What a child sends to the parent is bounded in count and in size."""

import json

from pool.child.session import MAX_WRITES_PER_COMMIT
from tests.support.polling import WAIT_TIMEOUT, run_in_background, wait_until


def test_write_past_the_commit_limit_raises_at_the_call_and_earlier_writes_commit(harness):
    harness.write_app(f"""
    @app.stream
    def agent(run):
        for index in range({MAX_WRITES_PER_COMMIT}):
            run.append(index)
        errors = []
        for write in (lambda: run.append(0), lambda: run.send("agent", 0), lambda: run.submit("job")):
            try:
                write()
            except ValueError as error:
                errors.append(str(error))
        run.checkpoint(errors)
        run.append("next commit")
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    errors = harness.client.state("agent")
    assert len(errors) == 3
    assert all(f"at most {MAX_WRITES_PER_COMMIT:,}" in error and "checkpoint()" in error for error in errors)
    assert harness.get_history_entries("agent") == [*range(MAX_WRITES_PER_COMMIT), "next commit"]


def test_oversized_reasons_are_truncated_and_oversized_questions_are_rejected(harness):
    harness.write_app("""
    TEXT = "x" * 5_000_000

    @app.stream
    def requests_drain(run):
        run.control.request_drain(TEXT)
        run.sleep(1000)

    @app.stream
    def raises(run):
        raise Drained(TEXT)

    @app.stream(retries=1)
    def fails(run):
        raise ValueError(TEXT)

    @app.stream
    def interrupts(run):
        run.interrupt(TEXT)
    """)
    harness.start_pool()
    for name in ("requests_drain", "raises"):
        assert harness.wait_for_status(name, "paused")["reason"] == "x" * 1000
    assert len(harness.wait_for_status("fails", "failed")["reason"]) == 300
    assert "the limit is 1 MiB" in harness.wait_for_status("interrupts", "failed")["reason"]
    assert len(json.dumps(harness.client.status(all=True))) < 10_000


def test_oversized_progress_value_is_truncated(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        while not has_marker("received"):
            run.progress("x" * 2_000_000)
            run.sleep(0.05)
    """)
    harness.start_pool()
    wait_until(lambda: harness.get_run_status("agent"))
    line = run_in_background(next, harness.client.watch("agent")).result(WAIT_TIMEOUT)
    harness.write_marker("received")
    assert len(line["entry"]) < 2000
    assert "truncated from 2,000,002 bytes" in line["entry"]
    harness.wait_for_status("agent", "done")
