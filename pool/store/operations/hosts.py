"""Registers hosts, renews their leases, and releases their runs when they stop or die. A SQLite store has one host."""

import zlib
from typing import NamedTuple

import orjson

from pool.core.protocol import RunOutcome
from pool.core.roles import ROLES
from pool.core.specs import NEVER, Manifest
from pool.core.statuses import ExitKind, HostState, RunCommand, RunStatus
from pool.core.transitions import RunExit
from pool.errors import STOPPING, AppError
from pool.store.operations import compatibility, replicas, residents, servers
from pool.store.operations.commits import finalize_run
from pool.store.operations.queue import CALLER_LEASE
from pool.store.operations.run_commands import issue_command
from pool.store.predicates import IS_NOT_DRAINING_HOST, match_kinds, match_statuses
from pool.store.queries import get_host_name
from pool.store.run_row import RunRow
from pool.store.transaction import HOSTS_NOTICE, SCHEDULE_NOTICE, WATCH_NOTICE_PREFIX, Transaction

_CRASH_REASON = "the pool ended without a stop"

# It lists every kind, because `kind` is the first column of the index `runs_status`.
_IS_IN_BACKOFF = f"{match_kinds(lambda role: True)} AND {match_statuses(RunStatus.BACKOFF)}"
_IS_QUEUED_EPHEMERAL = f"{match_kinds(lambda role: role.is_ephemeral)} AND {match_statuses(RunStatus.QUEUED)}"
_IS_REMOTE_CALL = (
    f"{match_kinds(lambda role: role.ends_with_caller)} "
    f"AND {match_statuses(RunStatus.QUEUED, RunStatus.RUNNING)} AND pin IS NULL"
)
_IS_EMPTY_SERVER = f"{match_kinds(lambda role: role.is_per_host)} AND steps = 0 AND entries = 0 AND deferred = 0"


class Host(NamedTuple):
    """A pool and what it can run."""

    id: str  # NAME/LOCK/TOKEN: LOCK identifies the host lock that it holds, and TOKEN is unique to this pool
    manifest: Manifest
    residents: dict[str, str]  # the name of each resident run's declaration, by run name
    streams_checksum: int  # equal for hosts that declare the same streams
    lease_duration: float  # `NEVER` on SQLite

    @classmethod
    def from_manifest(cls, id: str, manifest: Manifest, lease: float | None) -> "Host":
        """Return the host `id`. With a `lease` the store is shared, and its servers' runs are named `NAME@HOST`."""
        residents = {
            f"{name}@{get_host_name(id)}" if ROLES[spec.kind].is_per_host and lease else name: spec.name
            for spec in manifest.specs.values()
            for name in spec.list_run_names()
        }
        streams = sorted(name for name, task in residents.items() if ROLES[manifest.specs[task].kind].is_balanced)
        return cls(id, manifest, residents, zlib.crc32(" ".join(streams).encode()), lease or NEVER)

    def with_manifest(self, manifest: Manifest) -> "Host":
        """Return this host after a reload to `manifest`."""
        return Host.from_manifest(self.id, manifest, None if self.lease_duration == NEVER else self.lease_duration)


def list_owned_runs(tx: Transaction, host_id: str) -> list[RunRow]:
    """Return the runs that the host `host_id` owns."""
    return tx.select_runs("owner = ? ORDER BY name", host_id)


def list_predecessor_runs(tx: Transaction, host_id: str) -> list[RunRow]:
    """Return the runs that an earlier holder of the lock of `host_id` never released."""
    prefix = _strip_token(host_id) + "/" if tx.db.is_shared else ""
    return tx.select_runs("owner IS NOT NULL AND substr(owner, 1, ?) = ?", len(prefix), prefix)


