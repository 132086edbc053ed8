"""Compatibility checks when a graph's code changes while it has stored runs."""

import pytest

from pool.errors import UsageError
from tests.integration.langgraph import versions

APP = """
    import sqlite3, versions
    from contextlib import asynccontextmanager
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    def declare_graph(case):
        graph = case({is_new})
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
        path = case.__name__ + ".db"

        async def make_async():
            return graph

        def make_with_saver():
            return graph.copy(dict(checkpointer=SqliteSaver(sqlite3.connect(path, check_same_thread=False))))

        @asynccontextmanager
        async def make_with_async_saver():
            async with AsyncSqliteSaver.from_conn_string(path) as saver:
                yield graph.copy(dict(checkpointer=saver))

        app.graph(case.__name__, {form})

    for case in [*versions.CAUSES, versions.change_what_is_not_pending]:
        declare_graph(case)
"""
CAUSES = {f"{case.__name__}-run": cause for case, cause in versions.CAUSES.items()}
COMPATIBLE_RUN = "change_what_is_not_pending-run"


def write_app(harness, *, is_new, form="graph"):
    harness.write_app(APP.format(is_new=is_new, form=form))


def assert_pause_and_rollback(harness, form):
    """Assert that a deploy pauses each run of `CAUSES` and that a rollback resumes it. `form` selects the factory."""
    write_app(harness, is_new=False, form=form)
    pool = harness.start_pool()
    run_names = [*CAUSES, COMPATIBLE_RUN]
    for name in run_names:
        harness.client.submit(name.removesuffix("-run"), {}, id=name)
    for name in run_names:
        assert harness.wait_for_status(name, "interrupted", "failed")["status"] == "interrupted"
    assert harness.run_cli_json("check", "app.py", "--runs")["runs"] == []
    states = {name: harness.client.state(name) for name in run_names}

    write_app(harness, is_new=True, form=form)
    reported_reasons = {
        run["name"]: run["reason"] for run in harness.run_cli_json("check", "app.py", "--runs", code=1)["runs"]
    }
    assert reported_reasons.keys() == CAUSES.keys() - {"rename_hidden_subgraph_node-run"}  # detected only at run time
    harness.client.reload()
    for name in run_names:
        harness.client.resume(name, "yes")
    for name, cause in CAUSES.items():
        reason = harness.wait_for_status(name, "paused", "done", "interrupted", "failed")["reason"] or ""
        assert reason.startswith("incompatible: ") and cause in reason, name
        assert reported_reasons.get(name, cause) in reason
        assert harness.client.state(name) == states[name]
    assert harness.client.result(COMPATIBLE_RUN, wait=True)["log"] == ["yes"]
    assert pool.terminate_and_wait() == 0

    write_app(harness, is_new=False, form=form)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    for name in CAUSES:
        assert harness.client.result(name)["log"] == ["yes"], name


def test_an_incompatible_run_pauses_and_a_rollback_resumes_it_with_its_answer(any_harness):
    assert_pause_and_rollback(any_harness, "graph")


@pytest.mark.parametrize("form", ["make_async", "make_with_saver", "make_with_async_saver"])
def test_async_graphs_and_custom_checkpointers_are_checked_too(harness, form):
    assert_pause_and_rollback(harness, form)


def test_a_removed_key_pauses_a_resumed_run_and_a_new_turn_until_resumed_with_force(harness):
    write_app(harness, is_new=False)
    harness.start_pool()
    for name in ("resumed", "earlier"):
        harness.client.submit("rename_key", {}, id=name, key=name)
        harness.wait_for_status(name, "interrupted")
    harness.client.resume("earlier", "first")
    harness.client.result("earlier", wait=True)
    write_app(harness, is_new=True)
    harness.client.reload()
    harness.client.resume("resumed", "yes")
    harness.client.submit("rename_key", {"log": ["input"]}, id="later", key="earlier")
    for name in ("resumed", "later"):
        assert "'amount'" in harness.wait_for_status(name, "paused", "done", "interrupted")["reason"]
        with pytest.raises(UsageError, match="--force"):
            harness.client.resume(name)
        harness.run_cli("resume", name, "--force")
    assert harness.client.result("resumed", wait=True) == {"log": ["yes"]}
    harness.wait_for_status("later", "interrupted")
    harness.client.resume("later", "second")
    assert harness.client.result("later", wait=True) == {"log": ["first", "input", "second"], "refund": 500}


def test_a_checkpoint_without_type_fingerprints_is_checked_against_its_models(harness):
    """drainpool 0.1 stored checkpoints without type fingerprints."""
    write_app(harness, is_new=False)
    with open(harness.directory / "app.py", "a") as file:
        file.write("from pool.adapters.langgraph import saver_proxy\nsaver_proxy.TYPE_FINGERPRINTS = 'ignored'\n")
    for task in ("change_model_field", "add_nested_model_field", "change_what_is_not_pending"):
        harness.client.submit(task, {}, id=f"{task}-run")
    harness.launch_pool("--until-done").wait_for_exit()
    write_app(harness, is_new=True)
    runs = harness.run_cli_json("check", "app.py", "--runs", code=1)["runs"]
    assert [run["task"] for run in runs] == ["add_nested_model_field", "change_model_field"]


def test_a_new_turn_drops_the_removed_node_of_a_cancelled_run(harness):
    write_app(harness, is_new=False)
    harness.start_pool()
    harness.client.submit("rename_node", {}, id="first", key="k")
    harness.wait_for_status("first", "interrupted")
    harness.client.cancel("first")
    write_app(harness, is_new=True)
    harness.client.reload()
    harness.client.submit("rename_node", {}, id="second", key="k")
    assert harness.wait_for_status("second", "interrupted", "paused")["status"] == "interrupted"


def test_a_finished_node_resets_the_failure_count_and_a_failed_one_does_not(harness):
    harness.write_app("""
        def make_flaky_node(name):
            def fail_once(state):
                if not has_marker(name):
                    write_marker(name)
                    raise RuntimeError(name)
                return {}
            return name, fail_once

        app.graph("flaky", make_chain(*map(make_flaky_node, "abc")), retries=2)
        app.graph("broken", make_chain(("a", lambda state: record_work("a") / 0)), retries=2)
    """)
    harness.start_pool()
    harness.client.submit("broken", id="r")
    assert harness.client.submit("flaky", wait=True) == {"log": []}
    harness.wait_for_status("r", "failed")
    assert harness.read_marker("work.r") == ["a", "a"]


def test_an_interrupt_whose_value_resembles_a_breakpoint_requires_an_answer(harness):
    harness.write_app("""
        question = {"interrupt_before": ["pay"]}
        request_approval = lambda state: {"log": [interrupt(question)]}
        app.graph("g", make_chain(("approval", request_approval)).compile(interrupt_before=["approval"]))

        @app.task
        def plain_task(run):
            return {"log": [run.interrupt(question)]}
    """)
    harness.start_pool()
    for task in ("g", "plain_task"):
        harness.client.submit(task, id=f"{task}-run")
    harness.wait_for_status("g-run", "interrupted")
    harness.client.resume("g-run")
    for name in ("g-run", "plain_task-run"):
        assert harness.wait_for_status(name, "interrupted")["question"] == {"interrupt_before": ["pay"]}
        with pytest.raises(UsageError, match="answer it with"):
            harness.client.resume(name)
        harness.client.resume(name, "yes")
        assert harness.client.result(name, wait=True) == {"log": ["yes"]}
