"""A run's next status and backoff after its process exits."""

import pytest

from pool.config.settings import make_spec
from pool.core.protocol import RunOutcome
from pool.core.transitions import HEALTHY_SECONDS, FailureCounts, RunExit, compute_backoff, get_next_status

FAILURE = RunExit(RunOutcome("failed", "error text"), retries=5)


def make_failure_counts(count):
    return FailureCounts(count, count)


def test_backoff_doubles_up_to_a_limit_and_the_run_fails_after_its_retries():
    delays = [
        get_next_status("stream", FAILURE._replace(retries=99), make_failure_counts(count), None, None).delay
        for count in (0, 1, 2, 50)
    ]
    assert delays == [0.1, 0.2, 0.4, 30]
    assert [get_next_status("stream", FAILURE, make_failure_counts(count), None, None).status for count in (3, 4)] == [
        "backoff",
        "failed",
    ]


@pytest.mark.parametrize(("kind", "status"), [("stream", "backoff"), ("task", "failed")])
def test_healthy_uptime_resets_the_failure_count_of_resident_runs_only(kind, status):
    assert (
        get_next_status(kind, FAILURE._replace(seconds=HEALTHY_SECONDS), make_failure_counts(4), None, None).status
        == status
    )


def test_a_failure_during_a_drain_does_not_count():
    assert get_next_status("stream", FAILURE._replace(is_draining=True), make_failure_counts(4), None, None)[:3] == (
        "backoff",
        "error text",
        (4, 4),
    )


@pytest.mark.parametrize("command", ["pause", "kill", "cancel", "restart", "hold"])
def test_no_command_makes_a_finished_run_run_again(command):
    assert (
        get_next_status("task", RunExit(RunOutcome("done")), make_failure_counts(0), command, "reason").status == "done"
    )


def build_exit(kind, **settings):
    """Return a failure under the limits that a declaration with `settings` gets."""
    spec = make_spec("name", kind, settings, {})
    return FAILURE._replace(retries=spec.retries, max_failures=spec.max_failures)


@pytest.mark.parametrize("kind", ["stream", "task", "maintenance", "module"])
def test_default_attempts_span_30_seconds_under_any_jitter_and_the_first_retry_is_prompt(kind):
    failures, delays = FailureCounts(), []
    while (transition := get_next_status(kind, build_exit(kind), failures, None, None, jitter=1.0)).status == "backoff":
        failures = transition.failures
        delays.append(transition.delay)
    assert transition.status == "failed"
    assert delays[0] <= 0.1
    assert sum(delays) >= 30


def test_jitter_shortens_a_backoff():
    assert [compute_backoff(50, jitter) for jitter in (0, 0.5)] == [30, 26.25]


@pytest.mark.parametrize("kind", ["command", "server"])
@pytest.mark.parametrize(
    ("settings", "status"), [({}, "backoff"), ({"retries": 50}, "failed"), ({"restart": "on-failure"}, "failed")]
)
def test_only_an_executable_that_always_restarts_has_no_default_limit(kind, settings, status):
    run_exit = build_exit(kind, argv=["x"], **settings)
    assert get_next_status(kind, run_exit, make_failure_counts(1000), None, None).status == status


def test_backoff_grows_although_progress_resets_the_consecutive_count():
    transition = get_next_status("stream", FAILURE, FailureCounts(consecutive=0, total=5), None, None)
    assert (transition.status, transition.delay) == ("backoff", 3.2)


@pytest.mark.parametrize(("settings", "limit"), [({}, 25), ({"retries": 40}, 40), ({"max_failures": 3}, 3)])
def test_max_failures_bounds_a_task_that_makes_progress(settings, limit):
    run_exit = build_exit("task", **settings)
    statuses = [
        get_next_status("task", run_exit, FailureCounts(0, total), None, None).status
        for total in (limit - 2, limit - 1)
    ]
    assert statuses == ["backoff", "failed"]


def test_a_task_that_could_not_be_started_keeps_its_counts():
    assert get_next_status("task", RunExit(RunOutcome("exited")), make_failure_counts(3), None, None).failures == (3, 3)
