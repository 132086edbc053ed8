"""Invariants of store operations, on SQLite and PostgreSQL."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from pool.core.protocol import (
    Commit,
    Job,
    Message,
    NextEvents,
    Prune,
    ReadHistory,
    ReadRecords,
    Receive,
    RunOutcome,
    Submit,
)
from pool.core.roles import ROLES
from pool.core.specs import Manifest, Spec
from pool.core.transitions import RunExit
from pool.errors import Conflict, StoreError
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts, scheduling
from pool.store.operations.commits import Release

SPECS = {name: Spec(name, kind) for name, kind in (("s", "stream"), ("t", "task"), ("m", "module"))}
HOST = hosts.Host.from_manifest("a/lock/token", Manifest(SPECS, 4), 600)
CLAIM_REQUEST = partial(
    scheduling.schedule_runs, host=HOST, limits=scheduling.ClaimLimits(frozenset(ROLES), 4, frozenset(), frozenset())
)


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    return StoreAddress(request.getfixturevalue("database_url") if request.param == "postgres" else tmp_path / "store")


@pytest.fixture
def apply_request(address):
    """Yield `apply_one` bound to a store in which the stream `s` is claimed in epoch 1."""
    with closing(open_database(address, writable=True, create=True)) as db:
        apply_one(db, partial(hosts.register_host, host=HOST))
        apply_one(db, CLAIM_REQUEST)
        yield partial(apply_one, db)


def read_entries(apply_request):
    return [entry for _, _, entry in apply_request(ReadHistory("s", 0))]


def test_commit_is_idempotent_and_requires_the_current_epoch(apply_request):
    assert [apply_request(Commit("s", 1, 1, "1", ("1",))) for _ in range(2)] == [True, True]
    apply_request(Release("s", 1, RunExit(RunOutcome("drained"))))
    assert apply_request(Commit("s", 1, 2, "2", ("2",))) is False
    assert read_entries(apply_request) == ["1"]
    assert apply_request(CLAIM_REQUEST).claims[0].records == {"state": "1"}


def test_message_is_deferred_until_the_open_turn_ends(apply_request):
    apply_request(Message("s", "1"))
    assert apply_request(Receive("s", 1)) == (["1"], None)
    apply_request(Message("s", "2"))
    apply_request(Commit("s", 1, 1, "0", ("10",), turn="open"))
    assert apply_request(Receive("s", 1)) == (["1"], None)
    apply_request(Commit("s", 1, 2, "0", turn="end"))
    assert read_entries(apply_request) == ["1", "10", "2"]
    assert apply_request(Receive("s", 1)) == (["2"], None)


def test_submit_and_message_are_idempotent_by_id(apply_request):
    assert [apply_request(Submit([Job("j", "t", "1")])) for _ in range(2)] == [1, 0]
    for _ in range(2):
        apply_request(Message("s", "1", "id"))
    assert read_entries(apply_request) == ["1"]
    for conflicting_request in (Submit([Job("j", "t", "2")]), Message("s", "2", "id")):
        with pytest.raises(Conflict):
            apply_request(conflicting_request)


def test_runs_with_the_same_key_are_claimed_in_order_and_pruned_when_done(apply_request):
    apply_request(Submit([Job(run_id, "t", "1", 'k"\\,{') for run_id in "cba"]))
    for run_id in "cba":
        assert [claim.row.name for claim in apply_request(CLAIM_REQUEST).claims] == [run_id]
        apply_request(Release(run_id, 1, RunExit(RunOutcome("done", None, "1"))))
    apply_request(Message("s", "1"))
    assert apply_request(Prune(0))["runs"] == 3
    assert read_entries(apply_request) == ["1"]


def test_module_events_stay_queued_until_committed_as_handled(apply_request):
    apply_request(Commit("s", 1, 1, entries=("1", "2")))
    events = apply_request(NextEvents("m"))
    assert [entry for *_, entry in events if entry] == ["1", "2"]
    apply_request(Commit("m", 1, 1, handled=tuple(event[0] for event in events)))
    assert apply_request(NextEvents("m")) is None


def test_record_keys_round_trip_and_sort_by_code_point(apply_request):
    keys = ["a", "a\0", "a\0\2", "a\1", "a\1\1", "a\2", "aZ", "aa", "aé", "a😀"]
    apply_request(Commit("s", 1, 1, records=tuple(("scope", key, key) for key in reversed(keys))))
    assert apply_request(ReadRecords("scope", "a", "b")) == ([(key, key) for key in keys], False)


def test_newer_format_version_is_rejected(address, request):
    open_database(address, writable=True, create=True).close()
    if address.is_shared:
        request.getfixturevalue("postgres").execute_sql(address.dsn, "UPDATE store_format SET version = 99")
    else:
        with closing(sqlite3.connect(f"{address}/store.db")) as connection:
            connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        open_database(address, writable=True)
