"""The adapter's dependencies on LangGraph's packages and private types."""

import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from pool import RunFailed
from tests.integration.langgraph import graphs
from tests.support.paths import REPOSITORY_ROOT
from tests.support.sources import SOURCE_PATHS, list_imports


def test_each_imported_package_is_declared_with_bounds_that_include_the_tested_version():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["optional-dependencies"]["langgraph"]
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, requirements)}
    imported_names = {
        name for source in SOURCE_PATHS for name in list_imports(source) if name.startswith(("lang", "pydantic"))
    }
    assert imported_names
    for name in imported_names:
        assert not any(part.startswith("_") for part in name.split(".")), f"{name} is private"
        is_checkpoint = name.startswith(("langgraph.checkpoint.", "langgraph.store."))
        package = "langgraph-checkpoint" if is_checkpoint else name.partition(".")[0].replace("_", "-")
        assert {specifier.operator for specifier in specifiers[package]} == {">=", "<"}
        assert version(package) in specifiers[package]


def test_renamed_transcript_types_break_only_graphs_with_a_transcript(harness):
    harness.write_app("""
        import langgraph.checkpoint.memory  # imported first: it uses the names that are deleted below
        from langgraph.checkpoint.serde import types
        del types._Transcript, types._TranscriptEntry, types._TranscriptRef, types._TranscriptWrite
        app.graph("plain", make_chain("a"))
        app.graph("transcript", graphs.make_delta_graph())
    """)
    harness.start_pool()
    assert harness.client.call("plain") == {"log": ["a"]}
    with pytest.raises(RunFailed, match="cannot store a TranscriptChannel"):
        harness.client.call("transcript", graphs.CASES["deltas"][1])
