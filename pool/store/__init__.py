"""The durable store, and all of drainpool's SQL.

SQLite and PostgreSQL share the same statements. The parent, orphaned children and clients all write through
`batch.apply_batch`, whose handlers are in `operations`, and read through `queries`.
"""
