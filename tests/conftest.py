"""Fixtures and hooks that every test directory shares."""

import os
import signal

import pytest

from tests.support.harness import PoolHarness

pytest_plugins = ["tests.support.http", "tests.support.orchestrators"]


def pytest_configure():
    """Restore SIGINT and SIGQUIT. A shell ignores them in background jobs, which every tested process would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture
def harness(tmp_path, monkeypatch):
    harness = PoolHarness(tmp_path)
    monkeypatch.setenv("MARKER_DIRECTORY", str(harness.marker_directory))  # for embedded pools
    yield harness
    harness.close()


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg", reason='psycopg is not installed; it is in the "postgres" extra')
    from tests.support.postgres import PostgresServer, find_postgres_bin_directory

    if (bin_directory := find_postgres_bin_directory()) is None:
        pytest.skip("PostgreSQL's initdb is not in /usr/lib/postgresql/*/bin or on PATH")
    with PostgresServer(bin_directory) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The shared server, running even if the previous test stopped it."""
    postgres_server.start()
    return postgres_server


@pytest.fixture
def database_url(postgres):
    """The URL of an empty database."""
    from tests.support.postgres import remove_host_directories

    database_url = postgres.create_database()
    yield database_url
    remove_host_directories(database_url)


@pytest.fixture
def postgres_harness(postgres, database_url, tmp_path, monkeypatch):
    """A harness whose store is `database_url`. The test fails if a process logs the password."""
    harness = PoolHarness(tmp_path, database_url)
    monkeypatch.setenv("MARKER_DIRECTORY", str(harness.marker_directory))
    yield harness
    postgres.start()
    harness.close()
    for log_path in tmp_path.glob("*.log"):
        assert postgres.password not in log_path.read_text(errors="replace")


@pytest.fixture(params=["harness", "postgres_harness"], ids=["sqlite", "postgres"])
def any_harness(request):
    """A harness on each kind of store."""
    return request.getfixturevalue(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every program that a test needs, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("DRAINPOOL_TEST_ALL"):
        report.outcome = "failed"
        report.longrepr = f"skipped, though DRAINPOOL_TEST_ALL is set: {report.longrepr}"
    return report