def register_host(tx: Transaction, host: Host) -> None:
    """Add `host` and its declarations to the store, end all backoffs, and restart its ended services and commands.

    The caller holds the host lock, so an earlier holder is dead, and is unregistered before its lease expires.
    """
    tx.db.lock_host_table()
    for (other_id,) in tx.query("SELECT id FROM hosts WHERE id != ?", host.id):
        if not tx.db.is_shared or _strip_token(other_id) == _strip_token(host.id):
            unregister_host(tx, other_id, _CRASH_REASON)
    _check_resident_names(tx, host)
    tx.query(
        "INSERT INTO hosts VALUES (?, ?, ?, ?, 0, '{}') "
        "ON CONFLICT (id) DO UPDATE SET state = excluded.state, lease = excluded.lease",
        host.id,
        HostState.STARTING if tx.db.is_shared else HostState.RUNNING,
        tx.now + host.lease_duration,
        host.streams_checksum,
    )
    declare_manifest(tx, host)
    tx.notices.update((HOSTS_NOTICE, SCHEDULE_NOTICE))
    for row in tx.select_runs(f"{_IS_IN_BACKOFF} ORDER BY name"):
        row.due = 0
    for row in map(tx.require_run, host.residents):
        role = ROLES[row.kind]
        if role.is_per_host and row.owner not in (None, host.id):  # the owner is a dead machine with this host's name
            outcome = RunOutcome(ExitKind.KILLED, "another host has taken its name")
            finalize_run(tx, row, RunExit(outcome, is_draining=True))
        if role.is_service and row.status in (RunStatus.FAILED, RunStatus.DONE):
            issue_command(tx, row, RunCommand.RESTART, "start")
    residents.retry_failed_residents(tx, host.manifest, host.residents, residents.COMMAND_KINDS)


def declare_manifest(tx: Transaction, host: Host) -> None:
    """Store the declarations of `host`, and create the runs of its residents. Raises `AppError` if a name is taken."""
    specs = host.manifest.specs
    tx.db.lock_host_table()
    _check_resident_names(tx, host)
    catalog = orjson.dumps({spec.name: spec.kind for spec in specs.values()}).decode()
    sql = "UPDATE hosts SET streams = ?, declared = ?, catalog = ? WHERE id = ?"
    tx.query(sql, host.streams_checksum, tx.now, catalog, host.id)
    _merge_catalogs(tx)
    for name, task in host.residents.items():
        spec = specs[task]
        role = ROLES[spec.kind]
        latest_due = NEVER if spec.every is None else tx.now + spec.every
        if (row := tx.get_run(name) or servers.adopt_copied_run(tx, name)) is None:
            row = RunRow(name, spec.kind, task)
            if role.is_periodic:
                row.due, row.reason = latest_due, "waits for its first pass"
            tx.add_run(row)
        row.kind, row.task, row.due = spec.kind, task, min(row.due, latest_due)
        row.pinned_host_id = host.id if role.is_per_host and tx.db.is_shared else None
    replicas.save_replica_counts(tx, specs.values())
    residents.restart_changed_commands(tx, host.manifest, host.residents)
    compatibility.reassign_runs(tx, host.id)


def renew_lease(tx: Transaction, host: Host, state: str) -> bool:
    """Extend the lease of `host` and record its `state`. Return False if it has been unregistered.

    An expired lease can be renewed until another host reaps it.
    """
    results = tx.query(f"SELECT state FROM hosts WHERE id = ? {tx.db.FOR_UPDATE}", host.id)
    if not results:
        return False
    expires_at = tx.now + host.lease_duration
    tx.queue_statement("UPDATE hosts SET state = ?, lease = ? WHERE id = ?", state, expires_at, host.id)
    if results[0][0] != state:
        tx.notices.add(SCHEDULE_NOTICE)
        compatibility.reassign_runs(tx)
    if state == HostState.DRAINING:
        _cancel_unassignable_runs(tx)
    return True


def set_host_state(tx: Transaction, host_id: str, state: str) -> None:
    """Record `state` for a host with no lease to renew."""
    tx.queue_statement("UPDATE hosts SET state = ? WHERE id = ?", state, host_id)
    if state != HostState.DRAINING:
        compatibility.reassign_runs(tx)


def reap_expired_hosts(tx: Transaction) -> float:
    """Unregister the hosts, and cancel the calls, whose leases have expired.

    Return the seconds until the earliest host lease expires, which is not positive if one just has.
    """
    earliest_expiry = tx.query("SELECT min(lease) FROM hosts")[0][0]
    if earliest_expiry is not None and earliest_expiry <= tx.now:
        tx.db.end_stalled_sessions()
        for (host_id,) in tx.query(f"SELECT id FROM hosts WHERE lease <= ? {tx.db.SKIP_LOCKED}", tx.now):
            unregister_host(tx, host_id, "its host's lease ran out")
    for row in tx.select_runs(f"{_IS_REMOTE_CALL} AND watched < ?", tx.now, skip_locked=True):
        issue_command(tx, row, RunCommand.CANCEL, "its caller has gone")
    return NEVER if earliest_expiry is None else float(earliest_expiry - tx.now)


