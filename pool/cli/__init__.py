"""The `drainpool` command."""

from pool.cli.main import main

__all__ = ["main"]
