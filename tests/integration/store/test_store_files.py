"""The files of a SQLite store: WAL checkpoints, backups, and directories that change while a pool runs."""

import errno
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from pool import Client, StoreError
from pool.store.address import StoreAddress
from pool.store.connect import open_database

IDLE_APP = """
@app.stream
def idle(run):
    run.checkpoint("started")
    write_marker("started")
    run.receive()
"""


def replace_with_copy(directory):
    shutil.copytree(directory, f"{directory}.copy", ignore=shutil.ignore_patterns("*.sock"))
    os.rename(directory, f"{directory}.old")
    os.rename(f"{directory}.copy", directory)


DETACH_FUNCTIONS = {
    "deleted": shutil.rmtree,
    "moved": lambda directory: os.rename(directory, f"{directory}.old"),
    "replaced": replace_with_copy,
    "database deleted": lambda directory: os.unlink(f"{directory}/store.db"),
    "WAL deleted": lambda directory: os.unlink(f"{directory}/store.db-wal"),
}


def write_record(db, value):
    db.run_write(lambda: db.query("INSERT INTO records VALUES ('scope', hex(randomblob(8)), ?)", value))


@pytest.mark.parametrize("detach_mode", [*DETACH_FUNCTIONS, "lock deleted"])
def test_an_idle_pool_fails_when_its_store_is_detached(harness, detach_mode):
    harness.write_app(IDLE_APP)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    DETACH_FUNCTIONS.get(detach_mode, lambda directory: os.unlink(f"{directory}/lock"))(harness.store)
    assert pool.wait_for_exit() == 1
    assert "was deleted, moved or replaced" in pool.log


def test_an_idle_pool_fails_when_an_ancestor_of_its_store_is_renamed(harness):
    harness.write_app(IDLE_APP)
    pool = harness.start_pool("--store", "release/data/store")
    harness.wait_for_marker("started")
    os.rename(harness.directory / "release", harness.directory / "previous")
    assert pool.wait_for_exit() == 1


@pytest.mark.parametrize("detach_mode", DETACH_FUNCTIONS)
def test_no_commit_is_acknowledged_into_a_detached_store(harness, detach_mode):
    with closing(open_database(StoreAddress(harness.store), writable=True, create=True)) as db:
        write_record(db, "committed")
        DETACH_FUNCTIONS[detach_mode](harness.store)
        with pytest.raises(StoreError, match="was deleted, moved or replaced"):
            write_record(db, "rejected")


def test_failing_pool_does_not_unlink_the_socket_of_its_successor(harness):
    harness.write_app("""
        @app.stream
        def worker(run):
            write_marker("started")
            if os.environ.get("BLOCK_STEP"):
                wait_for_marker("finish")
            run.receive()
    """)
    first_pool = harness.start_pool(env={"BLOCK_STEP": "1"})
    harness.wait_for_marker("started")
    shutil.rmtree(harness.store)
    second_pool = harness.start_pool()
    first_pool.wait_for_log("was deleted")
    harness.write_marker("finish")
    assert first_pool.wait_for_exit() == 1
    assert harness.client.stop()["exit_code"] == second_pool.wait_for_exit() == 0


def test_client_reconnects_to_a_recreated_store(harness):
    harness.client.submit("job", id="first")
    assert harness.get_run_status("first")
    shutil.rmtree(harness.store)
    harness.client.submit("job", id="second")
    assert [child["name"] for child in harness.run_cli_json("status")["children"]] == ["second"]
    assert harness.get_run_status("second")


def test_a_new_database_ignores_the_wal_of_a_removed_one(harness):
    harness.client.submit("job", id="first")  # the client's open connection keeps the WAL file from being deleted
    os.unlink(f"{harness.store}/store.db")
    harness.run_cli("submit", "job", "--id", "second")
    assert [child["name"] for child in harness.run_cli_json("status")["children"]] == ["second"]


