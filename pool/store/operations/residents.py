"""Decides which ended residents a start or a reload restarts."""

import hashlib
import os
from collections.abc import Collection, Mapping

import orjson

from pool.core.roles import list_kinds
from pool.core.specs import Manifest, Program
from pool.core.statuses import BLOCKED_STATUSES, FINISHED_STATUSES, RunCommand, RunStatus
from pool.store.operations.run_commands import issue_command
from pool.store.predicates import match_statuses, match_values
from pool.store.run_row import RunRow
from pool.store.transaction import Transaction

COMMAND_KINDS = list_kinds(lambda role: role.is_executable and not role.is_service)
_ARGV_KEY = "argv-digest"  # the record with a hash of a command's last `argv`, which itself may contain secrets
_IS_FAILING = match_statuses(RunStatus.FAILED, RunStatus.BACKOFF)
_IS_ENDED_COMMAND = f"{match_values('kind', *COMMAND_KINDS)} AND {match_statuses(RunStatus.DONE, RunStatus.FAILED)}"

Declarations = Mapping[str, str]  # the name of each resident run's declaration, by run name


def retry_failed_residents(
    tx: Transaction, manifest: Manifest, residents: Declarations, kinds: Collection[str]
) -> list[str]:
    """Queue the `residents` of these `kinds` that have failed or are backing off, and return their names."""
    retried_names = []
    for row in tx.select_runs(f"kind {tx.db.IN_ARRAY} AND {_IS_FAILING} ORDER BY name", tx.db.make_array(kinds)):
        if row.name not in residents:
            continue
        program = manifest.specs[residents[row.name]].program
        if not (row.kind in COMMAND_KINDS and program and program.restart == "never"):
            issue_command(tx, row, RunCommand.RESTART, "restart")
            retried_names.append(row.name)
    return retried_names


def record_argv(tx: Transaction, row: RunRow, program: Program) -> None:
    """Record that the command `row` is about to run `program`."""
    tx.put_record(row.name, _ARGV_KEY, _hash_argv(program))


def restart_changed_commands(tx: Transaction, manifest: Manifest, residents: Declarations) -> None:
    """Queue each command that has ended, and whose `argv` in `manifest` differs from the one that it ran."""
    for row in tx.select_runs(f"{_IS_ENDED_COMMAND} ORDER BY name"):
        if row.name not in residents or (program := manifest.specs[residents[row.name]].program) is None:
            continue
        if (digest := tx.get_record(row.name, _ARGV_KEY)) is None:  # format 1 did not record it
            record_argv(tx, row, program)
        elif digest != _hash_argv(program):
            issue_command(tx, row, RunCommand.RESTART, "restart")


def list_inactive_residents(tx: Transaction, residents: Declarations) -> list[tuple[str, str, str | None]]:
    """Return the name, status and reason of each of `residents` that does not start by itself."""
    tx.flush_rows()
    sql = f"SELECT name, status, reason FROM runs WHERE name {tx.db.IN_ARRAY} ORDER BY name"
    inactive_statuses = (*BLOCKED_STATUSES, *FINISHED_STATUSES)
    return [result for result in tx.query(sql, tx.db.make_array(residents)) if result[1] in inactive_statuses]


def _hash_argv(program: Program) -> str:
    """Hash `argv` with the executable relative to `cwd`, so that a new release directory does not change the hash."""
    executable = program.argv[0].removeprefix(os.path.join(program.cwd or "", ""))
    return f'"{hashlib.sha256(orjson.dumps([executable, *program.argv[1:]])).hexdigest()}"'
