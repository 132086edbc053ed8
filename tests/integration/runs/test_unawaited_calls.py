"""A call to `AsyncRun` that is never awaited fails the run, and one that is awaited in any way does not."""

UNAWAITED_CALLS_APP = """
    @app.stream
    async def returns(run):
        write_marker("returns")
        run.checkpoint(1)

    @app.stream
    async def assigns(run):
        write_marker("assigns")
        saved = run.checkpoint(1)

    @app.stream
    async def loops(run):
        write_marker("loops")
        while True:
            try:
                run.checkpoint(1)
            except Exception:
                pass

    @app.stream
    async def waits(run):
        write_marker("waits")
        run.sleep(1)
        await asyncio.Event().wait()

    @app.stream
    async def iterates(run):
        write_marker("iterates")
        messages = run.receive()
        for message in messages:
            pass

    @app.stream
    async def approves(run):
        write_marker("approves")
        if run.interrupt("delete everything?"):
            write_marker("approves")
"""


def test_unawaited_call_fails_the_run_once_and_names_the_call(harness):
    harness.write_app(UNAWAITED_CALLS_APP)
    assert harness.launch_pool("--until-done").wait_for_exit() == 1
    method_names = dict.fromkeys(("returns", "assigns", "loops"), "checkpoint")
    method_names |= {"waits": "sleep", "iterates": "receive", "approves": "interrupt"}
    for name, method_name in method_names.items():
        child = harness.get_run_status(name)
        assert (child["status"], len(harness.read_marker(name))) == ("failed", 1)
        assert f"run.{method_name}() was never awaited" in child["reason"]
        assert "app.py" in child["reason"]


def test_unawaited_call_fails_a_module(harness):
    harness.write_app("""
    @app.module
    class Audit:
        async def on_event(self, run, event):
            run.checkpoint(1)

    @app.stream
    def agent(run):
        run.append(1)
    """)
    harness.start_pool()
    assert "run.checkpoint() was never awaited" in harness.wait_for_status("Audit", "failed")["reason"]


def test_calls_scheduled_by_asyncio_or_discarded_by_a_drain_do_not_fail_the_run(harness):
    harness.write_app("""
    import anyio

    @app.stream(retries=1)
    async def agent(run):
        await asyncio.gather(run.sleep(0), asyncio.create_task(run.checkpoint(1)), asyncio.shield(run.history()))
        async with anyio.create_task_group() as group:
            group.start_soon(run.sleep, 1000)
            group.cancel_scope.cancel()
        asyncio.create_task(run.sleep(1000)).cancel()
        asyncio.create_task(asyncio.wait_for(run.receive(), 1000)).cancel()
        run.sleep(1000).close()
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(lambda: asyncio.run_coroutine_threadsafe(run.checkpoint(2), loop).result())
        try:
            for call in [run.sleep(1000), run.checkpoint("never")]:
                write_marker("started")
                await call
        except Drained:
            await run.checkpoint(run.state + 1)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert (harness.get_stop_outcomes(), harness.client.state("agent")) == ({"stream:agent": "drained"}, 3)
