"""All DDL of the current store format: the tables, their indexes, and the triggers that count runs."""

from pool.core.roles import list_kinds
from pool.errors import StoreError
from pool.store.predicates import match_values

VERSION = 2
APPLICATION_ID = 0x64727070  # "drpp"
# A function in SQLite and a constraint in PostgreSQL. It rejects the writes of a process that opened the store before
# a migration, and that process's error message shows this name.
FORMAT_GUARD = f"upgrade_drainpool_for_store_format_{VERSION}"

# {name} is a text type that sorts by code point; {serial} is an auto-incrementing primary key.
_TABLES = """
CREATE TABLE runs (
    name {name} PRIMARY KEY, kind TEXT NOT NULL, task TEXT NOT NULL, key {name}, position BIGINT NOT NULL,
    status TEXT NOT NULL, reason TEXT, updated DOUBLE PRECISION NOT NULL,
    claimable INTEGER NOT NULL, due DOUBLE PRECISION NOT NULL, blocked INTEGER NOT NULL, holder TEXT, pin TEXT,
    owner TEXT, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, pid INTEGER, policy TEXT, wanted TEXT, ending TEXT,
    steps BIGINT NOT NULL, entries BIGINT NOT NULL,
    deferred BIGINT NOT NULL, last_message BIGINT NOT NULL, consumed BIGINT NOT NULL, turn INTEGER NOT NULL,
    failures INTEGER NOT NULL, spent DOUBLE PRECISION NOT NULL, steps_base BIGINT NOT NULL,
    watched DOUBLE PRECISION NOT NULL,
    total_failures INTEGER NOT NULL DEFAULT 0, made_progress INTEGER NOT NULL DEFAULT 0, rejected_by TEXT
);
CREATE INDEX runs_queue ON runs (kind, due, task, position) WHERE claimable = 1;
CREATE INDEX runs_rejected ON runs (name) WHERE rejected_by IS NOT NULL;
CREATE INDEX runs_status ON runs (kind, status, position);
CREATE INDEX runs_position ON runs (position);
CREATE INDEX runs_key ON runs (key, position) WHERE blocked = 1;
CREATE INDEX runs_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_holder ON runs (holder) WHERE holder IS NOT NULL;
CREATE TABLE keys (key {name} PRIMARY KEY, head TEXT);
CREATE TABLE records (scope {name} NOT NULL, key {name} NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, key));
CREATE TABLE history (
    name {name} NOT NULL, seq BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL, source TEXT NOT NULL,
    entry TEXT NOT NULL, PRIMARY KEY (name, seq)
);
CREATE TABLE inbox (name {name} NOT NULL, position BIGINT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (name, position));
CREATE TABLE message_ids (
    name {name} NOT NULL, id {name} NOT NULL, digest BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, id)
);
CREATE TABLE events (
    id {serial}, module {name} NOT NULL, name TEXT NOT NULL, seq BIGINT NOT NULL,
    source TEXT, entry TEXT, status TEXT, reason TEXT
);
CREATE INDEX events_module ON events (module, id);
CREATE TABLE catalog (name {name} PRIMARY KEY, kind TEXT NOT NULL);
CREATE TABLE hosts (
    id {name} PRIMARY KEY, state TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL, streams BIGINT NOT NULL,
    declared DOUBLE PRECISION NOT NULL, catalog TEXT NOT NULL
);
CREATE TABLE orders (
    id {serial}, host {name} NOT NULL, at DOUBLE PRECISION NOT NULL, request TEXT NOT NULL, taken INTEGER NOT NULL,
    answer TEXT
);
CREATE TABLE reports (host {name} PRIMARY KEY, at DOUBLE PRECISION NOT NULL, report TEXT NOT NULL)
"""

# `counts` has the number of runs of each kind and status. Triggers maintain it, so it is exact under any writer.
# Residents are excluded: they are few, `status` reads them all anyway, and a stop then fires no trigger.
_COUNTED_KINDS = list_kinds(lambda role: not role.is_resident)
_COUNTS_TABLE = "counts (kind TEXT NOT NULL, status TEXT NOT NULL, n BIGINT NOT NULL"
_FILL_COUNTS = (
    "INSERT INTO counts SELECT kind, status, count(*) FROM runs "
    f"WHERE {match_values('kind', *_COUNTED_KINDS)} GROUP BY kind, status"
)
# OR rather than IN, for which SQLite would build a temporary index each time that a trigger fires.
_IS_OLD_COUNTED, _IS_NEW_COUNTED = (
    " OR ".join(match_values(column, kind) for kind in _COUNTED_KINDS) for column in ("old.kind", "new.kind")
)

