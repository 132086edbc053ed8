"""Forking from a loaded app and exiting fast must not cost anything that a plain process would keep."""

import gzip
import socket
import zipfile

import pytest


def test_buffered_files_atexit_handlers_and_threads_lose_nothing(harness):
    harness.write_app("""
    import atexit, gzip, logging, logging.handlers, tempfile, zipfile

    shared = open("shared.txt", "a")
    shared.write("import\\n")
    temporary_directory = tempfile.TemporaryDirectory(dir=".")
    buffered = logging.handlers.MemoryHandler(100, target=logging.FileHandler("app.log"))
    logging.getLogger().addHandler(buffered)
    open_files = []

    @app.stream(replicas=2)
    def agent(run):
        open_files.extend([open(run.name + ".txt", "w"), gzip.open(run.name + ".gz", "wt")])
        for file in (*open_files, shared):
            file.write("buffered\\n")
        open_files.append(zipfile.ZipFile(run.name + ".zip", "w"))
        open_files[-1].writestr("member", "zipped")
        logging.warning("logged")
        atexit.register(write_marker, "atexit")
        threading.Thread(
            target=lambda: (wait_for_marker("go"), write_marker("thread", os.path.isdir(temporary_directory.name)))
        ).start()
        print("no newline", end="")
        write_marker("up")
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("up", 2)
    pool.terminate()
    pool.wait_for_log("waiting for stream:")
    harness.write_marker("go")
    assert pool.wait_for_exit() == 0
    directory = harness.directory
    assert (directory / "agent.txt").read_text() == "buffered\n"
    assert gzip.decompress((directory / "agent-1.gz").read_bytes()) == b"buffered\n"
    assert zipfile.ZipFile(directory / "agent.zip").read("member") == b"zipped"
    assert (directory / "shared.txt").read_text() == "import\nbuffered\nbuffered\n"
    assert (directory / "app.log").read_text() == "logged\nlogged\n"
    assert (len(harness.read_marker("atexit")), harness.read_marker("thread")) == (2, ["True", "True"])
    assert "agent-1 | no newline" in pool.log
    assert not list(directory.glob("tmp*"))


def test_a_file_opened_by_a_fork_hook_loses_nothing(harness):
    harness.write_app("""
    import gzip

    open_files = []
    os.register_at_fork(after_in_child=lambda: open_files.append(gzip.open("trace.gz", "wt")))

    @app.stream
    def agent(run):
        open_files[0].write("buffered")
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert gzip.decompress((harness.directory / "trace.gz").read_bytes()) == b"buffered"


def test_a_connection_opened_at_import_is_never_shared(harness):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        harness.write_app(f"""
        import socket
        connection = socket.create_connection(("127.0.0.1", {port}))

        @app.stream(replicas=3)
        def agent(run):
            return connection.getsockname()[1]
        """)
        pool = harness.launch_pool("--until-done")
        assert pool.wait_for_exit() == 0
        assert f"socket connected to 127.0.0.1:{port}" in harness.run_cli("check", "app.py").stderr
    assert f"socket connected to 127.0.0.1:{port}" in pool.log
    assert len({harness.client.result(name) for name in ("agent", "agent-1", "agent-2")}) == 3


@pytest.mark.parametrize(
    ("import_statement", "expression", "expected_hazard"),
    [
        (
            "from concurrent import futures; shared = futures.ThreadPoolExecutor(1, 'helper'); "
            "shared.submit(int).result()",
            "shared.submit(int, '7').result()",
            "thread 'helper_0'",
        ),
        (
            "import sqlite3; shared = sqlite3.connect('own.db')",
            "shared.execute('select 7').fetchone()[0]",
            "SQLite connection",
        ),
        ("shared = open('seven', 'rb', 0)", "int(shared.read())", "the open file"),
    ],
)
def test_a_fork_hazard_is_logged_and_each_child_imports_the_app(harness, import_statement, expression, expected_hazard):
    harness.write_file("seven", "7")
    harness.write_app(f"""
    {import_statement}

    @app.stream(replicas=2, retries=1)
    def agent(run):
        return {expression}
    """)
    pool = harness.launch_pool("--until-done")
    assert pool.wait_for_exit() == 0
    assert expected_hazard in pool.log
    assert [harness.client.result(name) for name in ("agent", "agent-1")] == [7, 7]


def test_a_clean_app_is_imported_once_and_children_do_not_repeat_random_numbers(harness):
    harness.write_app("""
    import random
    write_marker("import")
    unseeded, seeded = random.Random(), random.Random(1)

    @app.stream(replicas=2)
    def agent(run):
        heavy_modules = {"loguru", "click", "msgspec", "rich", "psutil", "langgraph", "sqlite3"} & set(sys.modules)
        return [random.random(), unseeded.random(), seeded.random(), sorted(heavy_modules)]
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    first, second = (harness.client.result(name) for name in ("agent", "agent-1"))
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, True, True]
    assert first[3] == []
    assert len(harness.read_marker("import")) == 1


def test_tools_get_default_signals_and_no_pool_descriptors(harness):
    harness.write_app("""
    import multiprocessing

    @app.stream
    def agent(run):
        script = "grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2; ls /proc/$$/fd"
        with multiprocessing.get_context("fork").Pool(2) as workers:
            assert workers.map(abs, [-1]) == [1]
        run.checkpoint(1)
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, close_fds=False).stdout.split()
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    blocked, ignored, *descriptors = harness.client.result("agent")
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFF) == (0, 0)
    assert descriptors == ["0", "1", "2"]


