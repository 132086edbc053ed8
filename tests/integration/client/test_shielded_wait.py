"""A wait for a result inside `run.shield()`: it outlasts a drain only while the awaited run can still finish."""

import pytest

APP = """
from pool import AsyncClient, Client

@app.task
def draining_charge(run):
    write_marker("started")
    run.sleep(600)

@app.task
def slow_charge(run):
    block_until_released("charge")
    write_marker("charged")
    return 42

@app.task
def purchase(run):
    with run.shield():
        return Client().submit(run.input, wait=True)

@app.task
def call_purchase(run):
    with run.shield():
        return Client().call(run.input)

@app.task
async def async_purchase(run):
    async with run.shield():
        return await AsyncClient().submit(run.input, wait=True)

@app.task
def result_purchase(run):
    with run.shield():
        write_marker("waiting")
        return Client().result(run.input, wait=True)
"""


@pytest.mark.parametrize("task", ["purchase", "call_purchase", "async_purchase"])
def test_a_shielded_wait_returns_the_result_of_a_run_that_finishes_during_the_stop(any_harness, task):
    any_harness.write_app(APP)
    pool = any_harness.start_pool()
    any_harness.client.submit(task, "slow_charge", id="job")
    any_harness.wait_for_marker("charge")
    pool.terminate()
    pool.wait_for_log("SIGTERM")
    any_harness.release_marker("charge")
    assert pool.wait_for_exit() == 0
    assert (any_harness.client.result("job"), len(any_harness.read_marker("charged"))) == (42, 1)


@pytest.mark.parametrize("task", ["purchase", "call_purchase"])
def test_a_shielded_wait_ends_when_the_awaited_run_drains(any_harness, task):
    any_harness.write_app(APP)
    pool = any_harness.start_pool()
    any_harness.client.submit(task, "draining_charge", id="job")
    any_harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert any_harness.get_run_status("job")["status"] == "drained"


@pytest.mark.parametrize("awaited_name", ["queued", "job"])
def test_a_shielded_wait_for_a_queued_run_or_for_itself_does_not_delay_the_stop(any_harness, awaited_name):
    any_harness.write_app(APP)
    any_harness.client.submit("result_purchase", awaited_name, id="job", key="k")
    any_harness.client.submit("slow_charge", id="queued", key="k")  # the shared key keeps it queued behind `job`
    pool = any_harness.start_pool()
    any_harness.wait_for_marker("waiting")
    assert pool.terminate_and_wait() == 0
    assert [any_harness.get_run_status(name)["status"] for name in ("job", "queued")] == ["drained", "queued"]
