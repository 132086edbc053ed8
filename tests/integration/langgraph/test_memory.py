"""Graph data outside the pool's checkpoints: an `InMemoryStore`, and threads in a custom checkpointer."""


def test_an_in_memory_store_persists_across_runs_and_is_shared_by_graphs_that_use_the_same_object(any_harness):
    harness = any_harness
    harness.write_app("""
        from langgraph.store.memory import InMemoryStore

        def embed_texts(texts):
            for text in texts:
                write_marker("embedded", text)
            return [[1.0, 0.0] if "tea" in text else [0.0, 1.0] for text in texts]

        store = InMemoryStore(index={"dims": 2, "embed": embed_texts, "fields": ["text"]})
        for key in ("kept", "deleted"):
            store.put(("users", "ada"), key, {"text": "seed"}, index=False)

        def write_items(state):
            store.put(("users", "ada"), "drink", {"text": "likes tea"})
            store.put(("users", "ada"), "food", {"text": "likes rice"})
            store.delete(("users", "ada"), "deleted")

        async def search_items(state, runtime):
            keys = sorted(item.key for item in await runtime.store.asearch(("users",)))
            best_matches = await runtime.store.asearch(("users",), query="tea?", limit=1)
            return {"log": [keys, [item.key for item in best_matches]]}

        def get_item(state, runtime):
            item = runtime.store.get(("users", "ada"), "food")
            return {"log": [item and item.value, runtime.store.list_namespaces(max_depth=1) if item else None]}

        for node in (write_items, search_items, get_item):
            app.graph(node.__name__, make_chain(("node", node)).compile(store=store))
        app.graph("other", make_chain(("node", get_item)).compile(store=InMemoryStore()))
    """)
    harness.start_pool()
    harness.client.call("write_items")
    assert harness.client.call("search_items") == {"log": [["drink", "food", "kept"], ["drink"]]}
    assert harness.client.call("get_item") == {"log": [{"text": "likes rice"}, [["users"]]]}
    assert harness.client.call("other") == {"log": [None, None]}
    assert harness.read_marker("embedded") == ["likes tea", "likes rice", "tea?"]


def test_restart_fresh_clears_a_thread_in_a_custom_checkpointer_only_if_the_run_created_it(harness):
    harness.write_app("""
        import sqlite3
        from langgraph.checkpoint.sqlite import SqliteSaver

        def make_graph():
            connection = sqlite3.connect("custom.db", check_same_thread=False)
            return make_chain("a").compile(checkpointer=SqliteSaver(connection))
        app.graph("g", make_graph)
    """)
    harness.start_pool()
    harness.client.call("g", {"log": ["earlier"]}, key="shared")
    for name, expected in (("own", ["in", "a"]), ("shared", ["earlier", "a", "in", "a", "in", "a"])):
        harness.client.submit("g", {"log": ["in"]}, id=name, wait=True)
        harness.client.restart(name, fresh=True)
        assert harness.client.result(name, wait=True) == {"log": expected}
