"""Sends a command to the pools on a shared store through its database, and combines their responses."""

from collections.abc import Callable, Iterable
from typing import Any

from pool.client.cancellation import current_token
from pool.client.store_access import StoreAccess
from pool.client.transports.base import DrainableSubscription
from pool.client.transports.database_subscription import DatabaseSubscription, NotificationDispatcher
from pool.core.protocol import AnyMessage, DrainPool, Failure, KillPool, Reload, Reply
from pool.core.reports import DrainReply
from pool.errors import STOPPING, NotFound, Refused, UsageError
from pool.store import queries
from pool.store.operations import pool_commands
from pool.store.transaction import RESPONSE_NOTICE, Transaction


def broadcast_command(
    access: StoreAccess,
    get_dispatcher: Callable[[], NotificationDispatcher],
    request: AnyMessage,
    host: str | None,
    *,
    all_hosts: bool,
    is_drainable: bool,
) -> Any:
    """Store `request` for `host` or for every live host, and wait for the responses. See `Transport.broadcast`."""

    def write_commands(tx: Transaction) -> list[int]:
        live_hosts = queries.list_live_hosts(tx.flush_statements())
        if not live_hosts:
            raise access.make_no_pool_error()
        return pool_commands.send_command(tx, request, _select_host_ids(live_hosts, host, all_hosts))

    with DatabaseSubscription(access, get_dispatcher, RESPONSE_NOTICE, include_output=False) as response_subscription:
        subscription = DrainableSubscription(response_subscription) if is_drainable else response_subscription
        command_ids = access.apply_write(write_commands)
        while (responses := access.run_query(lambda db: pool_commands.read_responses(db, command_ids))) is None:
            subscription.wait_for_notices(None)
            if (token := current_token.get()) and token.cancelled_event.is_set():
                raise Refused("the wait was cancelled; the hosts still have the command")
    access.apply_write(lambda tx: pool_commands.delete_commands(tx, command_ids))
    replies = _unwrap_responses(responses)
    return len(command_ids) if isinstance(request, KillPool) else _combine_replies(request, replies)


def _select_host_ids(live_host_ids: Iterable[str], host: str | None, all_hosts: bool) -> list[str]:
    names_by_id = {host_id: queries.get_host_name(host_id) for host_id in live_host_ids}
    live_names = ", ".join(names_by_id.values())
    if not (host_ids := [host_id for host_id, name in names_by_id.items() if host in (None, name)]):
        raise NotFound(f"no live host is named {host!r}; the live hosts are {live_names}")
    if len(host_ids) > 1 and host is None and not all_hosts:
        raise UsageError(
            f"{len(host_ids)} hosts run on this store ({live_names}); add --host NAME for one of them, or --all-hosts"
        )
    return host_ids


def _unwrap_responses(responses: list[Any]) -> list[Any]:
    """Return the replies, or raise the first failure. A stopping host's `Refused` is ignored if another replied."""
    replies = [response.value for response in responses if isinstance(response, Reply)]
    for error in (response.to_exception() for response in responses if isinstance(response, Failure)):
        if not (replies and isinstance(error, Refused)):
            raise error
    return replies


def _combine_replies(request: AnyMessage, replies: list[Any]) -> DrainReply | dict[str, int] | None:
    if isinstance(request, DrainPool):
        pending_labels = [label for reply in replies for label in reply["pending"]]
        return DrainReply(active=sum(reply["active"] for reply in replies), pending=pending_labels)
    if isinstance(request, Reload):
        if not replies:
            raise Refused(STOPPING)
        return {key: sum(reply.get(key, 0) for reply in replies) for key in replies[0]}
    return None
