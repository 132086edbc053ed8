"""One worker as it is written without drainpool: `worker.py INDEX STYLE`, or `run_worker()` after a fork.

plain  waits for the shared SQLite file with SQLite's own busy timeout, and exits as Python does
tuned  queues for the file on a flock, which wakes it at once, and exits by os._exit
file   has a file of its own, so shares nothing
"""

import contextlib
import fcntl
import json
import os
import signal
import sqlite3
import sys

import operations
import probe

GRAPH_JOBS = ("agents", "model-calls", "fast-agents")


class Cancelled(BaseException):
    """Raised by the SIGTERM handler to interrupt a model call."""


def open_database() -> sqlite3.Connection:
    db = sqlite3.connect(f"{probe.DIRECTORY}/shared.db", timeout=600, check_same_thread=False)
    db.execute("PRAGMA synchronous = FULL")
    return db


def open_store(name: str, style: str) -> operations.Commit:
    """Return the commit function for `style`. Files are opened here, so that the stop includes only the commit."""
    if style == "file":
        state_fd = os.open(f"{probe.DIRECTORY}/{name}.state", os.O_WRONLY | os.O_CREAT)

        def write_state(state: object) -> None:
            os.pwrite(state_fd, json.dumps(state).encode(), 0)
            os.fsync(state_fd)

        return write_state

    db = open_database()
    lock_fd = os.open(f"{probe.DIRECTORY}/commit.lock", os.O_WRONLY | os.O_CREAT)

    def commit(state: object) -> None:
        with db:
            db.execute("REPLACE INTO states VALUES (?, ?)", (name, json.dumps(state)))

    def commit_under_lock(state: object) -> None:
        fcntl.flock(lock_fd, fcntl.LOCK_EX)
        commit(state)
        fcntl.flock(lock_fd, fcntl.LOCK_UN)

    return commit_under_lock if style == "tuned" else commit


def run_agent(name: str) -> None:
    """Run the graph on the thread `name`, with LangGraph's own checkpointer, until SIGTERM."""
    from agent import graph
    from langgraph.errors import GraphDrained
    from langgraph.runtime import RunControl

    control = RunControl()

    def handle_sigterm(*_: object) -> None:
        if probe.JOB == "model-calls":
            raise Cancelled
        control.request_drain()

    if url := os.environ.get("BENCH_POSTGRES"):
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver

        graph.checkpointer = PostgresSaver(psycopg.connect(url, autocommit=True, prepare_threshold=0))
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver

        graph.checkpointer = SqliteSaver(open_database())
    config = {"configurable": {"thread_id": name}}
    first_input = None if graph.checkpointer.get_tuple(config) else {"steps": 0}
    signal.signal(signal.SIGTERM, handle_sigterm)
    with contextlib.suppress(GraphDrained, Cancelled):
        graph.invoke(first_input, config, control=control, durability="sync")


def run_stream(name: str, commit: operations.Commit) -> None:
    """Run the stream job that `probe.JOB` names, saving states with `commit`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    if probe.JOB == "commits":
        operations.commit_continuously(name, commit, is_stopping=lambda: bool(signal.sigpending()))
    elif probe.JOB == "sizes":
        operations.commit_each_size(name, commit)
    else:
        probe.emit_event("ready", name)
        signal.sigwait([signal.SIGTERM])
        commit({"final": name})


def run_worker(index: int, style: str) -> None:
    name = f"worker-{index}"
    if probe.JOB in GRAPH_JOBS:
        run_agent(name)
    else:
        commit = open_store(name, style)  # kept referenced, so that a tuned worker skips closing it
        run_stream(name, commit)
    if style == "tuned":
        os._exit(0)


if __name__ == "__main__":
    run_worker(int(sys.argv[1]), sys.argv[2])
