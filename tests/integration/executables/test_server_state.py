"""The checkpoints of a server with `pipe = true` persist across a stop, and can be copied and pruned."""

import pytest

from pool import Client

SERVER_SOURCE = """
    import json, os, socket
    from markers import write_marker

    pipe = socket.socket(fileno=int(os.environ["DRAINPOOL_FD"])).makefile("rw")
    start_count = (json.loads(pipe.readline())["state"] or 0) + 1
    print(json.dumps({"type": "checkpoint", "state": start_count, "append": [start_count]}), file=pipe, flush=True)
    pipe.readline()
    write_marker("committed")
    pipe.readline()  # blocks until the drain message
"""


def run_server(harness, start_count, *arguments):
    """Start a pool, wait for the server's commit number `start_count`, and stop it."""
    harness.write_file("server.py", SERVER_SOURCE)
    harness.write_app('app.server("tools", [sys.executable, "server.py"], pipe=True)')
    pool = harness.start_pool(*arguments)
    harness.wait_for_marker("committed", start_count)
    assert pool.terminate_and_wait() == 0


@pytest.mark.parametrize(("harness_fixture", "run_name"), [("harness", "tools"), ("postgres_harness", "tools@alpha")])
def test_server_state_persists_across_a_stop_and_server_history_is_pruned(request, harness_fixture, run_name):
    harness = request.getfixturevalue(harness_fixture)
    for start_count in (1, 2):
        run_server(harness, start_count, "--host", "alpha")
    assert (harness.client.state(run_name), harness.get_history_entries(run_name)) == (2, [1, 2])
    assert harness.client.prune(0) == {"runs": 0, "entries": 2}
    assert (harness.client.state(run_name), harness.get_history_entries(run_name)) == (2, [])


def test_a_copied_server_run_is_assigned_to_the_first_host_that_declares_it(harness, database_url):
    run_server(harness, 1)
    assert harness.run_cli_json("copy", harness.store, database_url)["runs"] == 1
    run_server(harness, 2, "--store", database_url, "--host", "alpha")
    run_server(harness, 3, "--store", database_url, "--host", "beta")
    with Client(database_url) as client:
        states = {child["name"]: client.state(child["name"]) for child in client.status()["children"]}
        assert states == {"tools@alpha": 2, "tools@beta": 1}
        assert [line["entry"] for line in client.history("tools@alpha")] == [1, 2]
