"""The `check` verb, the worst-case stop duration, and the `--grace` option."""

import pytest

from pool.core.specs import Manifest, Spec, StopPolicy
from pool.parent.drain.budgets import compute_grace_share, get_usable_grace, plan_worst_case
from tests.support.executables import TOML, start_toml_pool, write_script


def build_manifest(**budgets):
    """Return a manifest with one declaration for each kind in `budgets`, named after its kind."""
    return Manifest({kind: Spec(kind, kind, StopPolicy(budget=budget)) for kind, budget in budgets.items()}, 1)


@pytest.mark.parametrize(
    ("phase_budgets", "expected_share"),
    [([[None]], 30), ([[10], [None], [None]], 10), ([[None, 20], [None]], 10), ([[40], [None]], 0), ([[], [None]], 30)],
)
def test_phases_without_a_budget_share_the_remaining_grace_period(phase_budgets, expected_share):
    assert compute_grace_share(phase_budgets, 30) == expected_share


def test_the_worst_case_sums_the_longest_budget_of_each_phase():
    assert plan_worst_case(build_manifest(stream=10, command=4, module=3, server=5), None, None).seconds == 10 + 3 + 5
    assert plan_worst_case(build_manifest(stream=10, server=None), None, None).seconds is None
    assert plan_worst_case(build_manifest(stream=10, server=None), 2, None).seconds == 4
    assert plan_worst_case(build_manifest(stream=10, server=None), None, 30).seconds == get_usable_grace(30)
    assert plan_worst_case(build_manifest(stream=30), None, 30).fits_grace(30)
    assert not plan_worst_case(build_manifest(stream=30, server=None), None, 30).fits_grace(30)


def test_check_prints_each_phase_and_starts_nothing(harness):
    harness.write_app(
        "@app.stream(budget=20)\ndef crawler(run): write_marker('ran')\napp.server('tools', ['true'], "
        "budget=15, kill=True)"
    )
    lines = [" ".join(line.split()) for line in harness.run_cli("check", "app.py").stdout.splitlines()]
    assert lines[1:4] == ["streams and runs 20s crawler", "modules and servers 15s tools", "total 35s"]
    assert lines[4].startswith("not killed") and lines[4].endswith(": crawler")
    assert "add up to 35s" in harness.run_cli("check", "app.py", "--grace", "30", code=2).stderr
    capped_plan = harness.run_cli_json("check", "app.py", "--grace", "30", "--budget", "10s")
    assert (capped_plan["fits"], capped_plan["seconds"]) == (True, 20)
    assert not harness.read_marker("ran") and not (harness.directory / "store").exists()


def test_the_grace_period_bounds_a_phase_without_a_budget_and_kills_nothing(harness):
    write_script(harness, "bot.sh", "trap '' TERM; write_marker up; idle")
    pool = start_toml_pool(harness, 'commands.bot.argv = ["./bot.sh"]', "--grace", "0.3")
    harness.wait_for_marker("up")
    pool.terminate()
    pool.wait_for_log("the store stays locked")
    (child_report,) = harness.client.report()["children"]
    assert child_report["outcome"] == "overran" and child_report["budget"] < 0.3
    assert harness.run_cli_json("check", TOML)["seconds"] is None


def test_the_json_report_has_stable_keys(harness):
    harness.write_app("@app.stream(budget=5)\ndef agent(run): pass")
    report = harness.run_cli_json("check", "app.py")
    assert list(report) == ["waits", "seconds", "grace", "fits", "hazards"]
    assert report["waits"] == [{"wait": "streams and runs", "seconds": 5, "longest": ["agent"], "shares_grace": False}]
