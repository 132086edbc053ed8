"""Fixtures for injecting operating system faults."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shim_env(tmp_path_factory):
    """The environment variables that preload shim.c."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("shim.c"), "-ldl"], check=True)
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="session")
def require_mount_namespaces():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "mount", "setpriv"))):
        pytest.skip("needs root, and util-linux and mount")
    if subprocess.run(["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
