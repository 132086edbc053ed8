"""Argument parsing and standard stream handling that all verbs share."""

import json

import pytest

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import is_process_alive, wait_until


def run_shell(harness, command_line, **env):
    """Run `command_line` in Bash, with `$0` set to the drainpool executable. Return the exit code and the output."""
    process = harness.start_process(["bash", "-c", command_line, DRAINPOOL_EXECUTABLE], env)
    return process.wait_for_exit(), process.log


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("verb", ["status", "status --json"])
def test_truncated_output_is_an_error(harness, verb, unbuffered):
    harness.client.submit_many("job", range(100))
    (harness.directory / "out").write_bytes(b"." * (2**20 - 10))
    exit_code, output = run_shell(harness, f'ulimit -f 1024; "$0" {verb} >>out', PYTHONUNBUFFERED=unbuffered)
    assert (exit_code, output) == (1, "drainpool: cannot write the output: File too large\n")


def test_closed_standard_streams_are_treated_as_empty(harness):
    harness.client.submit("job", id="a")
    assert run_shell(harness, '"$0" state a >&-') == (0, "")
    for command_line, expected_error in (("submit job -", "not valid JSON"), ("submit job --jsonl -", "has no lines")):
        assert expected_error in run_shell(harness, f'"$0" {command_line} <&-')[1]


def test_an_oversized_value_on_stdin_is_rejected_not_truncated(harness):
    assert "the limit is 64 MiB" in harness.run_cli("submit", "job", "-", input="1" + " " * 2**26 + "2", code=2).stderr


def test_an_unknown_option_is_rejected_and_a_negative_number_is_a_value(harness):
    harness.write_app("@app.task\ndef job(run): return run.input")
    harness.start_pool()
    for command_line in ("submit job --wiat", "submit job --wiat 1", "resume --faild"):
        assert "No such option" in harness.run_cli(*command_line.split(), code=2).stderr
    assert harness.run_cli_json("submit", "job", "-1.5e3", "--wait") == -1500
    assert len(harness.client.status()["children"]) == 1


def test_a_timeout_may_exceed_the_system_maximum(harness):
    harness.write_app("@app.task\ndef job(run): return 1")
    harness.start_pool()
    for timeout in ("99999999999", "999999999d"):
        assert json.loads(harness.run_cli("call", "job", "--timeout", timeout).stdout) == 1


def test_terminating_check_terminates_the_process_that_imports_the_app(harness):
    harness.write_app("block_until_released('import')")
    check_process = harness.start_process([DRAINPOOL_EXECUTABLE, "check", "app.py"])
    (pid,) = harness.wait_for_marker("import")
    assert check_process.terminate_and_wait() == 143
    wait_until(lambda: not is_process_alive(int(pid)), "the importing process to exit")
