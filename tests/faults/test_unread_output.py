"""Output whose reader is slow or stalled is either delivered or kept on disk."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.polling import wait_until

PRINTER = """
    @app.stream
    def printer(run):
        for index in range({line_count}):
            print(f"line-{{index}}-", "x" * {width})
        write_marker("printed")
        {final_statement}
"""


def get_line_numbers(text):
    return [int(index) for index in re.findall(r"\| line-(\d+)- x+\n", text)]


def read_overflow_file(harness, log):
    path = Path(re.findall(r"are in (\S+)", log)[-1])
    assert path.parent == Path(harness.store)
    assert path.stat().st_mode & 0o077 == 0
    return path.read_text()


def test_until_done_waits_for_a_late_reader(harness):
    harness.write_app(PRINTER.format(line_count=5000, width=10, final_statement=""))
    pool = harness.launch_pool("--until-done", stdout=subprocess.PIPE, text=True)
    pool.wait_for_log("stopped in")
    with pytest.raises(subprocess.TimeoutExpired):
        pool.wait(2.5)  # longer than the flush timeout of a stop by signal
    assert not harness.is_store_locked()
    with pool.stdout:
        assert get_line_numbers(pool.stdout.read()) == list(range(5000))
    assert pool.wait_for_exit() == 0


def test_a_signal_ends_the_wait_for_a_reader(harness):
    harness.write_app(PRINTER.format(line_count=5000, width=10, final_statement=""))
    pool = harness.launch_pool("--until-done", stdout=subprocess.PIPE, text=True)
    pool.wait_for_log("stopped in")
    assert pool.terminate_and_wait() == 0
    with pool.stdout:
        assert set(get_line_numbers(pool.stdout.read() + read_overflow_file(harness, pool.log))) == set(range(5000))


def test_a_stop_names_the_file_even_on_the_pipe_that_is_full(harness):
    harness.write_app(PRINTER.format(line_count=50_000, width=10, final_statement="run.sleep(1000)"))
    pool = harness.launch_pool(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    harness.wait_for_marker("printed")
    assert pool.terminate_and_wait() == 0
    with pool.stdout:
        log = pool.stdout.read()
    text = log + read_overflow_file(harness, log)
    assert set(get_line_numbers(text)) == set(range(50_000))
    assert "stopped in" in text


def test_output_beyond_the_backlog_is_kept(harness):
    harness.write_app(PRINTER.format(line_count=25_000, width=1000, final_statement=""))
    pool = harness.launch_pool("--until-done", stdout=subprocess.PIPE, text=True)
    pool.wait_for_log("keeping lines in")
    harness.wait_for_marker("printed")
    with pool.stdout:
        output = pool.stdout.read()
    assert pool.wait_for_exit() == 0
    assert sorted(get_line_numbers(output + read_overflow_file(harness, pool.log))) == list(range(25_000))


def test_a_stalled_reader_does_not_block_a_new_fork_server(harness):
    harness.write_app(PRINTER.format(line_count=5000, width=10, final_statement="run.sleep(1000)"))
    pool = harness.launch_pool(stdout=subprocess.PIPE)
    with pool.stdout:
        harness.wait_for_marker("printed")
        fork_server = pool.wait_for_fork_server()
        fork_server.kill()
        wait_until(lambda: pool.wait_for_fork_server().pid != fork_server.pid)
        assert pool.terminate_and_wait() == 0
