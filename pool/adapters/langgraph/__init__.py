"""Runs LangGraph graphs as tasks. Nothing else in drainpool imports LangGraph.

Start with `runner`, which is what a child calls, and `invocation`, which starts or resumes one run.
"""

from importlib.util import find_spec

from pool.errors import UsageError

if find_spec("langgraph") is None:
    raise UsageError("graphs need LangGraph, which is not installed; install drainpool's langgraph extra")

from pool.adapters.langgraph.runner import make_graph_runner

__all__ = ["make_graph_runner"]
