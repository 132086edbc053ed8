"""The log of the pool, and what its children print."""
