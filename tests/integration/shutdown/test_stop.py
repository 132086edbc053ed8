"""Budgets, cancellation, kills, leftovers and signals during the stop of a pool."""

import json
import os
import signal

import pytest

from tests.support.polling import is_process_alive, wait_until


def test_drain_reaches_all_twenty_streams_before_any_exits(harness):
    harness.write_app("""
    @app.stream(replicas=20)
    def agent(run):
        try:
            write_marker("started")
            run.sleep(1000)
        except Drained:
            write_marker("barrier")
            while len(open(os.environ["MARKER_DIRECTORY"] + "/barrier").readlines()) < 20:
                time.sleep(0.01)
            run.checkpoint("passed_barrier")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 20)
    assert pool.terminate_and_wait() == 0
    states = [harness.client.state(child["name"]) for child in harness.client.status()["children"]]
    assert states == ["passed_barrier"] * 20


def test_only_a_stream_with_kill_is_killed_at_its_budget_and_a_leftover_keeps_the_lock(harness):
    harness.write_app("""
    @app.stream(budget=0.6, kill=True)
    def killable(run):
        block_until_released("killable")

    @app.stream(budget=0.6)
    def slow(run):
        block_until_released("slow")
        run.checkpoint("late")
    """)
    pool = harness.start_pool()
    (killable_pid,) = map(int, harness.wait_for_marker("killable"))
    (slow_pid,) = map(int, harness.wait_for_marker("slow"))
    pool.terminate()
    pool.wait_for_log("the store stays locked")
    assert (is_process_alive(killable_pid), is_process_alive(slow_pid), pool.poll()) == (False, True, None)
    assert f"held by pid {pool.pid}" in harness.run_cli("run", "app.py", "--no-wait", code=75).stderr
    assert harness.run_cli_json("status")["pool"] == "draining"
    report = {child["label"]: child for child in harness.run_cli_json("report")["children"]}
    assert [report[label]["outcome"] for label in ("stream:killable", "stream:slow")] == ["killed", "overran"]
    assert "in slow" in report["stream:slow"]["stack"]
    assert "in killable" in report["stream:killable"]["stack"]

    harness.release_marker("slow")
    assert pool.wait_for_exit() == 3
    assert not harness.is_store_locked()
    assert harness.client.state("slow") == "late"
    assert [harness.get_run_status(name)["status"] for name in ("killable", "slow")] == ["killed", "drained"]


def test_the_report_has_a_stack_from_inside_a_c_call_and_from_a_task(harness):
    harness.write_app("""
    @app.stream(budget=0.6, kill=True)
    def native(run):
        write_marker("started")
        sum(range(10**13))

    async def call_model():
        write_marker("started")
        await asyncio.sleep(1000)

    @app.stream(budget=0.6, kill=True)
    async def waiting(run):
        await call_model()
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 2)
    assert pool.terminate_and_wait() == 3
    stacks = {child["label"]: child["stack"] for child in harness.client.report()["children"]}
    assert stacks["stream:native"].count("in native") == 1
    assert "/pool/" not in stacks["stream:native"]
    assert "in call_model" in stacks["stream:waiting"]


