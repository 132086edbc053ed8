"""The example in examples/chat_agent."""

import json
import os
import signal
from contextlib import contextmanager, suppress

import pytest

from tests.support.executables import TOML
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.system import reserve_port

APP_PATH = str(REPOSITORY_ROOT / "examples/chat_agent/app.py")
BASE_CONFIG = (
    f'app = "{APP_PATH}"\nbudget = 600\nservers.tools.ready_timeout = 600\n'  # long timeouts for a busy machine
)


def make_user_message(text):
    return {"role": "user", "content": text}


def make_tool_messages(file, result):
    call = {"name": "count_words", "arguments": {"file": file}}
    return [{"role": "assistant", "tool_call": call}, {"role": "tool", "content": result}]


def make_assistant_message(text):
    return {"role": "assistant", "content": text}


FIRST_MESSAGE, SECOND_MESSAGE = make_user_message("How long are a.txt and b.txt?"), make_user_message("And c.txt?")
CONVERSATION = [
    FIRST_MESSAGE,
    *make_tool_messages("a.txt", "1"),
    *make_tool_messages("b.txt", "2"),
    make_assistant_message("a.txt: 1; b.txt: 2"),
    SECOND_MESSAGE,
    *make_tool_messages("c.txt", "3"),
    make_assistant_message("c.txt: 3"),
]


@pytest.fixture(autouse=True)
def prepare_files_and_port(harness):
    for name, text in {"a.txt": "one", "b.txt": "one two", "c.txt": "one two three"}.items():
        harness.write_file(name, text)
    harness.write_file(TOML, BASE_CONFIG)
    harness.env["TOOLS_PORT"] = str(reserve_port())


def send_message(harness, message):
    harness.run_cli("send", "assistant", json.dumps(message))


def wait_for_entries(harness, count):
    return wait_until(
        lambda: len(entries := harness.get_history_entries("assistant")) >= count and entries, f"{count} entries"
    )


@contextmanager
def block_in_tool_call(harness, file):
    """Send `FIRST_MESSAGE` with `file` replaced by a FIFO, so that the tool call blocks until the `with` block ends."""
    path = harness.directory / file
    text = path.read_text()
    path.unlink()
    os.mkfifo(path)
    send_message(harness, FIRST_MESSAGE)

    def open_if_being_read():
        with suppress(OSError):
            return os.open(path, os.O_WRONLY | os.O_NONBLOCK)

    with open(wait_until(open_if_being_read, "the tool call"), "w") as fifo:
        path.unlink()
        path.write_text(text)
        yield
        fifo.write(text)


def test_sigterm_in_a_tool_call_keeps_its_result_and_the_next_start_finishes_the_turn(harness):
    pool = harness.start_pool(target=TOML)
    with block_in_tool_call(harness, "a.txt"):
        send_message(harness, SECOND_MESSAGE)
        pool.send_signal(signal.SIGTERM)
        harness.wait_for_status("assistant", "draining")
    assert pool.wait_for_exit() == 0
    assert harness.get_stop_outcomes() == {"stream:assistant": "drained", "server:tools": "drained"}
    assert harness.get_history_entries("assistant") == CONVERSATION[:3]
    assert harness.get_run_status("assistant")["deferred"] == 1

    pool = harness.start_pool(target=TOML)
    assert wait_for_entries(harness, len(CONVERSATION)) == CONVERSATION
    assert pool.terminate_and_wait() == 0


def test_a_kill_in_a_tool_call_repeats_the_call_and_defers_messages_until_its_result(harness):
    pool = harness.start_pool(target=TOML)
    with block_in_tool_call(harness, "b.txt"):
        send_message(harness, SECOND_MESSAGE)
        harness.run_cli("kill", "assistant")
    assert harness.get_history_entries("assistant") == CONVERSATION[:4]

    harness.run_cli("resume", "assistant")
    assert wait_for_entries(harness, len(CONVERSATION)) == CONVERSATION
    assert pool.terminate_and_wait() == 0


def test_a_drain_after_every_step_does_not_change_the_conversation(harness):
    harness.write_file(TOML, BASE_CONFIG + "streams.assistant.max_steps = 1")
    pool = harness.start_pool(target=TOML)
    send_message(harness, FIRST_MESSAGE)
    for step in range(1, 9):
        wait_until(
            lambda step=step: (
                (run := harness.get_run_status("assistant"))["steps"] == step and run["status"] == "paused"
            )
        )
        if step == 1:
            send_message(harness, SECOND_MESSAGE)
        harness.client.resume("assistant")
    assert harness.get_history_entries("assistant") == CONVERSATION
    assert pool.terminate_and_wait() == 0


def test_a_failed_tool_call_is_reported_and_does_not_crash_the_stream(harness):
    pool = harness.start_pool(target=TOML)
    send_message(harness, make_user_message("Count missing.txt and ../a.txt"))
    reply = wait_for_entries(harness, 6)[-1]["content"]
    assert "No such file" in reply
    assert "not in the current directory" in reply
    assert pool.terminate_and_wait() == 0
