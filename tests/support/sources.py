"""The product's source files and their imports."""

import ast

from tests.support.paths import REPOSITORY_ROOT

SOURCE_PATHS = sorted(
    str(path.relative_to(REPOSITORY_ROOT))
    for name in ("ipc", "pool")
    for path in (REPOSITORY_ROOT / name).rglob("*.py")
)


def list_imports(source):
    for node in ast.walk(ast.parse((REPOSITORY_ROOT / source).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would hide from this test"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
