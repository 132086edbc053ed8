"""The five stop phases of an embedded pool: what each waits for and reports, and when the store is unlocked."""

from pathlib import Path

import pytest

from pool import Refused, ServiceError, ShutdownTimeoutError
from tests.support.polling import is_process_alive, run_in_background, wait_until

BLOCKED_TURN_APP = """
    @app.stream
    def agent(run):
        while True:
            run.receive()
            block_until_released("turn")
            run.append("reply")
            run.end_turn(1)
"""
WRITING_MODULE_APP = """
    @app.module
    class audit:
        def stop(self, run):
            run.append("stopped")
"""
BLOCKED_EVENT_LOOP_APP = """
    @app.stream
    def source(run):
        run.sleep(1000)

    @app.module
    class audit:
        def on_event(self, run, event):
            if event.type == "entry":
                write_marker("received", f"{event.entry} {os.getpid()}")
                if event.entry == "block":
                    block_until_released("event")

        def stop(self, run):
            run.append("stopped")
"""
# Long enough for an unblocked child to drain on a loaded machine.
BUDGET = 3.0
# One test asserts that this text is logged and another that it is not, so a reworded warning fails the first.
DEFERRED_WRITES_WARNING = "stay queued"


def stop_and_list_pending(pool, budget=BUDGET):
    """Stop `pool` with `budget`, and return the `pending` labels of each phase that timed out."""
    with pytest.raises((ShutdownTimeoutError, ExceptionGroup)) as raised:
        pool.stop(budget)
    return [error.pending for error in getattr(raised.value, "exceptions", [raised.value])]


def wait_for_stderr(text):
    """Wait for `text` in the file that `capfd` captures to. `readouterr()` truncates it and loses concurrent writes."""
    wait_until(lambda: text in Path("/proc/self/fd/2").read_text(), text)


def start_embedded_pool(harness, source):
    harness.write_app(source)
    pool = harness.make_embedded_pool()
    pool.start()
    return pool


def test_leftover_stream_keeps_its_deferred_write_and_the_store_lock(harness, capfd):
    pool = start_embedded_pool(harness, BLOCKED_TURN_APP + WRITING_MODULE_APP)
    pool.send("agent", "first")
    harness.wait_for_marker("turn")
    pool.send("agent", "deferred")
    with pytest.raises(ShutdownTimeoutError) as raised:
        pool.stop(BUDGET)
    assert raised.value.pending == ["stream:agent"]
    assert harness.get_history_entries("audit") == ["stopped"]
    assert harness.is_store_locked()
    assert (harness.get_run_status("agent")["deferred"], harness.get_history_entries("agent")) == (1, ["first"])
    wait_for_stderr(
        f"agent | 1 deferred write(s) {DEFERRED_WRITES_WARNING}: "
        "it is still running, in a turn; they are kept for the next start"
    )
    harness.release_marker("turn")
    pool.stop()
    assert not harness.is_store_locked()
    assert harness.get_history_entries("agent") == ["first", "reply", "deferred"]


@pytest.mark.parametrize("budget", [None, 30])
def test_a_write_deferred_behind_a_failed_stream_is_stored(harness, capfd, budget):
    pool = start_embedded_pool(
        harness,
        """
        @app.stream(retries=2)
        def agent(run):
            if not has_marker("turn"):
                run.receive()
                block_until_released("turn")
            raise RuntimeError("broken")
        """,
    )
    pool.send("agent", "first")
    harness.wait_for_marker("turn")
    pool.send("agent", "deferred")
    assert harness.get_run_status("agent")["deferred"] == 1
    harness.release_marker("turn")
    harness.wait_for_status("agent", "failed")
    pool.stop(budget)
    assert (harness.get_history_entries("agent"), harness.get_run_status("agent")["deferred"]) == (
        ["first", "deferred"],
        0,
    )
    assert DEFERRED_WRITES_WARNING not in capfd.readouterr().err


@pytest.mark.parametrize("budget", [None, 30])
def test_a_crashed_stream_does_not_fail_the_stop(harness, budget):
    pool = start_embedded_pool(
        harness,
        """
        @app.stream
        def crashes_before_stop(run):
            write_marker("started")
            raise RuntimeError("broken")

        @app.stream(retries=1)
        def crashes_during_stop(run):
            try:
                write_marker("crashes_during_stop")
                run.sleep(1000)
            finally:
                os.abort()
        """,
    )
    harness.wait_for_marker("started")
    harness.wait_for_marker("crashes_during_stop")
    assert pool.stop(budget)["exit_code"] == 0
    assert harness.get_stop_outcomes()["stream:crashes_during_stop"] == "crashed"
    assert harness.get_run_status("crashes_during_stop")["status"] == "backoff"


