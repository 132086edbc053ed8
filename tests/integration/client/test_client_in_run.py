"""A run that uses `Client`: its default store, and how a drain and the worker limit affect its waits."""

import subprocess
import sys

import pytest

WAITER_SOURCE = """
from pool import AsyncClient, Client

client = Client()

@app.stream
def endless(run):
    run.sleep(600)

@app.task
def subtask(run):
    write_marker("waiting")
    run.sleep(600)

def watch_stream():
    for batch in client.watch_batches("endless"):
        write_marker("waiting")

def wait_for_result():
    write_marker("waiting")
    client.result("endless", wait=True)

WAIT_FUNCTIONS = {
    "submit": lambda: client.submit("subtask", wait=True),
    "call": lambda: client.call("subtask"),
    "result": wait_for_result,
    "watch": watch_stream,
}

@app.task
def waiter(run):
    try:
        WAIT_FUNCTIONS[run.input]()
    except Drained as drained:
        write_marker("drained", drained.reason)
    return "partial"

@app.task(cancel_after=0)
async def async_waiter(run):
    try:
        await AsyncClient().submit("subtask", wait=True)
    finally:
        write_marker("async-finally")
"""


def start_pool_with_store_option(harness):
    """Pass the store only as `--store`, so that a child cannot read it from the inherited `DRAINPOOL_STORE`."""
    return harness.start_pool("--store", harness.store, env={"DRAINPOOL_STORE": ""})


def test_a_stop_interrupts_every_kind_of_client_wait(any_harness):
    any_harness.write_app(WAITER_SOURCE)
    pool = start_pool_with_store_option(any_harness)
    run_ids = any_harness.client.submit_many("waiter", ["submit", "call", "result", "watch"])
    run_ids.append(any_harness.client.submit("async_waiter"))
    any_harness.wait_for_marker("waiting", 5)
    assert pool.terminate_and_wait() == 0
    assert any_harness.read_marker("drained") == ["SIGTERM"] * 4 and any_harness.read_marker("async-finally")
    assert [any_harness.get_run_status(run_id)["status"] for run_id in run_ids] == ["drained"] * 5


def test_draining_only_the_waiting_run_interrupts_its_async_wait(any_harness):
    any_harness.write_app("""
        from pool import AsyncClient

        @app.task
        def subtask(run):
            block_until_released("subtask")
            return 42

        @app.task
        async def waiter(run):
            try:
                return await AsyncClient().submit("subtask", id="sub", wait=True)
            except Drained as drained:
                write_marker("drained", drained.reason)
    """)
    start_pool_with_store_option(any_harness)
    any_harness.client.submit("waiter", id="job")
    any_harness.wait_for_marker("subtask")
    any_harness.client.drain("job", reason="upgrade", wait=True)
    assert any_harness.read_marker("drained") == ["upgrade"] and any_harness.get_run_status("job")["status"] == "paused"
    any_harness.client.resume("job")
    any_harness.release_marker("subtask")
    assert any_harness.client.result("job", wait=True) == 42


def test_waiting_runs_release_their_worker_slots(any_harness):
    any_harness.write_app("""
        from pool import AsyncClient, Client

        app = App(workers=1)

        @app.task
        def double(run):
            return 2 * run.input

        @app.task
        def in_sequence(run):
            return [Client().submit("double", run.input, wait=True), Client().call("double", 5)]

        @app.task
        async def in_parallel(run):
            return await asyncio.gather(*(AsyncClient().submit("double", n, wait=True) for n in run.input))
    """)
    start_pool_with_store_option(any_harness)
    run_ids = [any_harness.client.submit("in_sequence", 1), any_harness.client.submit("in_parallel", [2, 3, 4])]
    assert [any_harness.client.result(run_id, wait=True, timeout=30) for run_id in run_ids] == [[2, 10], [4, 6, 8]]


def test_an_awaited_run_is_scheduled_before_queued_parent_tasks(any_harness):
    any_harness.write_app("""
        from pool import Client

        app = App(workers=1)

        @app.task
        def subtask(run):
            write_marker("starts", "subtask")

        @app.task
        def parent(run):
            write_marker("starts", "parent")
            Client().submit("subtask", wait=True)
    """)
    any_harness.client.submit_many("parent", range(5))
    assert any_harness.launch_pool("--until-done").wait_for_exit() == 0
    starts = any_harness.read_marker("starts")
    assert max(starts[:end].count("parent") - starts[:end].count("subtask") for end in range(len(starts))) == 1


@pytest.mark.parametrize("call", ["stop()", "drain(wait=True)", "drain(run.name, wait=True)", "reload()"])
def test_a_run_that_waits_for_its_own_drain_is_drained(any_harness, call):
    any_harness.write_app(f"""
        from pool import Client

        @app.task
        def job(run):
            if not has_marker("drained"):
                try:
                    Client().{call}
                except Drained:
                    write_marker("drained")
    """)
    start_pool_with_store_option(any_harness)
    any_harness.client.submit("job")
    assert any_harness.wait_for_marker("drained") == [""]


def test_a_stop_interrupts_a_client_wait_in_a_graph_node(harness):
    harness.write_app("""
        from langgraph.graph import StateGraph
        from pool import Client

        @app.task
        def subtask(run):
            write_marker("waiting")
            while not has_marker("may_return"):
                run.sleep(0.01)
            return 42

        builder = StateGraph(dict)
        builder.add_node("delegate", lambda state: {"answer": Client().submit("subtask", id="sub", wait=True)})
        builder.set_entry_point("delegate")
        app.graph("agent", builder.compile())
    """)
    pool = harness.start_pool()
    harness.client.submit("agent", {}, id="job")
    harness.wait_for_marker("waiting")
    assert pool.terminate_and_wait() == 0
    assert harness.get_run_status("job")["status"] == "drained"
    harness.write_marker("may_return")
    harness.start_pool()
    assert harness.client.result("job", wait=True) == {"answer": 42}


def test_an_embedded_pool_in_a_run_keeps_its_own_default_store(harness):
    harness.write_app("@app.task\ndef inner(run):\n    return 42", "inner.py")
    harness.write_app("""
        from pool import Pool

        @app.task
        def outer(run):
            with Pool("inner.py") as pool:
                return pool.submit("inner", wait=True)
    """)
    pool = start_pool_with_store_option(harness)
    assert harness.client.submit("outer", wait=True) == 42
    assert pool.poll() is None and harness.client.status()["counts"] == {"done": 1}


def test_the_cli_does_not_import_the_child_package():
    program = "import sys, pool.cli.group; print([name for name in sys.modules if name.startswith('pool.child')])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
