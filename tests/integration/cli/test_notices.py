"""The notices that `send`, `submit` and `status` print when the store, a stream or the pool is in an unusual state."""

import os

import pytest

from pool.client import status
from pool.process.lock import get_socket_path
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import run_in_background, wait_until

NEW_STORE_NOTICE = "created a new store at "


@pytest.mark.parametrize("verb", ["send", "submit"])
def test_only_the_verb_that_creates_the_store_prints_the_notice(any_harness, verb):
    assert NEW_STORE_NOTICE in any_harness.run_cli(verb, "job", "1").stderr
    assert any_harness.run_cli(verb, "job", "1").stderr == ""


def test_a_new_store_is_reported_before_the_wait(any_harness):
    submit_process = any_harness.start_process([DRAINPOOL_EXECUTABLE, "submit", "job", "--wait"])
    submit_process.wait_for_log("waiting for one")
    assert NEW_STORE_NOTICE in submit_process.log
    any_harness.write_app("@app.task\ndef job(run):\n    write_marker('job')")
    any_harness.start_pool()
    assert submit_process.wait_for_exit() == 0 and any_harness.read_marker("job") == [""]


def test_send_warns_if_the_stream_will_not_read_the_message(any_harness):
    any_harness.write_app("""
        @app.stream
        def finished(run):
            pass

        @app.stream(retries=1)
        def broken(run):
            raise ValueError

        @app.stream
        def live(run):
            run.sleep(600)
    """)
    any_harness.start_pool()
    any_harness.wait_for_status("finished", "done")
    any_harness.wait_for_status("broken", "failed")
    assert "`drainpool restart finished`" in any_harness.run_cli("send", "finished", "1").stderr
    assert "`drainpool resume broken`" in any_harness.run_cli("send", "broken", "1").stderr
    assert any_harness.run_cli("send", "live", "1").stderr == ""
    any_harness.client.cancel("live", wait=True)
    assert any_harness.client.send("live", 2) == "cancelled"
    assert any_harness.get_history_entries("live") == [1, 2]


def test_status_waits_for_a_pool_that_holds_the_lock_but_is_not_listening_yet(harness, monkeypatch):
    harness.write_app("@app.stream\ndef live(run):\n    run.sleep(600)")
    harness.start_pool()
    harness.wait_for_pid("live")
    socket_path = get_socket_path(harness.store)
    os.rename(socket_path, f"{socket_path}.hidden")
    assert "nothing was killed" in harness.run_cli("kill", code=75).stderr
    lock_checks = []
    is_locked = status.is_locked
    monkeypatch.setattr(status, "is_locked", lambda directory: lock_checks.append(directory) or is_locked(directory))
    monkeypatch.setattr(status, "_LISTEN_TIMEOUT", 1000)
    status_future = run_in_background(harness.client.status)
    wait_until(lambda: lock_checks)
    os.rename(f"{socket_path}.hidden", socket_path)
    assert status_future.result()["pool"] == "running"
    assert status_future.result()["counts"] == {"running": 1}
