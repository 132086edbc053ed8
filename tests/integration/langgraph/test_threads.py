"""Threads across runs, checkpointers, and the history and progress output of a graph run."""

import json
import subprocess
import sys
from itertools import islice

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END
from pydantic import BaseModel, RootModel

from pool import App, RunFailed
from pool.adapters.langgraph.async_detection import needs_asyncio
from pool.adapters.langgraph.json_preview import to_json_value
from pool.errors import UsageError
from tests.integration.langgraph import graphs


def test_a_key_is_a_thread_and_an_in_memory_checkpointer_is_replaced(harness):
    harness.write_app("""
        from langgraph.checkpoint.memory import InMemorySaver
        app.graph("g", make_chain("a").compile(checkpointer=InMemorySaver()))
    """)
    pool = harness.start_pool()
    pool.wait_for_log("its InMemorySaver is in memory")
    assert harness.client.submit("g", {"log": [1]}, id="r", key="k", wait=True) == {"log": [1, "a"]}
    harness.client.prune(0)
    assert harness.client.submit("g", {"log": [2]}, id="r", key="k", wait=True) == {"log": [1, "a", 2, "a"]}
    assert harness.client.call("g", {"log": [3]}, key="other") == {"log": [3, "a"]}
    harness.client.submit("g", {"log": [4]}, id="keyless", wait=True)
    for fresh, execution_count in ((False, 1), (True, 2)):
        harness.client.restart("keyless", fresh=fresh)
        assert harness.client.result("keyless", wait=True) == {"log": [4, "a"]}
        assert len(harness.read_marker("work.keyless")) == execution_count
    with pytest.raises(RunFailed, match="must be a JSON object with any of the keys log"):
        harness.client.call("g", "text")


def test_the_next_run_closes_the_pending_tool_calls_of_a_cancelled_run(harness):
    harness.write_app("""app.graph("g", graphs.make_agent())""")
    harness.start_pool()
    for run in ("first", "second"):
        harness.client.submit("g", graphs.AGENT_INPUT, id=run, key="k")
    harness.wait_for_status("first", "interrupted")
    harness.client.cancel("first")
    harness.wait_for_status("second", "interrupted")
    harness.client.resume("second", graphs.DECISIONS[0])
    messages = harness.client.result("second", wait=True)["messages"]
    assert " ".join(message["type"] for message in messages) == "human ai tool tool ai tool human ai tool ai"
    assert "cancelled" in messages[5]["content"]
    assert [work for work in harness.read_marker("work.k") if "paid" in work] == ["paid fine"]


def test_an_interrupted_run_resumes_from_an_edit_of_its_thread(harness):
    harness.write_app("""
        from pool.graph import checkpointer
        app.graph("g", make_chain("a", "b").compile(interrupt_before=["b"]))

        @app.task
        def edit_thread(run):
            graph = make_chain("a", "b").compile(checkpointer=checkpointer(run, "g"))
            graph.update_state({"configurable": {"thread_id": "k"}}, {"log": [run.input]})
    """)
    harness.start_pool()
    harness.client.submit("g", {"log": ["input"]}, id="r", key="k")
    harness.wait_for_status("r", "interrupted")
    for text in ("one", "two"):
        harness.client.call("edit_thread", text)
    harness.client.resume("r")
    assert harness.wait_for_status("r", "done", "interrupted")["status"] == "done"
    assert harness.client.result("r") == {"log": ["input", "a", "one", "two", "b"]}


def test_a_run_drained_at_its_input_does_not_inherit_the_breakpoint_of_the_previous_run(harness):
    harness.write_app("""
        from pool.adapters.langgraph.checkpointer.write_buffer import WriteBuffer

        def begin_with_drain(write_buffer, *arguments, original_begin=WriteBuffer.begin_superstep):
            if write_buffer.session.start.name == "second":
                write_buffer.session.drain_state.request_drain("at the input", pause=True)
            original_begin(write_buffer, *arguments)
        WriteBuffer.begin_superstep = begin_with_drain

        app.graph("g", make_chain("a", "b").compile(interrupt_before=["b"]))
    """)
    harness.start_pool()
    for run in ("first", "second"):
        harness.client.submit("g", id=run, key="k")
    harness.wait_for_status("first", "interrupted")
    harness.client.cancel("first")
    assert harness.wait_for_status("second", "paused", "interrupted")["reason"] == "at the input"


