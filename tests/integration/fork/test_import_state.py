"""What the app's import sets up works in each child as it would in one process."""

import array
import gzip
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from pool.core.installation import compute_checksum
from pool.core.protocol import Load, encode_message
from pool.process.spawn import build_python_command
from tests.support.polling import is_process_alive, wait_until

HAZARD = 'import sqlite3; connection = sqlite3.connect(":memory:")'
with_and_without_hazard = pytest.mark.parametrize("hazard", ["", HAZARD], ids=["forked", "imported_afresh"])


def run_tasks(harness, count, **options):
    """Run the task `job` `count` times, one at a time, and return the results."""
    pool = harness.start_pool(**options)
    results = [harness.client.submit("job", index, wait=True) for index in range(count)]
    assert pool.terminate_and_wait() == 0
    return results


@pytest.mark.parametrize(
    ("statement", "is_seeded"),
    [("pass", False), ("random.seed(7)", True), ("random.seed(7); random.seed()", False)],
)
def test_numpy_generators_are_distinct_unless_seeded(harness, statement, is_seeded):
    harness.write_app(f"""
    from numpy import random
    write_marker("import")
    {statement}
    unseeded = [random.default_rng(), random.RandomState(), random.Generator(random.Philox())]
    seeded = [random.default_rng(7), random.RandomState(7), random.default_rng(7).spawn(1)[0]]
    unseeded[1].normal()

    @app.task
    def job(run):
        return [generator.normal() for generator in (random, unseeded[0].spawn(1)[0], *unseeded, *seeded)]
    """)
    first, second = run_tasks(harness, 2)
    assert [a == b for a, b in zip(first, second, strict=True)] == [is_seeded] + [False] * 4 + [True] * 3
    assert len(harness.read_marker("import")) == 1


@pytest.mark.parametrize("directory", ['tempfile.mkdtemp(prefix="cache", dir=".")', '"cache"'])
@pytest.mark.parametrize(
    ("handler", "is_forked"),
    [("shutil.rmtree, directory", True), ("lambda: (shutil.rmtree(directory), write_marker('handler'))", False)],
)
def test_no_exit_handler_deletes_a_directory_in_use(harness, directory, handler, is_forked):
    harness.write_app(f"""
    import atexit, shutil, tempfile
    write_marker("import")
    directory = {directory}
    os.makedirs(directory, exist_ok=True)
    atexit.register({handler})

    @app.task(retries=1)
    def job(run):
        if run.input:
            block_until_released("slow")
        return os.path.isdir(directory)
    """)
    pool = harness.start_pool()
    harness.client.submit("job", True, id="slow")
    harness.wait_for_marker("slow")
    assert [harness.client.submit("job", wait=True) for _ in range(2)] == [True, True]
    assert (len(harness.read_marker("import")) == 1) == is_forked
    harness.run_cli("check", "app.py")
    harness.release_marker("slow")
    assert harness.client.result("slow", wait=True) is True
    assert pool.terminate_and_wait() == 0
    assert not list(harness.directory.glob("cache*"))
    assert len(harness.read_marker("handler")) == (0 if is_forked else len(harness.read_marker("import")))


@pytest.mark.parametrize(
    "cleanup",
    [
        "atexit.register(lambda: shutil.rmtree(settings.directory))",
        "class Cache: __del__ = lambda self: shutil.rmtree(settings.directory)\n    cache = Cache()",
    ],
    ids=["path_in_attribute", "finalizer"],
)
def test_indirect_cleanup_does_not_delete_a_directory_in_use(harness, cleanup):
    harness.write_app(f"""
    import atexit, shutil, types
    settings = types.SimpleNamespace(directory="cache")
    os.makedirs("cache", exist_ok=True)
    {cleanup}

    @app.task(retries=1)
    def job(run):
        write_marker("pid", os.getpid())
        if run.input:
            block_until_released("slow")
        return os.path.isdir("cache")
    """)
    pool = harness.start_pool()
    harness.client.submit("job", True, id="slow")
    harness.wait_for_marker("slow")
    harness.client.submit("job", wait=True)
    wait_until(lambda: not is_process_alive(int(harness.read_marker("pid")[1])), "the second child to exit")
    harness.release_marker("slow")
    assert harness.client.result("slow", wait=True) is True
    assert pool.terminate_and_wait() == 0
    assert not (harness.directory / "cache").exists()


def test_a_reload_does_not_delete_the_new_versions_directory(harness):
    harness.write_app("""
    import atexit, shutil
    os.makedirs("cache", exist_ok=True)
    atexit.register(shutil.rmtree, "cache")

    @app.task
    def job(run):
        return os.path.isdir("cache")
    """)
    old_fork_server = harness.start_pool().wait_for_fork_server()
    harness.run_cli("reload")
    wait_until(lambda: not old_fork_server.is_running())
    assert harness.client.submit("job", wait=True) is True


