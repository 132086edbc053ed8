"""`check`: loads an app as a pool would, and computes the worst-case duration of its stop."""

import os
import resource

from ipc.event_loop import EventLoop
from ipc.futures import Task
from pool.cli.commands.check_runs import find_incompatible_runs, format_runs
from pool.cli.output import print_error, print_json, print_output
from pool.cli.signals import exit_on_sigterm
from pool.core.roles import STOP_PHASE_TITLES
from pool.errors import DrainpoolError
from pool.parent.children.fork_servers import AppVersion, ForkServerManager, format_hazard_warning
from pool.parent.drain.budgets import StopPlan, plan_worst_case
from pool.parent.logging.logger import PoolLogger
from pool.parent.options import PoolOptions
from pool.process.reaper import ProcessReaper
from pool.store.address import StoreAddress
from pool.store.connect import open_database

_MAX_LISTED_NAMES = 4


def check_target(
    target: str, budget: float | None, grace: float | None, as_json: bool, store: StoreAddress | None
) -> int:
    """Print the worst-case stop of the app `target` and, with a `store`, the runs that the app could not resume.

    Return the exit code: 2 if the stop does not fit `grace`, 1 if a run is incompatible, and otherwise 0.
    """
    if store:  # Report a missing store before the app is imported.
        open_database(store, writable=False, migrate=False).close()
    version = _load_app(target)
    runs = find_incompatible_runs(version, store) if store else None
    plan = plan_worst_case(version.manifest, budget, grace)
    is_within_grace = plan.fits_grace(grace)
    if as_json:
        waits = [
            {"wait": STOP_PHASE_TITLES[phase], "seconds": seconds, "longest": names, "shares_grace": shares_grace}
            for phase, seconds, names, shares_grace in plan.phases
        ]
        report = {
            "waits": waits,
            "seconds": plan.seconds,
            "grace": grace,
            "fits": is_within_grace,
            "hazards": version.hazards,
        }
        print_json([report if runs is None else {**report, "runs": runs}])
    else:
        print_output(_format_plan(plan, grace))
        specs = version.manifest.specs.values()
        unkilled_names = [spec.name for spec in specs if spec.replicas and not spec.policy.kill]
        if plan.seconds is not None and unkilled_names:
            names = _format_names(unkilled_names)
            print_output(f"not killed if they overrun, so the pool may stay up for longer: {names}")
        if runs is not None:
            print_output(format_runs(runs))
    if version.hazards:
        print_error(format_hazard_warning(version.hazards))
    if not is_within_grace:
        detail = ", which leaves nothing for the waits that have none" if plan.budgeted_seconds <= (grace or 0) else ""
        print_error(
            f"the stop does not fit a grace of {grace:g}s: the budgets add up to {plan.budgeted_seconds:g}s{detail}. "
            "Lower them, cap them with --budget, or raise the grace"
        )
    return 2 if not is_within_grace else 1 if runs else 0


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _format_plan(plan: StopPlan, grace: float | None) -> str:
    def format_limit(seconds: float | None) -> str:
        return "no limit" if seconds is None else f"{round(seconds, 2):g}s"

    lines = ["worst-case stop:"]
    for planned in plan.phases:
        note = " (no budget: a share of the grace)" if planned.shares_grace else ""
        title, names = STOP_PHASE_TITLES[planned.phase], _format_names(planned.longest_names)
        lines.append(f"  {title:<20}{format_limit(planned.seconds):>9}  {names}{note}")
    grace_note = "" if grace is None else f"  of a {grace:g}s grace"
    lines.append(f"  {'total':<20}{format_limit(plan.seconds):>9}{grace_note}")
    return "\n".join(lines)


def _load_app(target: str) -> AppVersion:
    """Import `target` in a fork server, and wait until that server has exited."""
    loop, logger = EventLoop(), PoolLogger("text", output_fd=2)
    options = PoolOptions(target, "", open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    fork_servers = ForkServerManager(ProcessReaper(loop), logger, options, os.pipe()[0])

    def close_servers() -> None:
        fork_servers.close_servers()
        fork_servers.wait_until_closed().add_done_callback(stop_loop)

    def stop_loop() -> None:
        loop.is_running = False

    exit_on_sigterm()
    load_task = Task(fork_servers.load_app(), (DrainpoolError,))
    try:
        load_task.start().add_done_callback(close_servers)
        loop.run_until_stopped()
    finally:
        fork_servers.close_servers()
        logger.flush()
    return load_task.get_result()
