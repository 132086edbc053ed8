"""A private mount namespace, so that a test's mounts are invisible to the rest of the machine."""

import subprocess
import sys
from pathlib import Path

from tests.support.paths import REPOSITORY_ROOT


class MountNamespace:
    def __init__(self, harness):
        namespace_process = harness.start_process(["unshare", "--mount", "sh", "-c", "echo entered; exec sleep 1000"])
        namespace_process.wait_for_log("entered")
        self._harness = harness
        self._root = Path(f"/proc/{namespace_process.pid}/root")
        self._nsenter_argv = ["nsenter", f"--mount=/proc/{namespace_process.pid}/ns/mnt"]

    def get_external_path(self, path):
        """Return a path through which this process reaches the namespace's `path`."""
        return self._root / Path(path).relative_to("/")

    def mount(self, *arguments):
        subprocess.run([*self._nsenter_argv, "mount", *arguments], check=True)

    def start_process(self, *argv, user=None):
        setpriv_argv = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"] if user else []
        return self._harness.start_process(
            [*self._nsenter_argv, "env", "-C", self._harness.directory, *setpriv_argv, *argv]
        )

    def make_paths_accessible(self):
        """Make Python, the repository and the harness readable by any user, by mounting over private ancestors."""
        required_paths = {
            Path(path).resolve() for path in (sys.base_prefix, sys.prefix, REPOSITORY_ROOT, self._harness.directory)
        }
        overmounted_paths = set()
        for path in sorted(required_paths):
            if private_ancestors := [ancestor for ancestor in path.parents if not ancestor.stat().st_mode & 1]:
                if private_ancestors[-1] not in overmounted_paths:
                    overmounted_paths.add(private_ancestors[-1])
                    self.mount("--bind", private_ancestors[-1], "/mnt")
                    self.mount("--make-private", "/mnt")
                    self.mount("-t", "tmpfs", "-o", "mode=755", "none", private_ancestors[-1])
                self.mount("--bind", "-o", "X-mount.mkdir", Path("/mnt", path.relative_to(private_ancestors[-1])), path)