def test_a_subgraph_breakpoint_of_a_cancelled_run_does_not_interrupt_the_next_run_early(harness):
    harness.write_app("""
        inner = make_chain("in-1", "in-2").compile(checkpointer=True, interrupt_before=["in-2"])
        app.graph("g", make_chain("a", ("inner", inner)), max_steps=1)
    """)
    harness.start_pool()
    for run in ("first", "second"):
        harness.client.submit("g", id=run, key="k")
        assert harness.wait_for_status(run, "paused", "interrupted")["reason"] == "max_steps"
        harness.client.resume(run)
        assert harness.wait_for_status(run, "interrupted", "paused")["question"] == {"interrupt_before": ["inner/in-2"]}
        harness.client.cancel(run)
    assert harness.read_marker("work.k") == ["a", "in-1"] * 2


def test_a_durable_checkpointer_is_kept_and_its_connection_is_not_shared(harness):
    harness.write_app("""
        import sqlite3
        from contextlib import asynccontextmanager
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        import_pid, saver = os.getpid(), SqliteSaver(sqlite3.connect("custom.db", check_same_thread=False))
        builder = make_chain(("a", lambda state: {"log": [import_pid == os.getpid()]}))
        app.graph("at-import", builder.compile(checkpointer=saver))

        @asynccontextmanager
        async def make_graph():
            async with AsyncSqliteSaver.from_conn_string("custom.db") as saver:
                yield builder.compile(checkpointer=saver)
        app.graph("from-factory", make_graph)
    """)
    harness.start_pool()
    assert harness.client.call("at-import", key="k") == {"log": [True]}
    assert harness.client.call("from-factory", key="k") == {"log": [True, True]}  # the graphs share only custom.db


def test_an_async_checkpointer_in_memory_is_replaced_too(harness):
    harness.write_app("""
        from contextlib import asynccontextmanager
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        @asynccontextmanager
        async def make_graph():
            async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
                yield make_chain("a").compile(checkpointer=saver)
        app.graph("g", make_graph)
    """)
    pool = harness.start_pool()
    assert [harness.client.call("g", key="k")["log"] for _ in range(2)] == [["a"], ["a", "a"]]
    pool.wait_for_log("its AsyncSqliteSaver is in memory")


def test_history_survives_a_kill_when_a_custom_checkpointer_saves_a_checkpoint_before_the_writes(harness):
    harness.write_app("""
        import sqlite3
        from langgraph.checkpoint.sqlite import SqliteSaver

        class CheckpointFirstSaver(SqliteSaver):
            def put_writes(self, config, writes, task_id):  # the signature of older checkpointers: no `task_path`
                if ("log", ["a"]) in writes:
                    wait_for_marker("never")
                super().put_writes(config, writes, task_id)

            def put(self, config, checkpoint, *arguments):
                saved = super().put(config, checkpoint, *arguments)
                if checkpoint["channel_values"].get("log") == ["a"]:
                    os.kill(os.getpid(), signal.SIGKILL)
                return saved

        def make_graph():
            connection = sqlite3.connect("custom.db", check_same_thread=False)
            return make_chain("a", "b").compile(checkpointer=CheckpointFirstSaver(connection))
        app.graph("g", make_graph, retries=2)
    """)
    harness.start_pool()
    assert harness.client.submit("g", id="r", wait=True) == {"log": ["a", "b"]}
    assert harness.get_history_entries("r") == [{"node": node, "update": {"log": [node]}} for node in "ab"]
    assert harness.read_marker("work.r") == ["a", "b"]


