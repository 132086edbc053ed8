"""The entry points of a pool: a parent with its integrations, for `drainpool run` and for an embedded `Pool`."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import orjson

from ipc.linux import open_pidfd
from pool.core.protocol import Failure, Reply, encode_message
from pool.core.statuses import PARENT_LOST_REASON
from pool.errors import DrainpoolError
from pool.integrations import attach_integrations
from pool.parent.main import create_supervisor, run_until_exit
from pool.parent.options import PoolOptions
from pool.parent.supervisor import Supervisor
from pool.process.requirements import check_platform


def serve_pool(options: PoolOptions, prepare: Callable[[Supervisor], None], *, is_embedded: bool = False) -> NoReturn:
    """Make this process the parent of a pool with `options`. `prepare` gets the supervisor before it starts."""
    supervisor = create_supervisor(options)
    try:
        prepare(supervisor)
        attach_integrations(supervisor, is_embedded=is_embedded)
        supervisor.loop.call_soon(supervisor.start_pool)
    except DrainpoolError as error:
        supervisor.report_failure(error)
    run_until_exit(supervisor)


def main(pipe_fd: int, host_pid: int) -> NoReturn:
    """Serve the embedded `Pool` of the process `host_pid`, which sends options and awaits the start on `pipe_fd`."""
    with open(pipe_fd, "rb", closefd=False) as file:
        options = PoolOptions(*orjson.loads(file.readline() or os._exit(0)))

    def send_response(response: Reply | Failure) -> None:
        with suppress(OSError), open(pipe_fd, "wb") as file:
            file.write(encode_message(response))

    def attach_host(supervisor: Supervisor) -> None:
        def on_host_exit() -> None:
            supervisor.loop.close_fd(host_pidfd)
            supervisor.stop_pool(PARENT_LOST_REASON)

        supervisor.wait_until_started().add_callbacks(
            lambda _: send_response(Reply(supervisor.host_lock.directory)),
            lambda error: send_response(Failure.from_error(error)),
        )
        check_platform()
        if os.getppid() != host_pid:
            os._exit(0)
        host_pidfd = open_pidfd(host_pid)
        supervisor.loop.watch_fd(host_pidfd, on_host_exit)

    serve_pool(options, attach_host, is_embedded=True)
