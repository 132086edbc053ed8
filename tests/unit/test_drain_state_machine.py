"""The drain state machine, on a fake clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool.core.roles import StopPhase
from pool.core.specs import StopPolicy
from pool.parent.drain.state_machine import DrainAction, DrainStateMachine, DrainTarget


def make_target(phase=StopPhase.STREAMS, **policy):
    return DrainTarget("name", "label", phase, StopPolicy(**policy))


def simulate_drain(machine, exit_delays, max_time=1000):
    """Advance `machine` until it finishes or the time passes `max_time`, and return (time, action, target) tuples.

    `exit_delays` maps a target to the seconds from its drain to its exit. A killed target exits at once.
    """
    now, log, exit_times = 0.0, [], {}
    while not machine.is_finished and now <= max_time:
        for action, target in machine.advance_to(now):
            log.append((now, action, target))
            if action is DrainAction.DRAIN and exit_delays.get(target) is not None:
                exit_times[target] = now + exit_delays[target]
            elif action is DrainAction.KILL:
                exit_times[target] = now
        deadlines = [] if machine.next_deadline is None else [machine.next_deadline]
        now = min([*exit_times.values(), *deadlines], default=now)
        for target in [target for target, time in exit_times.items() if time <= now]:
            machine.record_exit(target, exit_times.pop(target))
    return log


def get_action_times(log, action, target=None):
    return [time for time, *event in log if event == [action, target]]


def test_empty_phases_take_no_time():
    assert DrainStateMachine([]).advance_to(5) == [(DrainAction.END_EPHEMERAL, None), (DrainAction.FINISH, None)]


@pytest.mark.parametrize("is_capped", [False, True])
def test_each_phase_gets_its_whole_budget_in_order(is_capped):
    targets = [make_target(phase, budget=None if is_capped else 10) for phase in StopPhase]
    log = simulate_drain(DrainStateMachine(targets, max_budget=10 if is_capped else None), {})
    assert [get_action_times(log, DrainAction.DRAIN, target) for target in targets] == [[0], [10], [20], [30], [40]]
    assert (get_action_times(log, DrainAction.END_EPHEMERAL), get_action_times(log, DrainAction.FINISH)) == ([30], [50])


def test_targets_of_one_phase_drain_concurrently_with_their_own_deadlines():
    cancelled, killed, leftover = make_target(cancel_after=1), make_target(budget=2, kill=True), make_target(budget=5)
    log = simulate_drain(DrainStateMachine([cancelled, killed, leftover]), {cancelled: 3})
    assert (
        get_action_times(log, DrainAction.CANCEL, cancelled),
        get_action_times(log, DrainAction.KILL, killed),
        get_action_times(log, DrainAction.ABANDON, leftover),
    ) == ([1], [2], [5])
    assert get_action_times(log, DrainAction.REQUEST_STACK, killed) == [1, pytest.approx(1.95)]
    assert get_action_times(log, DrainAction.FINISH) == [5]


def test_a_drain_with_no_budget_waits_and_logs_periodically():
    machine = DrainStateMachine([make_target()])
    assert get_action_times(simulate_drain(machine, {}, max_time=10), DrainAction.LOG_PENDING) == [1, 4, 7, 10]
    assert not machine.is_finished


def test_a_target_that_survives_a_kill_becomes_a_leftover():
    stuck = make_target(budget=1, kill=True)
    machine = DrainStateMachine([stuck])
    machine.advance_to(0)
    assert (DrainAction.KILL, stuck) in machine.advance_to(1)
    assert not machine.is_finished
    assert (DrainAction.ABANDON, stuck) in machine.advance_to(3)
    assert machine.is_finished


def test_a_later_caller_can_only_shorten_the_budgets():
    first, second = make_target(), make_target(StopPhase.SERVICES, budget=100)
    machine = DrainStateMachine([first, second])
    machine.advance_to(0)
    machine.tighten_budget(2, now=50)
    machine.tighten_budget(9, now=50)
    machine.advance_to(52)
    assert (first.has_overrun, second.deadline) == (True, 54)


def test_phases_with_no_budget_share_the_grace_period_and_inherit_unused_time():
    stream, operation, module = (
        make_target(),
        make_target(StopPhase.OPERATIONS),
        make_target(StopPhase.SERVICES, budget=10),
    )
    simulate_drain(DrainStateMachine([stream, operation, module], grace_deadline=30), {stream: 4})
    assert (stream.deadline, operation.deadline, module.deadline) == (10, 20, 30)


durations = st.integers(0, 20).map(float)
target_descriptions = st.tuples(
    st.sampled_from(StopPhase), st.none() | durations, st.none() | durations, st.booleans(), st.none() | durations
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(target_descriptions, max_size=8), st.none() | durations)
def test_every_drain_follows_its_policies(descriptions, max_budget):
    exit_delays = {
        make_target(phase, cancel_after=cancel_after, budget=budget, kill=kill and budget is not None): exit_delay
        for phase, cancel_after, budget, kill, exit_delay in descriptions
    }
    machine = DrainStateMachine(exit_delays, max_budget)
    log = simulate_drain(machine, exit_delays, max_time=200)

    def get_budget(target):
        return min((value for value in (target.policy.budget, max_budget) if value is not None), default=None)

    assert machine.is_finished == all(
        exit_delays[target] is not None or get_budget(target) is not None for target in exit_delays
    )
    if not machine.is_finished:
        return
    phase_start = 0
    for phase in StopPhase:
        target_durations = [0]
        for target in (target for target in exit_delays if target.phase is phase):
            assert get_action_times(log, DrainAction.DRAIN, target) == [phase_start]
            duration = min(value for value in (exit_delays[target], get_budget(target)) if value is not None)
            has_overrun = duration != exit_delays[target]
            if exit_delays[target] != get_budget(target):
                assert get_action_times(log, DrainAction.OVERRUN, target) == [phase_start + duration] * has_overrun
                assert get_action_times(log, DrainAction.KILL, target) == [phase_start + duration] * (
                    has_overrun and target.policy.kill
                )
            cancel_after, cancel_times = target.policy.cancel_after, get_action_times(log, DrainAction.CANCEL, target)
            if cancel_after is None or cancel_after > duration:
                assert cancel_times == []
            elif cancel_after < duration:
                assert cancel_times == [phase_start + cancel_after]
            else:  # The cancellation is due at the same time as the exit or the overrun, and either may come first.
                assert cancel_times in ([], [phase_start + cancel_after])
            assert target.policy.kill or not get_action_times(log, DrainAction.KILL, target)
            target_durations.append(duration)
        phase_start += max(target_durations)
    assert log[-1] == (phase_start, DrainAction.FINISH, None)
