"""Readiness while a declared server is down."""

from tests.support.http import TOKEN_ENV

SERVERS_TOML = '[servers.tools]\nargv = ["sleep", "600"]\nreplicas = 2\n'


def test_a_pool_is_not_ready_while_no_replica_of_a_server_serves(harness, connect_api, systemd):
    harness.write_file("pool.toml", SERVERS_TOML)
    api = connect_api(harness.start_pool("--http", "127.0.0.1:0", target="pool.toml", env={**TOKEN_ENV, **systemd.env}))
    api.wait_for_state("running")
    harness.client.kill("tools-1")
    assert api.get("/readyz").status_code == 200
    harness.client.kill("tools-0")
    assert api.wait_for_state("server-down").status_code == 503
    assert api.get_metrics()["drainpool_ready"] == 0
    assert systemd.wait_for_message("STATUS", "server-down")["STATUS"].startswith("server-down: tools;")
    assert api.post("/runs/tools/resume").json() == {"resumed": 2}
    assert api.wait_for_state("running").status_code == 200
    systemd.wait_for_message("STATUS", "running")


def test_a_failed_server_makes_the_pool_not_ready(harness, connect_api):
    harness.write_file("pool.toml", '[servers.tools]\nargv = ["sh", "server.sh"]\nretries = 1\n')
    harness.write_file("server.sh", 'until [ -e "$MARKER_DIRECTORY/crash" ]; do sleep 0.02; done; exit 1')
    api = connect_api(harness.start_pool("--http", "127.0.0.1:0", target="pool.toml"))
    api.wait_for_state("running")
    harness.write_marker("crash")
    harness.wait_for_status("tools", "failed")
    assert api.get("/readyz").status_code == 503


def test_systemd_is_notified_of_readiness_although_a_server_is_paused(harness, systemd):
    harness.write_file("pool.toml", SERVERS_TOML)
    first_pool = harness.start_pool(target="pool.toml")
    harness.client.drain("tools", wait=True)
    assert first_pool.terminate_and_wait() == 0
    harness.start_pool(target="pool.toml", env=systemd.env)
    assert systemd.wait_for_message("READY")["STATUS"].startswith("server-down: tools;")
