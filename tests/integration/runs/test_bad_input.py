"""Invalid apps, arguments and stores produce an error with the cause and the fix, and lose no data."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

CHECKPOINT_APP = """
    @app.stream
    def agent(run):
        run.checkpoint("saved")
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@app.stream\ndef a(run): ...\n@app.task(name='a')\ndef b(run): ...", "already taken by a stream"),
        (
            "@app.stream(replicas=2)\ndef a(run): ...\n@app.stream(name='a-1')\ndef b(run): ...",
            "'a-1' is taken by both",
        ),
        ("@app.stream(name='../x')\ndef a(run): ...", "not a valid name"),
        ("@app.stream(name='a\\nb')\ndef a(run): ...", "not a valid name"),
        ("@app.stream(budget=-1)\ndef a(run): ...", "budget must be zero or more"),
        ("@app.stream(budget=float('nan'))\ndef a(run): ...", "budget must be zero or more"),
        ("@app.stream(kill=True)\ndef a(run): ...", "kill needs a budget"),
        ("@app.stream(buget=1)\ndef a(run): ...", "did you mean 'budget'"),
        ("@app.stream\ndef a(run): yield", "is a generator"),
        ("import functools\ndef a(run): yield\napp.task(name='a')(functools.partial(a))", "is a generator"),
        ("class A:\n  def __call__(self, run): yield\napp.task(name='a')(A())", "is a generator"),
        ("@app.stream('crawler')\ndef a(run): ...", "write name="),
        ("@app.module\ndef a(run): ...", "goes on a class"),
        ("", "declares nothing to run"),
        ("del app", "has no App"),
        ("def f(:", "SyntaxError"),
        ("import no_such_package", "line 5, in <module>"),
        ("sys.exit(3)", "SystemExit"),
        ("os._exit(3)", "exit code 3"),
    ],
)
def test_invalid_app_exits_2_and_creates_no_store(harness, source, message):
    harness.write_app(source)
    stderr = harness.run_cli("run", "app.py", code=2).stderr
    assert message in stderr
    assert "importlib" not in stderr
    assert not Path(harness.store).exists()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing.py", "there is no file"),
        ("missing.module:app", "there is no module"),
        ("missing.toml", "cannot read"),
        ("app:ap", "did you mean 'app'"),
        ("what?", "a target is"),
    ],
)
def test_missing_or_malformed_target_exits_2(harness, target, message):
    harness.write_app(CHECKPOINT_APP)
    assert message in harness.run_cli("run", target, code=2).stderr


def test_module_target_runs_and_a_file_that_shadows_the_pool_package_is_rejected(harness):
    harness.write_app(CHECKPOINT_APP)
    harness.run_cli("run", "app:app", "--until-done")
    harness.write_file("pool.py", "")
    assert "pool.py has the name of one of drainpool's own packages" in harness.run_cli("run", "app.py", code=2).stderr


def test_unserializable_state_error_names_its_path_and_keeps_pending_writes(harness):
    harness.write_app("""
    @app.stream
    def handles_error(run):
        run.append("entry")
        try:
            run.checkpoint({"scores": [1, float("nan")]})
        except ValueError as error:
            run.checkpoint(str(error))

    @app.stream(retries=1)
    def returns_set(run):
        run.checkpoint("saved")
        return {1, 2}
    """)
    harness.run_cli("run", "app.py", "--until-done", code=1)
    assert "state['scores'][1]" in harness.client.state("handles_error")
    assert harness.get_history_entries("handles_error") == ["entry"]
    assert harness.client.state("returns_set") == "saved"
    assert "JSON has no set" in harness.run_cli("result", "returns_set", code=1).stderr


def test_invalid_cli_arguments_report_the_cause(harness):
    assert "there is no store" in harness.run_cli("status", code=1).stderr
    harness.write_app(CHECKPOINT_APP)
    harness.run_cli("run", "app.py", "--until-done")
    for verb in ("state", "result", "history", "watch", "drain", "resume", "kill", "cancel", "restart", "kick"):
        assert "did you mean 'agent'" in harness.run_cli(verb, "agnet", code=1).stderr
    assert "no pool is running" in harness.run_cli("drain", code=1).stderr
    assert "not valid JSON" in harness.run_cli("send", "agent", "hello", code=2).stderr
    assert "64 bits" in harness.run_cli("send", "agent", str(2**70), code=2).stderr
    assert "zero or more" in harness.run_cli("stop", "--budget", "-1", code=2).stderr
    assert "postgresql://" in harness.run_cli("status", "--store", "redis://localhost", code=2).stderr
    assert "it is a file" in harness.run_cli("run", "app.py", "--store", "app.py", code=1).stderr


def set_future_format_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


def corrupt_pages(path):
    with open(path, "r+b") as file:
        file.seek(4096)
        file.write(b"\xaa" * 3 * 4096)


@pytest.mark.parametrize(
    ("modify_database", "message"),
    [
        (set_future_format_version, "upgrade drainpool"),
        (corrupt_pages, "restore it"),
        (lambda path: path.write_bytes(b"not a database" * 100), "restore it"),
        (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "restore it"),
        (lambda path: path.write_bytes(b""), "restore it"),
    ],
)
def test_newer_or_corrupt_store_is_rejected_and_not_modified(harness, modify_database, message):
    harness.write_app(CHECKPOINT_APP)
    harness.run_cli("run", "app.py", "--until-done")
    path = Path(harness.store, "store.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    modify_database(path)
    bytes_before = path.read_bytes()
    assert message in harness.run_cli("run", "app.py", code=1).stderr
    harness.run_cli("send", "agent", "1", code=1)
    assert path.read_bytes() == bytes_before


def test_store_has_owner_only_permissions_and_uses_wal_mode(harness):
    harness.write_app(CHECKPOINT_APP)
    harness.start_pool(umask=0)
    harness.wait_for_status("agent", "done")
    for path in (Path(harness.store), *Path(harness.store).iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    with closing(sqlite3.connect(Path(harness.store, "store.db"))) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
