"""Probes, metrics and the listening address over a pool's lifetime."""

import signal
import socket
from importlib.util import find_spec

import httpx
import pytest

from tests.support.http import TOKEN_ENV
from tests.support.polling import WAIT_TIMEOUT, wait_until
from tests.support.streams import COUNTER, make_slow_stream
from tests.support.system import reserve_port


def test_probes_follow_the_pool_from_load_to_exit(harness, start_http_pool):
    harness.write_app('block_until_released("import")' + make_slow_stream())
    api = start_http_pool(state="loading")
    assert [api.get(path).status_code for path in ("/livez", "/readyz", "/metrics")] == [200, 503, 200]
    assert api.post("/runs/slow/messages", json=1).status_code == api.get("/runs/slow").status_code == 503
    assert api.get("/lifecycle/pre-stop").json() == {"active": 0, "pending": []}

    harness.release_marker("import")
    assert api.wait_for_state("running").status_code == 200
    assert api.get("/runs/slow").status_code == 200
    harness.wait_for_marker("step")

    api.pool.terminate()
    assert api.wait_for_state("stopping").status_code == 503
    assert api.get("/livez").status_code == 200
    assert api.post("/runs/slow/messages", json=1).json() == {"error": "refused: the pool is stopping"}
    assert api.post("/resume").status_code == 503
    harness.release_marker("step")
    assert api.pool.wait_for_exit() == 0


def test_a_standby_is_ready_and_does_not_affect_the_active_pool(harness, start_http_pool):
    harness.write_app(COUNTER)
    active_pool = harness.start_pool()
    pid = harness.wait_for_pid("counter")
    api = start_http_pool(state="standby")
    assert api.get("/readyz").status_code == 200
    assert api.post("/lifecycle/pre-stop").json() == {"active": 0, "pending": []}
    for path in (
        "/drain",
        "/resume",
        "/tasks/any",
        *(f"/runs/counter/{verb}" for verb in ("drain", "resume", "messages")),
    ):
        response = api.post(path, json=1)
        assert response.status_code == 503 and "standby" in response.json()["error"], path
    assert harness.client.status()["pool"] == "running"
    assert {"pid": pid, "status": "running"}.items() <= api.get("/runs/counter").json().items()

    assert active_pool.terminate_and_wait() == 0
    api.wait_for_state("running")
    assert api.post("/runs/counter/messages", json=1).status_code == 202


@pytest.mark.parametrize("old_pool_outcome", ["drained", "killed"])
def test_a_new_pool_takes_over_the_address_with_the_store(harness, start_http_pool, connect_api, old_pool_outcome):
    harness.write_app(make_slow_stream())
    old_api = start_http_pool()
    harness.wait_for_marker("step")
    old_api.pool.terminate()
    new_pool = harness.launch_pool("--http", old_api.address, env=TOKEN_ENV)
    new_pool.wait_for_log("waiting to take over")
    for _ in range(10):
        assert old_api.get("/readyz").json() == {"status": "stopping"}

    if old_pool_outcome == "killed":
        old_api.pool.send_signal(signal.SIGKILL)
        connect_api(new_pool).wait_for_state("standby")
    harness.release_marker("step")
    api = connect_api(new_pool)
    api.wait_for_state("running")
    assert api.address == old_api.address
    assert api.post("/runs/slow/messages", json=1).status_code == 202
    assert new_pool.terminate_and_wait() == 0


def test_an_address_that_cannot_be_used_stops_the_pool_before_it_loads(harness):
    harness.write_app('write_marker("loaded")')
    with socket.create_server(("127.0.0.1", 0)) as other_listener:
        for address, expected_error in [
            (f"127.0.0.1:{other_listener.getsockname()[1]}", "Address already in use; stop what listens there"),
            ("8080", "takes HOST:PORT"),
            ("127.0.0.1:70000", "takes HOST:PORT"),
            ("a..b:80", "name an address of this machine"),
        ]:
            assert expected_error in harness.run_cli("run", "app.py", "--http", address, code=2).stderr
    assert not harness.read_marker("loaded")


def test_an_embedded_pool_serves_until_it_is_stopped(harness):
    harness.write_app(COUNTER)
    address = f"127.0.0.1:{reserve_port()}"
    with harness.make_embedded_pool(http=address):
        wait_until(lambda: httpx.get(f"http://{address}/readyz", trust_env=False, timeout=WAIT_TIMEOUT).is_success)
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://{address}/livez", trust_env=False)


def test_a_pool_imports_no_unused_integration(harness):
    harness.write_app(COUNTER)
    pool = harness.start_pool(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert pool.terminate_and_wait() == 0
    assert "pool.integrations" in pool.log
    for module in (
        "aiohttp",
        "prometheus_client",
        "pool.integrations.http",
        "pool.integrations.systemd",
        "pool.integrations.kubernetes",
    ):
        assert find_spec(module), f"{module} does not exist, so its absence from the log proves nothing"
        assert module not in pool.log


def test_metrics_count_children_restarts_commits_drains_and_leftovers(harness, start_http_pool):
    flaky = """
@app.stream
def flaky(run):
    if not has_marker("crashed"):
        write_marker("crashed")
        raise ValueError
"""
    harness.write_app(COUNTER + make_slow_stream("budget=0.1") + flaky)
    api = start_http_pool()
    harness.wait_for_marker("step")
    harness.wait_for_status("flaky", "done")
    metrics = wait_until(lambda: (samples := api.get_metrics()).get("drainpool_exits_total stream done") and samples)
    assert (metrics["drainpool_children running"], metrics["drainpool_children done"]) == (2, 1)
    assert (metrics["drainpool_ready"], metrics["drainpool_processes stream"]) == (1, 2)
    assert metrics["drainpool_restarts_total stream"] == 1
    assert metrics["drainpool_writes_total"] >= metrics["drainpool_commit_seconds_count"] > 0
    assert metrics["drainpool_commit_seconds_sum"] > 0
    assert metrics["drainpool_overruns_total"] == metrics["drainpool_leftovers"] == 0

    api.pool.terminate()
    api.pool.wait_for_log("the store stays locked")
    metrics = api.get_metrics()
    assert metrics["drainpool_overruns_total"] == metrics["drainpool_leftovers"] == 1
    assert metrics["drainpool_ready"] == metrics["drainpool_drain_seconds_bucket 0.05"] == 0
    assert metrics["drainpool_drain_seconds_count"] == 1 and metrics["drainpool_drain_seconds_sum"] >= 0.1
    harness.release_marker("step")
    assert api.pool.wait_for_exit() == 3

    metrics = start_http_pool().get_metrics()
    assert metrics["drainpool_last_stop_children overran"] == metrics["drainpool_last_stop_children drained"] == 1
    assert metrics["drainpool_last_stop_seconds"] == harness.client.report()["seconds"]
