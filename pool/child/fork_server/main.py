"""The fork server: it imports the app once and forks a child for each request.

It reaps a child only at the parent's request: until then the pid cannot be reused and the exit status can be read,
and a stop does not have to wake this process for every exit.
"""

import _socket
import importlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, NoReturn

from ipc.reading import read_single_frame
from pool.app import App
from pool.child import cleanup, warmup
from pool.child.excepthook import install_default_hook
from pool.child.fork_server import app_loader, fork_safety, huge_pages, log_files
from pool.child.fork_server.exit_handlers import ExitHandlerTracker
from pool.child.fork_server.random_generators import GeneratorTracker
from pool.child.fork_server.shared_directories import lock_created_directories
from pool.child.fork_server.snapshot import Snapshot
from pool.child.main import CurrentProcess
from pool.config.signatures import is_async
from pool.core.installation import check_not_upgraded
from pool.core.protocol import Failure, Load, Loaded, decode_message, encode_message
from pool.core.roles import ROLES
from pool.errors import DrainpoolError
from pool.process.constants import OUTPUT_FD, STACK_FD, TERMINAL_SIGNALS
from pool.process.tag_limits import set_tag

_REHEARSAL_COUNT = 16  # The interpreter specializes code only once it has run several times


def main(
    pipe_fd: int,
    request_fd: int,
    output_fd: int,
    liveness_fd: int,
    snapshot_fd: int,
    parent_checksum: str,
    working_directory: str,
) -> NoReturn:
    """Load the app named on `pipe_fd`, and then serve the requests on `request_fd` until it closes.

    After an upgrade on disk an older parent calls this, so keep these parameters: `parent_checksum` then differs, and
    that parent must be able to read the refusal.
    """
    os.setsid()  # Ctrl-C is for the parent; it must not interrupt a step's subprocess
    signal.signal(signal.SIGHUP, lambda *_: None)
    while signal.sigtimedwait(TERMINAL_SIGNALS, 0):
        pass
    signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINAL_SIGNALS)
    message_id, _, body = read_single_frame(pipe_fd) or os._exit(0)
    try:
        check_not_upgraded(parent_checksum)
    except DrainpoolError as error:
        _send_response(pipe_fd, Failure.from_error(error))
        os._exit(0)
    pipe_fd, request_fd, _, liveness_fd, snapshot_fd = _arrange_descriptors(
        (pipe_fd, request_fd, output_fd, liveness_fd, snapshot_fd)
    )
    load: Load = decode_message(message_id, body)
    resource.setrlimit(resource.RLIMIT_NOFILE, (load.open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    set_tag(load.tag)
    _enter_release(working_directory, load.path)
    sys.argv[:] = [load.app or "drainpool"]
    snapshot = Snapshot(snapshot_fd)
    install_default_hook()
    log_files.coordinate_rotation()
    cleanup.prepare_c_stdio()
    exit_handlers = ExitHandlerTracker()

    @cache
    def import_app() -> App:
        if not load.app:
            return App()
        log_file_mode = nullcontext() if load.preload else log_files.append_instead_of_truncating()
        with exit_handlers, lock_created_directories(), log_file_mode:
            app = app_loader.load_app(load.app, load.directory, snapshot)
        cleanup.find_finalizable_classes()
        return app

    @cache
    def start_app() -> App:
        app = import_app()
        for hook in app.child_start_hooks:
            hook()
        return app

    response: Loaded | Failure = Loaded({}, {}, [], has_no_descendants=True)
    if load.preload:
        try:
            response = _preload_app(import_app, exit_handlers)
            snapshot.save(
                (load.app or "").partition(":")[0].partition(".")[0], include_libraries=bool(response.hazards)
            )
        except DrainpoolError as error:
            response = Failure.from_error(error)
    will_fork_app = isinstance(response, Loaded) and not response.hazards
    process = CurrentProcess(start_app, liveness_fd)
    for _ in range(_REHEARSAL_COUNT):
        warmup.rehearse_drain()
    cleanup.prepare_to_fork()
    if will_fork_app:
        huge_pages.use_huge_pages()
    _send_response(pipe_fd, response)
    if isinstance(response, Loaded):  # With hazards no request comes, but the parent may need its ports to stay bound.
        _serve_requests(_socket.socket(fileno=request_fd), process, snapshot)
    cleanup.run_fork_server_cleanup()
    os._exit(0)


def _send_response(pipe_fd: int, response: Loaded | Failure) -> None:
    with suppress(BrokenPipeError), open(pipe_fd, "wb") as file:
        file.write(encode_message(response))


def _enter_release(working_directory: str, host_path: list[str]) -> None:
    """Resolve symbolic links, so that this version's later imports stay in its release when a link changes."""
    relative_entries = {
        os.path.abspath(entry): entry
        for entry in os.environ.get("PYTHONPATH", os.sep).split(os.pathsep)
        if not os.path.isabs(entry)
    }
    with suppress(OSError):  # An installed app needs no access to the directory that the pool was started in.
        os.chdir(working_directory)
        os.environ["PWD"] = working_directory
    # An entry that does not exist may be a key for an editable installation's path hook.
    entries = [relative_entries.get(entry, entry) for entry in sys.path]
    entries = [os.path.realpath(entry) if os.path.exists(entry or os.curdir) else entry for entry in entries]
    host_path = [os.path.realpath(entry) for entry in host_path]
    sys.path[:] = [entry for entry in host_path if entry not in entries] + entries


def _arrange_descriptors(passed_fds: tuple[int, ...]) -> list[int]:
    """Set up the fixed descriptors, and return `passed_fds` renumbered. The third becomes stdout and stderr."""
    import fcntl

    temporary_fds = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, STACK_FD + 1) for fd in passed_fds]
    for fd in passed_fds:
        os.close(fd)
    fds = [os.dup(fd) for fd in temporary_fds]
    null_fd = os.open(os.devnull, os.O_RDWR)
    for source, target in ((null_fd, 0), (fds[2], 1), (fds[2], 2), (null_fd, OUTPUT_FD), (null_fd, STACK_FD)):
        os.dup2(source, target, inheritable=target <= 2)
    for fd in (*temporary_fds, null_fd, fds[2]):
        os.close(fd)
    # The old streams still have the buffering and encoding of the terminal or file that they were opened on.
    sys.stdout, sys.stderr = (
        open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    return fds


def _preload_app(load_app: Callable[[], App], exit_handlers: ExitHandlerTracker) -> Loaded:
    """Call `load_app`, import what its children will need, and describe the app and its fork hazards."""
    internal_fds = app_loader.list_open_fds()
    generators = GeneratorTracker()
    app = load_app()
    generators.reseed_after_forks()
    log_files.prepare_to_fork()
    declarations = app.declarations.values()
    targets = [declaration.target for declaration in declarations]
    targets += [
        method
        for declaration in declarations
        if ROLES[declaration.kind].handles_events
        for method in vars(declaration.target).values()
    ]
    for module, is_needed in (
        ("asyncio_support", any(map(is_async, targets))),
        ("runners.module", any(ROLES[declaration.kind].handles_events for declaration in declarations)),
        ("runners.executable", not declarations or None in targets),
    ):
        if is_needed:
            importlib.import_module(f"pool.child.{module}")
    descriptions = {name: (declaration.kind, declaration.settings) for name, declaration in app.declarations.items()}
    hazards = (
        fork_safety.list_fork_hazards(internal_fds) + exit_handlers.list_hazards() + cleanup.list_finalizer_hazards()
    )
    if hazards:
        hazards += fork_safety.describe_listening_sockets(internal_fds)
    return Loaded(app.defaults, descriptions, list(dict.fromkeys(hazards)), cleanup.has_never_had_subprocesses())


def _serve_requests(request_socket: Any, process: CurrentProcess, snapshot: Snapshot) -> None:
    """Serve `request_socket`. A packet with descriptors requests a child; one without lists pids to reap."""
    child_pids = set()
    while True:
        try:
            data, ancillary, flags, _ = request_socket.recvmsg(4096, _socket.CMSG_SPACE(16), _socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            break
        if not data:
            break
        if len(data) > 1:
            for pid in memoryview(data).cast("i"):
                child_pids.discard(pid)
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            continue
        fds = memoryview(ancillary[0][2]).cast("i").tolist() if ancillary else []
        try:
            # Every copy of a descriptor shares O_NONBLOCK, so on the child's pipe it marks a request as served.
            if fds and not flags & _socket.MSG_CTRUNC and os.get_blocking(fds[0]):
                os.set_blocking(fds[0], False)
                snapshot.mark_child_start()
                if (pid := os.fork()) == 0:
                    _run_child(request_socket, process, fds)
                child_pids.add(pid)
        except OSError as error:
            os.write(2, f"cannot fork: {error.strerror}\n".encode())
        for fd in fds:
            os.close(fd)
    for pid in child_pids:  # Orphans may still be using what the `atexit` handlers here will clean up.
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _run_child(request_socket: Any, process: CurrentProcess, fds: list[int]) -> NoReturn:
    exit_code = 1
    try:
        request_socket.close()
        process.run_until_exit(*fds)
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)
