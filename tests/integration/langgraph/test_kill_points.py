"""SIGTERM and SIGKILL before each commit of real graphs, compared with a fault-free run under plain LangGraph."""

import asyncio
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from pool.adapters.langgraph.json_preview import to_json_value
from tests.integration.langgraph.graphs import CASES
from tests.support.polling import wait_until

WAIT_TIMEOUT = 600  # a case starts hundreds of processes, possibly on a loaded machine
pytestmark = pytest.mark.timeout(2 * WAIT_TIMEOUT)

RANDOM_ID_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[-0-9a-f]+")


def normalize_ids(value):
    """Return the `repr` of `value` with each random id replaced by a constant."""
    return RANDOM_ID_PATTERN.sub("ID", repr(value))


async def run_without_pool(case):
    """Run the graph of `case` without a pool, and return its result as a JSON value."""
    make_graph, input, answers = CASES[case]
    graph = make_graph().copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "plain"}}

    async def invoke(input):
        return await graph.ainvoke(input, config) if case.endswith("async") else graph.invoke(input, config)

    result = await invoke(input)
    for answer in answers:
        state = graph.get_state(config)
        assert state.tasks
        result = await invoke(None if answer is None else Command(resume={state.interrupts[0].id: answer}))
    assert not graph.get_state(config).tasks
    return to_json_value(result)


def run_to_completion(harness, names, input, answers):
    """Submit a run for each of `names`, and resume its interrupts with `answers` in order.

    Return the questions of each run by name.
    """
    questions = {name: [] for name in names}
    for name in names:
        harness.client.submit("graph", input, id=name, key=name)

    def resume_and_check_done():
        runs = harness.client.status(all=True)["children"]
        for run in runs:
            assert run["status"] not in ("failed", "paused"), harness.client.describe(run["name"])
            if run["status"] == "interrupted":
                run_questions = questions[run["name"]]
                run_questions.append(run["question"])
                assert len(run_questions) <= len(answers), (run["name"], run_questions)
                harness.client.resume(run["name"], answers[len(run_questions) - 1])
        return all(run["status"] == "done" for run in runs)

    wait_until(resume_and_check_done, "every run to be done", timeout=WAIT_TIMEOUT)
    return questions


def assert_recovery_at_each_save(harness, case, signals):
    """Send each of `signals` before each save of `case`, and compare the runs with a fault-free run.

    Return the questions of the fault-free run.
    """
    _, input, answers = CASES[case]
    expected = asyncio.run(run_without_pool(case))
    harness.start_pool()
    (questions,) = run_to_completion(harness, ["baseline"], input, answers).values()
    assert len(questions) == len(answers)
    history, save_count = harness.get_history_entries("baseline"), len(harness.read_marker("saves.baseline"))
    names = [f"{signal}.{number}" for signal in signals for number in range(1, save_count + 1)]

    questions_by_run = {"baseline": questions, **run_to_completion(harness, names, input, answers)}

    for name in questions_by_run:
        assert normalize_ids(harness.client.result(name)) == normalize_ids(expected), name
        assert normalize_ids(questions_by_run[name]) == normalize_ids(questions), name
        assert sorted(map(normalize_ids, harness.get_history_entries(name))) == sorted(map(normalize_ids, history)), (
            name
        )
        if not name.startswith("SIGKILL"):
            assert sorted(harness.read_marker(f"work.{name}")) == sorted(harness.read_marker("work.plain")), (
                f"{name} repeated work"
            )
    # Parallel tasks that finish together share a commit, so a run may finish before the save that its name selects.
    for name in names:
        save_number = int(name.partition(".")[2])
        assert harness.read_marker(f"signalled.{name}") or len(harness.read_marker(f"saves.{name}")) < save_number
    assert sum(bool(harness.read_marker(f"signalled.{name}")) for name in names) > len(names) // 2
    return questions


@pytest.mark.parametrize("case", CASES)
def test_a_signal_before_any_commit_preserves_result_history_and_questions(harness, case):
    harness.write_app(f"""
        crash_injection.install_commit_hook()
        app.graph("graph", graphs.CASES[{case!r}][0]())
    """)
    questions = assert_recovery_at_each_save(harness, case, ["SIGTERM", "SIGKILL"])
    if case == "breakpoints":
        assert questions == [
            {"interrupt_before": ["b"]},
            "b?",
            {"interrupt_before": ["inner/in-2"]},
            {"interrupt_after": ["inner/in-2"]},
            {"interrupt_after": ["c"]},
        ]
    if case == "hidden_breakpoint":
        assert questions == ["adjacent?", {"interrupt_in": ["adjacent", "call"]}, "in?"]


@pytest.mark.parametrize("case", ["subgraph", "breakpoints"])
def test_a_kill_between_a_custom_checkpointer_save_and_a_commit_preserves_the_result(harness, case):
    harness.write_app(f"""
        import sqlite3
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.config import get_config

        class SignallingSaver(SqliteSaver):
            def put(self, config, *arguments):
                crash_injection.count_save(config["configurable"]["thread_id"])
                return super().put(config, *arguments)

        graph = graphs.CASES[{case!r}][0]()
        SqliteSaver(connection := sqlite3.connect("custom.db")).setup()
        connection.close()

        def make_graph_with_saver():
            connection = sqlite3.connect("custom.db", check_same_thread=False, timeout=60)
            connection.execute("PRAGMA synchronous = OFF")
            return graph.copy({{"checkpointer": SignallingSaver(connection)}})

        crash_injection.install_commit_hook()
        app.graph("graph", make_graph_with_saver)
    """)
    assert_recovery_at_each_save(harness, case, ["SIGKILL"])
