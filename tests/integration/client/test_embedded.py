"""`Pool`, `Client` and their asyncio equivalents inside a host program."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from pool import (
    AppError,
    AsyncClient,
    AsyncPool,
    Client,
    DrainpoolError,
    NotFound,
    Refused,
    ShutdownTimeoutError,
    StoreHeld,
)
from tests.support.polling import is_process_alive, run_in_background, wait_until

APP_SOURCE = """
    @app.stream
    def assistant(run):
        total = run.state or 0
        try:
            while True:
                total += sum(message["n"] for message in run.receive())
                run.append({"total": total})
                run.end_turn(total)
        except Drained as drained:
            write_marker("reason", drained.reason)

    @app.task
    def double(run):
        return run.input * 2

    @app.task
    def slow(run):
        write_marker("name", run.name)
        block_until_released("slow")
"""


def test_a_pool_neither_changes_the_host_signal_handlers_nor_reaps_the_host_children(harness):
    harness.write_app(APP_SOURCE)
    catchable_signals = set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in catchable_signals}
    host_child = subprocess.Popen(["sh", "-c", "exit 7"])
    with harness.make_embedded_pool() as pool:
        assert pool.call("double", 2) == 4
        assert {signal_number: signal.getsignal(signal_number) for signal_number in handlers} == handlers
    assert host_child.wait() == 7
    assert (pool.pid, harness.list_live_processes(), harness.is_store_locked()) == (None, [], False)


def test_a_pool_is_thread_safe_and_outlives_the_thread_that_started_it(harness):
    harness.write_app(APP_SOURCE)
    pool = harness.make_embedded_pool()
    with ThreadPoolExecutor(1) as start_executor:
        start_executor.submit(pool.start).result()
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda n: pool.send("assistant", {"n": n}), range(100)))
        assert list(executor.map(lambda n: pool.call("double", n), range(20))) == list(range(0, 40, 2))
    wait_until(lambda: pool.state("assistant") == 4950)
    pool.stop()
    assert pool.stop() is None
    with pool:
        pool.send("assistant", {"n": 50})
        wait_until(lambda: pool.state("assistant") == 5000)


def test_a_start_after_a_stop_does_not_duplicate_a_leftover(harness):
    harness.write_app(APP_SOURCE)
    with harness.make_embedded_pool() as pool:
        pool.submit("slow", id="job")
        (pid,) = harness.wait_for_marker("slow")
        with pytest.raises((ShutdownTimeoutError, ExceptionGroup)):
            pool.stop(0.1)
        with pytest.raises(Refused):
            pool.submit("double", 1, id="refused")
        pool.start()
        assert pool.submit("double", 1, wait=True) == 2
        assert harness.read_marker("slow") == [pid]
        assert "refused" not in {child["name"] for child in pool.status()["children"]}
        harness.release_marker("slow")


def test_start_raises_its_errors_and_stop_aborts_a_start_that_waits_for_the_lock(harness):
    with pytest.raises(AppError, match="there is no file"):
        harness.make_embedded_pool().start()
    harness.write_app(APP_SOURCE)
    lock_holder = harness.start_pool()
    with pytest.raises(StoreHeld, match=str(lock_holder.pid)):
        harness.make_embedded_pool(wait=False).start()
    waiting_pool = harness.make_embedded_pool()
    start_future = run_in_background(waiting_pool.start)
    wait_until(lambda: waiting_pool.pid)
    waiting_pool.stop()
    with pytest.raises(Refused):
        start_future.result()
    assert harness.client.status()["pool"] == "running"


def test_the_pool_drains_if_the_host_process_dies(harness):
    harness.write_app(APP_SOURCE)
    script = (
        "import pool, markers; p = pool.Pool('app:app'); p.start(); "
        "p.send('assistant', {'n': 1}); markers.block_until_released('host')"
    )
    host = harness.start_process([sys.executable, "-c", script])
    wait_until(lambda: harness.client.state("assistant") == 1)
    host.kill()
    wait_until(lambda: not harness.list_live_processes())
    assert harness.read_marker("reason") == ["parent-lost"]


def test_async_pool_and_async_client_call_send_watch_and_cancel(harness):
    harness.write_app(APP_SOURCE)

    async def main():
        async with AsyncPool(harness.directory / "app.py", harness.store) as pool, AsyncClient(harness.store) as client:
            assert await asyncio.gather(*(client.call("double", n) for n in range(40))) == list(range(0, 80, 2))
            await pool.send("assistant", {"n": 3})
            async for line in client.watch("assistant"):
                if line["entry"] == {"total": 3}:
                    break
            call_task = asyncio.create_task(client.call("slow"))
            (pid,) = await asyncio.to_thread(harness.wait_for_marker, "slow")
            call_task.cancel()
            await asyncio.to_thread(wait_until, lambda: not is_process_alive(int(pid)))
            await asyncio.to_thread(harness.wait_for_status, harness.read_marker("name")[0], "cancelled")

    asyncio.run(main())
    assert not harness.is_store_locked()


def test_a_stop_during_startup_applies_its_budget(harness):
    harness.write_app("""
    @app.module
    class slow:
        def start(self, run):
            block_until_released("start")
    """)
    pool = harness.make_embedded_pool()
    start_future = run_in_background(pool.start)
    harness.wait_for_marker("start")
    with pytest.raises(ExceptionGroup):
        pool.stop(0.1)
    with pytest.raises(Refused):
        start_future.result()
    harness.release_marker("start")
    pool.stop()
    assert not harness.is_store_locked()


def test_stop_raises_if_the_parent_was_killed(harness):
    harness.write_app(APP_SOURCE)
    pool = harness.make_embedded_pool()
    pool.start()
    os.kill(pool.pid, signal.SIGKILL)
    wait_until(lambda: pool.pid is None)
    with pytest.raises(DrainpoolError, match="killed by signal 9"):
        pool.stop()
    with pool:
        assert pool.call("double", 1, timeout="30s") == 2


def test_async_pool_stops_when_the_enclosing_scope_is_cancelled(harness):
    harness.write_app(APP_SOURCE)

    async def main():
        with anyio.CancelScope() as scope:
            async with AsyncPool(harness.directory / "app.py", harness.store):
                scope.cancel()

    anyio.run(main)
    wait_until(lambda: not harness.is_store_locked())


def test_a_store_path_that_is_a_regular_file_raises_not_found(harness):
    with Client(harness.write_file("file", "")) as client:
        assert not client.is_running()
        with pytest.raises(NotFound, match="there is no store"):
            client.status()
