"""How a graph run stops and resumes after a drain, a cancellation, a limit or an exception."""

import signal

import pytest

from tests.support.polling import wait_until


def test_nodes_observe_a_pool_drain_and_the_run_resumes_at_the_next_start(harness):
    harness.write_app("""
        def wait_for_drain(state, runtime):
            write_marker("waiting")
            while not runtime.drain_requested:
                time.sleep(0.005)
            return {"log": [runtime.drain_reason]}

        def log_drain_reason(state, runtime):
            return {"log": [runtime.drain_reason]}

        app.graph("g", make_chain("a", ("wait", wait_for_drain), ("after", log_drain_reason)))
    """)
    pool = harness.start_pool()
    harness.client.submit("g", {"log": ["input"]}, id="r")
    harness.wait_for_marker("waiting")
    assert pool.terminate_and_wait() == 0
    assert (harness.get_run_status("r")["status"], harness.get_run_status("r")["steps"]) == ("drained", 2)
    assert harness.client.state("r") == {"log": ["input", "a", "SIGTERM"]}
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result("r") == {"log": ["input", "a", "SIGTERM", None]}


def test_a_node_that_raises_graph_drained_reruns_and_one_that_returns_early_does_not(harness):
    harness.write_app("""
        def make_long_graph(on_drain):
            def run_until_finish(state, runtime):
                write_marker("started")
                while not has_marker("finish"):
                    if runtime.drain_requested:
                        return on_drain(runtime)
                    time.sleep(0.005)
                return {"log": ["complete"]}
            return make_chain(("long", run_until_finish), "next")

        def raise_drained(runtime):
            raise GraphDrained(runtime.drain_reason)

        app.graph("raises", make_long_graph(raise_drained))
        app.graph("returns", make_long_graph(lambda runtime: {}))
    """)
    pool = harness.start_pool()
    raising_run, returning_run = harness.client.submit("raises"), harness.client.submit("returns")
    harness.wait_for_marker("started", 2)
    assert pool.terminate_and_wait() == 0
    harness.write_marker("finish")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result(raising_run) == {"log": ["complete", "next"]}
    assert harness.client.result(returning_run) == {"log": ["next"]}


def test_cancellation_abandons_blocked_threads_and_keeps_finished_writes(harness):
    harness.write_app("""
        from pool.child.session import Session

        def commit_with_hook(session, *, original_commit=Session.commit_fields, **fields):
            sequence_number = yield from original_commit(session, **fields)
            if any('"writes"' in key and '"log"' in value for _, key, value in fields.get("records", ())):
                write_marker("stored")
            return sequence_number
        Session.commit_fields = commit_with_hook

        def block_node(state):
            block_until_released("slow")
            return {"log": ["slow"]}

        async def finish_async(state):
            return {"log": [record_work("fast")]}

        for name, node in (("sync", make_log_node("fast")), ("async", finish_async)):
            graph = make_chain(("slow", block_node)).add_node("fast", node).add_edge(START, "fast")
            app.graph(name, graph, cancel_after=0)
    """)
    pool = harness.start_pool()
    run_names = [harness.client.submit(name, id=f"{name}-run") for name in ("sync", "async")]
    harness.wait_for_marker("slow", 2)
    harness.wait_for_marker("stored", 2)
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {f"stream:{run}": "cancelled" for run in run_names}
    harness.release_marker("slow")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    for run in run_names:
        assert harness.client.result(run) == {"log": ["fast", "slow"]}
        assert harness.read_marker(f"work.{run}") == ["fast"]


def test_a_step_in_progress_when_the_parent_is_killed_still_commits(harness):
    harness.write_app(
        """
        def block_node(state):
            block_until_released("slow")
            return {"log": [record_work("slow")]}

        app.graph("g", make_chain(("slow", block_node), "next"))
        """
    )
    pool = harness.start_pool()
    harness.client.submit("g", id="r")
    harness.wait_for_marker("slow")
    pool.send_signal(signal.SIGKILL)
    pool.wait()
    harness.release_marker("slow")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result("r") == {"log": ["slow", "next"]}
    assert harness.read_marker("work.r") == ["slow", "next"]


def test_step_limits_and_a_drain_request_pause_the_run_until_it_is_resumed(harness):
    harness.write_app("""
        def request_pause(state, runtime):
            runtime.control.request_drain("out of credit")
            return {"log": ["a"]}

        app.graph("recursion_limit", make_chain(*"abcd").compile().with_config(recursion_limit=3))
        app.graph("max_steps", make_chain(*"abcd"), max_steps=3)
        app.graph("drain_request", make_chain(("a", request_pause), *"bcd"))
    """)
    harness.start_pool()
    reasons = {"recursion_limit": "recursion_limit", "max_steps": "max_steps", "drain_request": "out of credit"}
    reasons_by_run = {harness.client.submit(task): reason for task, reason in reasons.items()}
    for run, reason in reasons_by_run.items():
        assert harness.wait_for_status(run, "paused")["reason"] == reason
        assert reason != "max_steps" or harness.client.state(run) == {"log": list("abc")}
        harness.client.resume(run)
        assert harness.client.result(run, wait=True) == {"log": list("abcd")}