def test_a_flushing_exit_handler_runs_in_each_forked_child(harness):
    harness.write_app("""
    import atexit
    write_marker("import")
    lines = []

    @atexit.register
    def write_lines():
        with open("lines", "a") as file:
            file.writelines(lines)

    @app.task
    def job(run):
        lines.append(f"{run.input}\\n")
    """)
    run_tasks(harness, 3)
    assert sorted((harness.directory / "lines").read_text().split()) == ["0", "1", "2"]
    assert len(harness.read_marker("import")) == 1


@with_and_without_hazard
def test_finalizers_of_globals_run_at_exit(harness, hazard):
    harness.write_app(f"""
    {hazard}

    class Writer:
        def __init__(self):
            self.lines = []

        def __del__(self):
            with open("lines", "a") as file:
                file.writelines(self.lines)

    writers = [Writer()]

    @app.task
    def job(run):
        writers.append(Writer())
        for index, writer in enumerate(writers):
            writer.lines.append(f"{{run.input}}-{{index}}\\n")
    """)
    run_tasks(harness, 2)
    assert sorted((harness.directory / "lines").read_text().split()) == ["0-0", "0-1", "1-0", "1-1"]


def add_handler(handler):
    return f"import logging.handlers; logger = logging.getLogger('audit'); logger.addHandler(logging.{handler})"


@with_and_without_hazard
@pytest.mark.parametrize(
    "setup",
    [
        add_handler("handlers.RotatingFileHandler('audit.log', maxBytes=1000, backupCount=99)"),
        add_handler("handlers.TimedRotatingFileHandler('audit.log', 'S')"),
        add_handler("FileHandler('audit.log', 'w', delay=True)"),
        "from loguru import logger; logger.add('audit.log', format='{message}', rotation=1000, compression='gz')",
    ],
    ids=["size", "time", "truncating", "loguru"],
)
def test_log_files_keep_every_line(harness, hazard, setup):
    harness.write_app(f"""
    {hazard}
    {setup}

    @app.task
    def job(run):
        for index in range(40):
            logger.warning(f"{{run.input * 40 + index:<99}}")
            time.sleep(0.01)  # The run must span a rollover of the timed handler.
    """)
    pool = harness.start_pool()
    run_ids = [harness.client.submit("job", index, key=str(index % 2)) for index in range(6)]
    for run_id in run_ids:
        harness.client.result(run_id, wait=True)
    assert pool.terminate_and_wait() == 0
    paths = list(harness.directory.glob("audit*"))
    contents = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths]
    assert sorted(map(int, b"".join(contents).split())) == list(range(240))
    assert (len(paths) == 1) == ("'w'" in setup)


def test_children_do_not_repeat_a_timed_loguru_rotation(harness):
    """Each repetition would push a file past `retention`. The import backdates the file and its first record."""
    harness.write_app("""
    import datetime
    from loguru import logger
    open("audit.log", "w").close()
    os.utime("audit.log", (time.time() - 7200,) * 2)
    logger.add("audit.log", format="{message}", rotation="1 hour", retention=2)
    logger.patch(lambda record: record.update(time=record["time"] - datetime.timedelta(hours=2))).info("import")

    @app.task
    def job(run):
        logger.info(run.input)
    """)
    run_tasks(harness, 6)
    lines = [line for path in harness.directory.glob("audit*") for line in path.read_text().split()]
    assert sorted(lines) == ["0", "1", "2", "3", "4", "5", "import"]


def test_opentelemetry_exports_from_forked_children(harness):
    harness.write_app("""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    write_marker("import")
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.name + "\\n")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    provider.get_tracer("app").start_span("import").end()
    reader = PeriodicExportingMetricReader(ConsoleMetricExporter(open("metrics", "a")))
    counter = MeterProvider([reader]).get_meter("app").create_counter("jobs")

    @app.task
    def job(run):
        provider.get_tracer("app").start_span(f"job-{run.input}").end()
        counter.add(1)
    """)
    run_tasks(harness, 2)
    assert sorted((harness.directory / "spans").read_text().split()) == ["import", "job-0", "job-1"]
    assert (harness.directory / "metrics").read_text().count('"name": "jobs"') == 2
    assert len(harness.read_marker("import")) == 1


