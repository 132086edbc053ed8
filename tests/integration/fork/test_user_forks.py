"""Processes that a run forks for itself."""

import signal


def test_sigterm_sent_right_after_a_fork_ends_the_new_process(harness):
    harness.write_app("""
    is_forking = []
    os.register_at_fork(after_in_child=lambda: is_forking and wait_for_marker("signalled"))

    @app.stream
    def agent(run):
        is_forking.append(True)
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.kill(pid, signal.SIGTERM)
        write_marker("signalled")
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result("agent") == -signal.SIGTERM


def test_tool_started_with_preexec_fn_has_no_blocked_signals(harness):
    harness.write_app("""
    @app.stream
    def agent(run):
        output = subprocess.check_output(["grep", "SigBlk", "/proc/self/status"], preexec_fn=os.setsid, text=True)
        return [int(output.split()[1], 16), sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))]
    """)
    assert harness.launch_pool("--until-done").wait_for_exit() == 0
    assert harness.client.result("agent") == [0, []]
