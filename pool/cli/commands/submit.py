"""The verbs that send work to a pool."""

import sys

import click

from pool.cli.commands.base import define_client_verb
from pool.cli.commands.inspect import print_outcome, print_result
from pool.cli.completion import make_declaration_completer, make_run_completer
from pool.cli.options import DURATION, parse_json_argument
from pool.cli.output import print_error, print_json, print_output
from pool.client.client import Client, describe_unread_message
from pool.core import codec
from pool.core.roles import Kind
from pool.core.statuses import ACTIVE_STATUSES, BLOCKED_STATUSES, RUNNABLE_STATUSES
from pool.core.validation import make_job
from pool.errors import NotFound, RunFailed, UsageError


@define_client_verb("send", example="""assistant '{"text": "hello"}' --id msg-1""")
@click.argument("name", shell_complete=make_run_completer(ACTIVE_STATUSES + RUNNABLE_STATUSES + BLOCKED_STATUSES))
@click.argument("message", metavar="JSON")
@click.option("--id", help="Makes a retry harmless.")
def send_message(client: Client, name: str, message: str, id: str | None) -> None:
    """Send a message to a stream. It is on disk when this returns. JSON may be - for stdin."""
    status = client.send(name, parse_json_argument(message), id=id)
    _warn_if_store_created(client)
    if warning := describe_unread_message(name, status):
        print_error(warning)


@define_client_verb(
    "submit", example="""summarise '{"url": "https://example.com"}' --id doc-1 --wait""", has_json_option=True
)
@click.argument("task", shell_complete=make_declaration_completer(Kind.TASK))
@click.argument("input", metavar="[JSON]", required=False)
@click.option("--id", help="The run's name. The same id never makes a second run.")
@click.option("--key", help="Runs with one key go one at a time, in order.")
@click.option("--wait", is_flag=True, help="Wait, and print the result in place of the id.")
@click.option("--jsonl", type=click.Path(allow_dash=True), help="Queue a run for each line, all or none.")
@click.option("--id-field", metavar="FIELD", help="With --jsonl: take each run's id from this field of its line.")
@click.option("--key-field", metavar="FIELD", help="With --jsonl: likewise for its key.")
def submit_task(
    client: Client,
    task: str,
    input: str | None,
    id: str | None,
    key: str | None,
    wait: bool,
    jsonl: str | None,
    id_field: str | None,
    key_field: str | None,
    as_json: bool,
) -> None:
    """Queue a durable run of a task, and print its id."""
    if jsonl is None and (id_field or key_field):
        raise UsageError("--id-field and --key-field go with --jsonl")
    if key is not None and key_field is not None:
        raise UsageError("submit takes --key or --key-field, not both")
    if jsonl is None and wait:
        job = make_job(task, parse_json_argument(input), id, key)
        if not _is_pool_running(client):
            client.submit_jobs([job])
            _warn_if_store_created(client)
            print_error(f"no pool is running; waiting for one to run {job.id}")
        print_outcome(
            lambda: client.submit(task, codec.decode_value(job.input), id=job.id, key=key, wait=True), as_json
        )
        return
    if jsonl is None:
        run_ids = [client.submit(task, parse_json_argument(input), id=id, key=key)]
        _warn_if_store_created(client)
    elif input is not None or id is not None:
        raise UsageError("--jsonl takes the inputs from its file, and their ids from --id-field")
    else:
        from pool.cli.commands.submit_jsonl import submit_file

        try:
            run_ids = submit_file(client, task, jsonl, id_field, key_field, key)
        finally:  # Conflicting ids are detected only after the store has been created.
            _warn_if_store_created(client)
        if not run_ids:
            print_error(f"{jsonl} has no lines, so nothing was queued")
    if wait:
        _print_results(client, run_ids)
    elif as_json:
        print_json({"id": run_id} for run_id in run_ids)
    elif run_ids:
        print_output("\n".join(run_ids))


def _warn_if_store_created(client: Client) -> None:
    """Warn if `client` created its store: a wrong working directory or `--store` queues work that no pool reads."""
    if address := client.created_store:
        print_error(f"created a new store at {address}; if you meant an existing one, name it with --store")


def _is_pool_running(client: Client) -> bool:
    try:
        return client.is_running()
    except NotFound:  # The store does not exist until the first write.
        return False


def _print_results(client: Client, run_ids: list[str]) -> None:
    """Print the result of each of `run_ids` in order, continuing after a failed run, and exit 1 if any failed."""
    has_failure = False
    for run_id in run_ids:
        try:
            print_result(client, run_id, wait=True, timeout=None, as_json=True)
        except RunFailed as error:
            has_failure = True
            print_error(str(error))
    sys.exit(int(has_failure))


@define_client_verb("call", example="""summarise '{"url": "https://example.com"}'""", has_json_option=True)
@click.argument("task", shell_complete=make_declaration_completer(Kind.TASK))
@click.argument("input", metavar="[JSON]", required=False)
@click.option("--key", help="Runs with one key go one at a time, in order.")
@click.option("--timeout", type=DURATION, help="Give up, and cancel it, after this long.")
def call_task(
    client: Client, task: str, input: str | None, key: str | None, timeout: float | None, as_json: bool
) -> None:
    """Run a task for as long as this waits, and print its result. It is never resumed."""
    print_json([client.call(task, parse_json_argument(input), key=key, timeout=timeout)], pretty=not as_json)


@define_client_verb("op", example="""compact '{"stream": "assistant"}'""", has_json_option=True)
@click.argument("operation", metavar="VERB", shell_complete=make_declaration_completer(Kind.OPERATION))
@click.argument("input", metavar="[JSON]", required=False)
def run_operation(client: Client, operation: str, input: str | None, as_json: bool) -> None:
    """Run one of the app's operations, and print its result."""
    print_json([client.op(operation, parse_json_argument(input))], pretty=not as_json)


@define_client_verb("kick", example="vacuum")
@click.argument("name", shell_complete=make_declaration_completer(Kind.MAINTENANCE))
def kick_maintenance(client: Client, name: str) -> None:
    """Start a maintenance pass now, or after the one under way."""
    client.kick(name)
