"""Stores from 0.1.0 and 0.1.1 are migrated atomically, once, and never while a pool of those releases runs."""

import os
import shutil
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from pool import Client, Refused, StoreError
from pool.core.protocol import Job, RunCommandRequest, Submit
from pool.process.lock import FileLock
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import queue, run_commands
from pool.store.schema import VERSION
from tests.support.polling import WAIT_TIMEOUT, run_in_background

FIXTURE_DIRECTORIES = {"0.1.0": Path(__file__).with_name("format1"), "0.1.1": Path(__file__).with_name("format1_0_1_1")}
STATUS_COUNTS_0_1_0 = {"done": 2, "drained": 2, "cancelled": 1, "failed": 1, "interrupted": 1, "queued": 1}
POSTGRES_SCHEMA_QUERIES = (
    "SELECT table_name, column_name, ordinal_position, data_type, is_nullable, column_default, collation_name, "
    "is_identity FROM information_schema.columns WHERE table_schema = 'drainpool'",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'drainpool'",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'drainpool'::regnamespace",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger",
    "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'drainpool'::regnamespace",
    "SELECT relname, relreplident, relacl::text FROM pg_class WHERE relnamespace = 'drainpool'::regnamespace",
)
KILLED_MIGRATION_SCRIPT = """
import os, signal
from pool import Client
from pool.store import migrations

generate_statements = migrations.generate_statements

def generate_and_kill(*arguments, **keywords):
    yield from generate_statements(*arguments, **keywords)
    os.kill(os.getpid(), signal.SIGKILL)

migrations.generate_statements = generate_and_kill
Client().status()
"""


def parametrize_store(releases=tuple(FIXTURE_DIRECTORIES), databases=("sqlite", "postgres")):
    cases = [(release, database) for release in releases for database in databases]
    return pytest.mark.parametrize("legacy_store", cases, ids="-".join, indirect=True)


@pytest.fixture
def legacy_store(request):
    """Return a harness with the format 1 store and the app of the release in `request.param`."""
    release, database = request.param
    dump = (FIXTURE_DIRECTORIES[release] / f"{database}.sql").read_text()
    if database == "postgres":
        harness = request.getfixturevalue("postgres_harness")
        # The dump's leases must have expired regardless of this machine's clock.
        request.getfixturevalue("postgres").execute_sql(harness.store, f"{dump}; UPDATE drainpool.hosts SET lease = 0")
    else:
        harness = request.getfixturevalue("harness")
        Path(harness.store).mkdir()
        with closing(sqlite3.connect(f"{harness.store}/store.db")) as connection:
            connection.executescript(dump)
    shutil.copy(FIXTURE_DIRECTORIES[release] / "app.py", harness.directory)
    return harness


def query_store(store, sql):
    """Run `sql` without migrating the store."""
    with closing(open_database(StoreAddress(store), writable=False, migrate=False)) as db:
        return db.run_read(lambda: db.query(sql))


def get_version(store):
    sql = "SELECT version FROM store_format" if StoreAddress(store).is_shared else "PRAGMA user_version"
    return query_store(store, sql)[0][0]


def get_schema(store):
    if StoreAddress(store).is_shared:
        return [sorted(query_store(store, sql)) for sql in POSTGRES_SCHEMA_QUERIES]
    rows = query_store(store, "SELECT name, coalesce(sql, '') FROM sqlite_master")
    return {name: "".join(sql.split()) for name, sql in rows}


def get_verified_counts(harness):
    """Return the status counters, after asserting that they equal a count of the runs."""
    status = harness.client.status(all=True)
    assert status["counts"] == Counter(child["status"] for child in status["children"])
    return status["counts"]


@contextmanager
def hold_pool_lock(harness):
    """Simulate a running 0.1.1 pool, which is detected only by this lock and the `hosts` row in the dump."""
    lock = FileLock.open(harness.store)
    try:
        assert lock.acquire(wait=False)
        yield
    finally:
        os.close(lock.fd)


@parametrize_store()
def test_a_migrated_schema_equals_a_new_one(legacy_store, request, tmp_path):
    is_shared = StoreAddress(legacy_store.store).is_shared
    new_store = request.getfixturevalue("postgres").create_database() if is_shared else tmp_path / "new"
    open_database(StoreAddress(new_store), writable=True, create=True).close()
    assert get_version(legacy_store.store) == 1
    get_verified_counts(legacy_store)
    assert get_version(legacy_store.store) == get_version(new_store) == VERSION
    assert get_schema(legacy_store.store) == get_schema(new_store)


