"""Adapters that run the agents of other frameworks as tasks. Each is imported only when an app uses it."""
