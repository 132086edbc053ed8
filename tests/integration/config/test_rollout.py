"""Reloading to a version that imports but fails at run time, and which finished runs a reload restarts."""

import pytest

from tests.support.executables import TOML, start_toml_pool, write_script
from tests.support.polling import is_process_alive, wait_until


def write_command(harness, is_broken, retries):
    write_script(harness, "serve.sh", "write_marker pids $$; exec sleep 1000")
    argv = '["sh", "-c", "exit 1"]' if is_broken else '["./serve.sh"]'
    harness.write_file(TOML, f"{retries}\n[commands.worker]\nargv = {argv}\nreplicas = 3")


def write_stream(harness, is_broken, retries):
    body = "sys.exit(1)" if is_broken else "write_marker('pids', os.getpid()); run.sleep(1000)"
    harness.write_app(f"@app.stream(replicas=3)\ndef worker(run): {body}")
    harness.write_file(TOML, f'app = "app.py"\n{retries}')


@pytest.mark.parametrize("retries", ["", "retries = 1"])
@pytest.mark.parametrize("write_version", [write_command, write_stream])
def test_a_rollout_halts_at_the_first_failed_replica_and_a_rollback_restarts_it(harness, write_version, retries):
    write_version(harness, False, retries)
    harness.start_pool(target=TOML)
    old_pids = list(map(int, harness.wait_for_marker("pids", 3)))
    write_version(harness, True, retries)
    for _ in range(2):  # the second reload must not stop another healthy replica
        assert "stream:worker failed" in harness.run_cli("reload", code=1).stderr
        assert sum(map(is_process_alive, old_pids)) == 2
        harness.wait_for_status("worker", "backoff", "failed")
    write_version(harness, False, retries)
    harness.run_cli("reload")
    assert harness.client.status()["counts"] == {"running": 3}


def test_a_reload_keeps_failing_until_the_only_replica_is_fixed(harness):
    source = "@app.stream\ndef worker(run): {}"
    harness.write_app(source.format("run.sleep(1000)"))
    harness.start_pool()
    for exit_code in (1, 2):
        harness.write_app(source.format(f"sys.exit({exit_code})"))
        harness.run_cli("reload", code=1)
        harness.wait_for_status("worker", "backoff")
    harness.write_app(source.format("run.sleep(1000)"))
    harness.run_cli("reload")
    assert harness.get_run_status("worker")["status"] == "running"


def test_a_server_that_fails_while_a_module_is_being_verified_halts_the_reload(harness):
    source = """
    app.server("tools", ["sleep", "{}"])

    @app.stream
    def crawler(run):
        write_marker("pids", os.getpid())
        run.sleep(1000)
    """
    additions = """
    app.server("broken", ["false"], ready=["false"])

    @app.module
    class Audit:
        def start(self, run): pass
    """
    harness.write_app(source.format(1000))
    harness.start_pool()
    (old_pid,) = harness.wait_for_marker("pids")
    harness.write_app(source.format(1001) + additions)
    assert "broken failed" in harness.run_cli("reload", code=1).stderr
    assert is_process_alive(int(old_pid))


def test_a_run_that_had_already_failed_does_not_block_a_reload(harness):
    start_toml_pool(harness, 'commands.broken = {argv = ["false"], retries = 1}\ncommands.bot.argv = ["sleep", "1000"]')
    harness.wait_for_status("broken", "failed")
    assert harness.run_cli_json("reload") == {"reloaded": 1, "scaled_down": 0}


def test_a_finished_command_reruns_only_if_its_argv_changes(harness):
    write_script(harness, "migrate.sh", 'write_marker migrations "$1"')
    config = 'commands.migrate = {{argv = ["./migrate.sh", "{}"], restart = "never"}}'

    def wait_for_migrations(*expected):
        wait_until(lambda: len(harness.read_marker("migrations")) >= len(expected))
        harness.wait_for_status("migrate", "done")
        assert harness.read_marker("migrations") == list(expected)

    pool = start_toml_pool(harness, config.format("v1"))
    wait_for_migrations("v1")
    harness.client.reload()
    wait_for_migrations("v1")
    harness.write_file(TOML, config.format("v2"))
    harness.client.reload()
    wait_for_migrations("v1", "v2")
    pool.terminate_and_wait()
    start_toml_pool(harness, config.format("v3"))
    wait_for_migrations("v1", "v2", "v3")
