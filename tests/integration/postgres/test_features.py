"""Single-host features across several hosts: graphs, HTTP, watches, commands, interrupts, holds and `copy`."""

import json
import re
import urllib.request

import pytest

from pool import Client, RunFailed
from tests.integration.postgres.hosts import COUNTER_APP, assert_counted_once, count_runs_by_host, wait_for_host
from tests.support.polling import WAIT_TIMEOUT, is_process_alive, run_in_background, wait_until

GRAPH_APP = """
import operator
from typing import Annotated, TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    log: Annotated[list, operator.add]

def run_first_step(state, runtime):
    write_marker("first")
    while os.environ["HOST_NAME"] == "old" and not runtime.drain_requested:
        time.sleep(0.005)
    return {"log": ["first on " + os.environ["HOST_NAME"]]}

def run_second_step(state):
    return {"log": ["second on " + os.environ["HOST_NAME"]]}

nodes = [("first", run_first_step), ("second", run_second_step)]
app.graph("agent", StateGraph(State).add_sequence(nodes).add_edge(START, "first"))
"""


def test_a_graph_drained_on_one_host_finishes_on_another(postgres_harness):
    postgres_harness.write_app(GRAPH_APP)
    old_pool = postgres_harness.start_pool("--host", "old", env={"HOST_NAME": "old"})
    run_id = postgres_harness.client.submit("agent", {"log": ["hello"]}, key="ada")
    postgres_harness.wait_for_marker("first")
    postgres_harness.start_pool("--host", "new", env={"HOST_NAME": "new"})
    assert old_pool.terminate_and_wait() == 0
    expected_log = ["hello", "first on old", "second on new"]
    assert postgres_harness.client.result(run_id, wait=True) == {"log": expected_log}
    assert [entry["node"] for entry in postgres_harness.get_history_entries(run_id)] == ["first", "second"]
    second_result = postgres_harness.client.submit("agent", {"log": ["again"]}, key="ada", wait=True)
    assert second_result == {"log": [*expected_log, "again", "first on new", "second on new"]}


def test_an_embedded_pool_joins_and_leaves_as_a_host(postgres_harness, postgres, capfd):
    postgres_harness.write_app(COUNTER_APP.format(replicas=2) + "@app.task\ndef double(run):\n    return 2 * run.input")
    postgres_harness.start_pool("--host", "other")
    with postgres_harness.make_embedded_pool(host="embedded") as pool:
        wait_until(lambda: count_runs_by_host(postgres_harness) == {"other": 1, "embedded": 1})
        assert (pool.call("double", 2), pool.submit("double", 3, wait=True)) == (4, 6)
        assert pool.stop()["exit_code"] == 0
        wait_until(lambda: count_runs_by_host(postgres_harness) == {"other": 2})
        pool.start()
        wait_until(lambda: count_runs_by_host(postgres_harness) == {"other": 1, "embedded": 1})
    assert postgres_harness.client.status()["hosts"] == [{"name": "other", "state": "running"}]
    for name in ("counter", "counter-1"):
        wait_until(lambda name=name: postgres_harness.get_history_entries(name))
        assert_counted_once(postgres_harness, name)
    embedded_log = capfd.readouterr().err
    assert f"127.0.0.1:{postgres.port}" in embedded_log
    assert postgres.password not in embedded_log


ECHO_APP = """
@app.stream
def echo(run):
    while True:
        for message in run.receive():
            while not has_marker("progress_received"):
                run.progress(f"received {message}")
                run.sleep(0.01)
            run.append(f"echoed {message}")
        run.end_turn(None)

@app.task
def get_host_name(run):
    return os.environ["HOST_NAME"]
"""


def test_http_on_one_host_serves_runs_on_another(postgres_harness):
    postgres_harness.write_app(ECHO_APP)
    postgres_harness.write_app("@app.task\ndef unused(run):\n    pass", "gateway.py")
    postgres_harness.start_pool("--host", "worker", env={"HOST_NAME": "worker"})
    gateway_pool = postgres_harness.start_pool(
        "--host", "gateway", "--http", "127.0.0.1:0", target="gateway.py", env={"DRAINPOOL_TOKEN": "t" * 32}
    )
    port = wait_until(lambda: re.search(r"serving http://127\.0\.0\.1:(\d+)", gateway_pool.log))[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send_request(path, body=None):
        headers = {"Authorization": "Bearer " + "t" * 32}
        return opener.open(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers), timeout=WAIT_TIMEOUT
        )

    with send_request("/tasks/get_host_name?wait", b"null") as response:
        assert json.load(response)["result"] == "worker"
    with send_request("/runs/echo/events") as events, send_request("/runs/echo/messages", b'"hi"') as send_response:
        assert send_response.status == 202
        entries = (json.loads(line[5:])["entry"] for line in events if line.startswith(b"data:"))
        assert "received hi" in entries
        postgres_harness.write_marker("progress_received")
        assert "echoed hi" in entries
    with send_request("/runs/echo") as response:
        assert json.load(response)["host"] == "worker"
    with send_request("/lifecycle/pre-stop") as response:
        assert json.load(response) == {"active": 0, "pending": []}
    assert {host["name"]: host["state"] for host in postgres_harness.client.status()["hosts"]}["worker"] == "running"
    assert gateway_pool.terminate_and_wait() == 0


