"""The structure of the source: imports go one way, SQL stays in the store, and kinds are compared in one module."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

from pool.core.roles import Kind

ROOT = Path(__file__).parents[2]
LAYERS = [
    "ipc",
    "pool.errors",
    "pool.core",
    "pool.process",
    "pool.config",
    "pool.app",
    "pool.store",
    "pool.child",
    "pool.adapters",
    "pool.graph",
    "pool.parent",
    "pool.client",
    "pool.integrations",
    "pool.serve",
    "pool.cli",
]
# The public names and the entry point import from every layer, and `App.graph` imports its adapter on demand.
ENTRY_MODULES = {"pool", "pool.__main__"}
ON_DEMAND_IMPORTS = {("pool.app", "pool.adapters.langgraph")}
SYNTAX_TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for package in ("ipc", "pool")
    for path in (ROOT / package).rglob("*.py")
}


def get_layer_index(module):
    (index,) = (index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))
    return index


def list_imports(module):
    """Yield the modules that `module` imports, also inside functions and under `TYPE_CHECKING`."""
    for node in ast.walk(SYNTAX_TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import, which this test would miss"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in SYNTAX_TREES else node.module


IMPORT_EDGES = {
    (module, imported)
    for module in SYNTAX_TREES.keys() - ENTRY_MODULES
    for imported in list_imports(module)
    if imported in SYNTAX_TREES
}


def test_no_module_imports_from_a_higher_layer():
    upward_imports = {edge for edge in IMPORT_EDGES if get_layer_index(edge[1]) > get_layer_index(edge[0])}
    assert upward_imports == ON_DEMAND_IMPORTS


def test_there_is_no_import_cycle():
    sorter = graphlib.TopologicalSorter()
    for module, imported in IMPORT_EDGES - ON_DEMAND_IMPORTS:
        sorter.add(module, imported)
    assert "pool.parent.supervisor" in list(sorter.static_order())  # A cycle raises `CycleError`, which names it.


@pytest.mark.parametrize(
    "module",
    ["pool.parent.drain.state_machine", "pool.parent.drain.budgets", "pool.parent.state", "pool.core.transitions"],
)
def test_the_state_machines_cannot_do_io_or_read_a_clock(module):
    pure_packages = {"collections", "dataclasses", "enum", "heapq", "itertools", "typing", "pool"}
    assert {name.partition(".")[0] for name in list_imports(module)} <= pure_packages


def test_only_the_store_has_sql():
    sql_pattern = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|ORDER BY)\b")
    packages_with_sql = {
        ".".join(module.split(".")[:2])
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and sql_pattern.search(node.value)
    }
    assert packages_with_sql == {"pool.store"}


def test_no_module_compares_a_kind_with_a_particular_one():
    kind_pattern = re.compile(rf"\bKind\.[A-Z]|'({'|'.join(Kind)})'")
    comparisons = [
        f"{module}: {source}"
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and "kind" in (source := ast.unparse(node)) and kind_pattern.search(source)
    ]
    assert comparisons == []
