"""The functions that run inside a write transaction. Each returns its result or raises a `DrainpoolError`."""
