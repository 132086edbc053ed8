"""The runs of a thread share the text of their states and results."""

import json
from contextlib import closing

import orjson
from hypothesis import given
from hypothesis import strategies as st

from pool.store.address import StoreAddress
from pool.store.connect import open_database
from pool.store.shared_text import apply_deltas

APP = """
    from pool.graph import checkpointer

    class State(TypedDict):
        log: Annotated[list, operator.add]
        turn_count: int

    def reply(state):
        if state["log"][-1] == "interrupt":
            interrupt("continue?")
        return {"log": [os.urandom(500).hex() + "é"], "turn_count": state.get("turn_count", 0) + 1}

    app.graph("g", make_chain(("reply", reply), state=State))

    @app.task
    def delete_thread(run):
        checkpointer(run, "g").delete_thread("k")
"""


def query_store(harness, sql):
    with closing(open_database(StoreAddress(harness.store), writable=False)) as db:
        return db.run_read(lambda: db.query(sql))


def get_total_record_size(harness):
    return query_store(harness, "SELECT SUM(LENGTH(key) + LENGTH(value)) FROM records")[0][0]


def has_record_containing(harness, text):
    return any(text in value for (value,) in query_store(harness, "SELECT value FROM records"))


def run_turn(harness, name, text="hello"):
    return harness.client.submit("g", {"log": [text]}, id=name, key="k", wait=True)


def test_a_thread_grows_linearly_and_every_run_keeps_its_own_state_and_result(any_harness):
    harness = any_harness
    harness.write_app(APP)
    harness.start_pool()
    results, sizes = [], []
    for index in range(24):
        results.append(run_turn(harness, f"turn-{index}"))
        sizes.append(get_total_record_size(harness))
    assert sizes[-1] - sizes[-5] < 1.2 * (sizes[5] - sizes[1])
    for index, result in enumerate(results):
        assert result == {"log": results[-1]["log"][: 2 * index + 2], "turn_count": index + 1}
        assert harness.client.result(f"turn-{index}") == harness.client.state(f"turn-{index}") == result
    assert (
        json.loads(harness.run_cli("result", "turn-3").stdout)
        == json.loads(harness.run_cli("state", "turn-3").stdout)
        == results[3]
    )


def test_shared_text_outlives_other_runs_and_the_thread_and_is_pruned_with_its_last_run(any_harness):
    harness = any_harness
    harness.write_app(APP)
    harness.start_pool()
    first_result = run_turn(harness, "first", "secret")
    harness.client.submit("g", {"log": ["interrupt"]}, id="resumed", key="k")
    harness.wait_for_status("resumed", "interrupted")
    assert harness.client.prune(0)["runs"] == 1
    assert harness.client.state("resumed") == {**first_result, "log": [*first_result["log"], "interrupt"]}
    harness.client.resume("resumed", True)
    second_result = harness.client.result("resumed", wait=True)
    assert second_result["log"][:3] == [*first_result["log"], "interrupt"]
    harness.client.call("delete_thread", key="k")
    assert run_turn(harness, "new")["turn_count"] == 1
    assert harness.client.result("resumed") == harness.client.state("resumed") == second_result

    harness.client.submit("g", {"log": ["interrupt"]}, id="last", key="k")
    harness.wait_for_status("last", "interrupted")
    state = harness.client.state("last")
    assert has_record_containing(harness, "secret")
    harness.client.prune(0)
    assert harness.client.state("last") == state
    assert not has_record_containing(harness, "secret")
    harness.client.cancel("last")
    harness.client.call("delete_thread", key="k")
    harness.client.prune(0)
    assert query_store(harness, "SELECT scope, key FROM records") == []


@given(st.lists(st.tuples(st.integers(0, 12), st.text(max_size=6))))
def test_applying_deltas_reconstructs_the_edited_text(edits):
    expected, deltas = "", []
    for kept_length, tail in edits:
        kept_length = min(kept_length, len(expected))
        expected = expected[:kept_length] + tail
        deltas.append(orjson.dumps([kept_length, tail]).decode())
    assert apply_deltas(deltas) == expected