def unregister_host(tx: Transaction, host_id: str, reason: str) -> None:
    """Remove the host `host_id`, and mark the runs that it still owns as killed for `reason`."""
    tx.db.lock_host_table()
    was_draining = tx.query("DELETE FROM hosts WHERE id = ? RETURNING state", host_id) == [(HostState.DRAINING,)]
    outcome = RunOutcome(ExitKind.KILLED, reason)
    for row in list_owned_runs(tx, host_id):
        # The run may have caused its pool's death, so this counts as a failure unless it is exempt.
        is_exempt = (
            was_draining or row.status == RunStatus.DRAINING or bool(row.made_progress) or ROLES[row.kind].is_service
        )
        finalize_run(tx, row, RunExit(outcome, is_draining=is_exempt))
    cancel_pinned_runs(tx, host_id)
    if tx.db.is_shared:
        tx.delete_runs(tx.select_runs(f"{_IS_EMPTY_SERVER} AND pin = ?", host_id))
        compatibility.reassign_runs(tx)
        _merge_catalogs(tx)
        _cancel_unassignable_runs(tx)
    tx.notices.update((HOSTS_NOTICE, SCHEDULE_NOTICE))


def release_dead_hosts(tx: Transaction) -> None:
    """Unregister every host. The caller must know from a SQLite store's lock that none is alive."""
    for (host_id,) in tx.query("SELECT id FROM hosts"):
        unregister_host(tx, host_id, _CRASH_REASON)


def cancel_pinned_runs(tx: Transaction, host_id: str) -> None:
    """Cancel the queued calls and operations that only `host_id` may run."""
    for row in tx.select_runs(f"{_IS_QUEUED_EPHEMERAL} AND pin = ?", host_id):
        issue_command(tx, row, RunCommand.CANCEL, STOPPING)


def renew_watch(tx: Transaction, name: str) -> None:
    """Extend a remote client's subscription to the run `name` by `CALLER_LEASE`.

    Entries and progress are published to other machines only during a subscription, and a call is cancelled after it.
    """
    if row := tx.get_run(name):
        row.watched_until = tx.now + CALLER_LEASE
        tx.notices.add(WATCH_NOTICE_PREFIX + name)


def save_report(tx: Transaction, host_id: str, report: str) -> None:
    """Replace the stop report of `host_id` with the JSON text `report`. A SQLite store keeps only one report."""
    host_name = get_host_name(host_id)
    tx.query("DELETE FROM reports WHERE host = ? OR ?", host_name, not tx.db.is_shared)
    tx.query("INSERT INTO reports VALUES (?, ?, ?)", host_name, tx.now, report)


def list_deferred_writes(tx: Transaction, host: Host) -> list[tuple[str, int, bool]]:
    """Return (name, message count, has an owner) for each run with deferred messages that no other host owns."""
    tx.flush_rows()
    sql = (
        "SELECT name, deferred, owner IS NOT NULL FROM runs WHERE name IN (SELECT name FROM inbox) "
        "AND coalesce(owner, ?) = ? ORDER BY name"
    )
    return tx.query(sql, host.id, host.id)


def _strip_token(host_id: str) -> str:
    return host_id.rpartition("/")[0]


def _check_resident_names(tx: Transaction, host: Host) -> None:
    tx.load_runs(host.residents)
    for name in host.residents:
        if (row := tx.get_run(name)) and not ROLES[row.kind].is_resident:
            raise AppError(f"the store has a run of {row.task!r} with the id {name!r}; rename {host.residents[name]!r}")


def _merge_catalogs(tx: Transaction) -> None:
    """Set the catalog to the union of all hosts' catalogs, so that both versions are valid during a deploy."""
    if catalogs := tx.query("SELECT catalog FROM hosts ORDER BY declared"):
        tx.set_catalog({name: kind for (text,) in catalogs for name, kind in orjson.loads(text).items()})


def _cancel_unassignable_runs(tx: Transaction) -> None:
    """Cancel the queued calls and operations that any host may run, if every host is draining."""
    clause = f"{_IS_QUEUED_EPHEMERAL} AND pin IS NULL AND NOT EXISTS (SELECT 1 FROM hosts WHERE {IS_NOT_DRAINING_HOST})"
    for row in tx.select_runs(clause):
        issue_command(tx, row, RunCommand.CANCEL, STOPPING)
