"""A function whose signature does not accept drainpool's arguments is rejected at declaration."""

import functools

import pytest

from pool import App, AsyncRun, Run, UsageError


def take_nothing(): ...
def take_input(run, query): ...
def take_keyword(run, *, query): ...
async def take_sync_run(run: Run): ...
async def take_quoted_sync_run(run: "Run"): ...
def take_async_run(run: AsyncRun): ...


@pytest.mark.parametrize("kind", ["stream", "task", "maintenance", "operation"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (take_nothing, r"is called with \(run\), but takes \(\)"),
        (take_input, "query"),
        (take_keyword, "query"),
        (take_sync_run, "annotate it as AsyncRun and await"),
        (take_quoted_sync_run, "annotate it as AsyncRun and await"),
        (take_async_run, "annotate it as Run"),
    ],
)
def test_incompatible_function_signature_is_rejected(kind, function, message):
    app = App()
    with pytest.raises(UsageError, match=message):
        getattr(app, kind)(function)
    assert not app.declarations


@pytest.mark.parametrize(
    ("name", "method"),
    [("__init__", lambda self, size: None), ("start", lambda self: None), ("on_event", lambda self, event: None)],
)
def test_incompatible_module_hook_signature_is_rejected(name, method):
    with pytest.raises(UsageError, match="of module 'Audit' is called with"):
        App().module(type("Audit", (), {name: method}))


@pytest.mark.parametrize("hook", [take_input, take_sync_run, "text"])
def test_incompatible_child_start_hook_is_rejected(hook):
    with pytest.raises(UsageError, match="on_child_start"):
        App().on_child_start(hook)


def test_any_callable_that_accepts_the_arguments_is_declared():
    app = App()

    @app.task(name="decorated")
    @functools.wraps(take_input)
    def supply_query(run):
        return take_input(run, "query")

    @app.module
    class Audit:
        @staticmethod
        def start(run: Run): ...
        @classmethod
        def stop(cls, run): ...
        async def on_event(self, run: AsyncRun, event): ...

    app.task(functools.partial(take_input, query="query"), name="partial")
    app.task(lambda run, limit=1: None, name="default")
    assert list(app.declarations) == ["decorated", "Audit", "partial", "default"]