@pytest.mark.parametrize("cancel_after", [0, 0.05])
def test_cancel_after_cancels_the_current_step(harness, cancel_after):
    harness.write_app(f"""
    app = App(cancel_after={cancel_after})

    @app.stream
    def blocking(run):
        run.append("unfinished")
        try:
            write_marker("started")
            time.sleep(1000)
        except Drained as drained:
            write_marker("reason", drained.reason)
            raise

    @app.stream
    async def awaiting(run):
        write_marker("started")
        await asyncio.sleep(1000)

    @app.stream
    async def threaded(run):
        await asyncio.to_thread(lambda: (write_marker("started"), time.sleep(1000)))
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 3)
    assert pool.terminate_and_wait() == 0
    assert set(harness.get_stop_outcomes().values()) == {"cancelled"}
    assert harness.read_marker("reason") == ["SIGTERM"]
    assert harness.get_history_entries("blocking") == []
    assert {child["status"] for child in harness.client.status()["children"]} == {"drained"}


def test_shield_defers_cancellation_until_the_block_exits(harness):
    harness.write_app("""
    app = App(cancel_after=0)

    @app.stream
    def blocking(run):
        with run.shield():
            block_until_released("shield")
            write_marker("finished")
        time.sleep(1000)

    @app.stream
    async def awaiting(run):
        with run.shield():
            await asyncio.to_thread(block_until_released, "shield")
            write_marker("finished")
        await asyncio.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("shield", 2)
    pool.terminate()
    pool.wait_for_log("waiting for stream:")
    harness.release_marker("shield")
    assert pool.wait_for_exit() == 0
    assert len(harness.read_marker("finished")) == 2


def test_immediate_cancellation_does_not_interrupt_a_drained_handler(harness):
    harness.write_app("""
    @app.stream(cancel_after=0, replicas=8)
    def agent(run):
        try:
            write_marker("started")
            run.sleep(1000)
        except Drained:
            wait_for_marker("checkpoint_allowed")
            run.checkpoint("final")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("started", 8)
    pool.terminate()
    pool.wait_for_log("waiting for stream:")
    harness.write_marker("checkpoint_allowed")
    assert pool.wait_for_exit() == 0
    assert {harness.client.state(child["name"]) for child in harness.client.status()["children"]} == {"final"}


def test_daemonized_and_forked_subprocesses_get_sigterm_and_delay_the_stop(harness):
    harness.write_file(
        "tool.py",
        """
        import os, signal, sys
        from markers import block_until_released, write_marker
        if os.fork():
            os._exit(0)
        os.setsid()
        signal.signal(signal.SIGTERM, lambda *_: write_marker("terminated"))
        block_until_released("tool")
        """,
    )
    harness.write_app("""
    @app.stream
    def agent(run):
        subprocess.run([sys.executable, "tool.py"], env={"MARKER_DIRECTORY": os.environ["MARKER_DIRECTORY"]})
        if (pid := os.fork()) == 0:
            block_until_released("fork")
        run.sleep(1000)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("tool")
    (fork_pid,) = map(int, harness.wait_for_marker("fork"))
    pool.terminate()
    harness.wait_for_marker("terminated")
    wait_until(lambda: not is_process_alive(fork_pid))
    pool.wait_for_log("waiting for stream:agent")
    assert harness.is_store_locked()
    harness.release_marker("tool")
    assert pool.wait_for_exit() == 0


def test_kill_includes_descendant_processes(harness):
    harness.write_app("""
    @app.stream(budget=0.1, kill=True)
    def agent(run):
        script = "trap '' TERM; echo $$ > $MARKER_DIRECTORY/tool; exec sleep 1000"
        subprocess.Popen(["sh", "-c", script], start_new_session=True)
        time.sleep(1000)
    """)
    pool = harness.start_pool()
    (subprocess_pid,) = map(int, harness.wait_for_marker("tool"))
    assert pool.terminate_and_wait() == 3
    assert not is_process_alive(subprocess_pid)


def test_crashed_stream_is_not_restarted_until_its_subprocess_exits(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        write_marker("start")
        if not has_marker("tool"):
            script = (
                "import signal, markers; "
                "signal.signal(15, lambda *_: markers.write_marker('terminated')); markers.block_until_released('tool')"
            )
            subprocess.Popen([sys.executable, "-c", script])
            wait_for_marker("tool")
            os._exit(1)
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("terminated")
    pool.wait_for_log("waiting for stream:agent")
    assert len(harness.read_marker("start")) == 1
    harness.release_marker("tool")
    harness.wait_for_status("agent", "done")


def test_second_stop_signal_only_logs_progress_and_sigquit_kills(harness):
    harness.write_app("""
    @app.stream(budget=500)
    def agent(run):
        wait_for_marker("read_time_left")
        write_marker("time_left", run.time_left)
        block_until_released("step")
    """)
    pool = harness.start_pool("--log-format", "json")
    pid = harness.wait_for_pid("agent")
    pool.send_signal(signal.SIGINT)
    harness.wait_for_status("agent", "draining")
    harness.write_marker("read_time_left")
    assert 400 < float(harness.wait_for_marker("time_left")[0]) <= 500
    pool.terminate()
    pool.wait_for_log("SIGQUIT or `drainpool kill`")
    assert is_process_alive(pid)
    pool.send_signal(signal.SIGQUIT)
    assert pool.wait_for_exit() == 3
    assert harness.client.report()["reason"] == "SIGINT"
    assert harness.get_run_status("agent")["status"] == "killed"
    lines = [json.loads(line) for line in pool.log.splitlines()]
    assert all(line.keys() == {"time", "level", "name", "message"} for line in lines)
    assert any("stream:agent" in line["message"] and "s left" in line["message"] for line in lines)


@pytest.mark.parametrize(("arguments", "expected_exit_code"), [([], 0), (["--until-done"], 75)])
def test_sigterm_during_startup_stops_the_pool_cleanly(harness, arguments, expected_exit_code):
    harness.write_app("block_until_released('import')")
    pool = harness.launch_pool(*arguments)
    (fork_server_pid,) = map(int, harness.wait_for_marker("import"))
    assert pool.terminate_and_wait() == expected_exit_code
    assert not is_process_alive(fork_server_pid)


def test_starting_fork_server_ignores_terminal_signals_and_children_have_none_blocked(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        return sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """)
    harness.write_file(
        "sitecustomize.py",
        "import markers, sys\nif 'fork_server' in sys.orig_argv[-1]: markers.block_until_released('starting')",
    )
    pool = harness.launch_pool("--until-done", env={"PYTHONPATH": str(harness.directory)})
    (fork_server_pid,) = map(int, harness.wait_for_marker("starting"))
    for signal_number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        os.kill(fork_server_pid, signal_number)
    harness.release_marker("starting")
    assert (pool.wait_for_exit(), harness.client.result("agent")) == (0, [])


def test_sigterm_to_one_child_drains_and_restarts_it(harness):
    harness.write_app("""
    @app.stream(retries=1)
    def agent(run):
        write_marker("started", os.getpid())
        run.sleep(1000)
    """)
    harness.start_pool()
    os.kill(int(harness.wait_for_marker("started")[0]), signal.SIGTERM)
    assert len(set(harness.wait_for_marker("started", 2))) == 2


def test_stop_command_limits_the_wait_to_its_budget_and_reports_the_exit_code(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        block_until_released("step")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    assert "stream:agent" in harness.run_cli("stop", "--budget", "50ms", code=3).stderr
    harness.run_cli("stop", "--budget", "0", code=3)
    harness.release_marker("step")
    assert pool.wait_for_exit() == 3
    assert "no pool is running" in harness.run_cli("stop").stdout


def test_leftover_is_cancelled_when_cancel_after_expires(harness):
    harness.write_app("""
    @app.stream(cancel_after=0.3, budget=0)
    def agent(run):
        block_until_released("step")
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    assert pool.terminate_and_wait() == 3
    assert harness.get_run_status("agent")["status"] == "drained"


def test_kill_includes_a_child_whose_fork_the_parent_has_not_yet_processed(harness):
    harness.write_app("""
    @app.task
    def job(run):
        block_until_released("step")
    """)
    pool = harness.start_pool()
    fork_server = pool.wait_for_fork_server()
    fork_server.suspend()
    harness.client.submit("job", id="job-1")
    harness.wait_for_status("job-1", "running")
    harness.client.send("job-1", "barrier")  # returns only after the parent has sent the fork request
    pool.send_signal(signal.SIGSTOP)
    pool.send_signal(signal.SIGQUIT)
    fork_server.resume()
    (pid,) = map(int, harness.wait_for_marker("step"))
    pool.send_signal(signal.SIGCONT)
    assert pool.wait_for_exit() == 3
    assert not is_process_alive(pid)


def test_cancellation_ends_an_event_loop_started_by_a_sync_function(harness):
    harness.write_app("""
    @app.stream(cancel_after=0)
    def agent(run):
        async def block_event_loop():
            block_until_released("step")

        async def main():
            task = asyncio.create_task(block_event_loop())
            await asyncio.sleep(1000)

        asyncio.run(main())
    """)
    pool = harness.start_pool()
    harness.wait_for_marker("step")
    assert pool.terminate_and_wait() == 0
    assert harness.get_stop_outcomes() == {"stream:agent": "cancelled"}
