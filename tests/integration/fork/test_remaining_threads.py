"""Threads that outlive a run's function delay neither its result nor, if they are the import's, a stop."""

import pytest

from tests.support.polling import is_process_alive


def test_blocked_thread_does_not_delay_the_result_and_cannot_commit_afterwards(harness):
    harness.write_app("""
    from concurrent.futures import ThreadPoolExecutor

    def commit_late(checkpoint):
        block_until_released("thread")
        try:
            checkpoint("late")
        except Drained as error:
            write_marker("refused", error)

    @app.task
    def plain(run):
        threading.Thread(target=commit_late, args=[run.checkpoint], name="uploader").start()
        return "answer"

    @app.task
    def pooled(run):
        ThreadPoolExecutor(thread_name_prefix="pooled").submit(commit_late, run.checkpoint)
        return "answer"

    @app.task
    async def awaiting(run):
        asyncio.get_running_loop().run_in_executor(None, commit_late, lambda state: asyncio.run(run.checkpoint(state)))
        return "answer"
    """)
    pool = harness.start_pool()
    run_ids = [harness.client.submit(name) for name in ("plain", "pooled", "awaiting")]
    for run_id in run_ids:
        harness.wait_for_status(run_id, "done")
        assert harness.client.result(run_id) == "answer"
    for thread_name in ("uploader", "pooled_0", "asyncio_0"):
        pool.wait_for_log(thread_name)
    pool.terminate()
    pool.wait_for_log("waiting for stream:")
    assert all(is_process_alive(int(pid)) for pid in harness.read_marker("thread"))
    harness.release_marker("thread")
    assert pool.wait_for_exit() == 0
    assert harness.read_marker("refused") == ["the run has ended, so this commit was not stored"] * 3
    assert [harness.client.state(run_id) for run_id in run_ids] == [None] * 3


@pytest.mark.parametrize(
    "start_thread",
    [
        "threading.Thread(target=time.sleep, args=[1000]).start()",
        "executor = ThreadPoolExecutor(); executor.submit(block_until_released, 'import'); "
        "wait_for_marker('import'); time.sleep(0.05)",
    ],
)
def test_thread_started_at_import_is_not_waited_for(harness, start_thread):
    harness.write_app(f"""
    from concurrent.futures import ThreadPoolExecutor
    {start_thread}

    @app.stream
    def agent(run):
        write_marker("up")
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("up")
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:agent": "drained"}


def test_exit_waits_for_the_runs_own_work_on_any_thread(harness):
    harness.write_app("""
    from concurrent.futures import ThreadPoolExecutor
    executor = ThreadPoolExecutor(1)
    executor.submit(int).result()

    def pay(run):
        with run.shield():
            block_until_released("blocked")
            write_marker("finished")

    @app.stream
    def import_time_executor(run):
        executor.submit(lambda: (block_until_released("blocked"), write_marker("finished")))
        run.sleep(1000)

    @app.stream
    def shielded_daemon(run):
        threading.Thread(target=pay, args=[run], daemon=True).start()
        run.sleep(1000)

    @app.stream
    def joins_main_thread(run):
        threading.Thread(
            target=lambda: (write_marker("blocked"), threading.main_thread().join(), write_marker("finished"))
        ).start()
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("blocked", 3)
    pool.terminate()
    pool.wait_for_log("waiting for stream:")
    harness.release_marker("blocked")
    assert pool.wait_for_exit() == 0
    assert len(harness.read_marker("finished")) == 3
