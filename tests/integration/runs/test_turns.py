"""Messages are appended to a history in order, exactly once, and never during an open turn."""

import signal

import pytest

from pool import Conflict, NotFound
from tests.support.polling import WAIT_TIMEOUT, is_process_alive, run_in_background, wait_until

# Replica `agent-N` blocks the first time it reaches stop point N, so the replicas cover every line of a turn.
STOP_POINT_APP = """
    def block_at_stop_point(run, number):
        if run.name == f"agent-{number}" and not has_marker(run.name):
            block_until_released(run.name)

    @app.stream(replicas=10, **POLICY)
    def agent(run):
        state = run.state or {"step": 0, "turns": 0}
        while True:
            messages = run.receive()
            block_at_stop_point(run, 1)
            if state["step"] == 0:
                run.append({"call": messages})
                block_at_stop_point(run, 2)
                run.checkpoint(state := {**state, "step": 1})
                block_at_stop_point(run, 3)
            if state["step"] == 1:
                block_at_stop_point(run, 4)
                run.append({"result": messages})
                block_at_stop_point(run, 5)
                run.checkpoint(state := {**state, "step": 2})
                block_at_stop_point(run, 6)
            block_at_stop_point(run, 7)
            run.append({"reply": messages})
            block_at_stop_point(run, 8)
            run.end_turn(state := {"step": 0, "turns": state["turns"] + 1})
            block_at_stop_point(run, 9)
"""
REPLICA_NAMES = [f"agent-{number}" for number in range(1, 10)]


@pytest.mark.parametrize("stop_mode", ["drain", "cancel", "kill", "parent-lost"])
def test_a_turn_stopped_at_any_point_is_finished_on_resume(harness, stop_mode):
    policy = {"cancel": {"cancel_after": 0}, "kill": {"budget": 0, "kill": True}}.get(stop_mode, {})
    harness.write_app(f"\n    POLICY = {policy}" + STOP_POINT_APP)
    pool = harness.start_pool()
    for name in REPLICA_NAMES:
        harness.client.send(name, "one")
        harness.wait_for_marker(name)
        harness.client.send(name, "two")
    pool.kill() if stop_mode == "parent-lost" else pool.terminate()
    if not policy:
        wait_until(lambda: harness.client.status()["pool"] == "draining")
        for name in REPLICA_NAMES:
            harness.release_marker(name)
    wait_until(lambda: not harness.is_store_locked())
    for name in REPLICA_NAMES:
        harness.client.send(name, "three")
    harness.start_pool()
    for name in REPLICA_NAMES:
        wait_until(
            lambda name=name: any(
                "three" in entry["reply"] for entry in harness.get_history_entries(name) if "reply" in entry
            )
        )
        entries = harness.get_history_entries(name)
        assert [entry for entry in entries if isinstance(entry, str)] == ["one", "two", "three"]
        while entries:  # each turn is its messages, followed by three entries that name exactly those messages
            message_count = next(index for index, entry in enumerate(entries) if isinstance(entry, dict))
            messages = entries[:message_count]
            assert entries[message_count : message_count + 3] == [
                {"call": messages},
                {"result": messages},
                {"reply": messages},
            ]
            del entries[: message_count + 3]


def test_deferred_writes_stay_queued_while_a_drained_turn_is_open(harness):
    harness.write_app("""
    @app.stream
    async def agent(run):
        write_marker("received", await run.receive())
        if run.state is None:
            await run.checkpoint("mid-turn")
            write_marker("checkpointed")
            await run.sleep(1000)
        await run.end_turn("ended")
        return await run.history()
    """)
    harness.run_cli("send", "agent", '"first"')
    pool = harness.start_pool()
    harness.wait_for_marker("checkpointed")
    harness.run_cli("send", "agent", '"second"')
    assert pool.terminate_and_wait() == 0
    assert "agent | 1 deferred write(s) stay queued: its turn is open and will resume" in pool.log
    assert (harness.get_history_entries("agent"), harness.get_run_status("agent")["deferred"]) == (["first"], 1)
    harness.run_cli("run", "app.py", "--until-done")
    assert harness.read_marker("received") == ["['first']"] * 2
    assert harness.client.result("agent") == ["first", "second"]


