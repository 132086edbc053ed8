"""python -m tests.chaos [--faults N] [--seed N] [--store sqlite|postgres], or --soak MINUTES"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.chaos.checker import find_violations
from tests.chaos.fault_injector import FaultInjector
from tests.chaos.observations import Observations, filter_records
from tests.chaos.soak import run_soak_test
from tests.chaos.violations import inject_violations
from tests.support.postgres import PostgresServer, find_postgres_bin_directory, remove_host_directories


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=sys.modules[__package__].__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", default="sqlite", help="sqlite, postgres, or the URL of an empty database")
    parser.add_argument(
        "--output-directory", type=Path, help="keep the logs here; by default only a failure's are kept"
    )
    parser.add_argument("--sabotage", action="store_true", help="violate invariants on purpose, to test the checker")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="restart children constantly, and detect leaks")
    options = parser.parse_args()
    if options.store not in ("sqlite", "postgres") and not options.store.startswith("postgresql://"):
        parser.error("--store takes sqlite, postgres or a postgresql:// URL")
    return options


def run_fault_injection(directory, store, options):
    """Inject `options.faults` faults into pools on `store`, print a summary, and return the violations."""
    start_time = time.monotonic()
    injector = FaultInjector(directory, store, options.seed)
    before_stop = partial(inject_violations, injector.pools) if options.sabotage else lambda: None
    injector.inject_faults(options.faults, before_stop)
    print(f"{injector.fault_counts.total()} faults in {time.monotonic() - start_time:.0f}s, with seed {options.seed}")
    for column, title in enumerate(("signal", "target", "phase")):
        totals = Counter(key[column] for key in injector.fault_counts.elements())
        print(f"  by {title}: " + ", ".join(f"{name} {count}" for name, count in totals.most_common()))
    observations = Observations(directory, store)
    commit_count = sum(len(process.get_records("ack")) for process in observations.processes)
    message_count, task_count = (
        len({record["id"] for record in filter_records(observations.load_records, record_type)})
        for record_type in ("message", "task")
    )
    print(f"{len(observations.pool_logs)} pools and {len(observations.processes)} processes of the workload")
    print(f"acknowledged: {commit_count} commits, {message_count} messages, {task_count} tasks")
    return find_violations(observations)


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Raise, so that `finally` blocks kill the pools.
    directory = (options.output_directory or Path(tempfile.mkdtemp(prefix="chaos-"))).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        store = str(directory / "store") if options.store == "sqlite" else options.store
        if store == "postgres":
            if not (bin_directory := find_postgres_bin_directory()):
                sys.exit("PostgreSQL's initdb is missing; install it, or give --store a URL")
            store = stack.enter_context(PostgresServer(bin_directory)).create_database()
            stack.callback(remove_host_directories, store)
        if options.soak:
            violations = run_soak_test(directory, store, options.soak * 60)
        else:
            violations = run_fault_injection(directory, store, options)
    for kind, details in violations:
        print(f"VIOLATION {kind}: {details}")
    print(f"{len(violations)} violations" + (f"; the records are in {directory}" if violations else ""))
    if not violations and not options.output_directory:
        shutil.rmtree(directory)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
