"""Which uncaught exceptions are retried, and how they reach the log and `sys.excepthook`."""

import pytest


def test_deterministic_errors_are_not_retried(harness):
    harness.write_app("""
    def declare_task(name, body):
        app.task(name=name, retries=2)(lambda run: (write_marker(name), body(run))[1])

    def raise_group(run):
        try:
            run.checkpoint({1})
        except ValueError as error:
            raise ExceptionGroup("tasks", [error]) from None

    declare_task("result", lambda run: object())
    declare_task("last_commit", lambda run: run.send("nobody", 1))
    declare_task("state", lambda run: run.checkpoint(float("nan")))
    declare_task("misuse", lambda run: run.end_turn(1))
    declare_task("group", raise_group)
    declare_task("retryable", lambda run: int("x"))
    """)
    expected_attempt_counts = {"result": 1, "last_commit": 1, "state": 1, "misuse": 1, "group": 1, "retryable": 2}
    harness.start_pool()
    for name in expected_attempt_counts:
        harness.client.submit(name, id=f"{name}-run")
    for name in expected_attempt_counts:
        harness.wait_for_status(f"{name}-run", "failed")
    assert {name: len(harness.read_marker(name)) for name in expected_attempt_counts} == expected_attempt_counts


def test_sentry_receives_uncaught_exceptions_but_not_drains(harness):
    harness.write_app("""
    import sentry_sdk

    class MarkerTransport(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                write_marker("events", event["exception"]["values"][-1]["type"])

    sentry_sdk.init("http://key@127.0.0.1:1/1", transport=MarkerTransport, auto_enabling_integrations=False)

    @app.stream(retries=1)
    def blocking(run):
        raise KeyError("missing")

    @app.stream(retries=1)
    async def awaiting(run):
        1 / 0

    @app.stream
    def drains(run):
        write_marker("started")
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started")
    harness.wait_for_marker("events", 2)
    assert pool.terminate_and_wait() == 0
    assert sorted(harness.read_marker("events")) == ["KeyError", "ZeroDivisionError"]
    assert pool.log.count("Traceback") == 2


@pytest.mark.parametrize(
    "hook_source", ["", "sys.excepthook = lambda *_: 1 / 0", "sys.excepthook = lambda *_: os._exit(0)"]
)
def test_traceback_is_logged_once_with_any_excepthook(harness, hook_source):
    harness.write_app(f"""
    {hook_source}

    @app.stream(retries=1)
    def agent(run):
        raise KeyError("missing")
    """)
    pool = harness.launch_pool("--until-done")
    assert pool.wait_for_exit() == 1
    assert pool.log.count("Traceback") == 1
    assert harness.get_run_status("agent")["reason"] == "KeyError: 'missing'"
