"""Harnesses whose apps have the common LangGraph imports."""

import shutil
import textwrap
from pathlib import Path

import pytest

GRAPH_IMPORTS = """\
import operator
from typing import Annotated, TypedDict
from langgraph.errors import GraphDrained
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt
from graphs import LogState, make_chain, make_log_node, record_work
import graphs, crash_injection
"""


@pytest.fixture
def harness(harness):
    return add_graph_imports(harness)


@pytest.fixture(params=["sqlite", "postgres"])
def any_harness(request):
    """A harness on each kind of store."""
    if request.param == "sqlite":
        return request.getfixturevalue("harness")
    return add_graph_imports(request.getfixturevalue("postgres_harness"))


def add_graph_imports(harness):
    """Copy the helper modules to the directory of `harness`, and prepend `GRAPH_IMPORTS` to each app that it writes."""
    for name in ("graphs.py", "crash_injection.py", "versions.py"):
        shutil.copy(Path(__file__).with_name(name), harness.directory)
    write_app = harness.write_app
    harness.write_app = lambda source: write_app(GRAPH_IMPORTS + textwrap.dedent(source))
    return harness
