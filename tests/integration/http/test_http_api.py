"""The HTTP API's routes for tasks, messages, drains and event streams."""

import json

from tests.support.http import TOKEN_ENV, launch_with_limits, read_to_end
from tests.support.polling import run_in_background, wait_until
from tests.support.streams import COUNTER

APP = """
@app.task
def double(run):
    write_marker("doubled")
    return run.input * 2

@app.task(retries=0)
def failing(run):
    raise ValueError("expected failure")

@app.task
def review(run):
    return run.interrupt("ship it?")

@app.task
def emit_events(run):
    run.append("first")
    run.checkpoint(1)
    block_until_released("emit_events")
    run.progress("thinking")
    wait_for_marker("progress_received")
    run.append("two\\nlines")
    run.checkpoint(2)
    return "bye"

@app.stream
def adder(run):
    total = run.state or 0
    while True:
        total += sum(run.receive())
        run.append(total)
        run.end_turn(total)
"""


def parse_events(response):
    """Yield each server-sent event of `response` as a dict of its fields."""
    event = {}
    for line in response.iter_lines():
        if line:
            field, _, value = line.partition(":")
            event[field] = json.loads(value) if field == "data" else value.strip()
        else:
            yield event
            event = {}


def test_tasks_are_submitted_once_and_their_results_read(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool()

    accepted_response = api.post("/tasks/double?id=é", json=21)
    assert (accepted_response.status_code, accepted_response.json()) == (202, {"id": "é"})
    assert wait_until(lambda: api.get(accepted_response.headers["Location"]).json().get("result")) == 42
    assert api.post("/tasks/double?id=é&wait", json=21).json() == {"id": "é", "status": "done", "result": 42}
    assert len(harness.read_marker("doubled")) == 1
    assert api.post("/tasks/double?id=é", json=22).status_code == 409

    api.post("/tasks/double?key=alice", json=1, headers={"Idempotency-Key": "second"})
    assert api.get("/runs/second").json()["key"] == "alice"

    failed_response = api.post("/tasks/failing?wait=true")
    assert (failed_response.status_code, failed_response.json()["status"]) == (424, "failed")
    assert "ValueError: expected failure" in failed_response.json()["traceback"]


def test_runs_accept_messages_drains_and_interrupt_answers(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool()

    for id, number in (("a", 1), ("a", 1), ("b", 10)):
        assert api.post(f"/runs/adder/messages?id={id}", json=number).status_code == 202
    wait_until(lambda: harness.client.state("adder") == 11)

    assert api.post("/runs/adder/drain?wait=1&reason=maintenance").json() == {"active": 1}
    assert {"status": "paused", "reason": "maintenance"}.items() <= api.get("/runs/adder").json().items()
    assert api.post("/runs/adder/resume").json() == {"resumed": 1}
    harness.wait_for_status("adder", "running")

    assert api.post("/tasks/review?id=r&wait").json()["status"] == "interrupted"
    assert api.get("/runs/r").json()["question"] == "ship it?"
    api.post("/runs/r/resume", json={"ship": True})
    assert harness.client.result("r", wait=True) == {"ship": True}


def test_invalid_requests_get_a_specific_error_and_write_nothing(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool()
    for request, body, status, expected_error in [
        ("POST /tasks/doubel", b"1", 404, "did you mean 'double'"),
        ("POST /tasks/double", b"{", 400, "not valid JSON"),
        ("POST /tasks/double", b"\xff", 400, "not valid JSON"),
        ("POST /tasks/double", b"[NaN]", 400, "input[0] cannot be stored"),
        ("POST /tasks/double", b"[" * 100_000, 400, "not valid JSON"),
        ("POST /tasks/double?idd=1", b"1", 400, "did you mean 'id'"),
        ("POST /tasks/double?id=a%0D%0Ab", b"1", 400, "not a valid id"),
        ("POST /tasks/double?wait=soon", b"1", 400, "true or false"),
        ("POST /runs/adder/messages", b"", 400, "the body is empty"),
        ("POST /runs/nobody/messages", b"1", 404, "no stream or run named"),
        ("POST /runs/adder/resume", b"1", 400, "no question"),
        ("GET /runs/a%00b", b"", 400, "not a valid name"),
        ("GET /runs/nobody/events", b"", 404, "no stream or run named"),
        ("GET /runs/adder/events?after=-1", b"", 400, "seq of an entry"),
        ("POST /runs/adder/messages?id=caf%E9", b"1", 400, "not UTF-8"),
        ("GET /tasks/double", b"", 405, "no route GET '/tasks/double'"),
        ("GET /nowhere", b"", 404, "no route"),
    ]:
        response = api.request(*request.split(), content=body)
        assert response.status_code == status and expected_error in response.json()["error"], (request, response.text)
    assert api.get("/runs/adder/events?aftr=1", headers={"Last-Event-ID": "0"}).status_code == 400
    assert " 400 " in read_to_end(api.open_socket(b"not http\r\n\r\n"))
    assert [child["name"] for child in harness.client.status()["children"]] == ["adder"]
    assert harness.get_history_entries("adder") == []
    assert api.pool.terminate_and_wait() == 0
    assert "Traceback" not in api.pool.log


def test_events_are_streamed_live_and_resume_from_the_last_event_id(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool(HEARTBEAT_INTERVAL=0.05)
    api.post("/tasks/emit_events?id=t")
    with api.stream("GET", "/runs/t/events") as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        stream = parse_events(response)
        data_events = (event for event in stream if "data" in event)
        assert next(data_events) == {"id": "1", "data": {"seq": 1, "source": "run", "entry": "first"}}
        assert next(stream) == {"": ""}, "a heartbeat"
        harness.release_marker("emit_events")
        assert next(data_events) == {"data": {"seq": None, "source": "progress", "entry": "thinking"}}
        harness.write_marker("progress_received")
        entry, end_event = data_events
    assert entry["data"]["entry"] == "two\nlines"
    assert (end_event["event"], end_event["data"]["result"]) == ("end", "bye")

    for url, headers in (("/runs/t/events?after=1", {}), ("/runs/t/events?after=0", {"Last-Event-ID": "1"})):
        assert [event for event in parse_events(api.get(url, headers=headers)) if "data" in event] == [entry, end_event]


def test_a_drained_pool_refuses_work_until_it_is_resumed(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool()
    harness.wait_for_pid("adder")
    assert api.post("/drain?wait&reason=upgrade").json() == {"active": 1, "pending": []}
    for response in (api.get("/readyz"), api.post("/tasks/double", json=1), api.post("/runs/adder/messages", json=1)):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert api.get("/livez").status_code == 200
    assert api.get("/runs/adder").json()["status"] == "drained"
    assert harness.get_history_entries("adder") == [] and len(harness.client.status()["children"]) == 1

    assert api.post("/resume").status_code == 200
    assert api.get("/readyz").status_code == 200
    assert api.post("/tasks/double?wait", json=2).json()["result"] == 4


def test_waiting_requests_get_a_response_before_the_exit(harness, start_http_pool):
    harness.write_app("""
        @app.task
        def long(run):
            write_marker("started")
            try:
                run.sleep(1000)
            finally:
                run.append("final entry")
                run.checkpoint(1)
    """)
    api = start_http_pool()
    futures = [run_in_background(api.post, f"/tasks/long?wait&id=job{index}") for index in range(4)]
    harness.wait_for_marker("started", 4)
    with api.stream("GET", "/runs/job0/events") as response:
        assert api.pool.terminate_and_wait() == 0
        entry, end_event = parse_events(response)
    assert (entry["data"]["entry"], end_event["data"]["status"]) == ("final entry", "drained")
    for index, response in enumerate(future.result() for future in futures):
        assert (response.status_code, response.json()["id"]) == (503, f"job{index}")
        assert "resumes at the next start" in response.json()["error"]


def test_a_request_that_is_still_blocked_at_the_stop_gets_a_response(harness, start_http_pool):
    harness.write_app("@app.task\ndef long(run): run.sleep(1000)")
    api = start_http_pool(
        patch="from pool.client import results; results.wait_for_result = lambda *_: block_until_released('wait')"
    )
    future = run_in_background(api.post, "/tasks/long?wait&id=job")
    harness.wait_for_marker("wait")
    assert api.pool.terminate_and_wait() == 0
    assert (future.result().status_code, future.result().json()["id"]) == (503, "job")


def test_an_event_stream_truncated_by_the_exit_has_no_end_event(harness, start_http_pool):
    harness.write_app(APP)
    harness.release_marker("emit_events")
    harness.write_marker("progress_received")
    harness.start_pool()
    assert harness.client.submit("emit_events", id="t", wait=True) == "bye"
    api = start_http_pool(
        state="standby",
        patch="from pool.client import watching; watching.read_history_pages = lambda *_: block_until_released('read')",
    )
    with api.stream("GET", "/runs/t/events") as response:
        harness.wait_for_marker("read")
        assert api.pool.terminate_and_wait() == 0
        assert list(parse_events(response)) == []


def test_a_standby_ends_its_event_streams_when_it_stops(harness, start_http_pool):
    harness.write_app(COUNTER)
    harness.start_pool()
    api = start_http_pool(state="standby")
    with api.stream("GET", "/runs/counter/events") as response:
        assert api.pool.terminate_and_wait() == 0
        *_, end_event = parse_events(response)
    assert (end_event["event"], end_event["data"]["status"]) == ("end", "running")


def test_a_stopping_host_responds_to_requests_that_wait_for_another_host(postgres_harness, connect_api):
    postgres_harness.write_app(APP)
    postgres_harness.start_pool("--host", "other")
    postgres_harness.client.submit("emit_events", id="first", key="k")
    postgres_harness.wait_for_marker("emit_events")
    api = connect_api(launch_with_limits(postgres_harness, "--http", "127.0.0.1:0", env=TOKEN_ENV))
    api.wait_for_state("running")
    future = run_in_background(api.post, "/tasks/double?wait&id=second&key=k", json=1)
    postgres_harness.wait_for_status("second", "queued")
    with api.stream("GET", "/runs/second/events") as response:
        assert api.pool.terminate_and_wait() == 0
        (end_event,) = parse_events(response)
    assert (end_event["event"], end_event["data"]["status"]) == ("end", "queued")
    assert (future.result().status_code, future.result().json()["id"]) == (503, "second")
