"""The waiting methods of `AsyncRun` are real coroutine functions, and a missing `await` still fails the run."""

import inspect

import pytest

from pool import AsyncRun


@pytest.mark.parametrize("method_name", ["checkpoint", "receive", "end_turn", "history", "sleep"])
def test_waiting_method_is_a_coroutine_function(method_name):
    assert inspect.iscoroutinefunction(getattr(AsyncRun, method_name))


def test_caller_that_tests_for_a_coroutine_awaits_the_call(harness):
    harness.write_app("""
    import inspect

    @app.stream(retries=1)
    async def agent(run):
        result = run.checkpoint(1)
        if inspect.iscoroutine(result):
            await result
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.state("agent") == 1


def test_checkpoint_works_as_a_step_of_a_langchain_sequence(harness):
    pytest.importorskip("langchain_core")
    harness.write_app("""
    from langchain_core.runnables import RunnableLambda

    @app.stream(retries=1)
    async def agent(run):
        await (RunnableLambda(lambda number: {"number": number}) | run.checkpoint).ainvoke(1)
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.state("agent") == {"number": 1}


@pytest.mark.parametrize("filter_action", ["ignore", "error"])
def test_unawaited_call_names_its_line_under_any_warning_filter(harness, filter_action):
    harness.write_app(f"""
    import warnings
    warnings.simplefilter({filter_action!r}, RuntimeWarning)

    @app.stream
    async def assigns(run):
        saved = run.checkpoint(1)  # assigns
        await run.sleep(0)

    @app.stream
    async def indexes(run):
        entries = run.history()  # indexes
        return entries[0]

    @app.stream
    async def iterates(run):
        for message in run.receive():  # iterates
            pass

    @app.stream
    async def approves(run):
        if run.interrupt("delete everything?"): write_marker("approved")  # approves

    @app.stream
    async def tests(run):
        answer = run.interrupt("delete everything?")  # tests
        if answer: write_marker("approved")

    @app.stream
    async def compares(run):
        answer = run.interrupt("delete everything?")  # compares
        if answer != "no": write_marker("approved")

    @app.stream
    async def discards(run):
        run.interrupt("delete everything?")  # discards
        write_marker("approved")
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 1
    lines = (harness.directory / "app.py").read_text().splitlines()
    for name in ("assigns", "indexes", "iterates", "approves", "tests", "compares", "discards"):
        (line_number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {name}")]
        run_status = harness.get_run_status(name)
        assert run_status["status"] == "failed"
        assert "was never awaited" in run_status["reason"]
        assert f"(line {line_number} of " in run_status["reason"]
    assert not harness.read_marker("approved")


def test_unawaited_coroutine_of_the_app_only_warns(harness):
    harness.write_app("""
    async def helper():
        pass

    @app.stream(retries=1)
    async def agent(run):
        helper()
    """)
    pool = harness.launch_pool("--until-done")
    assert pool.wait_for_exit() == 0
    assert "coroutine 'helper' was never awaited" in pool.log
