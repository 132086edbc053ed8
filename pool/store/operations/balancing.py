"""Divides streams evenly between the hosts of a shared store."""

from collections.abc import Set

from pool.core.statuses import ACTIVE_STATUSES, RUNNABLE_STATUSES, HostState
from pool.store.operations.hosts import Host
from pool.store.predicates import IS_BALANCED, match_statuses, match_values
from pool.store.transaction import Transaction

_SELECT_PEERS = (
    f"SELECT id FROM hosts WHERE id = ? OR ({match_values('state', HostState.RUNNING)} AND lease > ? AND streams = ?)"
)
_SELECT_STREAMS = (
    f"SELECT name, owner FROM runs WHERE {IS_BALANCED} AND {match_statuses(*RUNNABLE_STATUSES, *ACTIVE_STATUSES)}"
)


def compute_stream_share(tx: Transaction, host: Host, draining_names: Set[str]) -> tuple[int, list[str]]:
    """Return how many more streams `host` may claim, and which it should release besides `draining_names`.

    Only hosts that declare the same streams divide them, so a stream that one version of the app lacks always has a
    host.
    """
    peers = tx.query(_SELECT_PEERS, host.id, tx.now, host.streams_checksum)
    streams_by_host: dict[str, list[str]] = {peer_id: [] for (peer_id,) in peers}
    if host.id not in streams_by_host:
        return 0, []
    stream_count = 0
    for name, owner in tx.query(_SELECT_STREAMS):
        if name in host.residents:
            stream_count += 1
            streams_by_host.get(owner, []).append(name)
    # The remainder goes to the hosts that own the most, so that no stream moves needlessly.
    rank = sorted(streams_by_host, key=lambda peer_id: (-len(streams_by_host[peer_id]), peer_id)).index(host.id)
    quotient, remainder = divmod(stream_count, len(streams_by_host))
    share = quotient + (rank < remainder)
    owned_names = streams_by_host[host.id]
    return share - len(owned_names), sorted(set(owned_names) - draining_names)[share:]
