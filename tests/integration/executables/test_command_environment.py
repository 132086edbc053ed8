"""The environment pool_environment and standard streams that a command inherits from the pool."""

import os

import pytest

from pool.child.environment import build_environment
from tests.support.executables import start_toml_pool


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("postgresql://me:secret@db:5432/agents", "postgresql://me@db:5432/agents"),
        ("postgresql://db/agents?password=secret", "postgresql://db/agents"),
        (
            "postgres://db/agents?user=me&sslpassword=secret&password=secret&port=1",
            "postgres://db/agents?user=me&port=1",
        ),
        ("host=db password='a \\' secret' dbname=agents", "host=db dbname=agents"),
        ("postgresql://me@db:5432/agents", "postgresql://me@db:5432/agents"),
        ("/var/lib/agents", "/var/lib/agents"),
    ],
)
def test_only_the_password_is_removed_from_the_store_address(monkeypatch, address, expected):
    monkeypatch.setenv("DRAINPOOL_STORE", address)
    assert build_environment(address, {})["DRAINPOOL_STORE"] == expected


@pytest.mark.parametrize(
    ("store", "is_inherited"),
    [("postgresql://me@db/agents", False), ("postgresql://me:other@db/agents", True), ("/var/lib/agents", True)],
)
def test_pgpassword_is_removed_only_if_the_store_uses_it(monkeypatch, store, is_inherited):
    monkeypatch.setenv("PGPASSWORD", "secret")
    assert ("PGPASSWORD" in build_environment(store, {})) == is_inherited


def test_a_command_inherits_no_secret_unless_its_env_references_it(harness):
    harness.write_file(
        "drainpool.toml",
        """
        [commands.plain]
        argv = ["env"]
        restart = "never"

        [commands.trusted]
        argv = ["sh", "-c", 'echo "$DRAINPOOL_STORE" > $MARKER_DIRECTORY/trusted']
        env = {DRAINPOOL_STORE = "$DRAINPOOL_STORE"}
        restart = "never"
        """,
    )
    address = "postgresql://me:hunter2@db/agents"
    pool_environment = {"DRAINPOOL_STORE": address, "DRAINPOOL_TOKEN": "hunter2"}
    pool = harness.launch_pool("--until-done", "--store", harness.store, target="drainpool.toml", env=pool_environment)
    assert pool.wait_for_exit() == 0
    assert "DRAINPOOL_STORE=postgresql://me@db/agents\n" in pool.log
    assert "hunter2" not in pool.log
    assert harness.read_marker("trusted") == [address]


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user requires root")
def test_a_command_running_as_another_user_can_open_dev_stdout(harness):
    pool = start_toml_pool(
        harness,
        """
        [commands.bot]
        argv = ["sh", "-c", "echo out > /dev/stdout; echo err > /dev/stderr; echo end; exec sleep 1000"]
        user = "nobody"
        cwd = "/"
        """,
    )
    pool.wait_for_log("bot | end")
    assert "bot | out\n" in pool.log
    assert "bot | err\n" in pool.log
    assert pool.terminate_and_wait() == 0