def test_a_strict_serializer_still_loads_the_graphs_own_types(harness):
    harness.write_app("""
        from dataclasses import dataclass

        @dataclass
        class Order:
            number: int

        class State(TypedDict):
            order: Order

        def increment_order(state):
            return {"order": Order(state["order"].number + 1 if "order" in state else 1)}
        app.graph("g", make_chain(("count", increment_order), state=State))
    """)
    harness.start_pool(env={"LANGGRAPH_STRICT_MSGPACK": "true"})
    assert [harness.client.call("g", key="k")["order"] for _ in range(2)] == [{"number": 1}, {"number": 2}]


def test_nodes_inherit_context_variables_set_by_the_factory(harness):
    harness.write_app("""
        from contextvars import ContextVar
        tenant = ContextVar("tenant", default=None)

        def make_graph():
            tenant.set("ada")
            return make_chain(("a", lambda state: {"log": [tenant.get()]}))
        app.graph("g", make_graph)
    """)
    harness.start_pool()
    assert harness.client.call("g") == {"log": ["ada"]}


def test_history_shows_what_an_error_handler_wrote(harness):
    harness.write_app("""
        graph = StateGraph(LogState).add_node("a", lambda state: 1 / 0, error_handler=make_log_node("handled"))
        app.graph("g", graph.add_edge(START, "a"))
    """)
    harness.start_pool()
    assert harness.client.submit("g", id="r", wait=True) == {"log": ["handled"]}
    assert [entry["update"] for entry in harness.get_history_entries("r")] == [{"log": ["handled"]}]


def test_to_json_value_handles_models_failing_reprs_and_cycles():
    class Keyring(BaseModel, extra="allow"):
        keys: list[str]

    class Names(RootModel[list[str]]):
        def __iter__(self):
            return iter(self.root)

    class FailingRepr:
        def __repr__(self):
            raise RuntimeError

    cyclic_dict = {}
    cyclic_dict["left"] = cyclic_dict["right"] = cyclic_dict
    assert to_json_value([Keyring(keys=["a"], more=1), Names(["ada"]), FailingRepr(), cyclic_dict, cyclic_dict]) == [
        {"keys": ["a"], "more": 1},
        {"root": ["ada"]},
        "<FailingRepr>",
        *[{"left": "...", "right": "..."}] * 2,
    ]


def test_graphs_run_on_a_langgraph_without_the_private_names_that_are_patched(harness):
    harness.write_app("""
        import langgraph.pregel._loop
        del langgraph.pregel._loop.PregelLoop
        app.graph("g", make_chain("a"))
    """)
    harness.start_pool()
    assert harness.client.call("g") == {"log": ["a"]}


def test_the_checkpointer_passes_the_conformance_suite(harness):
    harness.write_app("""
        from langgraph.checkpoint.conformance import checkpointer_test, validate
        from pool.graph import checkpointer

        @app.task(retries=1)
        async def check_conformance(run):
            @checkpointer_test(name="store")
            async def make_saver():
                yield checkpointer(run, os.urandom(8).hex())

            report = await validate(make_saver)
            detected = {name: result for name, result in report.results.items() if result.detected}
            return [report.passed_all_base(), {name: result.failures for name, result in detected.items()}]
    """)
    harness.start_pool()
    capabilities = ("put", "put_writes", "get_tuple", "list", "delete_thread", "copy_thread", "prune")
    assert harness.client.call("check_conformance") == [True, {name: [] for name in capabilities}]


def test_pruning_a_thread_keeps_what_its_delta_channels_need(harness):
    harness.write_app("""
        from pool.graph import checkpointer
        app.graph("g", graphs.make_delta_graph())

        @app.task
        def prune_thread(run):
            graph = graphs.make_delta_graph().copy({"checkpointer": (saver := checkpointer(run, "g"))})
            config = {"configurable": {"thread_id": "k"}}
            count_before = len(list(saver.list(config)))
            saver.prune(["k"])
            return [count_before - len(list(saver.list(config))), graph.get_state(config).values["log"]]
    """)
    harness.start_pool()
    log = harness.client.call("g", graphs.CASES["deltas"][1], key="k")["log"]
    deleted_count, log_after = harness.client.call("prune_thread")
    assert deleted_count > 0
    assert log_after == log


