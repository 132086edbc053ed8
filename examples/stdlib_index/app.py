"""Index the classes and functions of the standard library, in four streams."""

import ast
import sys
import sysconfig
from pathlib import Path

from pool import App, Run

SHARDS = 4
STDLIB = Path(sysconfig.get_path("stdlib"))
SKIPPED = {"idlelib", "lib2to3", "test", "tests"}
DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)

app = App()


def list_source_files() -> list[Path]:
    """Return the files sorted, so that an index into the list means the same after a restart."""
    files = []
    for name in sys.stdlib_module_names:
        files += [*STDLIB.glob(f"{name}.py"), *(STDLIB / name).rglob("*.py")]
    return sorted(path for path in files if SKIPPED.isdisjoint(path.relative_to(STDLIB).parts))


@app.stream(replicas=SHARDS, budget=10)
def indexer(run: Run) -> None:
    files = list_source_files()[run.replica :: SHARDS]
    file_count = run.state or 0
    for path in files[file_count:]:
        tree = ast.parse(path.read_bytes())
        names = [node.name for node in tree.body if isinstance(node, DEFINITIONS)]
        run.append({"file": str(path.relative_to(STDLIB)), "defines": names})
        file_count += 1
        run.checkpoint(file_count)  # commits the entry and the count together; a drain ends the stream here
