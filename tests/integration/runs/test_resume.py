"""A stopped stream resumes with no lost or duplicated history entries, whatever stopped it."""

import os
import random
import signal

import pytest

from tests.support.polling import wait_until

COUNTER_APP = """
    def append_step_entries(run, index):
        run.append({"index": index, "square": index * index})
        run.append(f"{run.name} {index}")

    def should_continue(index):
        return index < 200 or not has_marker("finish")

    @app.stream(replicas=2)
    def plain(run):
        index = run.state or 0
        while should_continue(index):
            append_step_entries(run, index)
            run.checkpoint(index := index + 1)
        return index

    @app.stream(cancel_after=0)
    def cancellable(run):
        index = run.state or 0
        while should_continue(index):
            append_step_entries(run, index)
            time.sleep(0.0005)
            run.checkpoint(index := index + 1)
        return index

    @app.stream
    def polls_drain(run):
        index = run.state or 0
        while should_continue(index) and not run.drain_requested:
            append_step_entries(run, index)
            run.checkpoint(index := index + 1)
        return index

    @app.stream(cancel_after=0)
    async def asynchronous(run):
        index = run.state or 0
        while should_continue(index):
            append_step_entries(run, index)
            await asyncio.sleep(0)
            await run.checkpoint(index := index + 1)
        return index
"""


def test_history_equals_that_of_an_uninterrupted_run_after_random_stops(harness):
    harness.write_app(COUNTER_APP)
    rng = random.Random(7)
    for _ in range(12):
        pool = harness.start_pool()
        min_steps = harness.get_run_status("plain")["steps"] + rng.randrange(40)
        wait_until(lambda min_steps=min_steps: harness.get_run_status("plain")["steps"] >= min_steps)
        pool.send_signal(rng.choice([signal.SIGTERM] * 3 + [signal.SIGINT, signal.SIGQUIT, signal.SIGKILL]))
        pool.wait_for_exit()
    harness.write_marker("finish")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    for name in ("plain", "plain-1", "cancellable", "polls_drain", "asynchronous"):
        step_count = harness.client.result(name)
        assert step_count >= 200
        assert harness.get_history_entries(name) == [
            entry
            for index in range(step_count)
            for entry in ({"index": index, "square": index * index}, f"{name} {index}")
        ]


@pytest.mark.parametrize(
    "body",
    [
        "while not run.drain_requested: time.sleep(0.005)",
        "while run.drain_reason is None: time.sleep(0.005)",
        "while not run.control.drain_requested: time.sleep(0.005)",
        "try: run.sleep(1000)\n        except Drained: pass",
        "try: run.sleep(1000)\n        except Drained as drained: raise BaseExceptionGroup('', [drained])",
        "try: run.sleep(1000)\n        except Exception: write_marker('suppressed')",
        "try: run.sleep(1000)\n        finally: sys.exit(0)",
        "while run.time_left is None: time.sleep(0.005)",
    ],
)
def test_return_after_observing_the_drain_marks_the_run_drained(harness, body):
    harness.write_app(f"""
    @app.stream(budget=100)
    def agent(run):
        run.append("pending")
        write_marker("started")
        {body}
        return "early"
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert (harness.get_run_status("agent")["status"], harness.get_run_status("agent")["reason"]) == (
        "drained",
        "SIGTERM",
    )
    assert harness.get_history_entries("agent") == []
    assert not harness.read_marker("suppressed")


def test_drained_raised_in_a_task_group_marks_the_run_drained(harness):
    harness.write_app("""
    @app.stream
    async def agent(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(run.sleep(1000))
            group.create_task(asyncio.sleep(1000))
            write_marker("started")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:agent": "drained"}


def test_return_without_observing_the_drain_marks_the_run_done_until_restart(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
        run.append("last")
        return {"state": run.state}
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    pool.terminate()
    harness.wait_for_status("agent", "draining")
    harness.release_marker("step")
    assert pool.wait_for_exit() == 0
    assert harness.run_cli_json("result", "agent") == {"state": None}
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.get_history_entries("agent") == ["last"]
    harness.run_cli("restart", "agent")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.get_history_entries("agent") == ["last", "last"]


def test_drain_before_the_fork_prevents_the_first_step(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        write_marker("started")
        while True:
            run.checkpoint(1)
    """)
    pool = harness.start_pool()
    harness.client.drain("agent", wait=True)
    start_count = len(harness.read_marker("started"))
    fork_server = pool.wait_for_fork_server()
    fork_server.suspend()
    harness.client.resume("agent")
    harness.wait_for_status("agent", "running")
    pool.terminate()
    harness.wait_for_status("agent", "draining")
    fork_server.resume()
    assert pool.wait_for_exit() == 0
    assert harness.get_stop_outcomes() == {"stream:agent": "drained"}
    assert len(harness.read_marker("started")) == start_count


def test_concurrent_commits_from_threads_and_tasks_are_all_stored_in_order(harness):
    harness.write_app("""
    @app.stream
    def threads(run):
        def commit_entries(worker_index):
            for index in range(100):
                run.append([worker_index, index])
                run.checkpoint(index)
        worker_threads = [threading.Thread(target=commit_entries, args=(worker_index,)) for worker_index in range(4)]
        [worker.start() for worker in worker_threads]
        [worker.join() for worker in worker_threads]

    @app.stream
    async def tasks(run):
        async def commit_entries(worker_index):
            for index in range(100):
                run.append([worker_index, index])
                await run.checkpoint(index)
        await asyncio.gather(*map(commit_entries, range(4)))
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    for name in ("threads", "tasks"):
        entries = harness.get_history_entries(name)
        for worker_index in range(4):
            indexes = [index for writer_index, index in entries if writer_index == worker_index]
            assert indexes == list(range(100))


def test_large_state_and_long_history_are_restored_after_a_crash(harness):
    harness.write_app("""
    STATE = {"text": 'é"\\\\0' * 1_000_000}

    @app.stream
    def agent(run):
        if run.state is None:
            for index in range(20_000):
                run.append(index)
            run.checkpoint(STATE)
            os._exit(1)
        return run.state == STATE and run.history() == list(range(20_000))
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result("agent") is True


def test_return_after_a_suppressed_cancellation_or_a_custom_sigterm_handler_marks_the_run_drained(harness):
    harness.write_app("""
    @app.stream(cancel_after=0)
    async def suppresses_cancel(run):
        try:
            write_marker("started")
            await asyncio.sleep(1000)
        except asyncio.CancelledError:
            return "early"

    @app.stream
    def handles_sigterm(run):
        stop_event = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
        write_marker("started")
        stop_event.wait()
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    pool.terminate()
    harness.wait_for_status("handles_sigterm", "draining")
    os.kill(harness.wait_for_pid("handles_sigterm"), signal.SIGTERM)
    assert pool.wait_for_exit() == 0
    assert harness.client.status()["counts"] == {"drained": 2}
