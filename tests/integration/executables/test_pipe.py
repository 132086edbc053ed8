"""The pipe protocol of a command with `pipe = true`, and the Node and Bash examples that use it."""

import json
import signal

from tests.support.executables import launch_toml_pool, start_toml_pool, write_script
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.system import require_program

NODE_EXAMPLE_PATH = str(REPOSITORY_ROOT / "examples" / "node_bot" / "drainpool.toml")
BOT_CONFIG = '[commands.bot]\nargv = ["./bot.sh"]\npipe = true\n'
PIPE_FUNCTIONS = (
    'send_line() { echo "$1" >&$DRAINPOOL_FD; }\n'
    'read_line() { read -r -u $DRAINPOOL_FD line; write_marker received "$line"; }\n'
)


def wait_for_messages(harness, count):
    """Wait until the script has read `count` messages from its pipe, and return them parsed."""
    return list(map(json.loads, harness.wait_for_marker("received", count)))


@require_program("node")
def test_the_node_example_commits_each_page_once_across_sigterm_sigkill_and_sigquit(harness):
    page = 0
    for signal_number, reason in ((signal.SIGTERM, "SIGTERM"), (signal.SIGKILL, "parent-lost"), (signal.SIGQUIT, None)):
        pool = harness.start_pool(target=NODE_EXAMPLE_PATH)
        wait_until(lambda page=page: (harness.client.state("bot") or 0) > page + 1, "the checkpoint to advance")
        pool.send_signal(signal_number)
        pool.wait_for_exit()
        wait_until(lambda: not harness.is_store_locked(), "the store lock to be released")
        page = harness.client.state("bot")
        if reason == "SIGTERM":
            assert f"drained at page {page}: SIGTERM" in pool.log
        if reason:
            assert (harness.get_run_status("bot")["status"], harness.get_run_status("bot")["reason"]) == (
                "drained",
                reason,
            )
    last_page = page + 2
    assert (
        harness.launch_pool("--until-done", target=NODE_EXAMPLE_PATH, env={"LAST_PAGE": str(last_page)}).wait_for_exit()
        == 0
    )
    assert harness.get_history_entries("bot") == [{"page": index} for index in range(last_page)]
    assert harness.client.result("bot") == {"pages": last_page}


def test_a_drain_sends_a_message_instead_of_a_signal(harness):
    body = """read_line; read_line; send_line '{"type": "checkpoint", "state": "last"}'; read_line"""
    write_script(harness, "bot.sh", PIPE_FUNCTIONS + body)
    pool = start_toml_pool(harness, BOT_CONFIG + "budget = 30")
    assert wait_for_messages(harness, 1) == [{"type": "start", "name": "bot", "state": None}]
    assert pool.terminate_and_wait() == 0
    _, drain, committed = wait_for_messages(harness, 3)
    assert drain["reason"] == "SIGTERM" and 0 < drain["time_left"] <= 30
    assert committed == {"type": "committed", "line": 1, "drain": "SIGTERM"}
    assert harness.client.state("bot") == "last"


def test_a_checkpoint_commits_after_the_parent_has_died(harness):
    body = """read_line; read_line; send_line '{"type": "checkpoint", "state": 7, "append": [1]}'; read_line"""
    write_script(harness, "bot.sh", PIPE_FUNCTIONS + body)
    pool = start_toml_pool(harness, BOT_CONFIG)
    wait_for_messages(harness, 1)
    pool.kill()
    assert wait_for_messages(harness, 3)[2] == {"type": "committed", "line": 1, "drain": "parent-lost"}
    assert (harness.client.state("bot"), harness.get_history_entries("bot")) == (7, [1])


def test_an_invalid_line_is_rejected_atomically_and_the_pipe_stays_open(harness):
    errors_by_line = {
        "hello": "not valid JSON",
        '{"type": ["checkpoint"]}': "expected an object",
        '{"type": "checkpoint"}': "needs the field 'state'",
        '{"type": "checkpoint", "state": 1, "apend": [1]}': "no field 'apend'",
        '{"type": "checkpoint", "state": 1, "append": "x"}': "must be a list",
        '{"type": "checkpoint", "state": NaN, "append": ["rejected"]}': "JSON has no nan",
    }
    valid_line = '{"type": "checkpoint", "state": 2, "append": ["accepted"]}'
    body = "".join(f"send_line '{line}'; read_line\n" for line in (*errors_by_line, valid_line))
    send_done = """printf '{"type": "done", "result": 3}' >&$DRAINPOOL_FD"""
    write_script(harness, "bot.sh", f"{PIPE_FUNCTIONS}read_line\n{body}{send_done}")
    pool = launch_toml_pool(harness, BOT_CONFIG, "--until-done")
    assert pool.wait_for_exit() == 0
    for line_number, (reply, expected_error) in enumerate(
        zip(wait_for_messages(harness, 8)[1:-1], errors_by_line.values(), strict=True), 1
    ):
        assert (reply["type"], reply["line"]) == ("error", line_number) and expected_error in reply["message"]
    assert "line 4 on its pipe was refused" in pool.log
    assert (harness.client.state("bot"), harness.get_history_entries("bot"), harness.client.result("bot")) == (
        2,
        ["accepted"],
        3,
    )


def test_checkpoints_written_just_before_exit_are_committed(harness):
    write_script(
        harness,
        "bot.sh",
        PIPE_FUNCTIONS + """for n in {1..20}; do send_line '{"type": "checkpoint", "state": '$n'}'; done""",
    )
    assert launch_toml_pool(harness, BOT_CONFIG + 'restart = "never"', "--until-done").wait_for_exit() == 0
    assert harness.client.state("bot") == 20


def test_the_stop_signal_is_sent_if_the_pipe_is_closed_or_cancel_after_expires(harness):
    write_script(harness, "closed.sh", "exec {DRAINPOOL_FD}>&-; write_marker started; idle")
    write_script(harness, "bot.sh", "write_marker started; idle")
    pool = start_toml_pool(
        harness, BOT_CONFIG + 'cancel_after = 0.05\n[commands.closed]\nargv = ["./closed.sh"]\npipe = true'
    )
    harness.wait_for_marker("started", 2)
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:bot": "cancelled", "stream:closed": "drained"}


def test_the_bash_example_in_the_manual_resumes_from_its_checkpoint(harness):
    manual = (REPOSITORY_ROOT / "docs" / "pipe-protocol.md").read_text()
    harness.write_file("bot.sh", manual.partition("```bash\n")[2].partition("```")[0]).chmod(0o755)
    for step_count in (1, 4):
        pool = start_toml_pool(harness, BOT_CONFIG)
        wait_until(lambda step_count=step_count: harness.get_run_status("bot")["steps"] >= step_count)
        assert pool.terminate_and_wait() == 0
        assert harness.client.state("bot") == harness.get_run_status("bot")["steps"]
