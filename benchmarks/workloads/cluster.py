"""Pools that share a PostgreSQL store."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from benchmarks.harness import stores
from benchmarks.harness.postgres import run_postgres
from benchmarks.harness.results import Sample, TrialError, Workload, make_ratio
from benchmarks.harness.systems import configure_drainpool, sleep_with_jitter, start_contender
from benchmarks.harness.trial import open_trial

GAP_COLUMN = "gap (ms)"
RATE_COLUMN = "checkpoints a second"
POSTGRES_SAVER = "langgraph-checkpoint-postgres"
HANDOVER_COUNT = 10
LOAD_SECONDS = 3


def measure_handover(contender: str) -> Iterator[Sample]:
    """Measure the gap in one stream's steps as it moves from a stopped host to a new one."""
    gaps = []
    with open_trial("ticking") as trial, run_postgres(trial):
        old_pid = trial.spawn([*configure_drainpool(trial), "--host", "host-0"])
        trial.collect_events("ready", 1)
        trial.collect_events("loaded", 1)
        for index in range(1, HANDOVER_COUNT + 1):
            new_pid = trial.spawn([*configure_drainpool(trial), "--host", f"host-{index}"])
            trial.collect_events("loaded", 1)
            sleep_with_jitter(contender, 0.5)
            if trial.collect_events("ready"):
                raise TrialError("the stream moved before its host was stopped")
            trial.stop_tree(old_pid)
            [last_step], [first_step] = trial.collect_events("step", 1), trial.collect_events("ready", 1)
            if first_step.value != last_step.value:
                raise TrialError(
                    f"the old host committed step {last_step.value:.0f}; the new resumed from {first_step.value:.0f}"
                )
            gaps.append(first_step.time - last_step.time)
            old_pid = new_pid
    yield from (Sample(contender, GAP_COLUMN, gap * 1000) for gap in gaps)


def measure_checkpoint_rate(contender: str) -> Iterator[Sample]:
    """Measure the checkpoint rate of agents whose steps are empty."""
    manager = "fork-tuned" if contender == POSTGRES_SAVER else contender
    with open_trial("fast-agents", 32) as trial, run_postgres(trial):
        root_pid, _, _ = start_contender(trial, manager)
        warm_up_steps = trial.collect_events("step")
        start_time = time.monotonic()
        time.sleep(LOAD_SECONDS)
        end_time = time.monotonic()
        steps = trial.collect_events("step")
        trial.stop_tree(root_pid)
        stores.verify_steps(trial, manager, [*warm_up_steps, *steps, *trial.collect_events("step")])
    yield Sample(
        contender, RATE_COLUMN, sum(start_time <= step.time < end_time for step in steps) / (end_time - start_time)
    )


def measure_write_latency(contender: str) -> Iterator[Sample]:
    """Time the store's internal calls as a host's writer makes them, since no public interface exposes a renewal."""
    from pool.core.protocol import Commit
    from pool.core.roles import ROLES, Kind
    from pool.core.specs import Manifest, Spec
    from pool.store.address import StoreAddress
    from pool.store.batch import apply_batch
    from pool.store.connect import open_database
    from pool.store.operations import hosts, scheduling

    manifest = Manifest({"s": Spec("s", Kind.STREAM, replicas=32)}, 1)
    host = hosts.Host.from_manifest("bench/lock/token", manifest, lease=600)
    claim_limits = scheduling.ClaimLimits(frozenset(ROLES), 1, frozenset(), frozenset())
    commit_numbers = itertools.count(1)

    def make_commits(count: int) -> list[Commit]:
        return [
            Commit(name, 1, next(commit_numbers), f'"{"x" * 1024}"', ("1",)) for name in list(host.residents)[:count]
        ]

    batch_factories: dict[str, Callable[[], list[Any]]] = {
        "a commit of 1 kB and one entry": lambda: make_commits(1),
        "32 such commits in one batch": lambda: make_commits(32),
        "a renewal": lambda: [lambda tx: hosts.renew_lease(tx, host, "running"), hosts.reap_expired_hosts],
    }
    with (
        open_trial("ticking") as trial,
        run_postgres(trial),
        closing(open_database(StoreAddress(stores.get_address(trial)), writable=True, create=True)) as db,
    ):
        apply_batch(
            db, [lambda tx: hosts.register_host(tx, host), lambda tx: scheduling.schedule_runs(tx, host, claim_limits)]
        )
        for label, make_batch in batch_factories.items():
            for _ in range(200):
                batch, start_time = make_batch(), time.monotonic()
                if not all(apply_batch(db, batch).results):
                    raise TrialError(f"{label} was refused")
                yield Sample(label, "ms", (time.monotonic() - start_time) * 1000)


WORKLOADS = [
    Workload(
        "handover",
        "One stream on PostgreSQL, from its last checkpoint on the old host to its first step on the new",
        measure_handover,
        ["drainpool"],
        round_count=1,
        dependencies=["postgresql"],
    ),
    Workload(
        "postgres-agents",
        "32 LangGraph agents with empty steps on PostgreSQL; the peer has a connection each",
        measure_checkpoint_rate,
        ["drainpool", POSTGRES_SAVER],
        round_count=2,
        ratios=[make_ratio(RATE_COLUMN, "drainpool", POSTGRES_SAVER)],
        dependencies=["postgresql"],
    ),
    Workload(
        "postgres-writes",
        "What one host's writes to PostgreSQL take",
        measure_write_latency,
        ["drainpool"],
        round_count=1,
        dependencies=["postgresql"],
    ),
]
