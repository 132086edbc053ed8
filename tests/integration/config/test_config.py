"""The TOML configuration file: encodings, precedence, path resolution and error messages."""

import re

import pytest

from pool import AppError
from pool.config.manifest import make_manifest
from pool.config.settings import SETTING_NAMES
from pool.config.toml import read_config
from pool.core.protocol import Loaded
from pool.core.specs import StopPolicy
from tests.support.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
BOT_CONFIG = '[commands.bot]\nargv = ["sleep", "1"]\n'
SERVER_CONFIG = '[servers.tools]\nargv = ["sleep", "1"]\n'


@pytest.fixture
def load_specs(tmp_path):
    """Return a function that merges the TOML `text` with an app's `defaults` and `declarations` into specs."""

    def load_specs(text, defaults=(), **declarations):
        path = tmp_path / "pool.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return make_manifest(read_config(str(path)), Loaded(dict(defaults), declarations, [], True)).specs

    return load_specs


def test_a_bom_crlf_and_blank_lines_do_not_change_the_specs(load_specs):
    text = '# é\n[commands."боты"]\nargv = ["sh", "-c", """a\nb"""]\n\nbudget = "500ms"\n'
    expected_specs = load_specs(text)
    assert expected_specs["боты"].policy.budget == 0.5
    assert load_specs("\ufeff\r\n" + text.replace("\n", "\r\n")) == expected_specs


def test_precedence_is_toml_table_then_declaration_then_toml_default_then_app_default(load_specs):
    specs = load_specs(
        "budget = 2\ncancel_after = 1\nstreams.a.budget = 4\n" + BOT_CONFIG,
        {"budget": 1, "kill": True},
        a=("stream", {"budget": 3}),
        b=("stream", {"budget": 3}),
        c=("stream", {}),
    )
    assert [specs[name].policy for name in "abc"] == [StopPolicy(1, budget, True) for budget in (4, 3, 2)]
    assert specs["bot"].policy == StopPolicy(None, 2, True)


def test_relative_paths_resolve_against_the_config_directory(load_specs, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "run").touch(0o755)
    specs = load_specs(
        BOT_CONFIG + '[servers.s]\nargv = ["./run", "./arg"]\nready = ["./run"]\ncwd = "data"\nlog_file = "l/s.log"'
    )
    program = specs["s"].program
    assert (program.argv, program.ready) == ([f"{tmp_path}/run", "./arg"], [f"{tmp_path}/run"])
    assert (program.cwd, specs["s"].log_file.path) == (f"{tmp_path}/data", f"{tmp_path}/l/s.log")
    assert specs["bot"].program.cwd == str(tmp_path)


def test_overriding_argv_keeps_the_cwd_declared_in_the_app(load_specs):
    assert load_specs(BOT_CONFIG, bot=("command", {"argv": ["true"], "cwd": "/"}))["bot"].program.cwd == "/"


def test_a_program_is_resolved_on_its_env_path_unless_replicas_is_zero(load_specs, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "tool").touch(0o755)
    specs = load_specs('commands.a = {argv = ["tool"], env.PATH = "bin"}\ncommands.b = {argv = ["tool"], replicas = 0}')
    assert [spec.list_run_names() for spec in specs.values()] == [["a"], []]


