"""`drain` and `kill` with no name, when the store has several hosts."""

import os

from pool.process.lock import get_socket_path
from pool.store.address import StoreAddress
from tests.support.polling import wait_until

APP = "@app.task\ndef job(run):\n    pass"


def get_host_states(postgres_harness):
    return {host["name"]: host["state"] for host in postgres_harness.client.status()["hosts"]}


def test_drain_and_kill_require_a_host_option_with_several_hosts(postgres_harness):
    postgres_harness.write_app(APP)
    pools = [postgres_harness.start_pool("--host", name) for name in "ab"]
    for verb in ("drain", "kill"):
        error = postgres_harness.run_cli(verb, code=2).stderr
        assert "(a, b)" in error and "--host" in error and "--all-hosts" in error
        assert "neither a name" in postgres_harness.run_cli(verb, "job", "--all-hosts", code=2).stderr
        assert "the live hosts are a, b" in postgres_harness.run_cli(verb, "--host", "c", code=1).stderr
    assert get_host_states(postgres_harness) == {"a": "running", "b": "running"}
    assert "killed 2 pools" in postgres_harness.run_cli("kill", "--all-hosts").stdout
    assert [pool.wait_for_exit() for pool in pools] == [0, 0]
    assert "no pool is running" in postgres_harness.run_cli("kill").stdout


def test_host_option_reaches_a_remote_pool_and_is_optional_with_one_host(postgres_harness):
    postgres_harness.write_app(APP)
    local_pool, remote_pool = (postgres_harness.start_pool("--host", name) for name in ("local", "remote"))
    # The control socket of a pool on another machine is not reachable.
    os.unlink(get_socket_path(StoreAddress(postgres_harness.store).get_host_directory("remote")))
    postgres_harness.run_cli("drain", "--host", "remote", "--wait")
    wait_until(lambda: get_host_states(postgres_harness) == {"local": "running", "remote": "draining"})
    assert postgres_harness.run_cli_json("kill", "--host", "remote") == {"killed": 1}
    remote_pool.wait_for_exit()
    assert local_pool.poll() is None
    assert "killed the pool" in postgres_harness.run_cli("kill").stdout
    local_pool.wait_for_exit()