def test_out_of_order_turn_calls_raise_errors_that_name_the_missing_call(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        errors = []
        for call in (lambda: run.end_turn(0), run.receive, run.receive):
            try:
                call()
            except ValueError as error:
                errors.append(str(error))
        return errors
    """)
    harness.client.send("agent", 1)
    harness.run_cli("run", "app.py", "--until-done")
    end_turn_error, receive_error = harness.client.result("agent")
    assert "receive()" in end_turn_error
    assert "end_turn" in receive_error


def test_send_is_idempotent_by_id(harness):
    harness.write_app("@app.stream\ndef agent(run): run.sleep(1000)")
    harness.start_pool()
    for _ in range(2):
        harness.run_cli("send", "agent", '{"n": 1}', "--id", "m'); DROP TABLE runs; --")
    with pytest.raises(Conflict):
        harness.client.send("agent", {"n": 2}, id="m'); DROP TABLE runs; --")
    with pytest.raises(NotFound):
        harness.client.send("nobody", 1)
    assert harness.client.history("agent") == [{"seq": 1, "source": "message", "entry": {"n": 1}}]


def test_sends_and_submits_commit_atomically_with_the_checkpoint(harness):
    harness.write_app("""
    @app.stream
    def sender(run):
        run.append("entry")
        run.send("inbox", "message")
        run.submit(job, 1, id="job-1")
        if not has_marker("crashed"):
            write_marker("crashed")
            os._exit(1)
        run.send("nobody", "lost")
        try:
            run.checkpoint("refused")
        except LookupError:
            run.checkpoint([run.state, run.history()])

    @app.stream
    def inbox(run):
        return run.receive()

    @app.task(name="the-job")
    def job(run):
        write_marker("job")
    """)
    harness.run_cli("run", "app.py", "--until-done")
    assert (harness.client.state("sender"), harness.get_history_entries("sender")) == ([None, []], ["entry"])
    assert (harness.client.result("inbox"), len(harness.read_marker("job"))) == (["message"], 1)


def test_receive_cancelled_by_an_asyncio_timeout_loses_no_message(harness):
    harness.write_app("""
    @app.stream
    async def agent(run):
        received = []
        while len(received) < 100:
            try:
                received += await asyncio.wait_for(run.receive(), 0.001)
            except TimeoutError:
                continue
            await run.end_turn(None)
        return received
    """)
    harness.start_pool()
    for number in range(100):
        harness.client.send("agent", number)
    assert harness.client.result("agent", wait=True) == list(range(100))


def test_checkpoint_concurrent_with_end_turn_does_not_reopen_the_turn(harness):
    harness.write_app("""
    @app.stream
    async def agent(run):
        first_messages = await run.receive()
        await asyncio.gather(run.end_turn(1), run.checkpoint(2))
        write_marker("ended")
        return first_messages + await run.receive()
    """)
    harness.client.send("agent", 1)
    harness.start_pool()
    harness.wait_for_marker("ended")
    harness.client.send("agent", 2)
    assert harness.client.result("agent", wait=True, timeout=30) == [1, 2]


def test_watch_started_without_a_parent_ends_when_the_last_orphan_exits(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
        run.append("last")
        run.checkpoint(1)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    guardian = pool.wait_for_guardian()
    pool.send_signal(signal.SIGSTOP)  # otherwise the parent would replace the guardian
    guardian.kill()
    pool.kill()
    pool.wait()
    wait_until(lambda: not is_process_alive(guardian.pid))
    batches = harness.client.watch_batches("agent")
    assert next(batches) == []
    watch_future = run_in_background(lambda: [line["entry"] for batch in batches for line in batch])
    harness.release_marker("step")
    assert watch_future.result(WAIT_TIMEOUT) == ["last"]


def test_multi_page_backlog_is_received_in_one_turn_and_delivered_to_a_module(harness):
    harness.write_app("""
    MESSAGES = [*(str(n) * 6_000_000 for n in range(4)), *range(6000)]

    @app.stream
    def sender(run):
        for message in MESSAGES:
            run.send("reader", message)

    @app.stream
    def reader(run):
        return run.receive() == MESSAGES

    @app.module
    class Audit:
        received = []

        def on_event(self, run, event):
            if event.source == "message":
                self.received.append(event.entry)

        def stop(self, run):
            write_marker("audit", self.received == MESSAGES)
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert (harness.client.result("reader"), harness.read_marker("audit")) == (True, ["True"])
