"""The readiness state of a pool, shared by `/readyz`, the metrics and systemd."""

from pool.parent.observer import PoolHandle, PoolSnapshot
from pool.parent.state import Phase

SERVER_DOWN = "server-down"
# A standby is ready: a rollout stops the old pool only once the new one is ready, so the two would otherwise deadlock.
READY_STATES = (Phase.STANDBY, Phase.RUNNING)


def get_readiness(pool: PoolHandle, snapshot: PoolSnapshot) -> str:
    """Return the state that `/readyz` reports for `pool` at `snapshot`. Any thread may call it."""
    if snapshot.stop_reason:
        return "stopping"
    if snapshot.drain_reason:
        return "draining"
    if not snapshot.is_lease_valid:
        return "cut-off"
    if snapshot.phase is not Phase.RUNNING:
        return snapshot.phase
    return SERVER_DOWN if pool.list_down_servers() else Phase.RUNNING
