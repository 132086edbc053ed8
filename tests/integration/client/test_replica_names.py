"""The runs that a verb applies to when it is given the name of a declaration with replicas, on both stores."""

import pytest

from pool import Client, NotFound, UsageError
from tests.support.polling import wait_until

WORKERS_SOURCE = """
@app.stream(replicas={replicas})
def worker(run):
    run.checkpoint(run.name)
    write_marker(run.name)
    while True:
        messages = run.receive()
        run.end_turn(run.name)
        if "finish" in messages:
            return

@app.operation
def inspect(run):
    with run.hold(run.input) as held_run:
        return held_run.state

@app.task
def notify(run):
    run.send("worker-0", "from a run")
"""
REPLICA_NAMES = ["worker", "worker-1", "worker-2"]


def start_workers(any_harness):
    any_harness.write_app(WORKERS_SOURCE.format(replicas=3))
    pool = any_harness.start_pool()
    for name in REPLICA_NAMES:
        any_harness.wait_for_marker(name)
    return pool


def get_statuses(any_harness):
    return [any_harness.get_run_status(name)["status"] for name in REPLICA_NAMES]


def test_drain_resume_and_restart_apply_to_every_replica(any_harness):
    start_workers(any_harness)
    assert any_harness.run_cli_json("drain", "worker", "--wait") == {"active": 3}
    assert get_statuses(any_harness) == ["paused"] * 3
    assert any_harness.run_cli_json("resume", "worker") == {"resumed": 3}
    for name in REPLICA_NAMES:
        any_harness.wait_for_marker(name, 2)
    any_harness.client.restart("worker")
    for name in REPLICA_NAMES:
        any_harness.wait_for_marker(name, 3)

    any_harness.client.cancel("worker-1", wait=True)
    any_harness.client.drain("worker", wait=True)
    assert any_harness.client.resume("worker") == 2
    assert any_harness.get_run_status("worker-1")["status"] == "cancelled"


def test_index_zero_selects_only_the_first_replica(any_harness):
    start_workers(any_harness)
    assert any_harness.client.drain("worker-0", wait=True) == {"active": 1}
    assert get_statuses(any_harness) == ["paused", "running", "running"]
    assert any_harness.client.resume("worker-0") == 1
    any_harness.wait_for_marker("worker", 2)
    assert any_harness.client.state("worker-0") == any_harness.client.describe("worker-0")["name"] == "worker"
    assert any_harness.client.op("inspect", "worker-0") == any_harness.client.op("inspect", "worker") == "worker"

    any_harness.client.submit("notify", wait=True)
    any_harness.client.send("worker", "bare")
    any_harness.client.send("worker-0", "finish")
    assert any_harness.client.result("worker-0", wait=True) is None
    assert [line["entry"] for line in any_harness.client.watch("worker-0")] == ["from a run", "bare", "finish"]
    assert any_harness.client.history("worker-0") == any_harness.client.history("worker")
    assert any_harness.get_history_entries("worker-1") == []


def test_destructive_verbs_refuse_the_ambiguous_name(any_harness):
    start_workers(any_harness)
    for verb in (["kill"], ["cancel"], ["restart", "--fresh"]):
        stderr = any_harness.run_cli(*verb, "worker", code=2).stderr
        assert "3 replicas" in stderr and "worker-0 or worker-2" in stderr
    assert get_statuses(any_harness) == ["running"] * 3
    assert "killed worker-0" in any_harness.run_cli("kill", "worker-0").stdout
    assert "no process" in any_harness.run_cli("kill", "worker-0").stdout
    any_harness.client.restart("worker-0", fresh=True)
    any_harness.wait_for_marker("worker", 2)
    assert [len(any_harness.read_marker(name)) for name in REPLICA_NAMES] == [2, 1, 1]


def test_verbs_skip_scaled_down_replicas(any_harness):
    assert start_workers(any_harness).terminate_and_wait() == 0
    any_harness.write_app(WORKERS_SOURCE.format(replicas=1))
    any_harness.start_pool()
    any_harness.wait_for_marker("worker", 2)
    any_harness.client.drain("worker", wait=True)
    assert get_statuses(any_harness) == ["paused", "drained", "drained"]
    any_harness.client.restart("worker")
    any_harness.wait_for_marker("worker", 3)
    assert any_harness.client.kill("worker") == 1
    assert get_statuses(any_harness) == ["paused", "drained", "drained"]


def test_an_exact_run_name_takes_precedence_over_the_index_zero_alias(harness):
    start_workers(harness)
    harness.client.submit("notify", id="job", wait=True)
    with pytest.raises(NotFound):
        harness.client.describe("job-0")
    harness.client.submit("notify", id="worker-0", wait=True)
    assert harness.client.describe("worker-0")["kind"] == "task"
    assert harness.client.drain("worker-0") == {"active": 0}


def test_a_server_name_selects_replicas_on_one_host_or_on_all_hosts(postgres_harness):
    postgres_harness.write_file("pool.toml", '[servers.web]\nargv = ["sleep", "600"]\nreplicas = 2\n')
    for host in "ab":
        postgres_harness.start_pool("--host", host, target="pool.toml")

    def drain_and_resume(client, name):
        """Drain and resume `name`, and return the names of the runs that the drain paused."""
        wait_until(lambda: client.status()["counts"] == {"running": 4})
        client.drain(name, wait=True)
        paused_names = {child["name"] for child in client.status()["children"] if child["status"] == "paused"}
        assert client.resume(name) == len(paused_names)
        return paused_names

    assert drain_and_resume(postgres_harness.client, "web") == {"web@a", "web-1@a", "web@b", "web-1@b"}
    assert drain_and_resume(postgres_harness.client, "web@a") == {"web@a", "web-1@a"}
    assert drain_and_resume(postgres_harness.client, "web-0@b") == {"web@b"}
    with Client(postgres_harness.store, host="b") as host_b_client:
        assert drain_and_resume(host_b_client, "web") == {"web@b", "web-1@b"}
    with pytest.raises(UsageError, match="web-0@a or web-1@a"):
        postgres_harness.client.kill("web@a")
    with pytest.raises(NotFound, match="web@HOST"):
        postgres_harness.client.describe("web")
