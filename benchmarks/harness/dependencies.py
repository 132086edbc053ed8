"""The path, version and install command of each external program."""

import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
PM2_DIRECTORY = Path(__file__).parents[1] / "node_modules" / "pm2"

PYTHON_PACKAGES = {"supervisord": "supervisor"} | {
    name: name
    for name in (
        "drainpool",
        "circus",
        "pebble",
        "multiprocess",
        "langgraph",
        "langgraph-checkpoint-sqlite",
        "langgraph-checkpoint-postgres",
    )
}
INSTALL_COMMANDS = dict.fromkeys(PYTHON_PACKAGES, "make .venv/.bench") | {
    "s6-tuned": "sudo apt-get install s6",
    "pm2": "npm install --prefix benchmarks --no-save --ignore-scripts pm2",
    "postgresql": "sudo apt-get install postgresql",
}


def find_postgres_bin() -> Path | None:
    """Return the directory of PostgreSQL's server programs, which Debian keeps off the PATH."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = candidates[-1] if candidates else shutil.which("initdb")
    return Path(initdb).parent if initdb else None


def get_version(name: str) -> str | None:
    """Return the version of the program `name`, or None if it is not installed."""
    if name == "pm2":
        manifest = PM2_DIRECTORY / "package.json"
        return json.loads(manifest.read_text())["version"] if manifest.exists() and shutil.which("node") else None
    if name == "postgresql":
        directory = find_postgres_bin()
        return _capture_stdout(directory / "postgres", "--version").split()[2] if directory else None
    if name == "s6-tuned":  # s6 cannot print its own version
        package_version = shutil.which("dpkg-query") and _capture_stdout("dpkg-query", "-Wf", "${Version}", "s6")
        return shutil.which("s6-svscan") and (package_version or "unknown")
    try:
        return importlib.metadata.version(PYTHON_PACKAGES[name])
    except importlib.metadata.PackageNotFoundError:
        return None


def get_install_hint(*names: str) -> str | None:
    """Return install instructions for those of `names` that are missing, or None if none is."""
    missing_names = [name for name in names if name in INSTALL_COMMANDS and not get_version(name)]
    return "; ".join(f"install it with `{INSTALL_COMMANDS[name]}`" for name in missing_names) or None


def _capture_stdout(*argv: str | Path) -> str:
    return subprocess.run(argv, capture_output=True, text=True).stdout
