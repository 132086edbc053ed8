"""Database faults: restarts, outages, deadlocks, and connections lost during a commit."""

import os
import socket
import threading
from contextlib import closing, suppress

import pytest

from pool import Client
from pool.core.specs import Manifest, Spec
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts, scheduling
from tests.integration.postgres.hosts import COUNTER_APP, assert_counted_once
from tests.support.polling import WAIT_TIMEOUT, run_in_background, wait_until


def run_proxy(listener, port, drop_requested):
    """Forward the connections of `listener` to `port`.

    Once `drop_requested` is set, forward the request that contains "response dropped", which ends in a COMMIT, and
    close its connection instead of forwarding the response.
    """

    def forward_data(source, sink, drop_started, is_upstream):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_upstream and drop_requested.is_set() and b"response dropped" in data:
                    drop_requested.clear()
                    drop_started.set()
                elif not is_upstream and drop_started.is_set():
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    with suppress(OSError):
        while True:
            sockets = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            drop_started = threading.Event()
            for arguments in ((*sockets, drop_started, True), (*sockets[::-1], drop_started, False)):
                threading.Thread(target=forward_data, args=arguments, daemon=True).start()


def test_a_write_whose_response_is_lost_is_applied_once(postgres_harness, postgres):
    drop_requested = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=run_proxy, args=(listener, postgres.port, drop_requested), daemon=True).start()
        with Client(postgres.make_url(postgres_harness.store.rpartition("/")[2], listener.getsockname()[1])) as client:
            client.send("s", "first")
            drop_requested.set()
            client.send("s", "response dropped")
        listener.shutdown(socket.SHUT_RDWR)
    assert not drop_requested.is_set()
    assert postgres_harness.get_history_entries("s") == ["first", "response dropped"]


def test_a_pool_reconnects_after_a_database_crash(postgres_harness, postgres):
    postgres_harness.write_app(COUNTER_APP.format(replicas=1))
    pool = postgres_harness.start_pool()
    wait_until(lambda: postgres_harness.get_history_entries("counter"))
    postgres.crash()
    pool.wait_for_log("reconnects")
    postgres.start()
    step_count = postgres_harness.get_run_status("counter")["steps"]
    wait_until(lambda: postgres_harness.get_run_status("counter")["steps"] > step_count + 2)
    assert pool.terminate_and_wait() == 0
    assert_counted_once(postgres_harness, "counter")


@pytest.mark.parametrize("fault", ["stop", "suspend"])
def test_a_host_that_cannot_renew_its_lease_drains_and_its_stop_reports_the_failure(postgres_harness, postgres, fault):
    postgres_harness.write_app(COUNTER_APP.format(replicas=1))
    pool = postgres_harness.start_pool("--lease", "2", "--budget", "0.3")
    wait_until(lambda: postgres_harness.get_history_entries("counter"))
    getattr(postgres, fault)()
    pool.wait_for_log("draining before it ends")
    assert pool.terminate_and_wait() == 1
    assert "does not answer" in pool.log


@pytest.mark.parametrize("is_within_round_trip", [False, True], ids=["between round trips", "within a round trip"])
def test_a_process_stalled_in_a_transaction_does_not_block_other_writers(postgres_harness, is_within_round_trip):
    postgres_harness.client.send("s", "first")
    with closing(open_database(StoreAddress(postgres_harness.store), writable=True)) as db:
        has_stalled = False

        def stall_first_attempt(tx):
            nonlocal has_stalled
            row = tx.require_run("s")
            if not has_stalled:
                has_stalled = True
                if is_within_round_trip:  # the server runs no timeout for a statement without a following Sync
                    pq = db._session._pq
                    pq.send_query_params(b"SELECT 1", None)
                    pq.send_flush_request()
                    pq.flush()
                postgres_harness.client.send("s", "concurrent write")
            tx.append_entry(row, "run", '"stalled write"')

        apply_one(db, stall_first_attempt)
    assert postgres_harness.get_history_entries("s") == ["first", "concurrent write", "stalled write"]


def wait_for_session(postgres, database_url, wait_event):
    """Wait until a session of `database_url` is blocked in `wait_event`, and return its pid."""
    sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"
    return wait_until(lambda: postgres.execute_sql(database_url, sql, wait_event), f"a session in {wait_event}")[0][0]


@pytest.mark.parametrize("closed_by", ["network", "server"])
def test_a_commit_whose_connection_is_closed_is_applied_once(postgres_harness, postgres, closed_by):
    database_url = postgres_harness.store
    postgres_harness.client.send("s", "first")
    create_trigger_sql = """
        CREATE SEQUENCE commits;
        CREATE FUNCTION stall_first_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('drainpool.commits') = 1 THEN PERFORM pg_sleep(600); END IF;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER stall_first_commit AFTER INSERT ON history INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION stall_first_commit()
    """
    postgres.execute_sql(database_url, create_trigger_sql)
    with closing(open_database(StoreAddress(database_url), writable=True)) as db:
        write_future = run_in_background(
            apply_one, db, lambda tx: tx.append_entry(tx.require_run("s"), "run", '"second"')
        )
        pid = wait_for_session(postgres, database_url, "PgSleep")
        if closed_by == "server":
            postgres.execute_sql(database_url, "SELECT pg_terminate_backend(%s)", pid)
        else:  # the server does not detect the disconnect, and could still commit
            with socket.socket(fileno=os.dup(db._session._pq.socket)) as connection:
                connection.shutdown(socket.SHUT_RDWR)
        write_future.result(WAIT_TIMEOUT)
        wait_until(lambda: pid not in postgres.list_session_pids(database_url), "the old session to end")
    assert postgres_harness.get_history_entries("s") == ["first", "second"]


