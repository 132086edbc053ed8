"""Commands: executables that have the same stop budgets, store lock and stop report as Python functions."""

import os
import pwd
import signal

import psutil
import pytest

from tests.support.executables import TOML, launch_toml_pool, start_toml_pool, write_script
from tests.support.polling import is_process_alive, wait_until
from tests.support.system import sample_stack

BOT_CONFIG = '[commands.bot]\nargv = ["./bot.sh"]\n'


def test_stop_signal_env_cwd_and_replicas_apply_without_a_python_app(harness):
    (harness.directory / "conf" / "data").mkdir(parents=True)
    write_script(
        harness,
        "conf/bot.sh",
        "trap 'write_marker usr1; exit 0' USR1; write_marker started \"$DRAINPOOL_NAME $PORT $PWD $$\"; idle",
    )
    harness.write_file(
        "conf/pool.toml", BOT_CONFIG + 'stop_signal = "USR1"\nenv = {PORT = 80}\ncwd = "data"\nreplicas = 2'
    )
    pool = harness.start_pool(target="conf/pool.toml")
    marker_rows = sorted(line.split() for line in harness.wait_for_marker("started", 2))
    assert [fields[:3] for fields in marker_rows] == [
        [name, "80", f"{harness.directory}/conf/data"] for name in ("bot", "bot-1")
    ]
    wait_until(lambda: harness.wait_for_pid("bot") == int(marker_rows[0][3]), "status to show the executable's own pid")
    assert pool.terminate_and_wait() == 0
    assert len(harness.read_marker("usr1")) == 2
    assert harness.get_stop_outcomes() == {"stream:bot": "drained", "stream:bot-1": "drained"}


def test_the_restart_policy_and_retries_limit_restarts(harness):
    write_script(harness, "bot.sh", 'write_marker "$DRAINPOOL_NAME"; exit $1')
    start_toml_pool(
        harness,
        """
        [commands]
        always = {argv = ["./bot.sh", "0"]}
        once = {argv = ["./bot.sh", "0"], restart = "on-failure"}
        flaky = {argv = ["./bot.sh", "7"], restart = "on-failure", retries = 2}
        never = {argv = ["./bot.sh", "7"], restart = "never"}
        """,
    )
    harness.wait_for_marker("always", 2)
    harness.wait_for_status("once", "done")
    assert harness.wait_for_status("flaky", "failed")["reason"] == "exit code 7"
    harness.wait_for_status("never", "failed")
    assert [len(harness.read_marker(name)) for name in ("once", "flaky", "never")] == [1, 2, 1]


def test_exit_code_zero_during_a_drain_sets_the_status_to_drained(harness):
    write_script(harness, "bot.sh", "trap 'exit 0' TERM; write_marker started; idle")
    pool = start_toml_pool(harness, BOT_CONFIG + 'restart = "never"')
    harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert harness.get_run_status("bot")["status"] == "drained"


def test_an_expired_budget_with_kill_kills_descendants_and_reports_killed(harness):
    write_script(harness, "bot.sh", "trap '' TERM; setsid sleep 1000 & write_marker started $!; wait")
    pool = start_toml_pool(harness, BOT_CONFIG + "budget = 0.3\nkill = true")
    (descendant_pid,) = map(int, harness.wait_for_marker("started"))
    assert pool.terminate_and_wait() == 3
    assert not is_process_alive(descendant_pid)
    assert harness.get_stop_outcomes() == {"stream:bot": "killed"}


def test_an_expired_budget_without_kill_leaves_a_leftover_that_holds_the_lock(harness):
    write_script(
        harness,
        "bot.sh",
        "trap '' TERM; write_marker started $$; until [ -e \"$MARKER_DIRECTORY/may_exit\" ]; do sleep 0.01; done",
    )
    pool = start_toml_pool(harness, BOT_CONFIG + "budget = 0.1")
    (pid,) = map(int, harness.wait_for_marker("started"))
    wait_until(lambda: harness.wait_for_pid("bot") == pid)
    sample_stack(psutil.Process(pid).ppid(), "bot.sh")
    assert "stream:bot" in harness.run_cli("stop", code=3).stderr
    assert is_process_alive(pid) and harness.is_store_locked()
    assert harness.client.report()["children"][0]["stack"].startswith(f"process {pid}: bot.sh")
    assert "leftover" in harness.run_cli("status").stdout
    harness.write_marker("may_exit")
    assert pool.wait_for_exit() == 3
    assert not harness.is_store_locked()


def test_the_stop_waits_for_a_descendant_in_its_own_session(harness):
    write_script(
        harness,
        "tool.sh",
        "trap 'write_marker sigterm; until [ -e \"$MARKER_DIRECTORY/may_exit\" ]; do sleep 0.01; done; exit' TERM; "
        "write_marker started; idle",
    )
    write_script(harness, "bot.sh", "(setsid ./tool.sh &); idle")
    pool = start_toml_pool(harness, BOT_CONFIG)
    harness.wait_for_marker("started")
    pool.terminate()
    harness.wait_for_marker("sigterm")
    assert pool.poll() is None and harness.is_store_locked()
    harness.write_marker("may_exit")
    assert pool.wait_for_exit() == 0