def test_watch_delivers_entries_and_progress_across_a_migration(postgres_harness):
    postgres_harness.write_app(
        """
        @app.task
        def report_progress(run):
            run.append(os.environ["HOST_NAME"])
            run.checkpoint(1)
            while not has_marker("finish"):
                run.progress("running on " + os.environ["HOST_NAME"])
                run.sleep(0.01)
        """
    )
    old_pool = postgres_harness.start_pool("--host", "old", env={"HOST_NAME": "old"})
    run_id = postgres_harness.client.submit("report_progress")
    lines = []
    watch_future = run_in_background(
        lambda: [lines.append((line["source"], line["entry"])) for line in postgres_harness.client.watch(run_id)]
    )
    wait_until(lambda: ("progress", "running on old") in lines)
    postgres_harness.start_pool("--host", "new", env={"HOST_NAME": "new"})
    assert old_pool.terminate_and_wait() == 0
    wait_until(lambda: ("progress", "running on new") in lines)
    postgres_harness.write_marker("finish")
    watch_future.result(WAIT_TIMEOUT)
    assert [entry for source, entry in lines if source == "run"] == ["old", "new"]


def test_a_command_never_runs_on_two_hosts_at_once(postgres_harness):
    script = """
        cd "$MARKER_DIRECTORY"
        trap 'touch draining; until [ -e proceed ]; do sleep 0.01; done; echo "stop $HOST_NAME" >> bot; exit' TERM
        echo "start $HOST_NAME" >> bot
        while :; do sleep 0.01; done
    """
    postgres_harness.write_app(f"app.command('bot', ['sh', '-c', {script!r}])\n@app.task\ndef noop(run):\n    pass")
    old_pool = postgres_harness.start_pool("--host", "old", env={"HOST_NAME": "old"})
    postgres_harness.wait_for_marker("bot")
    old_pool.terminate()
    wait_until((postgres_harness.marker_directory / "draining").exists)
    postgres_harness.start_pool("--host", "new", env={"HOST_NAME": "new"})
    postgres_harness.client.submit("noop", wait=True)  # proves that the new host has scheduled
    postgres_harness.write_marker("proceed")
    assert old_pool.wait_for_exit() == 0
    assert postgres_harness.wait_for_marker("bot", 3) == ["start old", "stop old", "start new"]


def test_cancel_through_one_host_ends_a_step_on_another_and_releases_its_key(postgres_harness):
    postgres_harness.write_app("@app.task\ndef job(run):\n    return run.input or block_until_released('step')")
    postgres_harness.start_pool("--host", "a")
    blocked_id, queued_id = (postgres_harness.client.submit("job", input, key="k") for input in (None, "next"))
    [pid] = postgres_harness.wait_for_marker("step")
    postgres_harness.start_pool("--host", "b")
    with Client(postgres_harness.store, host="b") as client_b:
        client_b.cancel(blocked_id, wait=True)
    assert not is_process_alive(int(pid))
    with pytest.raises(RunFailed, match="cancelled"):
        postgres_harness.client.result(blocked_id)
    assert postgres_harness.client.result(queued_id, wait=True) == "next"


def test_a_run_interrupted_on_one_host_resumes_on_another(postgres_harness):
    postgres_harness.write_app(
        "@app.task\ndef request_approval(run):\n    return [run.interrupt('approve?'), os.environ['HOST_NAME']]"
    )
    old_pool = postgres_harness.start_pool("--host", "old", env={"HOST_NAME": "old"})
    run_id = postgres_harness.client.submit("request_approval")
    assert postgres_harness.wait_for_status(run_id, "interrupted")["question"] == "approve?"
    postgres_harness.start_pool("--host", "new", env={"HOST_NAME": "new"})
    assert old_pool.terminate_and_wait() == 0
    postgres_harness.run_cli("resume", run_id, '{"ok": true}')
    assert postgres_harness.client.result(run_id, wait=True) == [{"ok": True}, "new"]


