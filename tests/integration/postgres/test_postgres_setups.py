"""PostgreSQL deployments: a connection pooler, a publication, a restricted role, and a server that is down."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from pool.store.address import StoreAddress
from pool.store.connect import open_database
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until

APP = """
@app.task
def job(run):
    return run.input
"""


@pytest.fixture
def start_pgbouncer(postgres_harness, postgres):
    """Yield a function that starts PgBouncer with `settings` and returns the store's URL through it."""
    from tests.support.postgres import USER, remove_host_directories

    if (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        pytest.skip("pgbouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    pooled_url = postgres_harness.store.replace(f":{postgres.port}/", f":{port}/")

    def is_listening():
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    def start_pooler(*settings):
        Path(directory, "users").write_text(f'"{USER}" "{postgres.password}"\n')
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]", "listen_addr = 127.0.0.1"]
        lines += [f"listen_port = {port}", "unix_socket_dir =", "auth_type = plain", f"auth_file = {directory}/users"]
        Path(directory, "pgbouncer.ini").write_text("\n".join([*lines, *settings, ""]))
        postgres_harness.start_process(
            [program, *(["-u", "postgres"] if os.geteuid() == 0 else []), f"{directory}/pgbouncer.ini"]
        )
        wait_until(is_listening)
        return pooled_url

    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)  # PgBouncer refuses to run as root, so another user reads these files
        yield start_pooler
    remove_host_directories(pooled_url)


@pytest.mark.parametrize("round_robin", [0, 1])
def test_pgbouncer_in_transaction_mode_is_refused_and_its_sessions_are_unchanged(
    postgres_harness, start_pgbouncer, round_robin
):
    import psycopg

    postgres_harness.write_app(APP)
    pooled_url = start_pgbouncer("pool_mode = transaction", f"server_round_robin = {round_robin}")
    sql = "SELECT current_setting('search_path'), (SELECT count(*) FROM pg_prepared_statements)"
    with psycopg.connect(pooled_url) as first, psycopg.connect(pooled_url) as second:
        states_before = [connection.execute(sql).fetchall() for connection in (first, second)]  # two server sessions
        first.commit()
        second.commit()
        for command in (["run", "app.py"], ["submit", "job"]):
            assert "PgBouncer" in postgres_harness.run_cli(*command, "--store", pooled_url, code=1).stderr
        assert [connection.execute(sql).fetchall() for connection in (first, second)] == states_before


def test_pgbouncer_in_session_mode_works(postgres_harness, start_pgbouncer):
    postgres_harness.write_app(APP)
    pooled_url = start_pgbouncer("pool_mode = session")
    pool = postgres_harness.start_pool("--store", pooled_url)
    assert postgres_harness.run_cli("submit", "job", "7", "--wait", "--store", pooled_url).stdout.strip() == "7"
    assert pool.terminate_and_wait() == 0


def test_a_pool_waits_for_a_server_that_is_down_and_a_stop_ends_the_wait(postgres_harness, postgres):
    postgres_harness.write_app(APP)
    postgres.stop()
    stopped_pool, waiting_pool = postgres_harness.launch_pool(), postgres_harness.launch_pool()
    for pool in (stopped_pool, waiting_pool):
        pool.wait_for_log("waiting for the database")
    assert stopped_pool.terminate_and_wait() == 0
    postgres.start()
    waiting_pool.wait_for_log("running app.py")
    assert postgres_harness.client.submit("job", 7, wait=True) == 7


def test_a_pool_does_not_wait_for_a_server_that_rejects_it(postgres_harness, postgres):
    postgres_harness.write_app(APP)
    store = postgres_harness.store.replace(postgres.password, "incorrect")
    assert (
        "password authentication failed" in postgres_harness.run_cli("run", "app.py", "--store", store, code=1).stderr
    )


