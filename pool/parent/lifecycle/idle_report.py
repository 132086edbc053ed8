"""Naming, after a start or a reload, the work that the pool does not start, and why."""

from functools import partial

from pool.core.statuses import FINISHED_STATUSES, INCOMPATIBLE, RunStatus
from pool.parent.logging.logger import POOL_LOG_NAME, PoolLogger
from pool.parent.store_writer import StoreWriter
from pool.store.operations import residents, scheduling
from pool.store.operations.hosts import Host


def log_idle_work(writer: StoreWriter, logger: PoolLogger, host: Host) -> None:
    """Log each resident of `host` that does not start by itself, and each task that has runs but no declaration."""
    inactive_residents = writer.submit_write(
        lambda transaction: residents.list_inactive_residents(transaction, host.residents)
    )
    inactive_residents.add_callbacks(partial(_log_inactive_residents, logger))
    writer.submit_write(scheduling.list_undeclared_tasks).add_callbacks(partial(_log_undeclared_tasks, logger))


def _log_inactive_residents(logger: PoolLogger, inactive_residents: list[tuple[str, str, str | None]]) -> None:
    for name, status, reason in inactive_residents:
        remedy = f"restart {name}" if status in FINISHED_STATUSES else f"resume {name}"
        if status == RunStatus.INTERRUPTED:
            remedy += " VALUE"
        elif (reason or "").startswith(INCOMPATIBLE):
            remedy += " --force"
        cause = f"{status} ({reason})" if reason else status
        write_line = logger.warning if status == RunStatus.FAILED else logger.info
        write_line(name, f"not started: it is {cause}; `drainpool {remedy}` runs it")


def _log_undeclared_tasks(logger: PoolLogger, tasks: list[str]) -> None:
    for task in tasks:
        message = f"the app has no task named {task!r}, so its runs wait; declare it, or cancel them"
        logger.warning(POOL_LOG_NAME, message)
