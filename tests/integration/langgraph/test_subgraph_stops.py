"""Drains and breakpoints in subgraphs that a node invokes directly, which LangGraph cannot always discover."""

import pytest

parametrize_sync_and_async = pytest.mark.parametrize("node", ["call_subgraph", "call_subgraph_async"])


@parametrize_sync_and_async
def test_a_node_that_catches_the_drain_of_its_subgraph_reruns(harness, node):
    harness.write_app(f"""
        def request_drain(state, runtime):
            runtime.control.request_drain("in the subgraph")
            return {{"log": [record_work("in-1")]}}

        hidden = [make_chain(("in-1", request_drain), "in-2").compile()]

        def call_subgraph(state):
            try:
                return hidden[0].invoke({{}})
            except Exception:
                return {{"log": ["fallback"]}}

        async def call_subgraph_async(state):
            try:
                return await hidden[0].ainvoke({{}})
            except Exception:
                return {{"log": ["fallback"]}}

        app.graph("direct", make_chain(("call", {node})))
        app.graph("nested", make_chain(("outer", make_chain(("call", {node})).compile())))
    """)
    harness.start_pool()
    for task in ("direct", "nested"):
        name = harness.client.submit(task)
        assert harness.wait_for_status(name, "paused", "done")["reason"] == "in the subgraph"
        assert harness.get_history_entries(name) == []
        harness.client.resume(name)
        assert harness.client.result(name, wait=True) == {"log": ["in-1", "in-2"]}
        assert harness.read_marker(f"work.{name}") == ["in-1", "in-2"]


@parametrize_sync_and_async
def test_a_hidden_interrupt_after_pauses_the_run_even_after_a_parallel_interrupt(harness, node):
    harness.write_app(f"""
        hidden = [make_chain("draft", "send").compile(interrupt_after=["draft"])]

        def call_subgraph(state):
            return hidden[0].invoke({{}})

        async def call_subgraph_async(state):
            return await hidden[0].ainvoke({{}})

        graph = make_chain(("call", {node})).add_node("adjacent", lambda state: {{"log": [interrupt("adjacent?")]}})
        app.graph("g", graph.add_edge(START, "adjacent"))
    """)
    harness.start_pool()
    harness.client.submit("g", id="r")
    assert harness.wait_for_status("r", "interrupted")["question"] == "adjacent?"
    harness.client.resume("r", "yes")
    assert "interrupt_in" in harness.wait_for_status("r", "interrupted", "done")["question"]
    assert harness.read_marker("work.r") == ["draft"]
    harness.client.resume("r")
    assert harness.client.result("r", wait=True) == {"log": ["yes", "draft", "send"]}
