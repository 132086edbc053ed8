"""Pins the names and values that stores contain or that processes exchange, so that a rename cannot change them."""

from contextlib import closing
from functools import partial

import pytest

from pool import errors
from pool.core import protocol
from pool.core.protocol import Commit, Failure, Reply, RunOutcome
from pool.core.roles import ROLES, Kind
from pool.core.specs import LogFile, Manifest, Spec, StopPolicy
from pool.core.statuses import INCOMPATIBLE, ExitKind, HostState, RunCommand, RunStatus, StopOutcome
from pool.store import run_row, transaction
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts, pool_commands, scheduling

RUN_COLUMNS = (
    "name kind task key position status reason updated claimable due blocked holder pin owner epoch seq pid policy "
    "wanted ending steps entries deferred last_message consumed turn failures spent steps_base watched "
    "total_failures made_progress rejected_by"
)
STREAM = Spec("agent", Kind.STREAM, StopPolicy(1.0, 2.0, True), log_file=LogFile("agent.log", 100, 3))
HOST = hosts.Host.from_manifest("name/lock/token", Manifest({"agent": STREAM}, 1), None)


@pytest.fixture
def db(tmp_path):
    with closing(open_database(StoreAddress(tmp_path / "store"), writable=True, create=True)) as db:
        yield db


@pytest.fixture
def claim(db):
    limits = scheduling.ClaimLimits(frozenset(ROLES), 1, frozenset(), frozenset())
    apply_one(db, partial(hosts.register_host, host=HOST))
    return apply_one(db, lambda tx: scheduling.schedule_runs(tx, HOST, limits)).claims[0]


def test_run_columns(db):
    assert " ".join(run_row.COLUMNS) == RUN_COLUMNS
    assert " ".join(column for _, column, *_ in db.query("PRAGMA table_info(runs)")) == RUN_COLUMNS


def test_policy_column(db, claim):
    assert db.query("SELECT policy FROM runs") == [('[[1.0,2.0,true],["agent.log",100,3]]',)]
    assert claim.row.get_stored_spec() == STREAM


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (RunOutcome(ExitKind.DONE), "done:"),
        (RunOutcome(ExitKind.FAILED, "KeyError: 1"), "failed:KeyError: 1"),
        (RunOutcome(ExitKind.FAILED, "too large", is_permanent=True), "failed-permanently:too large"),
    ],
)
def test_ending_column(db, claim, outcome, expected):
    apply_one(db, Commit("agent", claim.epoch, 1, outcome=outcome))
    assert db.query("SELECT ending FROM runs") == [(expected,)]


def test_turn_values():
    assert (run_row.NO_TURN, run_row.TURN_OPEN, run_row.TURN_CHECKPOINTED) == (0, 1, 2)


def test_reasons_that_are_read_back():
    assert (errors.STOPPING, INCOMPATIBLE) == ("refused: the pool is stopping", "incompatible")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (protocol.StopPool(5.0, "shutdown"), '["StopPool",5.0,"shutdown"]'),
        (protocol.DrainPool("deploy", True), '["DrainPool","deploy",true]'),
        (protocol.StartPool(), '["StartPool"]'),
        (protocol.ResumePool(), '["ResumePool"]'),
        (protocol.KillPool(), '["KillPool"]'),
        (protocol.Reload(), '["Reload"]'),
    ],
)
def test_pool_command_requests(db, command, expected):
    apply_one(db, lambda tx: pool_commands.send_command(tx, command, [HOST.id]))
    assert db.query("SELECT request FROM orders") == [(expected,)]


@pytest.mark.parametrize(
    ("response", "expected"),
    [(Reply(1), '["Reply",1]'), (Failure.from_error(errors.Refused("busy")), '["Failure","Refused",["busy"]]')],
)
def test_pool_command_responses(db, response, expected):
    (command_id,) = apply_one(db, lambda tx: pool_commands.send_command(tx, protocol.Reload(), [HOST.id]))
    apply_one(db, lambda tx: pool_commands.save_response(tx, command_id, response))
    assert db.query("SELECT answer FROM orders") == [(expected,)]


def test_error_class_names():
    names = (
        "DrainpoolError UsageError AppError Unstorable Conflict NotFound StoreError ServiceError RunFailed Refused "
        "StoreHeld RunDrained ShutdownTimeoutError"
    )
    for name in names.split():
        assert getattr(errors, name).__name__ == name


def test_notice_values():
    assert transaction.SCHEDULE_NOTICE == "*"
    assert transaction.RUN_COMMAND_NOTICE == "!"
    assert transaction.HOSTS_NOTICE == "&"
    assert transaction.RESPONSE_NOTICE == "%"
    assert transaction.WATCH_NOTICE_PREFIX == "?"


def test_notification_payloads():
    pytest.importorskip("psycopg")
    from pool.store.postgres.notifications import NOTIFY_SQL, pack_notices, pack_progress

    assert NOTIFY_SQL == "SELECT pg_notify('drainpool', ?)"
    assert [payload.partition(" ")[2] for (payload,) in pack_notices(["agent"])] == ['[["agent"],[]]']
    assert [payload.partition(" ")[2] for (payload,) in pack_progress("agent", "1")] == ['[[],[["agent","1"]]]']
    assert [payload[0] for (payload,) in pack_progress("agent", "1" * 4000)] == ["+", "+", "."]


@pytest.mark.parametrize(
    ("enum", "expected"),
    [
        (Kind, "stream command task call maintenance operation module server"),
        (RunStatus, "running draining paused interrupted failed queued drained killed backoff done cancelled"),
        (ExitKind, "done interrupted paused failed exited drained killed"),
        (RunCommand, "pause kill cancel restart kick hold"),
        (HostState, "starting running draining"),
        (StopOutcome, "drained cancelled overran killed crashed"),
    ],
)
def test_enum_values(enum, expected):
    assert " ".join(enum) == expected


def test_message_ids():
    assert {message_id: message_type.__name__ for message_id, message_type in protocol.MESSAGE_TYPES.items()} == {
        0: "Reply",
        1: "Failure",
        2: "Load",
        3: "Loaded",
        4: "Start",
        5: "Drain",
        6: "ProcessStarted",
        7: "ExecutableStarted",
        8: "Ready",
        9: "EventLoopEnded",
        10: "StopHookEnded",
        11: "Progress",
        12: "Exiting",
        13: "Message",
        16: "Commit",
        17: "Receive",
        18: "NextEvents",
        19: "Hold",
        20: "ReadHistory",
        21: "ReadRecords",
        22: "Submit",
        23: "RunCommandRequest",
        24: "Resume",
        25: "Kick",
        26: "Prune",
        27: "Subscribe",
        28: "StartPool",
        29: "StopPool",
        30: "DrainPool",
        31: "ResumePool",
        32: "KillPool",
        33: "Reload",
        34: "Inspect",
        35: "Wake",
        36: "Changed",
        37: "Closing",
        38: "WaitingForRun",
        39: "ThreadsRemain",
        40: "SetTags",
        41: "RunEnded",
    }