def test_wal_checkpoint_runs_only_while_writers_are_locked_out(harness):
    """A writer that reset the WAL during a checkpoint could make SQLite before 3.51.3 lose commits."""
    database_path = Path(harness.store, "store.db")
    checkpoint_errors = []

    def try_writing_during_checkpoint(sql):
        if "wal_checkpoint" in sql:
            try:
                concurrent_writer.execute("BEGIN IMMEDIATE").execute("ROLLBACK")
                checkpoint_errors.append(None)
            except sqlite3.OperationalError as error:
                checkpoint_errors.append(error.sqlite_errorname)

    with (
        closing(open_database(StoreAddress(harness.store), writable=True, create=True)) as db,
        closing(sqlite3.connect(database_path, timeout=0, isolation_level=None)) as concurrent_writer,
    ):
        db._connection.set_trace_callback(try_writing_during_checkpoint)
        for _ in range(20):
            size_before, checkpoint_count = database_path.stat().st_size, len(checkpoint_errors)
            write_record(db, "x" * 2**20)
            assert (database_path.stat().st_size > size_before) == (len(checkpoint_errors) > checkpoint_count)
            assert os.path.getsize(f"{database_path}-wal") < 6 * 2**20
        assert set(checkpoint_errors) == {"SQLITE_BUSY"}

        write_record(db, "last")
        modified_before = database_path.stat().st_mtime_ns
        # `db` is still open, so closing this connection must not checkpoint.
        open_database(StoreAddress(harness.store), writable=True).close()
        assert database_path.stat().st_mtime_ns == modified_before


def test_a_pool_starts_on_a_copy_made_with_vacuum_into(harness):
    harness.write_app("""
        @app.task
        def job(run):
            return run.input
    """)
    harness.client.submit("job", 7, id="copied")
    (harness.directory / "backup").mkdir()
    with closing(sqlite3.connect(f"{harness.store}/store.db")) as connection:
        connection.execute("VACUUM INTO ?", [str(harness.directory / "backup/store.db")])
    assert harness.run_cli_json("status", "--store", "backup")["counts"] == {"queued": 1}
    harness.run_cli("run", "app.py", "--until-done", "--store", "backup")
    assert harness.run_cli("result", "copied", "--store", "backup").stdout.strip() == "7"
    assert stat.S_IMODE((harness.directory / "backup/store.db").stat().st_mode) == 0o600


def test_a_store_is_created_without_hard_links(harness, monkeypatch):
    def raise_permission_error(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", raise_permission_error)
    assert harness.get_run_status(harness.client.submit("job"))["status"] == "queued"


def test_only_the_client_that_created_the_store_sets_its_created_flag(harness):
    with Client(harness.store) as second_client:
        for client in (harness.client, second_client):
            client.submit("job")
        assert (harness.client._access.has_created_store, second_client._access.has_created_store) == (True, False)


def test_only_the_pool_that_created_the_store_logs_the_creation(harness):
    harness.write_app("app.task(lambda run: None, name='job')")
    logs = [harness.run_cli("run", "app.py", "--until-done").stderr for _ in range(2)]
    assert [f"created a new store at {harness.store}" in log for log in logs] == [True, False]


def test_sqlite_before_3_35_is_refused(harness, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"needs 3\.35 or later"):
        harness.client.submit("job")
    assert not os.path.exists(f"{harness.store}/store.db")


@pytest.mark.parametrize(
    "store", ["host=db dbname=agents", "dbname = agents", "Server=db;Database=agents", "jdbc:postgresql://db/agents"]
)
def test_connection_string_is_not_treated_as_a_directory(harness, store):
    paths_before = set(harness.directory.iterdir())
    assert "postgresql://" in harness.run_cli("submit", "job", "--store", store, code=2).stderr
    assert set(harness.directory.iterdir()) == paths_before


def test_a_directory_name_may_contain_an_equals_sign(harness):
    harness.run_cli("submit", "job", "--store", "env=production")
    assert (harness.directory / "env=production/store.db").exists()


def test_a_store_on_a_network_filesystem_is_refused(harness, monkeypatch):
    device = harness.directory.stat().st_dev
    mount_line = f"36 25 {os.major(device)}:{os.minor(device)} / /srv rw shared:1 - nfs4 files:/export rw\n"
    monkeypatch.setattr("pool.store.address._MOUNT_TABLE_PATH", harness.write_file("mountinfo", mount_line))
    with pytest.raises(StoreError, match=r"network filesystem \(nfs4\)"):
        harness.client.submit("job")
    assert os.listdir(harness.store) == []


def test_removing_a_symlink_to_the_store_does_not_stop_the_pool(harness):
    harness.write_app("@app.task\ndef answer(run): return 42")
    os.mkdir(harness.store)
    symlink_path = harness.directory / "symlink"
    symlink_path.symlink_to(harness.store)
    pool = harness.start_pool("--store", str(symlink_path))
    symlink_path.unlink()
    assert harness.client.submit("answer", wait=True) == 42
    assert pool.terminate_and_wait() == 0
