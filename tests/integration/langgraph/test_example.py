"""The example app in `examples/langgraph_agent`."""

from tests.support.paths import REPOSITORY_ROOT

EXAMPLE_APP_PATH = str(REPOSITORY_ROOT / "examples/langgraph_agent/app.py")


def test_the_agent_waits_for_approval_across_a_stop(harness):
    pool = harness.start_pool(target=EXAMPLE_APP_PATH)
    harness.run_cli("submit", "support", '{"messages": "Refund order 1017"}', "--id", "refund", "--key", "ada")
    assert harness.wait_for_status("refund", "interrupted")["question"]["action_requests"][0]["name"] == "refund"
    assert pool.terminate_and_wait() == 0
    harness.run_cli("resume", "refund", '{"decisions": [{"type": "approve"}]}')
    assert harness.launch_pool("--until-done", target=EXAMPLE_APP_PATH).wait_for_exit() == 0
    assert "Refunded order 1017" in harness.run_cli_json("result", "refund")["messages"][-1]["content"]
