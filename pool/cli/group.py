"""The command group: the list of verbs, and the conversion of their errors to messages and exit codes."""

import sys
from typing import Any

import click

from pool.cli.commands import completion, control, copy, inspect, run, submit
from pool.cli.output import print_error
from pool.errors import DrainpoolError, RunFailed, select_exit_code

_VERBS = (  # in the order of `--help`
    run.run_app,
    run.check_app,
    inspect.show_status,
    inspect.show_state,
    inspect.show_result,
    inspect.show_history,
    inspect.watch_run,
    inspect.show_report,
    submit.send_message,
    submit.submit_task,
    submit.call_task,
    submit.run_operation,
    submit.kick_maintenance,
    control.drain_run_or_pool,
    control.resume_run_or_pool,
    control.stop_pool,
    control.kill_run_or_pool,
    control.cancel_run,
    control.restart_run,
    control.reload_pool,
    control.prune_store,
    copy.copy_to_postgres,
    completion.print_completion_script,
)


class VerbGroup(click.Group):
    """A group that lists its verbs unsorted, and reports a `DrainpoolError` without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except (DrainpoolError, ExceptionGroup) as exception:
            errors = exception.exceptions if isinstance(exception, ExceptionGroup) else [exception]
            for error in errors:
                if isinstance(error, RunFailed) and error.error and "\n" in error.error:  # the run's own traceback
                    print_error(error.error, prefix="")
                print_error(str(error))
            sys.exit(select_exit_code(getattr(error, "exit_code", 1) for error in errors))


@click.group(
    cls=VerbGroup, commands=_VERBS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="drainpool")
def cli() -> None:
    """Run agents that stop without losing their work, and resume where they stopped."""