def test_sentry_reports_from_forked_children(harness):
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            messages.extend(filter(None, (json.loads(line).get("message") for line in body.splitlines())))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        harness.write_app(f"""
        import sentry_sdk
        write_marker("import")
        sentry_sdk.init("http://key@127.0.0.1:{server.server_port}/1", auto_enabling_integrations=False, http_proxy="")
        sentry_sdk.capture_message("import")

        @app.task
        def job(run):
            sentry_sdk.capture_message(f"job-{{run.input}}")
        """)
        run_tasks(harness, 2)
        server.shutdown()
    assert sorted(messages) == ["import", "job-0", "job-1"]
    assert len(harness.read_marker("import")) == 1


@with_and_without_hazard
def test_child_start_hooks_run_in_each_child_and_their_errors_fail_the_run(harness, hazard):
    harness.write_app(f"""
    {hazard}
    pids = []

    @app.on_child_start
    def record_pid():
        if has_marker("broken"):
            raise ValueError("no database")
        pids.append(os.getpid())

    @app.task(retries=1)
    def job(run):
        return pids == [os.getpid()]
    """)
    harness.start_pool()
    assert [harness.client.submit("job", wait=True) for _ in range(2)] == [True, True]
    harness.write_marker("broken")
    harness.client.submit("job", id="job-3")
    assert "ValueError: no database" in harness.wait_for_status("job-3", "failed")["reason"]


@pytest.mark.parametrize(
    ("is_fixed_port", "replicas", "is_refused"), [(True, 2, True), (True, 1, False), (False, 2, False)]
)
def test_a_port_bound_at_import_works_or_is_refused(harness, is_fixed_port, replicas, is_refused):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1] if is_fixed_port else 0
    harness.write_app(f"""
    from prometheus_client import start_http_server
    start_http_server({port}, "127.0.0.1")

    @app.stream(replicas={replicas})
    def agent(run):
        write_marker("up")
        run.sleep(1000)
    """)
    if is_refused:
        for verb in ("check", "run"):
            assert f"listening on port {port}. Only one process" in harness.run_cli(verb, "app.py", code=2).stderr
    else:
        pool = harness.start_pool()
        harness.wait_for_marker("up", replicas)
        assert pool.terminate_and_wait() == 0


@pytest.mark.parametrize("has_thread", [False, True])
def test_c_stdio_is_flushed_once(harness, has_thread):
    harness.write_app(f"""
    import ctypes
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    libc.puts(b"printed at import")

    @app.task
    def job(run):
        libc.puts(b"printed by the task")
        libc.fputs(b"written", ctypes.c_void_p(libc.fopen(b"output", b"a")))
        if {has_thread}:
            threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
    """)
    pool = harness.start_pool(env={"PYTHONUNBUFFERED": ""})
    for _ in range(2):
        harness.client.submit("job", wait=True)
    assert pool.terminate_and_wait() == 0
    assert (pool.log.count("printed at import"), pool.log.count("printed by the task")) == (1, 2)
    assert (harness.directory / "output").read_text() == "written" * 2


def test_a_thread_started_at_import_does_not_delay_the_stop(harness):
    harness.write_app("""
    threading.Thread(target=time.sleep, args=(1000,)).start()

    @app.stream
    def agent(run):
        write_marker("up")
        run.sleep(1000)
    """)
    harness.run_cli("check", "app.py")
    pool = harness.start_pool()
    harness.wait_for_marker("up")
    assert pool.terminate_and_wait() == 0


def test_a_repeated_fork_request_forks_once(harness):
    pipe, remote_pipe = socket.socketpair()
    requests, remote_requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
    first_child, second_child = socket.socketpair(), socket.socketpair()
    with open(harness.directory / "output", "w+") as output, open(harness.directory / "snapshot", "w+") as snapshot:
        fds = [remote_pipe.fileno(), remote_requests.fileno(), output.fileno(), os.dup(0), snapshot.fileno()]
        fork_server = harness.start_process(
            build_python_command("pool.child.fork_server.main", *fds, compute_checksum(), str(harness.directory)),
            pass_fds=fds,
        )
        os.close(fds[3])
        pipe.sendall(encode_message(Load(None, str(harness.directory), [], True, 1234, 1024)))
        for child_pipe, count in ((first_child[1], 5), (second_child[1], 1)):
            for _ in range(count):
                socket.send_fds(requests, [b"\0"], array.array("i", [child_pipe.fileno(), *[output.fileno()] * 3]))
        wait_until(lambda: not os.get_blocking(second_child[1].fileno()), "the last request to be served")
        children = wait_until(lambda: len(found := psutil.Process(fork_server.pid).children()) >= 2 and found)
    for sock in (pipe, remote_pipe, requests, remote_requests, *first_child, *second_child):
        sock.close()
    assert len(children) == 2
    assert fork_server.wait_for_exit() == 0
