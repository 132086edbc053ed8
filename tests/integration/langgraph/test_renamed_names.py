"""Renames that a checkpoint's channels do not show: in a `Send`, in a queued input, and of a `@task`."""

APP = """
    from langgraph.func import entrypoint, task
    from langgraph.types import Send

    KEY, TASK_NAME = {key!r}, {task_name!r}
    Payment = TypedDict("Payment", {{KEY: int, "paid": int}})

    def pay(state):
        interrupt("approve?")
        return {{"paid": state.get(KEY, 0)}}

    builder = StateGraph(TypedDict("State", {{"paid": int}})).add_node(pay, input_schema=Payment)
    app.graph("send", builder.add_conditional_edges(START, lambda state: [Send("pay", {{KEY: 500, "extra": 1}})]))
    copy_builder = StateGraph(Payment).add_node("copy", lambda state: {{"paid": state.get(KEY, 0)}})
    copy_builder.add_edge(START, "copy")
    app.graph("input", lambda: copy_builder)

    @task(name=TASK_NAME)
    def charge():
        write_marker("charged")

    @entrypoint()
    def run_workflow(input):
        charge().result()
        return {{"paid": interrupt("amount?")}}

    app.graph("workflow", run_workflow)
"""
CAUSES = {
    "send-run": "state key 'amount' holds a value in a Send to 'pay' and no longer exists",
    "input-run": "input key 'amount' does not exist; the graph takes refund, paid",
    "workflow-run": "finished task 'charge' no longer exists",
}


def test_a_renamed_payload_key_input_key_or_task_pauses_the_run_until_a_rollback(harness):
    harness.write_app(APP.format(key="amount", task_name="charge"))
    for task in ("send", "workflow"):
        harness.client.submit(task, {}, id=f"{task}-run")
    harness.launch_pool("--until-done").wait_for_exit()
    for task in ("send", "workflow"):
        harness.client.resume(f"{task}-run", 500)
    harness.client.submit("input", {"amount": 500}, id="input-run")

    harness.write_app(APP.format(key="refund", task_name="bill"))
    assert {
        run["name"]: run["reason"] for run in harness.run_cli_json("check", "app.py", "--runs", code=1)["runs"]
    } == CAUSES
    harness.launch_pool("--until-done").wait_for_exit()
    for name, cause in CAUSES.items():
        assert harness.wait_for_status(name, "paused", "done")["reason"] == f"incompatible: {cause}"

    harness.write_app(APP.format(key="amount", task_name="charge"))
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert [harness.client.result(name)["paid"] for name in CAUSES] == [500] * len(CAUSES)
    assert len(harness.read_marker("charged")) == 1
