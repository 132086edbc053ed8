"""The guardian's entry point after the parent has died: a supervisor that adopts the children, and stops at once."""

import os
from functools import partial
from typing import NoReturn

import orjson

from ipc.futures import Task
from pool.core.roles import ROLES
from pool.core.specs import Manifest, Spec
from pool.core.statuses import PARENT_LOST_REASON
from pool.errors import DrainpoolError
from pool.parent.host_lock import RECOVERY_VARIABLE
from pool.parent.logging.logger import POOL_LOG_NAME
from pool.parent.main import create_supervisor, run_until_exit
from pool.parent.options import PoolOptions
from pool.parent.state import Phase
from pool.parent.supervisor import Supervisor
from pool.process.constants import OUTPUT_FD, STACK_FD
from pool.process.tags import compute_tag, find_tagged_pids
from pool.store.operations import hosts
from pool.store.run_row import RunRow


def main() -> NoReturn:
    died_at, _, context = os.environ.pop(RECOVERY_VARIABLE).partition(" ")
    option_values, host_id, directory, lock_fd = orjson.loads(context)
    supervisor = create_supervisor(PoolOptions(*option_values)._replace(until_done=False))
    supervisor.host_lock.inherit_lock(host_id, directory, lock_fd)
    lease = supervisor.options.lease if supervisor.address.is_shared else None
    supervisor.state.set_host(hosts.Host.from_manifest(host_id, Manifest({}, 0), lease))
    supervisor.state.enter_phase(Phase.RECOVERING, PARENT_LOST_REASON)
    Task(_recover_pool(supervisor, float(died_at))).start()
    run_until_exit(supervisor)


async def _recover_pool(supervisor: Supervisor, died_at: float) -> None:
    """Adopt the runs of the parent that died at the monotonic time `died_at`, and stop them under their policies."""
    logger, state = supervisor.logger, supervisor.state
    try:
        await supervisor.store_connector.connect_writer(waits_for_server=False)
        rows = await supervisor.writer.submit_write(partial(hosts.list_owned_runs, host_id=state.host.id))
    except DrainpoolError as error:  # Exit without releasing the lock: the children drain by themselves.
        logger.error(POOL_LOG_NAME, f"the parent has died, and its children's policies cannot be read: {error}")
        supervisor.report_failure(error)
        supervisor.loop.is_running = False
        return
    if state.phase is not Phase.RECOVERING:  # SIGQUIT came first.
        return

    logger.warning(POOL_LOG_NAME, "the parent has died; draining its children")
    rows_by_tag = {compute_tag(row.owner, row.name, row.epoch): row for row in rows}
    pids_by_tag = find_tagged_pids(rows_by_tag)
    supervisor.reaper.inherited_tags.update(rows_by_tag)
    for tag, row in rows_by_tag.items():
        supervisor.children.adopt_run(row, _build_spec(row), *_find_leader(pids_by_tag.get(tag, [])))

    state.set_registered(True)
    supervisor.control_server.start_listening(supervisor.host_lock.directory, has_pinned_runs=True)
    if supervisor.cluster:
        supervisor.cluster.start_membership()
    supervisor.shutdown.request_stop(PARENT_LOST_REASON, started_at=died_at)
    supervisor.scheduler.request_scheduling()


def _build_spec(row: RunRow) -> Spec:
    """Return the stored spec of `row`. With no pipe to separate its stop phases, their budgets are added up."""
    spec = row.get_stored_spec()
    if spec.policy.budget is None:
        return spec
    return spec._replace(policy=spec.policy._replace(budget=spec.policy.budget * len(ROLES[row.kind].stop_phases)))


def _find_leader(pids: list[int]) -> tuple[int | None, int | None]:
    """Return the child itself among `pids`, and a new read end for its output. Only it has both fixed descriptors."""
    for pid in pids:
        try:
            if os.readlink(f"/proc/{pid}/fd/{STACK_FD}").startswith("/memfd:"):
                return pid, os.open(f"/proc/{pid}/fd/{OUTPUT_FD}", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            continue
    return None, None
