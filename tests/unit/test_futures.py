"""Futures, tasks and coalesced requests, with no event loop."""

from unittest.mock import Mock

import pytest

from ipc.futures import Condition, Future, Task
from pool.parent.coalesced_request import CoalescedRequest


def test_a_result_and_an_error_reach_separate_callbacks_and_the_first_stands():
    future, on_result, on_error = Future(), Mock(), Mock()
    future.add_callbacks(on_result, on_error)
    future.set_error(error := ValueError())
    future.set_result(1)
    on_error.assert_called_once_with(error)
    on_result.assert_not_called()


def test_a_task_fails_with_an_expected_error_and_raises_any_other():
    async def await_future(future):
        await future

    task = Task(await_future(Future.from_error(KeyError())), (KeyError,)).start()
    with pytest.raises(KeyError):
        task.get_result()
    with pytest.raises(ValueError):
        Task(await_future(Future.from_error(ValueError())), (KeyError,)).start()


@pytest.mark.parametrize("cancels_itself", [False, True])
def test_a_cancelled_task_runs_its_cleanup_and_never_resumes(cancels_itself):
    future, events = Future(), []

    async def wait_with_cleanup():
        try:
            if cancels_itself:
                task.cancel()
            await future
            events.append("resumed")
        finally:
            events.append("cleaned up")

    task = Task(wait_with_cleanup())
    task.start()
    if not cancels_itself:
        task.cancel()
    future.set_result(None)
    assert (events, task.is_done) == (["cleaned up"], False)


def test_a_condition_completes_only_the_waits_whose_predicates_hold():
    condition, values = Condition(), []
    waits = [condition.wait_until(lambda count=count: len(values) >= count) for count in range(3)]
    values.append(None)
    condition.notify_waiters()
    assert [wait.is_done for wait in waits] == [True, True, False]


def test_requests_during_one_in_flight_are_merged_into_one():
    futures, results = [], []

    def submit_request():
        futures.append(Future())
        return futures[-1]

    request = CoalescedRequest(Mock(call_soon=lambda callback: callback()), submit_request, results.append)
    for _ in range(3):
        request.send_request()
    futures[0].set_result("first")
    futures[1].set_result("second")
    assert (len(futures), results) == (2, ["first", "second"])
