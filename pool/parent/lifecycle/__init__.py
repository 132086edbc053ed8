"""The sequences of a pool: `startup`, `reload` and `shutdown`. Each is a coroutine that reads top to bottom."""
