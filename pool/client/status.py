"""Builds `Client.status`: the store's rows, corrected by the live parent's state and by the store's lock."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from pool.client.connection import ControlConnection
from pool.client.return_types import PoolStatus, RunDescription
from pool.client.transports.base import Transport
from pool.core.protocol import Inspect
from pool.core.reports import InspectReply
from pool.core.roles import ROLES, StopPhase
from pool.core.statuses import ACTIVE_STATUSES, HostState, RunStatus
from pool.errors import Refused
from pool.process.lock import is_locked
from pool.store import queries
from pool.store.database import Database

_INSPECT_TIMEOUT = 2.0  # A parent that takes longer is treated as frozen, and the store alone is reported.
_LISTEN_TIMEOUT = 1.0  # seconds between a starting pool's lock and its control socket
_CONNECT_INTERVAL = 0.01
# The result holds plain strings, which any serializer accepts.
_HOST_RUNNING, _HOST_DRAINING = HostState.RUNNING.value, HostState.DRAINING.value
_RUN_DRAINING, _RUN_KILLED = RunStatus.DRAINING.value, RunStatus.KILLED.value
_NO_PARENT_STATE = InspectReply(phase="", pool="", reason=None, host="", waiting=[], draining={}, leftovers=[])


def read_pool_status(transport: Transport, include_all: bool) -> PoolStatus:
    """Return the state of the pools and their runs. Unless `include_all`, long lists of runs are truncated."""
    address = transport.access.address

    def read_store(db: Database) -> tuple[Any, ...]:
        totals = queries.count_runs(db)
        rows = queries.list_runs(db, totals, include_all)
        return totals, [(row.owner, queries.describe_run(db, row)) for row in rows], queries.list_live_hosts(db)

    parent_state = _NO_PARENT_STATE
    connection, was_locked = _connect_to_lock_holder(transport)
    if connection:
        with connection, suppress(Refused, TimeoutError):
            parent_state = connection.send_request(Inspect(), _INSPECT_TIMEOUT)
    totals, owners_and_runs, host_states = transport.access.run_query(read_store)
    if address.is_shared:  # As on SQLite, a pool that is starting counts as running.
        host_states = {
            host_id: _HOST_RUNNING if state == HostState.STARTING else state for host_id, state in host_states.items()
        }
    elif was_locked or is_locked(address.dsn):
        # A held lock without a control socket means that the parent has died and its children are draining.
        is_orphaned = was_locked and not connection and bool(owners_and_runs)
        host_states = dict.fromkeys(host_states, _HOST_DRAINING if is_orphaned else _HOST_RUNNING)
    else:
        host_states = {}
    if parent_state["phase"] not in ("", "closing") or parent_state["host"] in host_states:
        host_states[parent_state["host"]] = parent_state["pool"]

    status_counts: Counter[str] = Counter()
    for _, status, count in totals:
        status_counts[status] += count
    _correct_active_runs(owners_and_runs, status_counts, host_states, parent_state)
    return {
        "pool": next((state for state in (_HOST_RUNNING, _HOST_DRAINING) if state in host_states.values()), "stopped"),
        "children": [run for _, run in owners_and_runs],
        "counts": dict(+status_counts),
        "omitted": status_counts.total() - len(owners_and_runs),
        "hosts": [{"name": queries.get_host_name(host_id), "state": state} for host_id, state in host_states.items()],
    }


def _correct_active_runs(
    owners_and_runs: list[tuple[str, RunDescription]],
    status_counts: Counter[str],
    host_states: dict[str, str],
    parent_state: InspectReply,
) -> None:
    """Update the runs and `status_counts` with what is not stored: dead owners, drains in progress and leftovers."""
    pending_waits = {wait["name"]: wait for wait in parent_state["waiting"]}
    for owner, run in owners_and_runs:
        if (stored_status := run["status"]) not in ACTIVE_STATUSES:
            continue
        name = run["name"]
        if owner not in host_states:
            run.update({"status": _RUN_KILLED, "reason": "its pool is gone", "pid": None, "host": None})
        elif name in parent_state["draining"]:
            run.update({"status": _RUN_DRAINING, "reason": run["reason"] or parent_state["draining"][name]})
        elif (
            host_states[owner] == _HOST_DRAINING
            and owner != parent_state["host"]
            and ROLES[run["kind"]].stop_phase is StopPhase.STREAMS
        ):
            run["status"] = _RUN_DRAINING
        if wait := pending_waits.get(name):
            run.update({"waited": wait["waited"], "budget": wait["budget"]})
        elif name in parent_state["leftovers"]:
            run["leftover"] = True
        status_counts[stored_status] -= 1
        status_counts[run["status"]] += 1


def _connect_to_lock_holder(transport: Transport) -> tuple[ControlConnection | None, bool]:
    """Return a connection to the pool, if one listens, and whether a SQLite store's lock is held.

    A starting pool takes the lock just before it listens. Until then it resembles the orphans of a dead parent.
    """
    address = transport.access.address
    deadline = time.monotonic() + _LISTEN_TIMEOUT
    while True:
        connection = transport.connect()
        is_lock_held = not address.is_shared and is_locked(address.dsn)
        if connection or not is_lock_held or time.monotonic() >= deadline:
            return connection, is_lock_held
        time.sleep(_CONNECT_INTERVAL)
