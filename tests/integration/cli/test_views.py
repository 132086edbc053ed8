"""The output of `status` and `report`, in a pipe and on a terminal."""

import importlib.util
import io
import json
import signal
import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from pool.cli.views.report import build_report_page
from pool.cli.views.status import build_status_page
from pool.cli.views.table import format_duration, render_plain
from pool.cli.views.terminal import render_page
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until
from tests.support.system import sample_stack
from tests.support.terminal import Terminal

UNSAFE_TEXT = "[bold]x[/] :smile: \x1b[2J\nforged\u202e"
ESCAPED_TEXT = r"[bold]x[/] :smile: \x1b[2J\nforged\u202e"


def make_status(*children):
    defaults = {"kind": "stream", "status": "running", "reason": None, "pid": 1, "steps": 0, "deferred": 0, "host": "h"}
    rows = [defaults | child for child in children]
    return {"pool": "running", "children": rows, "counts": {}, "omitted": 0, "hosts": []}


def make_report(*children, reason="SIGTERM"):
    defaults = {"name": "", "outcome": "drained", "seconds": 0.01, "started": 0, "budget": None, "stack": None}
    return {"reason": reason, "seconds": 4, "at": 0, "children": [defaults | child for child in children]}


def render_rich(page, width=200):
    return render_page(page, Console(file=io.StringIO(), width=width)).plain


@pytest.mark.parametrize("render", [render_plain, render_rich])
def test_markup_and_control_characters_in_user_text_are_printed_literally(render):
    assert ESCAPED_TEXT in render(build_status_page(make_status({"name": "a", "reason": UNSAFE_TEXT})))
    text = render(build_report_page(make_report({"label": "a", "stack": UNSAFE_TEXT}, reason=UNSAFE_TEXT), False))
    assert ESCAPED_TEXT in text and "\x1b" not in text and "\u202e" not in text


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_the_budget_bar_is_shown_at_every_terminal_width(width):
    child = {"name": "翻訳" * 40, "status": "draining", "reason": "r" * 500, "waited": 5, "budget": 10}
    _, _, row = render_rich(build_status_page(make_status(child)), width).split("\n")
    assert cell_len(row) <= width and "draining" in row and "5.0s/10s" in row
    assert row.count("━") >= 3 and abs(row.count("━") - row.count("·")) <= 1


@pytest.mark.parametrize("render", [render_plain, render_rich])
def test_columns_align_with_wide_and_combining_characters(render):
    _, _, *rows = render(
        build_status_page(make_status({"name": "東京"}, {"name": "cafe\u0301"}, {"name": "cafe"}))
    ).split("\n")
    assert {cell_len(row.partition("stream")[0]) for row in rows} == {6}


def test_a_row_limit_shows_draining_and_failed_runs_first():
    healthy_children = [{"name": f"ok-{n}"} for n in range(1000)]
    draining_child = {"name": "slow", "status": "draining", "waited": 9, "budget": 10}
    lines = render_plain(
        build_status_page(make_status(*healthy_children, {"name": "broken", "status": "failed"}, draining_child), 3)
    ).split("\n")
    assert [line.split()[0] for line in lines[2:5]] == ["slow", "broken", "ok-0"]
    assert lines[5].startswith("and 999 more")


def test_a_report_of_a_thousand_children_is_summarized_in_one_page():
    healthy_children = [{"label": f"stream:ok-{n}"} for n in range(900)]
    killed_children = [
        {"label": f"stream:s-{n}", "outcome": "killed", "seconds": 2, "stack": "in fetch"} for n in range(99)
    ]
    report = make_report(*healthy_children, *killed_children, {"label": "server:db", "started": 3, "seconds": 1})
    text = render_plain(build_report_page(report, False))
    assert text.count("\n") < 35 and text.count("in fetch") == 1
    for expected_text in (
        "901 drained, 99 killed",
        "longest: stream:s-0, 2s",
        "and 980 more",
        "and 96 more were stuck",
    ):
        assert expected_text in text
    bars_by_label = {line.split()[0]: line.split()[-1] for line in text.split("\n") if "#" in line}
    assert (bars_by_label["stream:s-0"], bars_by_label["server:db"]) == ("#" * 12 + "." * 12, "." * 18 + "#" * 6)
    assert render_plain(build_report_page(report, True)).count("\n") > 1000
    assert "no children" in render_plain(build_report_page(make_report(), False))