@pytest.mark.parametrize("ready", ["8000", "tcp://db:5432", "[::1]:80", "http://[::1]/a:b", "https://h?x=a:b"])
def test_ready_accepts_ports_addresses_and_urls(load_specs, ready):
    assert load_specs(f'{SERVER_CONFIG}ready = "{ready}"')["tools"].program.ready.endswith(ready.removeprefix("tcp://"))


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "declares nothing to run"),
        (BOT_CONFIG + "budgte = 1", "[commands.bot]: unknown setting 'budgte'; did you mean 'budget'?"),
        (BOT_CONFIG + "stopwaitsecs = 1", "did you mean 'budget'?"),
        ("[comands.bot]", "unknown key 'comands'; did you mean 'commands'?"),
        ("[program:bot]", "is [commands.NAME] here"),
        ("[[commands]]", "needs a table with its name"),
        ("[commands.боты]", "inside straight quotes"),
        (BOT_CONFIG + "cwd = “data”", "inside straight quotes"),
        (BOT_CONFIG + "budget = 30s", "text needs quotes"),
        (BOT_CONFIG + "kill = True", "lower case"),
        (BOT_CONFIG + 'budget = "soon"', "budget must be zero or more seconds"),
        (BOT_CONFIG + "budget = " + "9" * 400, "budget must be"),
        (BOT_CONFIG + "budget = nan", "budget must be"),
        (BOT_CONFIG + "kill = true", "kill needs a budget"),
        (BOT_CONFIG + "stop_signal = true", "stop_signal must be a signal"),
        (BOT_CONFIG + 'stop_signal = "STOP"', "stop_signal must be a signal"),
        (BOT_CONFIG + "replicas = -1", "replicas must be a whole number"),
        (BOT_CONFIG + 'cwd = "nowhere"', "nowhere is not a directory"),
        (BOT_CONFIG + 'user = "no-such-user"', "does not exist"),
        (BOT_CONFIG + 'log_file = "/dev/stdout"', "drop log_file"),
        (BOT_CONFIG + 'log_file = "."', "not a regular file"),
        (f'{BOT_CONFIG}log_file = "x"\n{SERVER_CONFIG}log_file = "x"\nlog_backups = 1', "share the log_file"),
        (BOT_CONFIG + 'replicas = 2\n[commands.bot-1]\nargv = ["true"]', "'bot-1' is taken by both"),
        (SERVER_CONFIG + 'ready = "http://host:port/"', "ready must be"),
        (SERVER_CONFIG + "ready = 80\nreplicas = 2", "which replica is ready"),
        (SERVER_CONFIG + 'ready = "host:80/path"', "ready must be"),
        (SERVER_CONFIG + 'ready = "host"', "ready must be"),
        (SERVER_CONFIG + 'ready = "http://[::1"', "ready must be"),
        (SERVER_CONFIG + "ready = 0", "ready must be"),
        (SERVER_CONFIG + 'ready = ["no-such-probe"]', "ready: there is no program 'no-such-probe'"),
        ("[commands.bot]", "has no argv"),
        ('commands.bot.argv = "sleep 1"', "must be a list of words"),
        ('commands.bot.argv = ["sleep 1"]', "each word its own quotes"),
        ('commands.bot.argv = ["pool.toml"]', 'write "./pool.toml"'),
        ('commands.bot.argv = ["./pool.toml"]', "chmod +x"),
        ("[streams.crawler]", "name the app with"),
        (BOT_CONFIG.encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000, "recursion"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_file_and_the_cause(load_specs, text, expected_error):
    with pytest.raises(AppError, match=r"pool\.toml") as error_info:
        load_specs(text)
    assert expected_error in str(error_info.value)


def test_errors_do_not_contain_env_values(load_specs):
    for line in ("env.KEY = hunter2", 'env.KEY = ["hunter2"]', 'env.KEY = "hunter2\\u0000"'):
        with pytest.raises(AppError) as error_info:
            load_specs(BOT_CONFIG + line)
        assert "hunter2" not in str(error_info.value)


def test_the_manual_lists_every_setting_and_its_toml_examples_parse(tmp_path):
    manual = (DOCS_DIRECTORY / "commands.md").read_text()
    assert {key for keys in SETTING_NAMES.values() for key in keys if f"`{key}`" not in manual} == set()
    examples = re.findall(r"```toml\n(.*?)```", manual + (DOCS_DIRECTORY / "supervisord.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "pool.toml").write_text(example)
        assert read_config(str(tmp_path / "pool.toml")).tables
