"""Sync nodes run on the threads that `invoke` would use, and a cancellation still ends them."""


def test_a_single_node_runs_on_the_main_thread_as_under_invoke(harness):
    harness.write_app("""
        import sqlite3
        connection = sqlite3.connect("tools.db")

        def use_main_thread(state):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            return {"log": [connection.execute("SELECT 1").fetchone()[0]]}

        def report_thread(state):
            return {"log": [threading.current_thread() is threading.main_thread()]}

        inner = make_chain(("in", use_main_thread)).compile()
        builder = make_chain(("single", use_main_thread), ("inner", inner), ("left", report_thread))
        builder.add_node("right", report_thread)
        builder.add_conditional_edges("inner", lambda s: use_main_thread(s) and "right")
        assert builder.compile().invoke({"log": []}) == {"log": [1, 1, 1, False, False]}
        app.graph("g", builder)
    """)
    harness.start_pool()
    assert harness.client.call("g") == {"log": [1, 1, 1, False, False]}


def test_cancellation_ends_a_blocked_main_thread_node_and_the_node_reruns(harness):
    harness.write_app("""
        from concurrent.futures import ThreadPoolExecutor

        def block_node(state):
            block_until_released("blocked")
            return {"log": ["complete"]}

        def clean_up(state):
            try:
                return block_node(state)
            finally:
                write_marker("cleaned")

        def use_executor(state):
            with ThreadPoolExecutor() as executor:
                return executor.submit(block_node, state).result()

        def return_early(state):
            try:
                return block_node(state)
            except BaseException:
                return {"log": ["partial"]}

        def retry_once(state):
            try:
                return block_node(state)
            except BaseException:
                wait_for_marker("blocked.released")

        builder = make_chain(("left", block_node)).add_node("right", lambda state: {})
        parallel = builder.add_edge(START, "right").compile()
        nodes = dict(clean_up=clean_up, executor=use_executor, early=return_early, retry=retry_once, subgraph=parallel)
        for name, node in nodes.items():
            app.graph(name, make_chain(("node", node)), cancel_after=0)
    """)
    pool = harness.start_pool()
    run_names = [harness.client.submit(name) for name in ("clean_up", "executor", "early", "retry", "subgraph")]
    harness.wait_for_marker("blocked", len(run_names))
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {f"stream:{name}": "cancelled" for name in run_names}
    assert len(harness.read_marker("cleaned")) == 1
    harness.release_marker("blocked")
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert [harness.client.result(name) for name in run_names] == [{"log": ["complete"]}] * len(run_names)
