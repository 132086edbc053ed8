"""`check --runs`: starts the process that checks stored runs against an app, and formats its result."""

import os
import tempfile
from typing import Any

import orjson

from ipc.event_loop import EventLoop
from pool.child.check import CHECK_TIMEOUT, CheckRequest
from pool.core.protocol import Failure
from pool.errors import AppError
from pool.parent.children.fork_servers import AppVersion
from pool.process.reaper import ProcessReaper
from pool.process.spawn import build_python_command, spawn_process
from pool.process.tags import compute_tag
from pool.process.tree import ProcessTree
from pool.store.address import StoreAddress


def find_incompatible_runs(version: AppVersion, store: StoreAddress) -> list[dict[str, Any]]:
    """Return the `name`, `task`, `status` and `reason` of each run in `store` that `version` cannot resume."""
    load_request = version.fork_server.source.load
    kinds: dict[str, str] = {name: spec.kind for name, spec in version.manifest.specs.items()}
    request = CheckRequest(load_request.app, load_request.directory, store.dsn, kinds, compute_tag(os.urandom(8)))
    # The request goes in a file, not on the command line, because `store.dsn` may contain a password.
    with tempfile.TemporaryFile(buffering=0) as exchange_file:
        exchange_file.write(orjson.dumps(list(request)))
        exchange_file.seek(0)
        exit_description = _run_checker(exchange_file.fileno(), request.tag)
        exchange_file.seek(0)
        output = exchange_file.read()
    if not (output.startswith(b"{") and output.endswith(b"}")):
        raise AppError(
            f"the process that checks stored runs ended by {exit_description}: the app's code crashed it, "
            f"or took over {CHECK_TIMEOUT}s for one run. Its output is above; the store is unchanged"
        )
    reply = orjson.loads(output)
    if "failure" in reply:
        raise Failure(*reply["failure"]).to_exception()
    runs: list[dict[str, Any]] = reply["runs"]
    return runs


def format_runs(runs: list[dict[str, Any]]) -> str:
    """Format the result of `find_incompatible_runs`, one line for each of `runs`."""
    if not runs:
        return "every stored run can be resumed"
    lines = (f"  {run['name']} ({run['task']}, {run['status']}): {run['reason']}" for run in runs)
    return "\n".join([f"stored runs that cannot be resumed: {len(runs)}", *lines])


def _run_checker(exchange_fd: int, tag: int) -> str:
    """Run the checker on `exchange_fd`, wait until it and its descendants have exited, and describe its exit."""
    loop = EventLoop()
    exit_descriptions: list[str] = []

    def kill_descendants() -> bool:
        exit_descriptions.append(process_tree.describe_exit())
        process_tree.kill_all()
        return True

    def stop_loop() -> None:
        loop.is_running = False

    process_tree = ProcessTree(ProcessReaper(loop), tag, kill_descendants, stop_loop)
    liveness_read_fd, liveness_write_fd = os.pipe()  # End of file tells the checker that this process has died.
    fds = [exchange_fd, liveness_read_fd]
    try:
        process_tree.set_leader(spawn_process(build_python_command("pool.child.check", *fds), fds))
        try:
            loop.run_until_stopped()
        except (KeyboardInterrupt, SystemExit):
            process_tree.kill_all()
            loop.run_until_stopped()
            raise
    finally:
        os.close(liveness_read_fd)
        os.close(liveness_write_fd)
    return exit_descriptions[0]
