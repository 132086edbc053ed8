"""Ending the subprocesses that outlived a whole pool, guardian included. They hold no lock, so its successor must."""

from functools import partial

from ipc.futures import Future
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.process.reaper import ProcessReaper
from pool.process.tags import compute_lock_mark, compute_tag, find_marked_pids
from pool.process.tree import ProcessTree
from pool.store.run_row import RunRow


async def terminate_orphans(
    reaper: ProcessReaper, logger: PoolLogger, host_id: str, unreleased_runs: list[RunRow]
) -> None:
    """SIGTERM what is left under the lock of `host_id` and wait, so that no run starts beside its own subprocesses.

    `unreleased_runs` give their names and policies. A run that another host has released since has neither.
    """
    rows_by_tag = {compute_tag(row.owner, row.name, row.epoch): row for row in unreleased_runs}
    pids_by_tag = find_marked_pids(compute_lock_mark(host_id))
    exits: dict[int, Future[None]] = {tag: Future() for tag in rows_by_tag.keys() | pids_by_tag.keys()}
    reaper.inherited_tags.update(exits)
    for tag, exited in exits.items():
        row = rows_by_tag.get(tag)
        tree = ProcessTree(reaper, tag, lambda: True, partial(exited.set_result, None))
        pids = "".join(f", pid {pid}" for pid in pids_by_tag.get(tag, ()))
        message = f"waiting for subprocesses that a dead pool left{pids}"
        tree.on_descendants = partial(logger.warning, row.name if row else POOL_LOG_NAME, message)
        tree.set_leader(None)
        if row and (policy := row.get_stored_spec().policy).kill and policy.budget is not None:
            reaper.loop.call_later(policy.budget, tree.kill_all)
    for exited in exits.values():
        await exited
