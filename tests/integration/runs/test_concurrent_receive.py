"""`receive()` while the same run has another blocking request pending."""

from tests.support.polling import wait_until


def test_module_gets_events_while_its_thread_receives_messages(harness):
    harness.write_app("""
    @app.module(name="audit")
    class Audit:
        def start(self, run):
            threading.Thread(target=self.receive_messages, args=[run], daemon=True).start()

        def receive_messages(self, run):
            while True:
                write_marker("messages", *run.receive())
                run.end_turn(None)

        def on_event(self, run, event):
            if event.source == "run":
                write_marker("events", event.entry)

    @app.task
    def job(run):
        run.append(run.input)
    """)
    harness.start_pool()
    for count in (1, 2, 3):
        harness.client.submit("job", count)
        harness.wait_for_marker("events", count)
        harness.client.send("audit", count)
        harness.wait_for_marker("messages", count)
    assert harness.read_marker("events") == harness.read_marker("messages") == ["1", "2", "3"]


def test_second_concurrent_receive_is_rejected_and_the_first_gets_the_message(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        def record_receive_outcome():
            try:
                write_marker("outcomes", run.receive())
            except ValueError as error:
                write_marker("outcomes", error)

        thread = threading.Thread(target=record_receive_outcome)
        thread.start()
        record_receive_outcome()
        thread.join()
    """)
    harness.start_pool()
    assert "already waiting in receive()" in harness.wait_for_marker("outcomes")[0]
    harness.client.send("agent", "hello")
    harness.wait_for_status("agent", "done")
    assert harness.read_marker("outcomes")[1:] == ["['hello']"]


def test_receive_may_directly_follow_a_cancelled_one(harness):
    harness.write_app("""
    @app.stream(retries=1)
    async def agent(run):
        task = asyncio.create_task(run.receive())
        await asyncio.sleep(0)
        task.cancel()
        write_marker("cancelled")
        return await run.receive()
    """)
    harness.start_pool()
    wait_until(lambda: harness.read_marker("cancelled"))
    harness.client.send("agent", "hello")
    assert harness.client.result("agent", wait=True) == ["hello"]