_INCREMENT = "INSERT INTO counts VALUES (new.kind, new.status, 1) ON CONFLICT (kind, status) DO UPDATE SET n = n + 1;"
_DECREMENT = "UPDATE counts SET n = n - 1 WHERE kind = old.kind AND status = old.status;"
_CREATE_SQLITE_COUNTS = (
    f"CREATE TABLE {_COUNTS_TABLE}, PRIMARY KEY (kind, status)) WITHOUT ROWID",
    f"CREATE TRIGGER count_new AFTER INSERT ON runs WHEN {_IS_NEW_COUNTED} BEGIN {_INCREMENT} END",
    f"CREATE TRIGGER count_change AFTER UPDATE OF status ON runs WHEN {_IS_NEW_COUNTED} "
    f"BEGIN {_DECREMENT} {_INCREMENT} END",
    f"CREATE TRIGGER count_gone AFTER DELETE ON runs WHEN {_IS_OLD_COUNTED} BEGIN {_DECREMENT} END",
    _FILL_COUNTS,
)

# In PostgreSQL a count is the sum of several rows. A transaction updates a row that no other has locked, or inserts
# one, so it never waits. It caches that row's ctid (`place`) in a transaction-local setting (named by `memo`), because
# a search would visit every row version that the transaction has written, which is quadratic in the size of a batch.
_CREATE_POSTGRES_COUNTS = f"""
DO $install$ BEGIN
    CREATE TABLE {_COUNTS_TABLE});
    ALTER TABLE counts REPLICA IDENTITY FULL;  -- logical replication needs this or a primary key
    CREATE INDEX counts_status ON counts (kind, status);
    GRANT SELECT ON counts TO PUBLIC;  -- to those that may use the schema

    CREATE FUNCTION count_run() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = drainpool, pg_temp AS $$
    DECLARE
        run runs;
        step integer;
        memo text;
        place tid;
    BEGIN
        FOREACH step IN ARRAY ARRAY[-1, 1] LOOP
            run := CASE step WHEN 1 THEN new ELSE old END;
            CONTINUE WHEN run.name IS NULL;
            memo := 'drainpool.' || run.kind || '_' || run.status;
            place := nullif(current_setting(memo, true), '');
            IF place IS NULL THEN
                SELECT ctid INTO place FROM counts WHERE kind = run.kind AND status = run.status
                LIMIT 1 FOR UPDATE SKIP LOCKED;
            END IF;
            UPDATE counts SET n = n + step WHERE ctid = place RETURNING ctid INTO place;
            IF NOT FOUND THEN
                INSERT INTO counts VALUES (run.kind, run.status, step) RETURNING ctid INTO place;
            END IF;
            memo := set_config(memo, place::text, true);
        END LOOP;
        RETURN NULL;
    END $$;

    CREATE TRIGGER count_new AFTER INSERT OR UPDATE OF status ON runs
    FOR EACH ROW WHEN ({_IS_NEW_COUNTED}) EXECUTE FUNCTION count_run();
    CREATE TRIGGER count_gone AFTER DELETE ON runs
    FOR EACH ROW WHEN ({_IS_OLD_COUNTED}) EXECUTE FUNCTION count_run();
    {_FILL_COUNTS};
END $install$
"""

# Every write updates a receipt, so the constraint on `format` rejects all writers that connected before a migration.
_POSTGRES_TABLES = f"""
CREATE TABLE receipts (
    writer BIGINT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL,
    format INTEGER NOT NULL DEFAULT 1 CONSTRAINT {FORMAT_GUARD} CHECK (format = {VERSION})
);
CREATE TABLE store_format (version INTEGER NOT NULL);
ALTER TABLE store_format REPLICA IDENTITY FULL;
INSERT INTO store_format VALUES ({VERSION})
"""

# The statements that create a store
CREATE_SQLITE_STORE = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    *_TABLES.format(name="TEXT", serial="INTEGER PRIMARY KEY AUTOINCREMENT").split(";"),
    *_CREATE_SQLITE_COUNTS,
    f"CREATE TRIGGER check_format BEFORE INSERT ON hosts BEGIN SELECT {FORMAT_GUARD}(); END",
)
CREATE_POSTGRES_STORE = (
    *_TABLES.format(name='TEXT COLLATE "C"', serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY").split(";"),
    *_POSTGRES_TABLES.split(";"),
    _CREATE_POSTGRES_COUNTS,
)

# The statements that replace `counts` and its triggers, whether or not they exist
REBUILD_SQLITE_COUNTS = (
    *(f"DROP TRIGGER IF EXISTS {trigger}" for trigger in ("count_new", "count_change", "count_gone")),
    "DROP TABLE IF EXISTS counts",
    *_CREATE_SQLITE_COUNTS,
)
REBUILD_POSTGRES_COUNTS = (
    "DROP FUNCTION IF EXISTS count_run CASCADE",
    "DROP TABLE IF EXISTS counts",
    _CREATE_POSTGRES_COUNTS,
)


def check_version(stored_version: int, store_name: str) -> None:
    """Raise `StoreError` unless `stored_version` is the current format, or one that can be migrated to it."""
    if not 1 <= stored_version <= VERSION:
        raise StoreError(
            f"{store_name} has format {stored_version}, and this drainpool reads format {VERSION}. "
            "It has been left as it is; upgrade drainpool to use it"
        )