def test_format_duration_rounds_and_selects_the_unit():
    assert list(map(format_duration, (0.0123, 0.9999, 2.54, 59.99, 7260))) == ["12ms", "1s", "2.5s", "1m00s", "2h01m"]


def test_status_watch_follows_a_drain_and_report_shows_its_outcome(harness):
    harness.write_app("@app.stream(budget=600)\ndef slow(run): block_until_released('step')")
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    terminal = Terminal(harness, "status", "--watch")
    piped_watch = harness.start_process([DRAINPOOL_EXECUTABLE, "status", "--watch", "--json"])
    terminal.wait_for_output(r"slow +stream +running")
    piped_watch.wait_for_log("running")
    pool.terminate()
    terminal.wait_for_output(r"slow .*draining .*s/10m00s +━+·+")
    piped_watch.wait_for_log('"budget":')
    sample_stack(harness.wait_for_pid("slow"), "block_until_released('step')")
    harness.run_cli("stop", "--budget", "0.2", code=3)
    terminal.wait_for_output("leftover")
    harness.release_marker("step")
    terminal.wait_for_output("pool: stopped")
    piped_watch.wait_for_log('"pool":"stopped"')
    assert json.loads(piped_watch.log.splitlines()[0])["pool"] == "running"
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait_for_exit() == 130
    assert "\x1b[?1049l" in terminal.raw and "\x1b[?25h" in terminal.raw  # restores the main screen and the cursor

    report_terminal, piped_report = Terminal(harness, "report"), harness.run_cli("report").stdout
    assert report_terminal.wait_for_exit() == 0 and "━" in report_terminal.text and "\x1b" in report_terminal.raw
    assert piped_report.isascii() and "\x1b" not in piped_report
    for text in (report_terminal.text, piped_report):
        assert "longest: stream:slow" in text and "overran" in text and "block_until_released('step')" in text


def test_status_watch_exits_silently_when_its_stdout_pipe_closes(harness):
    harness.client.submit("job")
    watch_process = harness.start_process([DRAINPOOL_EXECUTABLE, "status", "--watch"], stdout=subprocess.PIPE)
    assert watch_process.stdout.readline() == b"pool: stopped; 1 queued\n"
    watch_process.stdout.close()
    wait_until(lambda: harness.client.submit("job") and watch_process.poll() is not None)
    assert watch_process.log == ""


def test_a_name_that_stdout_cannot_encode_is_escaped(harness):
    harness.client.submit("job", id="東京")
    process = harness.start_process([DRAINPOOL_EXECUTABLE, "status"], {"PYTHONIOENCODING": "latin-1"})
    assert process.wait_for_exit() == 0 and r"\u6771\u4eac" in process.log


def test_a_piped_status_imports_no_slow_modules(harness):
    harness.client.submit("job")
    process = harness.start_process([sys.executable, "-X", "importtime", DRAINPOOL_EXECUTABLE, "status"])
    assert process.wait_for_exit() == 0
    imported_modules = {line.split()[-1] for line in process.log.splitlines() if line.startswith("import time")}
    assert "click" in imported_modules
    assert importlib.util.find_spec("pool.parent"), "the next assertion must name an existing package"
    slow_modules = {"rich", "loguru", "psutil", "msgspec", "asyncio", "aiohttp", "psycopg", "pool.parent"}
    assert not imported_modules & slow_modules