def test_a_timeout_pauses_the_run_at_the_next_superstep(harness):
    harness.write_app("""
        def wait_for_timeout(state, runtime):
            while not (runtime.drain_requested or has_marker("unlimited")):
                time.sleep(0.005)
            return {"log": [record_work("a")]}

        app.graph("g", make_chain(("a", wait_for_timeout), "b"), timeout=None if has_marker("unlimited") else 0.5)
    """)
    pool = harness.start_pool()
    harness.client.submit("g", id="r")
    assert harness.wait_for_status("r", "paused")["reason"] == "timeout"
    assert "b" not in harness.read_marker("work.r")
    assert pool.terminate_and_wait() == 0
    harness.write_marker("unlimited")  # on a loaded machine the timeout could expire again
    harness.client.resume("r")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.read_marker("work.r") == ["a", "b"]


@pytest.mark.parametrize("failure_site", ["node", "edge"])
def test_an_exception_is_retried_from_the_last_checkpoint_with_the_answer_used_once(harness, failure_site):
    harness.write_app(f"""
        def raise_if_selected(site):
            if site == {failure_site!r} and not has_marker("fixed"):
                raise RuntimeError("injected failure")

        def interrupt_twice(state):
            first_answer = interrupt("first?")
            raise_if_selected("node")
            return {{"log": [first_answer, interrupt("second?") if {failure_site!r} == "node" else "two"]}}

        graph = make_chain("a", ("question", interrupt_twice)).add_node("z", make_log_node("z"))
        graph.add_conditional_edges("question", lambda state: raise_if_selected("edge") or "z")
        app.graph("g", graph, retries=2)
    """)
    harness.start_pool()
    harness.client.submit("g", id="r")
    harness.wait_for_status("r", "interrupted")
    harness.client.resume("r", "one")
    assert harness.wait_for_status("r", "failed", "done")["reason"] == "RuntimeError: injected failure"
    traceback_text = harness.client.describe("r")["error"]
    assert "/app.py" in traceback_text
    assert "/pool/" not in traceback_text
    harness.write_marker("fixed")
    harness.client.resume("r")
    if failure_site == "node":
        assert harness.wait_for_status("r", "interrupted", "done").get("question") == "second?"
        harness.client.resume("r", "two")
    assert harness.client.result("r", wait=True) == {"log": ["a", "one", "two", "z"]}
    assert harness.read_marker("work.r") == ["a", "z"]


def test_neither_a_restart_nor_an_invalid_answer_skips_an_interrupt(harness):
    harness.write_app("""
        request_count = lambda state: {"log": [interrupt("how many?", response_schema=int)]}
        app.graph("g", make_chain("a", ("question", request_count)).compile(interrupt_before=["a"]))
    """)
    pool = harness.start_pool()
    harness.client.submit("g", id="r")
    harness.wait_for_status("r", "interrupted")
    harness.client.restart("r")
    assert harness.wait_for_status("r", "interrupted")["question"] == {"interrupt_before": ["a"]}
    assert harness.read_marker("work.r") == []
    for answer in (None, "several"):
        harness.client.resume("r", answer)
        assert harness.wait_for_status("r", "interrupted", "failed").get("question") == "how many?"
    wait_until(lambda: "the answer does not fit" in pool.log)
    harness.client.resume("r", 3)
    assert harness.client.result("r", wait=True) == {"log": ["a", 3]}


@pytest.mark.parametrize("function_keyword", ["def", "async def"])
def test_a_drain_requested_during_a_commit_starts_no_further_node(harness, function_keyword):
    harness.write_app(f"""
        from pool.child.session import Session

        def commit_with_hook(session, *, original_commit=Session.commit_fields, **fields):
            if fields.get("state"):
                session.drain_state.request_drain("during the commit", pause=True)
            return original_commit(session, **fields)
        Session.commit_fields = commit_with_hook

        {function_keyword} make_graph():
            return make_chain("a", "b")
        app.graph("g", make_graph)
    """)
    harness.start_pool()
    harness.client.submit("g", id="r")
    assert harness.wait_for_status("r", "paused", "done")["reason"] == "during the commit"
    assert harness.read_marker("work.r") == ["a"]
