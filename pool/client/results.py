"""Waits for a run's result, and turns every other outcome into the matching error."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pool.client.reading import describe_run, read_run_row
from pool.client.return_types import RunDescription
from pool.client.store_access import StoreAccess
from pool.client.transports.base import DrainableSubscription, Subscription, Transport, iterate_notices
from pool.client.waiting import get_session, is_shielded, raise_if_drained
from pool.core.roles import ROLES
from pool.core.statuses import ACTIVE_STATUSES, BLOCKED_STATUSES, FINISHED_STATUSES, RunStatus
from pool.errors import STOPPING, Refused, RunDrained, RunFailed, StoreError

_WAIT_ENDING_STATUSES = (*FINISHED_STATUSES, *BLOCKED_STATUSES)
_COMPLETED_STATUSES = (RunStatus.DONE, RunStatus.FAILED)  # outcomes of the run's own code, not of a drain or a command


@contextmanager
def subscribe_to_result(transport: Transport, name: str) -> Iterator[Subscription]:
    """Return the subscription that `wait_for_result` needs for the run `name`, which need not exist yet."""
    with transport.subscribe(name, include_output=False) as subscription:
        yield DrainableSubscription(subscription, name, partial(_can_finish, transport.access, name))


def wait_for_result(access: StoreAccess, subscription: Subscription, name: str, timeout: float | None) -> Any:
    """Wait up to `timeout` seconds until the run `name` has finished or is blocked, and return its result."""
    try:
        for _ in iterate_notices(subscription, timeout):
            description = describe_run(access, name)
            if description["status"] in _WAIT_ENDING_STATUSES:
                if description["status"] not in _COMPLETED_STATUSES and is_shielded():
                    raise_if_drained()
                return extract_result(description)
    except TimeoutError:
        raise Refused(f"{name} has not finished after {timeout:g}s") from None
    raise_if_drained()  # a drain that a shield has deferred
    role, status = ROLES[description["kind"]], description["status"]
    if not role.is_ephemeral:
        raise RunDrained(f"the pool stopped, and run {name} drained; it resumes at the next start", name)
    if role.ends_with_caller or status == RunStatus.QUEUED:
        raise Refused(STOPPING)
    message = f"the pool went away, but the operation may still finish; see `drainpool result {name}`"
    raise RunFailed(message, name, status, None)


def extract_result(description: RunDescription) -> Any:
    """Return the result in `description`. If it has none, raise `RunFailed`, or `Refused` if a stop cancelled it."""
    name, status, reason = description["name"], description["status"], description["reason"]
    if status == RunStatus.DONE:
        return description["result"]
    if status == RunStatus.CANCELLED and reason == STOPPING:
        raise Refused(STOPPING)
    if status == RunStatus.FAILED:
        message = f"{name} failed: {reason}"
    else:
        message = f"{name} has no result: it is {status}" + (f" ({reason})" if reason else "")
    raise RunFailed(message, name, status, description.get("error"))


def _can_finish(access: StoreAccess, name: str) -> bool:
    """Return whether the run `name` has completed, or can complete while the calling run delays its drain."""
    try:
        row = read_run_row(access, name)
    except StoreError:
        return False
    session = get_session()
    if ROLES[row.kind].is_service or (session and session.start.name == name):  # These cannot exit before the caller.
        return False
    return row.status in (*ACTIVE_STATUSES, *_COMPLETED_STATUSES)