def test_a_write_aborted_by_a_deadlock_is_retried(postgres_harness, postgres):
    database_url = postgres_harness.store
    for name in "ab":
        postgres_harness.client.send(name, "first")
    postgres.execute_sql(database_url, f"ALTER DATABASE {database_url.rpartition('/')[2]} SET deadlock_timeout = '1ms'")
    initial_deadlock_count = postgres.log.count("deadlock detected")
    with (
        closing(open_database(StoreAddress(database_url), writable=True)) as db,
        postgres.connect(database_url) as other_connection,
    ):
        db.enable_reconnect(600, lambda cause: None)  # no client timeout may precede the deadlock
        other_connection.execute("SET deadlock_timeout = '600s'; BEGIN; SELECT FROM runs WHERE name = 'b' FOR UPDATE")
        lock_futures = []

        def append_to_both_runs(tx):
            # Without this wait, the retry could lock `a` before `other_connection` does, and deadlock again.
            for future in lock_futures:
                future.result(WAIT_TIMEOUT)
            tx.append_entry(tx.require_run("a"), "run", '"second"')
            tx.flush_rows()
            if not lock_futures:
                lock_futures.append(
                    run_in_background(other_connection.execute, "SELECT FROM runs WHERE name = 'a' FOR UPDATE; COMMIT")
                )
                wait_for_session(postgres, database_url, "transactionid")
            tx.append_entry(tx.require_run("b"), "run", '"second"')

        apply_one(db, append_to_both_runs)
        lock_futures[0].result(WAIT_TIMEOUT)
    assert postgres.log.count("deadlock detected") == initial_deadlock_count + 1
    assert postgres_harness.get_history_entries("a") == postgres_harness.get_history_entries("b") == ["first", "second"]


def test_a_host_that_drained_during_an_outage_resumes_its_streams(postgres_harness, postgres):
    postgres_harness.write_app(
        """
        @app.stream
        def counter(run):
            try:
                while True:
                    run.append((run.state or 0) + 1)
                    run.checkpoint((run.state or 0) + 1)
                    run.sleep(0.05)
            finally:
                write_marker("reasons", run.drain_reason)
        """
    )
    pool = postgres_harness.start_pool("--lease", "2")
    wait_until(lambda: postgres_harness.get_history_entries("counter"))
    postgres.stop()
    pool.wait_for_log("draining before it ends")
    postgres.start()
    assert postgres_harness.wait_for_marker("reasons")[0] == "lease-lost"
    pool.wait_for_log("taking work again")
    step_count = postgres_harness.get_run_status("counter")["steps"]
    wait_until(lambda: postgres_harness.get_run_status("counter")["steps"] > step_count + 2)
    assert_counted_once(postgres_harness, "counter")


def test_a_waiting_submit_survives_a_database_restart(postgres_harness, postgres):
    postgres_harness.write_app("@app.task\ndef job(run):\n    block_until_released('job')\n    return 'done'")
    postgres_harness.start_pool("--lease", "600")
    result_future = run_in_background(lambda: postgres_harness.client.submit("job", wait=True))
    postgres_harness.wait_for_marker("job")
    postgres.stop()
    postgres_harness.release_marker("job")
    postgres.start()
    assert result_future.result(WAIT_TIMEOUT) == "done"
    assert len(postgres_harness.read_marker("job")) == 1


def test_a_host_that_loses_the_race_for_a_stream_reschedules_immediately(postgres_harness, postgres):
    manifest = Manifest({"s": Spec("s", "stream", replicas=2)}, 1)
    first_host, second_host = (hosts.Host.from_manifest(f"{name}/lock-id/token", manifest, 600) for name in "ab")
    limits = scheduling.ClaimLimits(frozenset({"stream"}), 0, frozenset(), frozenset())
    address = StoreAddress(postgres_harness.store)
    with (
        closing(open_database(address, writable=True, create=True)) as first_db,
        closing(open_database(address, writable=True)) as second_db,
    ):
        for db, host in ((first_db, first_host), (second_db, second_host)):
            db.enable_reconnect(600, lambda cause: None)
            apply_one(db, lambda tx, host=host: (hosts.register_host(tx, host), hosts.renew_lease(tx, host, "running")))
        schedule_futures = []

        def claim_until_second_host_blocks(tx):
            scheduling.schedule_runs(tx, first_host, limits)
            schedule_futures.append(
                run_in_background(apply_one, second_db, lambda tx: scheduling.schedule_runs(tx, second_host, limits))
            )
            wait_for_session(postgres, postgres_harness.store, "transactionid")

        apply_one(first_db, claim_until_second_host_blocks)
        schedule = schedule_futures[0].result(WAIT_TIMEOUT)
    assert (schedule.claims, schedule.next_due) == ([], 0)