def test_a_role_that_cannot_terminate_sessions_gets_an_error_with_the_required_grant(postgres_harness, postgres):
    database = postgres_harness.store.rpartition("/")[2]
    postgres.execute_sql(
        postgres_harness.store,
        f"CREATE ROLE restricted LOGIN PASSWORD '{postgres.password}';"
        f"GRANT CREATE ON DATABASE {database} TO restricted;"
        "REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC",
    )
    command = ["submit", "job", "--store", postgres_harness.store.replace("tester", "restricted")]
    grant_statement = "GRANT EXECUTE ON FUNCTION pg_terminate_backend TO"
    assert grant_statement in postgres_harness.run_cli(*command, code=1).stderr
    postgres.execute_sql(postgres_harness.store, f"{grant_statement} restricted")
    postgres_harness.run_cli(*command)


def test_a_new_store_works_in_a_published_database(postgres_harness, postgres):
    postgres_harness.write_app(APP)
    postgres.execute_sql(postgres_harness.store, "CREATE PUBLICATION everything FOR ALL TABLES")
    postgres_harness.client.submit("job")
    assert postgres_harness.client._access.has_created_store
    postgres_harness.run_cli("run", "app.py", "--until-done")
    assert postgres_harness.client.prune(0)["runs"] == 1


def test_systemd_tmpfiles_keeps_the_lock_and_socket_of_a_running_host(postgres_harness):
    if not shutil.which("systemd-tmpfiles"):
        pytest.skip("systemd-tmpfiles is not installed")
    postgres_harness.write_app(APP)
    pool = postgres_harness.start_pool("--host", "alpha")
    hosts_directory = Path(StoreAddress(postgres_harness.store).get_host_directory(""))
    (hosts_directory / "unused").touch()
    configuration = postgres_harness.write_file("tmpfiles.conf", f"e {hosts_directory} - - - 0\n")
    subprocess.run(["systemd-tmpfiles", "--clean", configuration], check=True)
    remaining_paths = {str(path.relative_to(hosts_directory)) for path in hosts_directory.rglob("*")}
    assert remaining_paths >= {"alpha/lock", "alpha/control.sock"}
    assert "unused" not in remaining_paths
    assert postgres_harness.client.stop()["exit_code"] == pool.wait_for_exit() == 0


@pytest.mark.parametrize("harness_fixture", ["harness", "postgres_harness"])
def test_a_pool_runs_with_proc_mounted_as_subset_pid(request, harness_fixture):
    script = 'mount -t proc -o subset=pid proc /proc && exec "$@"'
    unshare_command = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("/proc cannot be mounted with subset=pid here")
    harness = request.getfixturevalue(harness_fixture)
    harness.write_app(APP)
    run_id = harness.client.submit("job", 7)
    assert (
        harness.start_process([*unshare_command, DRAINPOOL_EXECUTABLE, "run", "app.py", "--until-done"]).wait_for_exit()
        == 0
    )
    assert harness.client.result(run_id) == 7


@pytest.mark.parametrize("harness_fixture", ["harness", "postgres_harness"])
def test_a_page_ends_at_its_row_limit_or_its_byte_limit(request, harness_fixture):
    rows = [("a", "é" * 5), ("b", "x" * 10), ("c", "x")]
    sql = "SELECT key, value FROM records WHERE scope = ? ORDER BY key"
    with closing(
        open_database(StoreAddress(request.getfixturevalue(harness_fixture).store), writable=True, create=True)
    ) as db:

        def read_page(**limits):
            return db.run_read(lambda: db.query_page(sql, "scope", size_column="value", **limits))

        db.run_write(lambda: db.execute_many("INSERT INTO records VALUES ('scope', ?, ?)", rows))
        assert read_page(row_limit=9, byte_limit=1) == (rows[:1], True)
        assert read_page(row_limit=9, byte_limit=20) == (rows[:2], True)
        assert read_page(row_limit=2, byte_limit=99) == (rows[:2], True)
        assert read_page(row_limit=9, byte_limit=99) == (rows, False)