def test_a_step_of_a_long_conversation_is_one_small_commit(harness):
    harness.write_app("""
        from pool.child.session import Session

        def commit_with_hook(session, *, original_commit=Session.commit_fields, **fields):
            write_marker(f"commit.{session.start.name}", len(repr(fields)))
            return original_commit(session, **fields)
        Session.commit_fields = commit_with_hook

        def append_message(state):
            if len(state["messages"]) == 250:  # an in-place mutation must be detected as a change
                state["messages"][240].content = "edited"
            return {"messages": [("ai", f"{len(state['messages']):01000}")]}

        graph = make_chain(("append_message", append_message), state=MessagesState)
        graph.add_conditional_edges("append_message", lambda s: "append_message" if len(s["messages"]) < 300 else END)
        app.graph("g", graph)
    """)
    harness.start_pool()
    messages = harness.client.submit("g", {"messages": []}, id="r", key="k", wait=True)["messages"]
    sizes = sorted(map(int, harness.read_marker("commit.r")))
    assert len(sizes) == 302  # the input, the supersteps and the result
    # The conversation reaches 300 kB. Only three commits are large: the edit, the last state and the result.
    assert sizes[-4] < 32_000
    assert harness.client.state("r") == {"messages": messages}
    assert messages[240]["content"] == "edited"
    assert harness.client.call("g", {"messages": []}, key="k")["messages"][:300] == messages


def test_watch_shows_writer_output_and_tokens(harness):
    harness.write_app("""
        from langchain_core.language_models import GenericFakeChatModel

        def generate_reply(state, runtime):
            block_until_released("generate_reply")
            runtime.stream_writer({"for": runtime.context})
            message = GenericFakeChatModel(messages=iter(["good day"])).invoke("hi")
            wait_for_marker("progress_received")
            return {"messages": [message]}

        app.graph("g", make_chain(("generate_reply", generate_reply), state=MessagesState), context="ada")
    """)
    harness.start_pool()
    harness.client.submit("g", id="r")
    batches = harness.client.watch_batches("r")
    next(batches)
    harness.release_marker("generate_reply")
    lines = islice((line["entry"] for batch in batches for line in batch), 4)
    assert list(lines) == [
        {"for": "ada"},
        *({"node": "generate_reply", "token": token} for token in ("good", " ", "day")),
    ]
    batches.close()
    harness.write_marker("progress_received")
    harness.client.result("r", wait=True)
    (message,) = json.loads(harness.run_cli("history", "r", "--json").stdout)["entry"]["update"]["messages"]
    assert (message["type"], message["content"]) == ("ai", "good day")


def test_needs_asyncio_detects_async_edges_middleware_and_runnables():
    class AsyncOnlyMiddleware(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request)

    async def route_to_end(state):
        return END

    inner = graphs.make_chain("a").add_conditional_edges("a", route_to_end).compile()
    assert needs_asyncio(graphs.make_chain(("inner", inner)).compile())
    assert needs_asyncio(create_agent(graphs.ScriptedChatModel(rounds=[]), [], middleware=[AsyncOnlyMiddleware()]))
    assert needs_asyncio(graphs.make_chain(("a", RunnableLambda(route_to_end))).compile())
    assert not needs_asyncio(graphs.make_chain(("a", RunnableLambda(print, afunc=route_to_end))).compile())
    assert not needs_asyncio(graphs.make_agent())


def test_a_non_graph_or_a_graph_that_does_not_compile_is_rejected():
    with pytest.raises(UsageError, match="must be a StateGraph"):
        App().graph("g", lambda state: state)
    with pytest.raises(UsageError, match="does not compile"):
        App().graph("g", graphs.make_chain("a").add_edge("a", "nowhere"))


def test_the_core_works_without_langgraph():
    script = "import sys; sys.modules['langgraph'] = None; import pool.cli, pool; pool.App().graph('g', None)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "install drainpool's langgraph extra" in result.stderr.splitlines()[-1]