def test_blocked_event_loop_is_reported_and_the_stop_hook_still_commits(harness):
    pool = start_embedded_pool(harness, BLOCKED_EVENT_LOOP_APP)
    pool.send("source", "block")
    harness.wait_for_marker("event")
    assert stop_and_list_pending(pool) == [["event loop"]]
    assert harness.get_history_entries("audit") == ["stopped"]
    assert harness.get_stop_outcomes() == {
        "stream:source": "drained",
        "event loop": "overran",
        "module:audit": "drained",
    }


def test_stream_and_event_loop_timeouts_are_raised_as_one_group_in_phase_order(harness):
    pool = start_embedded_pool(harness, BLOCKED_EVENT_LOOP_APP + BLOCKED_TURN_APP)
    pool.send("agent", "block")
    harness.wait_for_marker("event")
    harness.wait_for_marker("turn")
    assert stop_and_list_pending(pool) == [["stream:agent"], ["event loop"]]


def test_a_leftover_event_loop_is_waited_for_again_after_a_start(harness):
    pool = start_embedded_pool(harness, BLOCKED_EVENT_LOOP_APP)
    pool.send("source", "block")
    harness.wait_for_marker("event")
    assert stop_and_list_pending(pool) == [["event loop"]]
    pool.start()
    assert stop_and_list_pending(pool) == [["event loop"]]
    assert harness.is_store_locked()
    harness.release_marker("event")
    wait_until(lambda: not harness.is_store_locked())
    pool.stop()


def test_leftover_event_loop_receives_no_further_event_and_none_is_skipped(harness):
    pool = start_embedded_pool(harness, BLOCKED_EVENT_LOOP_APP)
    pool.drain("audit", wait=True)
    for message in ("block", "queued"):
        pool.send("source", message)
    pool.resume("audit")
    (old_pid,) = harness.wait_for_marker("event")
    assert stop_and_list_pending(pool) == [["event loop"]]
    pool.start()
    pool.send("source", "later")
    harness.release_marker("event")
    received = [line.split() for line in harness.wait_for_marker("received", 3)]
    assert [(entry, pid == old_pid) for entry, pid in received] == [
        ("block", True),
        ("queued", False),
        ("later", False),
    ]
    assert not is_process_alive(int(old_pid))
    pool.stop()


def test_blocked_maintenance_pass_times_out_two_stops_and_then_commits(harness):
    pool = start_embedded_pool(
        harness,
        """
        @app.maintenance(every="1h")
        def vacuum(run):
            block_until_released("pass")
            run.append("finished")
        """,
    )
    pool.kick("vacuum")
    harness.wait_for_marker("pass")
    assert stop_and_list_pending(pool, 0.1) == stop_and_list_pending(pool, 0.1) == [["maintenance"]]
    assert harness.is_store_locked()
    harness.release_marker("pass")
    pool.stop()
    assert not harness.is_store_locked()
    assert harness.get_history_entries("vacuum") == ["finished"]


def test_no_maintenance_pass_starts_while_a_leftover_pass_is_running(harness):
    pool = start_embedded_pool(
        harness,
        """
        @app.maintenance(every=0.01)
        def blocked(run):
            block_until_released("pass")

        @app.maintenance(every=0.01)
        def clock(run):
            write_marker("tick")
        """,
    )
    harness.wait_for_marker("pass")
    assert stop_and_list_pending(pool) == [["maintenance"]]
    pool.start()
    pool.kick("blocked")
    harness.wait_for_marker("tick", len(harness.read_marker("tick")) + 10)
    assert len(harness.read_marker("pass")) == 1
    harness.release_marker("pass")
    harness.wait_for_marker("pass", 2)
    pool.stop()


