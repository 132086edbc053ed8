"""The `log_file` setting, log rotation, and the handling of child process output."""

import json
import subprocess

from tests.support.executables import TOML, launch_toml_pool, start_toml_pool, write_script
from tests.support.polling import wait_until

BOT_CONFIG = '[commands.bot]\nargv = ["./bot.sh"]\n'
NO_RESTART_CONFIG = BOT_CONFIG + 'restart = "never"\n'


def read_log_messages(files):
    """Return the lines of `files` without the prefix that the logger adds."""
    return [line.partition(" | ")[2] for file in files for line in file.read_text().splitlines()]


def test_replicas_share_a_file_and_rotation_loses_no_line(harness):
    write_script(harness, "bot.sh", 'for n in {1..200}; do echo "$DRAINPOOL_NAME é $n"; done')
    settings = 'replicas = 3\nlog_file = "logs/{bot}.log"\nlog_max_bytes = 2000\nlog_backups = 1000'
    assert launch_toml_pool(harness, NO_RESTART_CONFIG + settings, "--until-done").wait_for_exit() == 0
    files = list((harness.directory / "logs").iterdir())
    assert len(files) > 10 and max(file.stat().st_size for file in files) <= 2000
    expected = [f"{name} é {n}" for name in ("bot", "bot-1", "bot-2") for n in range(1, 201)]
    assert sorted(read_log_messages(files)) == sorted(expected)


def test_a_burst_larger_than_the_backlog_loses_no_line(harness):
    write_script(harness, "bot.sh", "seq -f %0100g 300000")
    assert launch_toml_pool(harness, NO_RESTART_CONFIG + 'log_file = "bot.log"', "--until-done").wait_for_exit() == 0
    assert (harness.directory / "bot.log").read_bytes().count(b" bot | ") == 300_000


def test_an_unread_stdout_blocks_neither_a_child_nor_the_stop(harness):
    write_script(harness, "bot.sh", "seq -f %0100g 300000; write_marker printed; idle")
    pool = launch_toml_pool(harness, BOT_CONFIG, stdout=subprocess.PIPE)
    with pool.stdout:
        harness.wait_for_marker("printed")
        assert pool.terminate_and_wait() == 0


def test_rotation_deletes_only_the_oldest_backups_of_its_log_file(harness):
    write_script(harness, "bot.sh", "seq 200")
    unrelated_files = [harness.write_file(name, "unrelated") for name in ("bot.err.log", "bot.log.keep")]
    pool = launch_toml_pool(
        harness, NO_RESTART_CONFIG + 'log_file = "bot.log"\nlog_max_bytes = 500\nlog_backups = 2', "--until-done"
    )
    assert pool.wait_for_exit() == 0
    assert [file.read_text() for file in unrelated_files] == ["unrelated"] * 2
    backups = list(harness.directory.glob("bot.2*.log"))
    assert len(backups) == 2
    retained_numbers = sorted(map(int, read_log_messages([*backups, harness.directory / "bot.log"])))
    assert retained_numbers == list(range(retained_numbers[0], 201))


def test_a_reload_changes_the_rotation_limits_of_an_open_log_file(harness):
    write_script(
        harness,
        "bot.sh",
        'trap \'seq -f "$VERSION-stop-%g" 50; exit\' TERM; seq -f "$VERSION-start-%g" 50; write_marker started; idle',
    )
    config = BOT_CONFIG + 'replicas = 2\nlog_file = "logs/bot.log"\nlog_backups = 1000\n'
    config += 'env.VERSION = "{}"\nlog_max_bytes = {}'
    pool = start_toml_pool(harness, config.format("old", 1_000_000))
    harness.wait_for_marker("started", 2)
    harness.write_file(TOML, config.format("new", 1000))
    harness.client.reload()
    harness.wait_for_marker("started", 4)
    assert pool.terminate_and_wait() == 0
    expected = [
        f"{version}-{event}-{n}" for version in ("old", "new") for event in ("start", "stop") for n in range(1, 51)
    ]
    assert sorted(read_log_messages((harness.directory / "logs").iterdir())) == sorted(expected * 2)
    assert (harness.directory / "logs" / "bot.log").stat().st_size <= 1000


def test_a_renamed_log_file_is_recreated(harness):
    write_script(harness, "bot.sh", "trap 'printf last; exit' TERM; echo first; idle")
    pool = start_toml_pool(harness, BOT_CONFIG + 'log_file = "bot.log"')
    log_path = harness.directory / "bot.log"
    wait_until(lambda: log_path.exists() and read_log_messages([log_path]))
    log_path.rename(harness.directory / "moved")
    assert pool.terminate_and_wait() == 0
    assert read_log_messages([log_path]) == ["last"]


def test_output_falls_back_to_stdout_if_log_file_is_unwritable_and_dev_null_discards_it(harness):
    write_script(harness, "bot.sh", 'echo "from $DRAINPOOL_NAME"')
    quiet_config = '[commands.quiet]\nargv = ["./bot.sh"]\nrestart = "never"\nlog_file = "/dev/null"'
    pool = launch_toml_pool(harness, NO_RESTART_CONFIG + 'log_file = "bot.sh/bot.log"\n' + quiet_config, "--until-done")
    assert pool.wait_for_exit() == 0
    assert "cannot write its log_file" in pool.log and "| from bot" in pool.log
    assert "from quiet" not in pool.log


def test_control_characters_and_invalid_utf8_in_output_are_escaped(harness):
    write_script(harness, "bot.sh", r"printf 'a\033[2J\rb \377\n'")
    pool = launch_toml_pool(harness, NO_RESTART_CONFIG, "--until-done")
    assert pool.wait_for_exit() == 0
    assert r"bot | a\x1b[2J\rb \xff" in pool.log
    harness.client.restart("bot")
    pool = launch_toml_pool(harness, NO_RESTART_CONFIG, "--until-done", "--log-format", "json")
    assert pool.wait_for_exit() == 0
    lines = list(map(json.loads, pool.log.splitlines()))
    assert [line["message"] for line in lines if line["level"] == "OUTPUT"] == ["a\x1b[2J\rb \\xff"]
