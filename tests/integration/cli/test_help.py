"""The `--help` text, and tab completion in Bash, Zsh and fish."""

import os
import re
import shlex

import pytest
from click.testing import CliRunner

from pool.cli.group import cli
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.paths import REPOSITORY_ROOT
from tests.support.system import require_program

# Each script prints its shell's completions for `drainpool result j<Tab>`.
COMPLETION_SCRIPTS = {
    "bash": """
        eval "$(drainpool completion bash)"
        COMP_WORDS=(drainpool result j) COMP_CWORD=2
        _drainpool_completion drainpool; echo "${COMPREPLY[@]}"
    """,
    "zsh": """
        compdef() { completer=$1 }; _describe() { print -l ${(P)3} }
        eval "$(drainpool completion zsh)"
        words=(drainpool result j) CURRENT=3; $completer
    """,
    "fish": "drainpool completion fish | source; complete -C 'drainpool result j'",
}


@pytest.mark.parametrize("verb", cli.commands)
def test_each_verb_has_an_example_that_parses(verb):
    text = CliRunner().invoke(cli, [verb, "--help"]).output
    example = re.search(r"drainpool ([^)\n]*)", text.partition("Example")[2])[1]
    name, *arguments = shlex.split(example)
    assert name == verb
    cli.commands[verb].make_context(verb, arguments)


def test_the_reference_names_every_verb_and_option():
    reference = (REPOSITORY_ROOT / "docs/reference.md").read_text()
    parameters = [parameter for command in cli.commands.values() for parameter in command.params]
    names = {*cli.commands, *(name for parameter in parameters for name in parameter.opts if name[0] == "-")}
    assert {name for name in names if not re.search(rf"[`\[ ]{name}[`\] ]", reference)} == set()


@pytest.mark.parametrize("shell", [pytest.param(shell, marks=require_program(shell)) for shell in COMPLETION_SCRIPTS])
def test_shells_complete_names_from_the_store(harness, shell):
    for name in ("job-1", "job-2", "other"):
        harness.client.submit("job", id=name)
    path = f"{os.path.dirname(DRAINPOOL_EXECUTABLE)}:{os.environ['PATH']}"
    shell_options = ["--no-config"] if shell == "fish" else []
    process = harness.start_process(
        [shell, *shell_options, "-c", COMPLETION_SCRIPTS[shell]], {"PATH": path, "HOME": str(harness.directory)}
    )
    process.wait_for_exit()
    assert re.findall(r"job-\d|other", process.log) == ["job-1", "job-2"]


def test_each_verb_completes_only_the_names_that_it_accepts(harness):
    def list_completions(command_line):
        env = {"_DRAINPOOL_COMPLETE": "bash_complete", "COMP_WORDS": f"drainpool {command_line}"}
        env |= {"COMP_CWORD": str(command_line.count(" ") + 1), "DRAINPOOL_STORE": harness.store}
        result = CliRunner().invoke(cli, prog_name="drainpool", env=env)
        assert result.exit_code == 0
        return [completion.partition(",")[2] for completion in result.output.split()]

    assert list_completions("result ") == []
    harness.write_app("""
        @app.task
        def job(run): pass
        @app.maintenance
        def vacuum(run): pass
        @app.stream
        def interrupted(run): run.interrupt("continue?")
    """)
    harness.launch_pool("--until-done").wait_for_exit()
    assert [list_completions(f"{verb} ") for verb in ("submit", "kick", "resume", "kill")] == [
        ["job"],
        ["vacuum"],
        ["interrupted"],
        [],
    ]
    assert list_completions(f"submit --store {harness.directory}/none ") == []
    assert list_completions("status --w") == ["--watch"]
