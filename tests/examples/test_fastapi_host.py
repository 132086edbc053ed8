"""The example in examples/fastapi_host."""

import re
import signal
import sys

import httpx

from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/fastapi_host"


def start_server(harness):
    server = harness.start_process(
        [sys.executable, "-m", "uvicorn", "main:api", "--app-dir", EXAMPLE_DIRECTORY, "--port", "0"]
    )
    server.wait_for_log("Uvicorn running on")
    url = re.search(r"http://127\.0\.0\.1:\d+", server.log)[0]
    return server, httpx.Client(base_url=url, trust_env=False, timeout=None)


def stop_server(harness, server):
    assert server.terminate_and_wait() in (0, -signal.SIGTERM)  # uvicorn raises the signal again once it has shut down
    assert "Application shutdown complete" in server.log
    assert not harness.is_store_locked()


def count_primes_below(limit):
    sieve = bytearray([0, 0]) + bytearray([1]) * (limit - 2)
    for number in range(2, limit):
        if sieve[number]:
            sieve[number * number :: number] = bytes(len(range(number * number, limit, number)))
    return sum(sieve)


def test_sigterm_drains_a_job_and_a_restart_resumes_it(harness):
    server, client = start_server(harness)
    with client:
        short_id, endless_id = (
            client.post("/jobs", params={"below": limit}).json()["id"] for limit in (50_000, 10**12)
        )
        wait_until(lambda: client.get(f"/jobs/{short_id}").json()["status"] == "done")
        wait_until(lambda: client.get(f"/jobs/{endless_id}").json()["progress"])
        assert client.post("/jobs", params={"below": 0}).status_code == 422
        assert client.get("/jobs/unknown").status_code == 404
    stop_server(harness, server)
    assert harness.get_stop_outcomes()[f"stream:{endless_id}"] == "drained"
    checked_at_drain = harness.client.state(endless_id)["checked"]

    server, client = start_server(harness)
    with client:
        assert client.get(f"/jobs/{short_id}").json()["result"] == count_primes_below(50_000)
        wait_until(lambda: client.get(f"/jobs/{endless_id}").json()["progress"]["checked"] > checked_at_drain)
    stop_server(harness, server)
    state = harness.client.state(endless_id)
    assert state["primes"] == count_primes_below(state["checked"])
    assert state["checked"] == harness.get_run_status(endless_id)["steps"] * 20_000, "a step was repeated"