@parametrize_store(["0.1.0"])
def test_runs_from_0_1_0_resume_after_the_migration(legacy_store):
    client = legacy_store.client
    assert get_verified_counts(legacy_store) == STATUS_COUNTS_0_1_0
    assert (client.result("done"), client.state("slow")) == (["done", None], "half")
    assert (legacy_store.get_history_entries("chat"), legacy_store.get_run_status("chat")["deferred"]) == (
        ["one", "call"],
        1,
    )
    assert legacy_store.get_stop_outcomes() == {"stream:chat": "drained", "stream:slow": "drained"}
    assert (client.resume("ask", "yes"), client.resume(failed=True)) == (1, 1)

    legacy_store.run_cli("send", "chat", '"two"', "--id", "second")
    assert get_verified_counts(legacy_store) == {"done": 2, "drained": 2, "cancelled": 1, "queued": 3}
    legacy_store.run_cli("run", "app.py", "--until-done", code=1)  # the cancelled run causes exit code 1
    assert get_verified_counts(legacy_store) == {"done": 7, "cancelled": 1}
    assert [client.result(run_id) for run_id in ("ask", "slow", "behind")] == [
        "yes",
        ["slow", "half"],
        ["behind", None],
    ]
    assert legacy_store.get_history_entries("chat") == ["one", "call", ["one"], "two", "call", ["two"]]
    assert client.prune(0)["runs"] == 7
    assert get_verified_counts(legacy_store) == {"done": 1}


@parametrize_store(["0.1.1"])
def test_a_pool_resumes_runs_of_every_kind_and_status_from_0_1_1(legacy_store):
    pool = legacy_store.start_pool("--host", "alpha")
    client = legacy_store.client
    for name, answer in (("ask", "yes"), ("turn2", "no")):
        client.resume(name, answer)
    for name in ("fail", "paused", "draining"):
        legacy_store.wait_for_status(name, "failed", "paused")
        client.resume(name)
    expected_results = {
        "ask": "yes",
        "fail": ["fail", None],
        "behind": ["behind", None],
        "paused": ["slow", "half"],
        "slow": ["slow", "half"],
        "running": ["blocking", "half"],
        "draining": ["blocking", "half"],
        "killed": "unblocked",
        "backoff": "recovered",
        "turn2": {"log": ["first", "drafted", "yes", "second", "drafted", "no"]},
        "chat": None,
    }
    assert {name: client.result(name, wait=True, timeout=WAIT_TIMEOUT) for name in expected_results} == expected_results
    assert legacy_store.get_history_entries("chat") == ["one", "call", ["one"], "two", "call", ["two"]]
    assert (client.state("sweep"), client.op("ping")) == ("swept", "pong")
    assert [legacy_store.get_run_status(name)["status"] for name in ("unwanted", "audit")] == ["cancelled", "running"]
    assert pool.terminate_and_wait() == 0
    get_verified_counts(legacy_store)


@parametrize_store(["0.1.1"])
@pytest.mark.parametrize(
    "command",
    [
        "status --all",
        "history chat",
        "report",
        "submit job",
        "send chat 1",
        "resume ask 1",
        "cancel behind",
        "prune --older-than 0",
    ],
)
def test_any_cli_command_migrates_the_store(legacy_store, command):
    legacy_store.run_cli(*command.split())
    assert get_version(legacy_store.store) == VERSION
    get_verified_counts(legacy_store)


@parametrize_store(databases=["sqlite"])
def test_copy_leaves_the_source_in_its_format(legacy_store, database_url):
    legacy_store.run_cli("copy", legacy_store.store, database_url)
    assert get_version(legacy_store.store) == 1
    with Client(database_url) as copy_client:
        assert copy_client.history("chat") == legacy_store.client.history("chat")
        assert copy_client.status()["counts"]["done"] == legacy_store.client.status()["counts"]["done"]
        if not query_store(legacy_store.store, "SELECT 1 FROM hosts"):  # copy releases a crashed pool's runs
            assert copy_client.status() == legacy_store.client.status()


@parametrize_store()
def test_a_kill_during_the_migration_changes_nothing(legacy_store):
    schema_before = get_schema(legacy_store.store)
    assert (
        legacy_store.start_process([sys.executable, "-c", KILLED_MIGRATION_SCRIPT]).wait_for_exit() == -signal.SIGKILL
    )
    assert (get_version(legacy_store.store), get_schema(legacy_store.store)) == (1, schema_before)
    assert get_verified_counts(legacy_store)["cancelled"] == 1
    assert get_version(legacy_store.store) == VERSION


@parametrize_store(["0.1.0"])
def test_concurrent_clients_migrate_the_store_safely(legacy_store):
    def submit_job():
        with Client(legacy_store.store) as client:
            client.submit("job")

    for future in [run_in_background(submit_job) for _ in range(4)]:
        future.result(WAIT_TIMEOUT)
    assert get_verified_counts(legacy_store) == {**STATUS_COUNTS_0_1_0, "queued": 5}


@parametrize_store(["0.1.1"], ["sqlite"])
def test_a_standby_pool_migrates_only_after_it_gets_the_lock(legacy_store):
    with hold_pool_lock(legacy_store):
        assert "`drainpool stop`" in legacy_store.run_cli("status", code=75).stderr
        pool = legacy_store.launch_pool()
        pool.wait_for_log("waiting to take over")
        assert get_version(legacy_store.store) == 1
    pool.wait_for_log("running app.py")
    assert get_version(legacy_store.store) == VERSION
    assert legacy_store.client.result("slow", wait=True, timeout=WAIT_TIMEOUT) == ["slow", "half"]


