"""`completion`: prints the script that enables tab completion in a shell."""

import click

from pool.cli.commands.base import Verb

_EXAMPLES = """\b
Example:
  eval "$(drainpool completion bash)"      # in ~/.bashrc
  eval "$(drainpool completion zsh)"       # in ~/.zshrc, after compinit
  drainpool completion fish | source       # in ~/.config/fish/config.fish"""


@click.command("completion", cls=Verb, epilog=_EXAMPLES)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def print_completion_script(shell: str) -> None:
    """Print a shell's completion script. It completes verbs, options, and the names of runs and tasks."""
    from click.shell_completion import shell_complete

    group = click.get_current_context().find_root().command
    shell_complete(group, {}, "drainpool", "_DRAINPOOL_COMPLETE", f"{shell}_source")
