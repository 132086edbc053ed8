"""Set up each contender's store, and verify its contents after a trial."""

import contextlib
import ctypes
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.harness.results import TrialError
from benchmarks.harness.trial import Event, Trial

GRAPH_JOBS = ("agents", "model-calls", "fast-agents")
SYS_CACHESTAT = 451  # on every architecture; Linux 6.5
SQLITE_MAGIC = (b"SQLi", b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")  # a database, and its log in either byte order


def get_address(trial: Trial) -> str:
    """Return the `--store` argument for drainpool in `trial`."""
    return trial.postgres_url or str(trial.directory / "store")


def open_client(trial: Trial) -> Any:
    """Return a `Client` for the drainpool store of `trial`."""
    from pool import Client

    return Client(get_address(trial))


def prepare_store(trial: Trial, contender: str) -> None:
    """Queue the agents' runs for drainpool, or create the shared tables for any other `contender`."""
    if contender == "drainpool":
        if trial.job in GRAPH_JOBS:
            client = open_client(trial)
            for name in (f"worker-{index}" for index in range(trial.worker_count)):
                client.submit("agent", {"steps": 0}, id=name, key=name)
        return
    with contextlib.closing(sqlite3.connect(trial.directory / "shared.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE states (name TEXT PRIMARY KEY, state TEXT)")
    if trial.job in GRAPH_JOBS:
        with _open_saver(trial) as saver:
            saver.setup()


def verify_states(trial: Trial, contender: str, expected: Mapping[str, Mapping[str, object]]) -> None:
    """Raise `TrialError` unless each worker's stored state has its `expected` items and has been fsynced."""
    if contender == "floor":
        return
    if len(expected) != trial.worker_count:
        raise TrialError(f"only {len(expected)} of {trial.worker_count} workers reported")
    for file in _find_store_files(trial):  # before reading, since closing a SQLite connection syncs
        if _count_unsynced_pages(file):
            raise TrialError(f"{file.name} was not fsynced")
    stored = _read_states(trial, contender, expected)
    for name, items in expected.items():
        state = stored.get(name) or {}
        if (actual := {key: state.get(key) for key in items}) != items:
            raise TrialError(f"the store has {actual} for {name}, not {items}")


def verify_steps(trial: Trial, contender: str, steps: Iterable[Event]) -> None:
    """Raise `TrialError` unless the store has each worker's last step in `steps`."""
    verify_states(trial, contender, {event.name: {"steps": event.value} for event in steps})


def _read_states(trial: Trial, contender: str, names: Iterable[str]) -> dict[str, Any]:
    if contender == "drainpool":
        client = open_client(trial)
        return {name: client.state(name) for name in names}
    if contender == "file-each":
        return {file.stem: json.loads(file.read_text() or "null") for file in trial.directory.glob("*.state")}
    if trial.job in GRAPH_JOBS:
        with _open_saver(trial) as saver:
            saved = {name: saver.get({"configurable": {"thread_id": name}}) for name in names}
        return {name: checkpoint and checkpoint["channel_values"] for name, checkpoint in saved.items()}
    with contextlib.closing(sqlite3.connect(trial.directory / "shared.db")) as db:
        return {name: json.loads(state) for name, state in db.execute("SELECT name, state FROM states")}


def _open_saver(trial: Trial) -> contextlib.AbstractContextManager[Any]:
    if trial.postgres_url:
        from langgraph.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(trial.postgres_url)
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver.from_conn_string(str(trial.directory / "shared.db"))


def _find_store_files(trial: Trial) -> Iterator[Path]:
    yield from trial.directory.glob("*.state")
    for file in (*trial.directory.glob("shared.db*"), *trial.directory.glob("store/*")):
        if file.is_file():
            with file.open("rb") as opened:
                if opened.read(4) in SQLITE_MAGIC:
                    yield file


def _count_unsynced_pages(file: Path) -> int:
    """Count the dirty and writeback pages of `file`, since another connection's pragmas cannot be read.

    A kernel without cachestat() leaves the counts at 0.
    """
    whole_file, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    with file.open("rb") as opened:
        ctypes.CDLL(None).syscall(SYS_CACHESTAT, opened.fileno(), whole_file, counts, 0)
    _cached, dirty, writeback, *_ = counts
    return dirty + writeback