def test_output_is_named_and_cannot_forge_lines_or_move_the_cursor(harness):
    harness.write_app(r"""
    @app.stream(name="агент")
    def agent(run):
        print("plain {braces} <red>")
        print("\x1b[2Jwipe\rover", file=sys.stderr)
        os.write(1, b"\xff\n")
        raise ValueError("first\n2027-01-01 00:00:00.000 INFO    pool | forged")
    """)
    pool = harness.launch_pool()
    pool.wait_for_log("forged")
    pool.terminate_and_wait()
    assert "агент | plain {braces} <red>" in pool.log
    assert r"агент | \x1b[2Jwipe\rover" in pool.log
    assert r"агент | \xff" in pool.log
    assert "агент | 2027-01-01" in pool.log


def test_a_forked_subprocess_keeps_its_exit_code_and_cannot_use_run(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        codes = []
        for action in (lambda: sys.exit(7), lambda: run.checkpoint("from a fork")):
            if (pid := os.fork()) == 0:
                action()
            codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        return codes
    """)
    assert "not in a fork of it" in harness.run_cli("run", "app.py", "--until-done").stdout
    assert (harness.client.result("agent"), harness.client.state("agent")) == ([7, 1], None)


def test_a_thread_that_runs_until_a_drain_ends_with_its_function(harness):
    harness.write_app("""
    @app.task
    def job(run):
        def heartbeat():
            while not run.drain_requested:
                time.sleep(0.005)
        threading.Thread(target=heartbeat).start()
        return "result"
    """)
    harness.start_pool()
    assert harness.client.submit("job", wait=True) == "result"


def test_with_fresh_imports_a_broken_data_file_fails_no_run(harness):
    source = """
    import pathlib
    limit = int(pathlib.Path("limit").read_text())
    threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()

    @app.task(retries=1)
    def job(run):
        return "ran"
    """
    harness.write_file("limit", "1")
    harness.write_app(source)
    harness.start_pool()
    harness.write_file("limit", "half an edit")
    harness.client.submit("job", id="job-1")
    assert "does not load" in harness.wait_for_status("job-1", "backoff")["reason"]
    harness.write_file("limit", "2")
    assert harness.client.result("job-1", wait=True) == "ran"
