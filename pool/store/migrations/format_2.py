"""The statements that upgrade format 1, which releases 0.1.0 and 0.1.1 wrote, to format 2."""

_COMMON = (
    "ALTER TABLE runs ADD COLUMN total_failures INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN made_progress INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN rejected_by TEXT",
    # Format 1 did not record progress, so a run whose pool crashed must not be charged with a failure.
    "UPDATE runs SET made_progress = 1 WHERE owner IS NOT NULL",
    "DROP INDEX runs_queue",
    "CREATE INDEX runs_queue ON runs (kind, due, task, position) WHERE claimable = 1",
    "CREATE INDEX runs_rejected ON runs (name) WHERE rejected_by IS NOT NULL",
)
SQLITE = (
    *_COMMON,
    "CREATE TRIGGER check_format BEFORE INSERT ON hosts BEGIN SELECT upgrade_drainpool_for_store_format_2(); END",
    "PRAGMA user_version = 2",
)
POSTGRES = (
    *_COMMON,
    "DELETE FROM receipts",
    "ALTER TABLE receipts ADD COLUMN format INTEGER NOT NULL DEFAULT 1 "
    "CONSTRAINT upgrade_drainpool_for_store_format_2 CHECK (format = 2)",
    "ALTER TABLE store_format REPLICA IDENTITY FULL",
    "UPDATE store_format SET version = 2",
)