def test_ephemeral_run_past_the_budget_is_cancelled_and_its_process_keeps_the_lock(harness):
    pool = start_embedded_pool(
        harness,
        """
        @app.task
        def chat(run):
            write_marker("name", run.name)
            with run.shield():
                run.receive()
                run.append("early")
                run.checkpoint(1)
                block_until_released("turn")
                run.append("late")
                run.checkpoint(2)
        """,
    )
    call_future = run_in_background(pool.call, "chat")
    (name,) = harness.wait_for_marker("name")
    pool.send(name, "first")
    harness.wait_for_marker("turn")
    pool.send(name, "queued")
    assert stop_and_list_pending(pool, 0.1) == [[f"stream:{name}"]]
    with pytest.raises(Refused, match=r"^refused: the pool is stopping$"):
        call_future.result()
    assert harness.get_history_entries(name) == ["first", "early", "queued"]
    assert stop_and_list_pending(pool, 0.1) == [[f"stream:{name}"]]
    assert harness.is_store_locked()
    harness.release_marker("turn")
    pool.stop()
    assert (harness.get_history_entries(name), pool.state(name)) == (["first", "early", "queued"], 1)
    pool.start()
    assert harness.get_run_status(name)["status"] == "cancelled"
    pool.stop()


OPERATION_APP = """
    @app.operation
    def migrate(run):
        block_until_released("operation")
        run.checkpoint("half way")
        write_marker("stop_order", "operation")
        return "migrated"

    @app.module
    class audit:
        def stop(self, run):
            write_marker("stop_order", "module")
"""


def test_running_operation_finishes_before_modules_stop_and_a_new_one_is_refused(harness):
    pool = start_embedded_pool(harness, OPERATION_APP)
    operation_future = run_in_background(pool.op, "migrate")
    harness.wait_for_marker("operation")
    stop_future = run_in_background(pool.stop)
    wait_until(lambda: any("waited" in child and child["kind"] == "operation" for child in pool.status()["children"]))
    with pytest.raises(Refused):
        pool.op("migrate")
    harness.release_marker("operation")
    assert (operation_future.result(), stop_future.result()["exit_code"]) == ("migrated", 0)
    assert harness.read_marker("stop_order") == ["operation", "module"]


def test_operation_past_the_budget_keeps_the_store_locked(harness):
    pool = start_embedded_pool(harness, OPERATION_APP)
    operation_future = run_in_background(pool.op, "migrate")
    harness.wait_for_marker("operation")
    assert stop_and_list_pending(pool) == [["operation:migrate"]]
    assert harness.is_store_locked()
    harness.release_marker("operation")
    assert operation_future.result() == "migrated"
    pool.stop()
    assert not harness.is_store_locked()


def test_each_module_gets_the_full_budget_and_stops_although_another_fails(harness):
    pool = start_embedded_pool(
        harness,
        """
        @app.stream
        def agent(run):
            block_until_released("step")

        @app.module
        class broken:
            def stop(self, run):
                raise RuntimeError("cannot flush")

        @app.module
        class healthy:
            def stop(self, run):
                run.append(run.time_left)

        @app.module
        class slow:
            def stop(self, run):
                block_until_released("slow")
        """,
    )
    harness.wait_for_marker("step")
    with pytest.raises(ExceptionGroup) as raised:
        pool.stop(BUDGET)
    stream_timeout, module_timeout, module_error = raised.value.exceptions
    assert (stream_timeout.pending, module_timeout.pending) == (["stream:agent"], ["module:slow"])
    assert isinstance(module_error, ServiceError)
    assert "module:broken failed: RuntimeError: cannot flush" in str(module_error)
    assert harness.get_history_entries("healthy")[0] > 0
    report = {child["label"]: child for child in pool.report()["children"]}
    assert report["module:slow"]["started"] >= BUDGET
    assert report["module:slow"]["budget"] == pytest.approx(BUDGET)


def test_stop_without_a_budget_waits_for_every_phase(harness, capfd):
    pool = start_embedded_pool(
        harness,
        """
        @app.stream
        def agent(run):
            block_until_released("step")
            run.checkpoint("late")

        @app.module
        class slow:
            def stop(self, run):
                block_until_released("module")
                run.append("final")
                run.checkpoint("flushed")
                run.sleep(0)
        """,
    )
    harness.wait_for_marker("step")
    stop_futures = [run_in_background(pool.stop) for _ in range(3)]
    wait_for_stderr("waiting for stream:agent")
    harness.release_marker("step")
    wait_for_stderr("waiting for module:slow")
    assert not any(future.done() for future in stop_futures)
    harness.release_marker("module")
    assert len({future.result()["at"] for future in stop_futures}) == 1
    assert (pool.state("agent"), pool.state("slow"), harness.get_history_entries("slow")) == (
        "late",
        "flushed",
        ["final"],
    )
