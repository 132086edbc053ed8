"""A short chaos run on each store, and tests that the checker detects each kind of violation."""

import shutil
import sys

import pytest

from tests.chaos import soak, violations
from tests.chaos.checker import find_violations
from tests.chaos.observations import Observations
from tests.chaos.sql import execute_sql
from tests.support.harness import PoolHarness
from tests.support.paths import REPOSITORY_ROOT

FIRST_SEQ_SQL = "(SELECT min(seq) FROM history WHERE name = '{0}' AND source = '{1}')"
FIRST_STEP_CONDITION = f"name = 'plain' AND seq = {FIRST_SEQ_SQL.format('plain', 'run')}"
FIRST_MESSAGE_CONDITION = f"name = 'turns' AND seq = {FIRST_SEQ_SQL.format('turns', 'message')}"
DUPLICATE_ROW_SQL = "INSERT INTO history SELECT name, 1000000, at, source, entry FROM history WHERE "
CHANGE_WRITER_SQL = (
    "UPDATE history SET entry = json_set(entry, '$.process', 'another') WHERE name = 'plain' AND seq IN (1, 3)"
)
ROLLBACK_SQL = "DELETE FROM history WHERE name = 'plain'; DELETE FROM records WHERE scope = 'plain'"
CORRUPTIONS = [
    ("lost commit", f"DELETE FROM history WHERE {FIRST_STEP_CONDITION}"),
    ("lost commit", ROLLBACK_SQL),
    ("duplicate commit", DUPLICATE_ROW_SQL + FIRST_STEP_CONDITION),
    ("commits from two owners", CHANGE_WRITER_SQL),
    ("lost message", f"DELETE FROM history WHERE {FIRST_MESSAGE_CONDITION}"),
    ("duplicate message", DUPLICATE_ROW_SQL + FIRST_MESSAGE_CONDITION),
    ("out of order", "UPDATE history SET seq = -seq WHERE name = 'turns' AND source = 'message'"),
    (
        "split turn",
        "UPDATE history SET entry = json_remove(entry, '$.received') WHERE name = 'turns' AND source = 'run'",
    ),
    ("lost task", "DELETE FROM runs WHERE name = 'job-0'"),
    ("lost event", DUPLICATE_ROW_SQL + FIRST_STEP_CONDITION),
]


def run_chaos(directory, *arguments):
    """Return the exit code and log of a chaos run. It needs its own process, because it becomes a subreaper."""
    harness = PoolHarness(directory)
    try:
        process = harness.start_process(
            [sys.executable, "-m", "tests.chaos", "--output-directory", directory / "run", *arguments],
            cwd=REPOSITORY_ROOT,
        )
        return process.wait(), process.log
    finally:
        harness.close()


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chaos")
    return directory / "run", *run_chaos(directory, "--faults", "50")


def test_nothing_is_lost_on_sqlite(finished_run):
    _, exit_code, log = finished_run
    assert (exit_code, "50 faults" in log) == (0, True), log


def test_nothing_is_lost_on_postgres(tmp_path):
    from tests.support.postgres import find_postgres_bin_directory

    if not find_postgres_bin_directory():
        pytest.skip("PostgreSQL's initdb is not in /usr/lib/postgresql/*/bin or on PATH")
    exit_code, log = run_chaos(tmp_path, "--faults", "30", "--store", "postgres")
    assert (exit_code, "30 faults" in log) == (0, True), log


@pytest.mark.parametrize(("kind", "corruption_sql"), CORRUPTIONS, ids=[kind for kind, _ in CORRUPTIONS])
def test_the_checker_detects_a_corrupted_store(finished_run, tmp_path, kind, corruption_sql):
    directory = finished_run[0]
    store = str(shutil.copytree(directory / "store", tmp_path / "store", ignore=shutil.ignore_patterns("*.sock")))
    assert kind not in dict(find_violations(Observations(directory, store)))
    for statement in corruption_sql.split(";"):
        execute_sql(store, statement, is_write=True)
    assert kind in dict(find_violations(Observations(directory, store)))


def test_the_checker_detects_process_violations(tmp_path):
    exit_code, log = run_chaos(tmp_path, "--faults", "0", "--sabotage")
    violation_kinds = {
        line.split(":")[0].removeprefix("VIOLATION ") for line in log.splitlines() if line.startswith("VIOLATION")
    }
    assert (exit_code, violation_kinds) == (1, violations.EXPECTED_VIOLATIONS), log


def test_the_soak_test_distinguishes_a_leak_from_a_warm_up():
    assert not list(soak.check_growth({"descriptors": [10] * 20 + [60] * 80}))
    assert list(soak.check_growth({"descriptors": list(range(100))}))
