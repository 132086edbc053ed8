"""Once its parent is dead, a child applies its requests to the store itself, with the parent's `apply_batch`."""

import time
from contextlib import closing

from pool.core.protocol import AnyMessage, Commit, Failure, ReadHistory, ReadRecords, Reply
from pool.errors import DrainpoolError, StoreError
from pool.process.lock import get_lock_path, hold_flock
from pool.store.address import StoreAddress
from pool.store.batch import apply_batch
from pool.store.connect import open_database
from pool.store.database import Database

_OUTAGE_TIMEOUT = 15.0
_RETRY_INTERVAL = 0.1


def apply_pending_requests(store_dsn: str, pending_requests: dict[int, AnyMessage]) -> dict[int, Reply | Failure]:
    """Remove the commits and reads from `pending_requests`, apply them, and return the responses by request number.

    Long polls stay pending. The store ignores a commit that the parent had already applied.
    """
    request_numbers = [
        number
        for number, request in pending_requests.copy().items()
        if isinstance(request, Commit | ReadHistory | ReadRecords)
    ]
    if not request_numbers:
        return {}
    batch = [pending_requests.pop(number) for number in request_numbers]
    address = StoreAddress(store_dsn)
    deadline = time.monotonic() + _OUTAGE_TIMEOUT * address.is_shared
    try:
        # Queueing here is far quicker than SQLite's own retries, and keeps a host to one PostgreSQL connection.
        mutex_path = address.get_host_directory("") if address.is_shared else get_lock_path(address.dsn)
        with hold_flock(mutex_path), closing(_open_with_retries(address, deadline)) as database:
            batch_result = apply_batch(database, batch)
    except DrainpoolError as error:
        return dict.fromkeys(request_numbers, Failure.from_error(error))
    except OSError as error:
        return dict.fromkeys(request_numbers, Failure.from_error(StoreError(f"cannot use {address}: {error.strerror}")))
    errors = batch_result.errors
    return {
        number: Failure.from_error(errors[index]) if index in errors else Reply(batch_result.results[index])
        for index, number in enumerate(request_numbers)
    }


def _open_with_retries(address: StoreAddress, deadline: float) -> Database:
    """Retry until `deadline`, so that a restart of the database does not lose the last checkpoint."""
    while time.monotonic() < deadline:
        try:
            return open_database(address, writable=True)
        except StoreError:
            time.sleep(_RETRY_INTERVAL)
    return open_database(address, writable=True)
