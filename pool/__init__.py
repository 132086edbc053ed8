"""Stop long-running agents without losing their work."""

from importlib import import_module
from typing import TYPE_CHECKING

from pool.errors import (
    AppError,
    Conflict,
    Drained,
    DrainpoolError,
    NotFound,
    Refused,
    RunDrained,
    RunFailed,
    ServiceError,
    ShutdownTimeoutError,
    StoreError,
    StoreHeld,
    Unstorable,
    UsageError,
)

if TYPE_CHECKING:
    from pool.app import App
    from pool.child.drain import RunControl
    from pool.child.run import AsyncRun, Run
    from pool.client.async_client import AsyncClient, AsyncPool
    from pool.client.client import Client
    from pool.client.embedded import Pool
    from pool.core.specs import Event

# Imported on first use, so that a child does not import the client, nor the command line the child's modules.
_LAZY_EXPORTS = {
    "App": "pool.app",
    "AsyncClient": "pool.client.async_client",
    "AsyncPool": "pool.client.async_client",
    "AsyncRun": "pool.child.run",
    "Client": "pool.client.client",
    "Event": "pool.core.specs",
    "Pool": "pool.client.embedded",
    "Run": "pool.child.run",
    "RunControl": "pool.child.drain",
}

__all__ = [
    "App",
    "AppError",
    "AsyncClient",
    "AsyncPool",
    "AsyncRun",
    "Client",
    "Conflict",
    "Drained",
    "DrainpoolError",
    "Event",
    "NotFound",
    "Pool",
    "Refused",
    "Run",
    "RunControl",
    "RunDrained",
    "RunFailed",
    "ServiceError",
    "ShutdownTimeoutError",
    "StoreError",
    "StoreHeld",
    "Unstorable",
    "UsageError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'pool' has no attribute {name!r}")
        return getattr(import_module(_LAZY_EXPORTS[name]), name)