def test_an_operation_holds_a_stream_that_runs_on_another_host(postgres_harness):
    postgres_harness.write_app(
        """
        @app.stream
        def agent(run):
            write_marker("states", run.state)
            run.checkpoint(run.state or "first")
            run.sleep(600)

        @app.operation
        def rewrite(run):
            with run.hold("agent") as held:
                block_until_released("held")
                held.replace_state(f"{held.state}, then {os.environ['HOST_NAME']}")
        """
    )
    postgres_harness.start_pool("--host", "a", env={"HOST_NAME": "a"})
    wait_until(lambda: postgres_harness.client.state("agent"))
    postgres_harness.start_pool("--host", "b", env={"HOST_NAME": "b"})
    pid = wait_for_host(postgres_harness, "agent", "a")["pid"]
    with Client(postgres_harness.store, host="b") as client_b:
        operation_future = run_in_background(client_b.op, "rewrite")
        postgres_harness.wait_for_marker("held")
        assert not is_process_alive(pid)
        assert postgres_harness.get_run_status("agent")["pid"] is None
        postgres_harness.release_marker("held")
        operation_future.result(WAIT_TIMEOUT)
    assert postgres_harness.wait_for_marker("states", 2) == ["None", "first, then b"]


def test_a_60_mib_state_migrates_to_another_host(postgres_harness):
    postgres_harness.write_app(
        """
        @app.stream
        def large_state(run):
            state = "0123456789abcdef" * (60 * 65536)
            if run.state is None:
                run.append("once")
                run.checkpoint(state)
            write_marker("states", run.state == state)
            run.sleep(600)
        """
    )
    old_pool = postgres_harness.start_pool("--host", "old", "--lease", "600")
    postgres_harness.wait_for_marker("states")
    postgres_harness.start_pool("--host", "new", "--lease", "600")
    assert old_pool.terminate_and_wait() == 0
    assert postgres_harness.wait_for_marker("states", 2) == ["True", "True"]
    assert postgres_harness.get_history_entries("large_state") == ["once"]
    assert len(postgres_harness.client.state("large_state")) == 60 * 2**20


def test_runs_resume_from_a_copied_store(postgres_harness):
    postgres_harness.write_app(
        GRAPH_APP
        + """
IS_OLD_HOST = os.environ["HOST_NAME"] == "old"

@app.stream
def chat(run):
    while True:
        messages = run.receive()
        if IS_OLD_HOST:
            run.append("call")
            run.checkpoint("calling")
            write_marker("turn")
            run.sleep(600)
        run.append([run.state, *messages])
        run.end_turn("idle")

@app.task
def job(run):
    run.sleep(600 * IS_OLD_HOST)
    write_marker("jobs", run.input)

@app.module(cancel_after=0)
class Audit:
    def on_event(self, run, event):
        run.sleep(600 * IS_OLD_HOST)
        if event.name == "chat" and event.entry:
            write_marker("events", event.entry)
"""
    )
    pool = postgres_harness.start_pool("--store", "old", env={"HOST_NAME": "old"})
    with Client(postgres_harness.directory / "old") as source_client:
        source_client.send("chat", "one")
        postgres_harness.wait_for_marker("turn")
        source_client.send("chat", "two", id="second")
        job_ids = [source_client.submit("job", run_id, id=run_id, key="k") for run_id in "cab"]
        graph_run_id = source_client.submit("agent", {"log": []}, key="ada")
        postgres_harness.wait_for_marker("first")
        assert pool.terminate_and_wait() == 0
    postgres_harness.run_cli("copy", "old")
    assert postgres_harness.get_run_status("chat")["deferred"] == 1
    postgres_harness.client.send("chat", "two", id="second")
    job_ids.append(postgres_harness.client.submit("job", "later", key="k"))

    postgres_harness.start_pool(env={"HOST_NAME": "new"})
    postgres_harness.client.result(job_ids[-1], wait=True)
    assert postgres_harness.read_marker("jobs") == ["c", "a", "b", "later"]
    assert postgres_harness.client.result(graph_run_id, wait=True) == {"log": ["first on old", "second on new"]}
    assert len(postgres_harness.client.submit("agent", {"log": []}, key="ada", wait=True)["log"]) == 4
    expected_history = ["one", "call", ["calling", "one"], "two", ["idle", "two"]]
    assert postgres_harness.wait_for_marker("events", 5) == list(map(str, expected_history))
    assert postgres_harness.get_history_entries("chat") == expected_history
