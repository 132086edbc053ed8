"""`cancel_after` cancels a step in any blocking call, but never inside `shield()`."""

import signal

import pytest

from tests.support.polling import wait_until


@pytest.mark.parametrize("cancel_after", [0, 0.2])
@pytest.mark.parametrize("executor_class", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_cancellation_does_not_wait_for_blocked_executor_workers(harness, executor_class, cancel_after):
    harness.write_app(f"""
    from concurrent.futures import {executor_class} as Executor
    from contextlib import suppress
    app = App(cancel_after={cancel_after})

    @app.stream
    def waits_for_results(run):
        with Executor(1) as executor:
            list(executor.map(block_until_released, ["worker", *["x" * 1_000_000] * 4]))

    @app.stream
    def waits_for_block_exit(run):
        with Executor(1) as executor:
            executor.submit(block_until_released, "worker")
        run.checkpoint("finished")

    @app.stream
    def observes_drain(run):
        with Executor(1) as executor:
            executor.submit(block_until_released, "worker")
            with suppress(Drained):
                write_marker("worker")
                run.sleep(1000)
        run.checkpoint("finished")

    @app.stream
    def never_shuts_down(run):
        executor = Executor(1)
        executor.submit(block_until_released, "worker")
        run.sleep(1000)

    @app.stream
    async def awaits_result(run):
        with Executor(1) as executor:
            await asyncio.wrap_future(executor.submit(block_until_released, "worker"))
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("worker", 6)
    assert pool.terminate_and_wait() == 0
    assert list(harness.get_stop_outcomes().values()) == ["cancelled"] * 5
    assert [harness.client.state(name) for name in ("waits_for_block_exit", "observes_drain")] == [None, None]
    assert "Traceback" not in pool.log
    assert not harness.list_live_processes()


def test_cancellation_ends_default_executors_plain_threads_and_a_blocked_event_loop(harness):
    harness.write_app("""
    app = App(cancel_after=0)

    @app.stream
    async def observes_drain(run):
        await asyncio.gather(asyncio.to_thread(block_until_released, "blocked"), run.sleep(1000))

    @app.stream
    def own_loop(run):
        asyncio.run(asyncio.to_thread(block_until_released, "blocked"))

    @app.stream
    def plain_thread(run):
        threading.Thread(target=block_until_released, args=["blocked"]).start()
        time.sleep(1000)

    @app.stream
    async def blocks_loop(run):
        await asyncio.create_task(block_event_loop())

    async def block_event_loop():
        block_until_released("blocked")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("blocked", 4)
    assert pool.terminate_and_wait() == 0
    assert list(harness.get_stop_outcomes().values()) == ["cancelled"] * 4
    assert "Traceback" not in pool.log


def test_cancellation_waits_for_shielded_workers_and_for_cleanup(harness):
    harness.write_app("""
    from concurrent.futures import ThreadPoolExecutor
    app = App(cancel_after=0)

    def checkpoint_in_shield(run):
        with run.shield():
            write_marker(f"entered.{run.name}")
            block_until_released("blocked")
            run.checkpoint("saved")

    @app.stream
    def shielded_before_cancel(run):
        with ThreadPoolExecutor() as executor:
            executor.submit(checkpoint_in_shield, run).result()

    @app.stream
    def shielded_after_cancel(run):
        cancelled_event = threading.Event()
        try:
            with ThreadPoolExecutor() as executor:
                future = executor.submit(
                    lambda: (write_marker("started"), cancelled_event.wait(), checkpoint_in_shield(run))
                )
                future.result()
        finally:
            cancelled_event.set()
            wait_for_marker("entered.shielded_after_cancel")

    @app.stream
    def cleans_up(run):
        with ThreadPoolExecutor() as idle_executor:
            idle_executor.submit(int).result()
            try:
                write_marker("sleeping")
                run.sleep(1000)
            except Drained:
                with ThreadPoolExecutor() as executor:
                    executor.submit(block_until_released, "blocked")
        run.checkpoint("saved")
    """)
    pool = harness.start_pool()
    for name in ("blocked", "started", "sleeping"):
        harness.wait_for_marker(name)
    pool.terminate()
    harness.wait_for_marker("blocked", 3)
    pool.wait_for_log("waiting for stream:")
    harness.release_marker("blocked")
    assert pool.wait_for_exit() == 0
    assert [harness.client.state(child["name"]) for child in harness.client.status()["children"]] == ["saved"] * 3


GEVENT_APP = """
    from gevent import monkey
    monkey.patch_all()
    import gevent, sqlite3, time
    from markers import write_marker
    from pool import App, Drained
    {fork_hazard}
    app = App(cancel_after=0)

    def declare_stream(name, blocking_call):
        def agent(run):
            try:
                gevent.spawn(write_marker, "started")
                blocking_call(run)
            except Drained:
                run.checkpoint("cleaned up")
                raise
        app.stream(name=name)(agent)

    declare_stream("sleeps", lambda run: time.sleep(1000))
    declare_stream("joins", lambda run: gevent.spawn(time.sleep, 1000).join())
    declare_stream("waits", lambda run: run.sleep(1000))
"""


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("fork_hazard", ["", "connection = sqlite3.connect('own.db')"])
def test_cancellation_raises_drained_under_gevent(harness, fork_hazard, stop_signal):
    harness.write_file("app.py", GEVENT_APP.format(fork_hazard=fork_hazard))
    pool = harness.start_pool()
    harness.wait_for_marker("started", 3)
    pool.send_signal(stop_signal)
    wait_until(lambda: pool.poll() is not None and not harness.list_live_processes(), "every process to exit")
    assert [harness.client.state(name) for name in ("sleeps", "joins", "waits")] == ["cleaned up"] * 3
    assert set(harness.get_stop_outcomes().values()) <= {"cancelled", "drained"}
    assert "Traceback" not in pool.log


def test_cancellation_during_a_stdio_mcp_call_logs_no_error(harness):
    harness.write_file(
        "server.py",
        """
        import anyio
        from markers import write_marker
        from mcp.server.mcpserver import Context, MCPServer

        server = MCPServer("tools")

        @server.tool()
        async def search(context: Context) -> str:
            write_marker("called")
            while True:
                await context.report_progress(0)
                await anyio.sleep(0.001)

        server.run()
        """,
    )
    harness.write_app("""
    from mcp import ClientSession, StdioServerParameters, stdio_client
    app = App(cancel_after=0)

    async def ignore_progress(*_):
        pass

    @app.stream
    async def awaiting(run):
        server = StdioServerParameters(command=sys.executable, args=["server.py"], env=dict(os.environ))
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await session.call_tool("search", {}, progress_callback=ignore_progress)

    @app.stream
    def own_loop(run):
        asyncio.run(awaiting(run))
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("called", 2)
    assert pool.terminate_and_wait() == 0
    assert list(harness.get_stop_outcomes().values()) == ["cancelled"] * 2
    assert "ERROR" not in pool.log
    assert "Traceback" not in pool.log


def test_teardown_error_after_cancellation_is_not_a_crash_unless_a_write_was_rejected(harness):
    harness.write_app("""
    app = App(cancel_after=0)

    async def read_responses():
        try:
            await asyncio.sleep(1000)
        finally:
            raise BrokenPipeError("the stream is closed")

    @app.stream
    async def teardown(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(read_responses())
            await asyncio.sleep(0)
            write_marker("started")
            await asyncio.sleep(1000)

    @app.stream
    def rejected_write(run):
        try:
            block_until_released("started")
        finally:
            run.checkpoint({1})
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:teardown": "cancelled", "stream:rejected_write": "crashed"}
    assert "teardown | the cancelled step ended with BrokenPipeError" in pool.log
