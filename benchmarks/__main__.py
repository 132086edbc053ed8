"""The command line, and the loop that alternates between the contenders."""

import argparse
import shlex
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import dependencies, processes
from benchmarks.harness.results import Result, TrialError, Workload
from benchmarks.reporting import tables
from benchmarks.workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, and exit with a usage error on an unknown workload or contender."""
    listing = (
        f"  {workload.name:16} {workload.title}\n  {'':16} [{', '.join(workload.contenders)}]"
        for workload in WORKLOADS.values()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time drainpool beside its peers. Stores go in $TMPDIR, or /var/tmp.\n\n"
        "example: python -m benchmarks waiting -c drainpool,floor -r 9",
        epilog="workloads, with their contenders:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("-c", "--contenders", type=lambda text: text.split(","), metavar="A,B", help="default: all")
    parser.add_argument(
        "-r", "--rounds", type=int, metavar="N", help="default: each workload's own, fewer for slow peers"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write results.md and shutdown.png there")
    options = parser.parse_args()
    contenders = dict.fromkeys(name for workload in WORKLOADS.values() for name in workload.contenders)
    for names, known in ((options.workloads, WORKLOADS), (options.contenders or (), contenders)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no such name: {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def measure_workload(workload: Workload, contenders: Sequence[str], round_count: int | None) -> Result:
    """Run `round_count` trials of each of `contenders`, or the workload's default number if it is None."""
    slow_contenders = () if round_count else workload.slow_contenders
    round_count = round_count or workload.round_count
    result = Result()
    for name in contenders:
        if hint := dependencies.get_install_hint(name, *workload.dependencies):
            result.skipped[name] = hint
    for round_number in range(1, round_count + 1):
        for name in contenders:
            if name in result.skipped or name in result.failed or (name in slow_contenders and round_number % 4 != 1):
                continue
            _print_progress(f"{workload.name}: round {round_number} of {round_count}, {name}")
            signal.alarm(workload.trial_timeout)  # one timeout for the trial, so that no wait inside it needs its own
            try:
                samples = list(workload.run_trial(name))
            except Exception as error:
                traceback.print_exception(error, limit=0 if isinstance(error, TrialError) else None)
                result.failed[name] = str(error) or repr(error)
                continue
            finally:
                signal.alarm(0)
                _print_progress("")
            for row, column, value in samples:
                result.samples.setdefault((row, column), []).append(value)
    return result


def _print_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _raise_timeout(*_: object) -> None:
    raise TrialError("the trial exceeded its workload's trial_timeout")


def main() -> int:
    """Run the selected workloads and print their tables. Return 1 if any trial failed."""
    options = parse_arguments()
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    processes.become_subreaper()
    signal.signal(signal.SIGALRM, _raise_timeout)
    start_time = time.monotonic()
    results: list[tuple[Workload, Result]] = []
    results_by_trial: dict[object, Result] = {}
    for workload in (WORKLOADS[name] for name in options.workloads or WORKLOADS):
        contenders = [name for name in workload.contenders if name in (options.contenders or workload.contenders)]
        if not contenders:
            continue
        if workload.run_trial not in results_by_trial:  # two workloads may read different columns of one trial
            results_by_trial[workload.run_trial] = measure_workload(workload, contenders, options.rounds)
        results.append((workload, results_by_trial[workload.run_trial]))
        tables.print_result(*results[-1])
    if not results:
        sys.exit("None of those contenders runs those workloads; see --help.")
    if options.out:
        from benchmarks.reporting import plot

        arguments = [*options.workloads]
        arguments += ["-c", ",".join(options.contenders)] if options.contenders else []
        arguments += ["-r", str(options.rounds)] if options.rounds else []
        command = shlex.join(["python", "-m", "benchmarks", *arguments])
        (options.out / "results.md").write_text(tables.format_markdown(results, command))
        plot.draw_stop_times(results, options.out / "shutdown.png")
    print(f"Took {time.monotonic() - start_time:.0f} s.")
    return int(any(result.failed for _, result in results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        processes.kill_descendants()  # in case a signal interrupted a trial's own cleanup
