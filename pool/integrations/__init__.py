"""Connects a running pool to HTTP clients, systemd and Kubernetes. Each integration is imported only if it is used."""

import os

from pool.parent.observer import PoolHandle


def attach_integrations(pool: PoolHandle, *, is_embedded: bool = False) -> None:
    """Add to `pool` the observers that its options and the environment call for.

    Call it once, before any child exists: it removes the variables that it reads, so that children do not inherit them.
    """
    token = os.environ.pop("DRAINPOOL_TOKEN", "").strip()  # A secret created from a file often ends in a newline.
    notify_socket = os.environ.pop("NOTIFY_SOCKET", "")
    watchdog_timeout = _parse_watchdog_timeout(os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", ""))
    # The container's termination message belongs to the program that embeds a pool, so that case has no default.
    termination_log_path = os.environ.pop("DRAINPOOL_TERMINATION_LOG", "" if is_embedded else "/dev/termination-log")

    if os.path.isfile(termination_log_path):
        from pool.integrations.kubernetes import TerminationLog

        pool.add_observer(TerminationLog(pool, termination_log_path))
    if notify_socket:
        from pool.integrations.systemd import SystemdIntegration

        pool.add_observer(systemd := SystemdIntegration(pool, notify_socket))
        if watchdog_timeout:
            systemd.ping_watchdog(watchdog_timeout)
    if pool.options.http is not None:
        from pool.integrations.http.integration import HttpIntegration

        pool.add_observer(HttpIntegration(pool, pool.options.http, token))


def _parse_watchdog_timeout(microseconds: str, pid: str) -> float | None:
    """Return `microseconds` in seconds, or None if it is not a number or `pid` names another process."""
    return int(microseconds) / 1e6 if microseconds.isdecimal() and pid in ("", str(os.getpid())) else None