def test_cancel_after_sends_sigint(harness):
    write_script(harness, "bot.sh", "trap : TERM; trap 'write_marker sigint; exit 130' INT; write_marker started; idle")
    pool = start_toml_pool(harness, BOT_CONFIG + "cancel_after = 0.05")
    harness.wait_for_marker("started")
    assert pool.terminate_and_wait() == 0
    assert harness.read_marker("sigint") and harness.get_stop_outcomes() == {"stream:bot": "cancelled"}


def test_stop_policies_apply_and_servers_stop_last_after_the_parent_dies(harness):
    write_script(
        harness,
        "slow.sh",
        'trap \'write_marker stop_order bot; until [ -e "$MARKER_DIRECTORY/may_exit" ]; do sleep 0.01; done; '
        "exit' TERM; write_marker started; idle",
    )
    write_script(harness, "unresponsive.sh", "trap '' TERM; write_marker unresponsive $$; idle")
    write_script(harness, "tools.sh", "trap 'write_marker stop_order server; exit' TERM; write_marker started; idle")
    pool = start_toml_pool(
        harness,
        """
        commands.slow.argv = ["./slow.sh"]
        commands.unresponsive = {argv = ["./unresponsive.sh"], budget = 0.2, kill = true}
        servers.tools.argv = ["./tools.sh"]
        """,
    )
    harness.wait_for_marker("started", 2)
    (unresponsive_pid,) = map(int, harness.wait_for_marker("unresponsive"))
    pool.kill()
    wait_until(lambda: not is_process_alive(unresponsive_pid), "the unresponsive command to be killed")
    assert harness.wait_for_marker("stop_order") == ["bot"] and harness.is_store_locked()
    harness.write_marker("may_exit")
    wait_until(lambda: not harness.is_store_locked(), "the store lock to be released")
    assert harness.read_marker("stop_order") == ["bot", "server"]
    assert harness.get_run_status("slow")["reason"] == "parent-lost"
    assert harness.get_stop_outcomes()["stream:unresponsive"] == "killed"


def test_a_command_exits_before_its_restart_when_its_runner_is_killed(harness):
    write_script(harness, "bot.sh", "write_marker started $$; idle")
    start_toml_pool(harness, BOT_CONFIG)
    (first_pid,) = map(int, harness.wait_for_marker("started"))
    psutil.Process(first_pid).parent().kill()
    harness.wait_for_marker("started", 2)
    assert not is_process_alive(first_pid)


def test_a_command_inherits_no_descriptors_and_no_blocked_or_ignored_signals(harness):
    pool = launch_toml_pool(
        harness,
        """
        [commands]
        fds = {argv = ["ls", "-m", "/proc/self/fd"], restart = "never"}
        signals = {argv = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"], restart = "never"}
        """,
        "--until-done",
    )
    assert pool.wait_for_exit() == 0
    assert "fds | 0, 1, 2, 3\n" in pool.log  # `ls` opens descriptor 3 to read the directory
    masks = [int(line.split()[-1], 16) for line in pool.log.splitlines() if "signals | Sig" in line]
    checked_mask = sum(
        1 << (signal_number - 1) for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
    )
    assert [mask & checked_mask for mask in masks] == [0, 0]


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user requires root")
def test_the_user_setting_applies_to_a_command_and_its_descendants(harness):
    pool = start_toml_pool(
        harness,
        """
        [commands.bot]
        argv = [
            "/bin/sh", "-c", 'trap "" TERM; setsid sleep 1000 & echo "started $! $HOME ${DRAINPOOL_STORE-none}."; wait'
        ]
        user = "nobody"
        cwd = "/"
        budget = 0.1
        kill = true
        """,
    )
    nobody = pwd.getpwnam("nobody")
    pool.wait_for_log(f" {nobody.pw_dir} none.")
    descendant = psutil.Process(int(pool.log.partition("| started ")[2].split()[0]))
    assert set(descendant.uids()) == {nobody.pw_uid} and set(descendant.gids()) == {nobody.pw_gid}
    assert pool.terminate_and_wait() == 3
    assert not is_process_alive(descendant.pid)


def test_check_and_run_report_a_missing_executable(harness):
    harness.write_file(TOML, '[commands.bot]\nargv = ["no-such-program"]')
    for verb in ("check", "run"):
        assert (
            "command 'bot': argv: there is no program 'no-such-program'" in harness.run_cli(verb, TOML, code=2).stderr
        )


def test_a_script_with_an_invalid_shebang_fails_with_the_cause(harness):
    harness.write_file("bot.sh", "#!/bin/sh\r\necho hi\r\n").chmod(0o755)
    pool = launch_toml_pool(harness, BOT_CONFIG + 'restart = "never"', "--until-done")
    assert pool.wait_for_exit() == 1
    assert "check its #! line" in harness.get_run_status("bot")["reason"]


def test_a_suspended_command_receives_sigterm_not_sighup_when_its_runner_is_killed(harness):
    write_script(harness, "bot.sh", "trap 'write_marker stopped; exit 0' TERM; write_marker started $$; idle")
    start_toml_pool(harness, BOT_CONFIG)
    command = psutil.Process(int(harness.wait_for_marker("started")[0]))
    command.suspend()
    wait_until(lambda: command.status() == psutil.STATUS_STOPPED)
    command.parent().kill()
    harness.wait_for_marker("started", 2)
    assert harness.read_marker("stopped") != []