def test_waiting_submit_is_refused_before_it_reaches_a_legacy_pool(harness):
    harness.write_app("app.task(lambda run: None, name='job')")
    harness.start_pool()
    with closing(sqlite3.connect(f"{harness.store}/store.db")) as connection:
        connection.execute("PRAGMA user_version = 1")
    for command in (["submit", "job", "--wait"], ["call", "job"]):
        assert "Nothing has been changed" in harness.run_cli(*command, code=75).stderr
    assert query_store(harness.store, "SELECT name FROM runs") == []
    harness.run_cli("stop")


@parametrize_store(["0.1.1"], ["sqlite"])
def test_legacy_standby_pool_cannot_register_after_the_migration(legacy_store):
    with closing(sqlite3.connect(f"{legacy_store.store}/store.db")) as legacy_connection:
        legacy_connection.execute("SELECT * FROM hosts").fetchall()
        legacy_store.run_cli("status")
        with pytest.raises(sqlite3.OperationalError, match="upgrade_drainpool"):
            legacy_connection.execute("INSERT INTO hosts VALUES ('a/b/c', 'running', 0, 0, 0, '{}')")


@parametrize_store(["0.1.1"], ["postgres"])
def test_a_rolling_deploy_from_0_1_1_is_refused_before_anything_changes(legacy_store, postgres):
    postgres.execute_sql(legacy_store.store, "UPDATE hosts SET lease = date_part('epoch', now()) + 600")
    schema_before = get_schema(legacy_store.store)
    message = legacy_store.run_cli("run", "app.py", code=75).stderr
    assert "on alpha" in message
    assert "`drainpool stop`" in message
    with pytest.raises(Refused, match="earlier drainpool"):
        legacy_store.client.submit("job")
    assert (get_version(legacy_store.store), get_schema(legacy_store.store)) == (1, schema_before)


@parametrize_store(["0.1.1"], ["postgres"])
def test_legacy_host_or_client_cannot_write_after_the_migration(legacy_store, postgres):
    import psycopg

    # The last statement of every write transaction in 0.1.1.
    upsert_receipt_sql = (
        "INSERT INTO receipts VALUES (1, 1, now()) "
        "ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at"
    )
    with postgres.connect(legacy_store.store) as legacy_connection:
        legacy_connection.execute(upsert_receipt_sql)
        legacy_store.run_cli("status")
        with pytest.raises(psycopg.errors.CheckViolation, match="upgrade_drainpool"):
            legacy_connection.execute(upsert_receipt_sql)


@parametrize_store(["0.1.0"], ["postgres"])
def test_a_role_that_does_not_own_the_store_works_once_the_owner_has_migrated_it(legacy_store, postgres):
    postgres.execute_sql(
        legacy_store.store,
        f"CREATE ROLE guest LOGIN PASSWORD '{postgres.password}'; GRANT USAGE ON SCHEMA drainpool TO guest;"
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA drainpool TO guest",
    )
    with Client(legacy_store.store.replace("tester", "guest")) as guest:
        with pytest.raises(StoreError, match="as the role that owns the tables"):
            guest.submit("job")
        legacy_store.run_cli("status")
        guest.submit("job")
        assert guest.status()["counts"] == {**STATUS_COUNTS_0_1_0, "queued": 2}


@parametrize_store(databases=["postgres"])
def test_database_with_a_logical_replication_publication_is_migrated_and_writable(legacy_store, postgres):
    postgres.execute_sql(legacy_store.store, "CREATE PUBLICATION everything FOR ALL TABLES")
    legacy_store.client.cancel(legacy_store.client.submit("job"))
    assert get_verified_counts(legacy_store)["cancelled"] == 2


@parametrize_store(["0.1.0"], ["postgres"])
def test_concurrent_writers_do_not_block_on_counter_rows_and_reuse_them(legacy_store, postgres):
    def submit_and_cancel(tx, run_id):
        queue.submit_jobs(tx, Submit([Job(run_id, "job", "1"), Job(f"{run_id}-cancelled", "job", "1")]))
        tx.flush_rows()
        run_commands.apply_run_command(tx, RunCommandRequest(f"{run_id}-cancelled", "cancel", "cancel"))
        tx.flush_rows()
        tx.query("SELECT 1")

    def write_in_both_transactions(outer_tx, index):
        submit_and_cancel(outer_tx, f"a{index}")
        apply_one(inner_db, partial(submit_and_cancel, run_id=f"b{index}"))

    address = StoreAddress(legacy_store.store)
    with (
        closing(open_database(address, writable=True)) as outer_db,
        closing(open_database(address, writable=True)) as inner_db,
    ):
        for db in (outer_db, inner_db):
            db.enable_reconnect(600, lambda cause: None)
        for index in range(10):
            apply_one(outer_db, partial(write_in_both_transactions, index=index))
    assert get_verified_counts(legacy_store) == {**STATUS_COUNTS_0_1_0, "queued": 21, "cancelled": 21}
    assert postgres.execute_sql(legacy_store.store, "SELECT count(*) FROM counts WHERE status = 'queued'") == [(2,)]
