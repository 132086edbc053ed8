"""The limit on JSON nesting, through the command line and HTTP."""

import json
import sqlite3
from contextlib import closing

import pytest

from pool import Unstorable
from pool.core import codec
from pool.store.sqlite import FILE_NAME

APP = """
@app.task
def request_approval(run):
    run.append(run.input)
    run.checkpoint(None)
    return run.interrupt(run.input)
"""


def nest_lists(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("innermost", [[], [1], {}, {"a": None}, ()], ids=repr)
def test_the_limit_is_250_containers(innermost):
    value = innermost
    for _ in range(249):
        value = [value]
    assert codec.encode_value(value, "state") == json.dumps(value, separators=(",", ":"))
    for _ in range(10):
        with pytest.raises(Unstorable, match="250 deep"):
            codec.encode_value(value := [value], "state")


def test_a_value_at_the_limit_is_displayed_everywhere_and_a_deeper_one_is_rejected(harness, start_http_pool):
    harness.write_app(APP)
    api = start_http_pool()
    at_limit, too_deep = nest_lists(250), nest_lists(251)
    assert "250 deep" in harness.run_cli("submit", "request_approval", too_deep, code=2).stderr
    assert api.post("/tasks/request_approval", content=too_deep).status_code == 400
    api.post("/tasks/request_approval?id=job", content=at_limit)
    harness.wait_for_status("job", "interrupted")
    assert at_limit in harness.run_cli("status", "--json").stdout
    assert at_limit in harness.run_cli("history", "job").stdout
    assert api.post("/runs/job/resume", content=too_deep).status_code == 400
    assert api.post("/runs/job/resume?force", content=at_limit).json() == {"resumed": 1}
    assert at_limit in api.post("/tasks/request_approval?id=job&wait", content=at_limit).text
    assert "job is done" in api.post("/runs/job/messages", content="1").json()["warning"]


def test_a_deeper_value_that_is_already_stored_is_displayed(harness, start_http_pool):
    harness.write_app(APP)
    harness.client.submit("request_approval", 1, id="job")
    harness.launch_pool("--until-done").wait_for_exit()
    stored_json = nest_lists(254)
    with closing(sqlite3.connect(f"{harness.store}/{FILE_NAME}")) as db, db:
        db.execute("UPDATE records SET value = ? WHERE key = 'question'", [stored_json])
        db.execute("UPDATE history SET entry = ?", [stored_json])
    assert harness.run_cli_json("status")["children"][0]["question"] == json.loads(stored_json)
    assert "asks [[[" in harness.run_cli("status").stdout
    assert stored_json in harness.run_cli("history", "job").stdout
    api = start_http_pool()
    assert stored_json in api.get("/runs/job").text
    harness.client.cancel("job")
    assert stored_json in api.get("/runs/job/events").text
