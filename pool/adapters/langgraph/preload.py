"""Prepares LangGraph once in the fork server, so that no child repeats the work."""

from collections.abc import Generator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

_LAZY_MODULES = (
    "langchain_core.messages.block_translators.langchain_v0",
    "langchain_core.tracers.context",
    "langchain_core.tracers.run_collector",
    "langchain_core.tracers.stdout",
)


class _CompletedFuture:
    """A finished future, for `result()` and for `await`."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


@cache
def preload_langgraph() -> None:
    """Import the modules that LangGraph imports lazily, and patch its loop for subgraphs without a checkpointer."""
    for module in _LAZY_MODULES:
        with suppress(ImportError):  # If another version lacks the module, children are only slower.
            import_module(module)
    # With durability="sync" a loop waits for its last save, and a `checkpointer=False` subgraph has never made one.
    # Subgraphs inherit the mode, so the public API offers no workaround.
    with suppress(ImportError, AttributeError):
        loop_class = import_module("langgraph.pregel._loop").PregelLoop
        if not hasattr(loop_class, "_put_checkpoint_fut"):
            loop_class._put_checkpoint_fut = _CompletedFuture()
