"""A cancellation ends the process even if a node never releases the main thread."""


def test_cancellation_ends_a_node_in_a_c_call_or_in_a_retry_loop(harness):
    harness.write_app("""
        import atexit, sqlite3

        def run_query(state):
            if not has_marker("blocked.released"):
                atexit.register(write_marker, "exit-handler")
                query = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c"
                connection = sqlite3.connect(":memory:")
                write_marker("blocked")
                connection.execute(query)
            return {"log": ["complete"]}

        def retry_forever(state):
            atexit.register(write_marker, "exit-handler")
            while True:
                try:
                    block_until_released("blocked")
                    return {"log": ["complete"]}
                except BaseException:
                    continue

        for node in (run_query, retry_forever):
            app.graph(node.__name__, make_chain("first", ("node", node)), cancel_after=0)
    """)
    pool = harness.start_pool()
    run_names = [harness.client.submit(task) for task in ("run_query", "retry_forever")]
    harness.wait_for_marker("blocked", len(run_names))
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {f"stream:{name}": "cancelled" for name in run_names}
    assert len(harness.read_marker("exit-handler")) == len(run_names)
    harness.release_marker("blocked")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    for name in run_names:
        assert harness.client.result(name) == {"log": ["first", "complete"]}
        assert harness.read_marker(f"work.{name}") == ["first"]
