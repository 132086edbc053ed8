"""The verbs that change the state of a run, the pool or the store."""

import sys

import click

from pool.cli.commands.base import define_client_verb
from pool.cli.completion import make_run_completer
from pool.cli.options import DURATION, parse_json_argument
from pool.cli.output import print_json, print_output
from pool.client.client import NO_ANSWER, Client
from pool.core.statuses import ACTIVE_STATUSES, BLOCKED_STATUSES, RUNNABLE_STATUSES, RunStatus
from pool.errors import Refused

all_hosts_option = click.option("--all-hosts", is_flag=True, help="With PostgreSQL and no NAME: every host's pool.")


@define_client_verb("drain", example="crawler --reason maintenance --wait", has_json_option=True)
@click.argument("name", required=False, shell_complete=make_run_completer(ACTIVE_STATUSES + RUNNABLE_STATUSES))
@click.option("--reason", default="shutdown", help="What `run.drain_reason` and `status` show.")
@click.option("--wait", is_flag=True, help="Return when the drain has ended.")
@all_hosts_option
def drain_run_or_pool(
    client: Client, name: str | None, reason: str, wait: bool, all_hosts: bool, as_json: bool
) -> None:
    """Pause a child, or the whole pool, until `resume`. The pool stays up.

    `worker` names all of its replicas, and `worker-0` the first alone.
    """
    reply = client.drain(name, reason=reason, wait=wait, all_hosts=all_hosts)
    if as_json:
        print_json([reply])
    else:
        print_output(f"{reply['active']} {'drained' if wait else 'draining'}")


@define_client_verb("resume", example="""review-12 '"approved"'""", has_json_option=True)
@click.argument("name", required=False, shell_complete=make_run_completer((*BLOCKED_STATUSES, RunStatus.BACKOFF)))
@click.argument("answer", metavar="[JSON]", required=False)
@click.option("--failed", is_flag=True, help="Resume every run that has failed.")
@click.option("--force", is_flag=True, help="Resume NAME even if the loaded code is incompatible with its state.")
def resume_run_or_pool(
    client: Client, name: str | None, answer: str | None, failed: bool, force: bool, as_json: bool
) -> None:
    """Continue a run, or a drained pool. The run may be paused, failed or interrupted; JSON answers its question."""
    answer_value = NO_ANSWER if answer is None else parse_json_argument(answer)
    resumed_count = client.resume(name, answer_value, failed=failed, force=force)
    if as_json:
        print_json([{"resumed": resumed_count}])
    else:
        print_output(f"{resumed_count} resumed" if name or failed else "the pool runs")


@define_client_verb("stop", example="--budget 10", has_json_option=True)
@click.option("--budget", type=DURATION, help="Cap every wait.")
def stop_pool(client: Client, budget: float | None, as_json: bool) -> None:
    """Stop the pool. Returns when the stop's waits have ended, with its exit code."""
    report = client.stop(budget)
    if as_json:
        print_json([report])
    else:
        print_output(f"stopped in {report.get('seconds', 0):.3f}s" if report else "no pool is running on this machine")
    sys.exit(report["exit_code"] if report else 0)


@define_client_verb("kill", example="crawler", has_json_option=True)
@click.argument("name", required=False, shell_complete=make_run_completer(ACTIVE_STATUSES))
@all_hosts_option
def kill_run_or_pool(client: Client, name: str | None, all_hosts: bool, as_json: bool) -> None:
    """SIGKILL one child, which is then paused, or everything. Work since the last checkpoint is redone."""
    count = client.kill(name, all_hosts=all_hosts)
    if name is None and not count and client.is_running():
        raise Refused("nothing was killed: the store is locked, but its pool is starting, exiting or dead; try again")
    if as_json:
        print_json([{"killed": count}])
    elif name is not None:
        print_output(
            f"killed {name}; `drainpool resume {name}` continues it" if count else f"{name} had no process to kill"
        )
    elif count:
        print_output("killed the pool and its children" if count == 1 else f"killed {count} pools and their children")
    else:
        print_output("no pool is running")


@define_client_verb("cancel", example="job-7")
@click.argument("name", shell_complete=make_run_completer(ACTIVE_STATUSES + RUNNABLE_STATUSES + BLOCKED_STATUSES))
@click.option("--wait", is_flag=True, help="Return when its process is gone.")
def cancel_run(client: Client, name: str, wait: bool) -> None:
    """End a run for good, cutting the step under way."""
    client.cancel(name, wait=wait)


@define_client_verb("restart", example="crawler")
@click.argument("name", shell_complete=make_run_completer())
@click.option("--fresh", is_flag=True, help="Forget its checkpoint. Its history stays.")
def restart_run(client: Client, name: str, fresh: bool) -> None:
    """Run it again from its checkpoint. If it is running, it is drained first.

    `worker` names all of its replicas, and `worker-0` the first alone.
    """
    client.restart(name, fresh=fresh)


@define_client_verb("reload", has_json_option=True)
def reload_pool(client: Client, as_json: bool) -> None:
    """Take new code and config, stream by stream. If they do not load, the old run on."""
    change_counts = client.reload()
    if as_json:
        print_json([change_counts])
    else:
        print_output(", ".join(f"{count} {change.replace('_', ' ')}" for change, count in change_counts.items()))


@define_client_verb("prune", example="--older-than 30d", has_json_option=True)
@click.option("--older-than", type=DURATION, required=True, help="Such as 90m, 12h or 30d.")
def prune_store(client: Client, older_than: float, as_json: bool) -> None:
    """Delete finished runs, and streams' old history. Checkpoints and unread messages stay."""
    deleted_counts = client.prune(older_than)
    if as_json:
        print_json([deleted_counts])
    else:
        print_output(f"deleted {deleted_counts['runs']} runs and {deleted_counts['entries']} entries")
