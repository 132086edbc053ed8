"""Configures a new PostgreSQL session, and creates or migrates the store's schema."""

from pool.errors import StoreError
from pool.store import migrations
from pool.store.address import StoreAddress
from pool.store.postgres.pipeline import INSUFFICIENT_PRIVILEGE, Pipeline, PostgresError
from pool.store.schema import APPLICATION_ID, CREATE_POSTGRES_STORE, VERSION, check_version

LOCK_HOST_TABLE = f"SELECT pg_advisory_xact_lock({APPLICATION_ID})"

# These override the defaults of the server, the database and the role.
_SETTINGS = {
    "search_path": "drainpool",
    "extra_float_digits": "3",
    "statement_timeout": "0",
    # Every statement has an index, and a sequential scan planned for a small table would stay cached as it grows.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # So that the sessions of an unreachable machine are closed.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
}
_REQUIRE_SYNCHRONOUS_COMMIT = (
    "SELECT set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)"
)
_SELECT_TABLES = (
    "SELECT relname FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid WHERE nspname = 'drainpool'"
)
_SELECT_VERSION = "SELECT coalesce(max(version), 0) FROM drainpool.store_format"
_SELECT_LIVE_HOSTS = (
    "SELECT split_part(id, '/', 1) FROM hosts WHERE lease > date_part('epoch', clock_timestamp()) ORDER BY id"
)
_MIGRATION_TIMEOUT = 3600  # rebuilding an index sends nothing until it is done


def prepare_session(session: Pipeline, address: StoreAddress, *, create: bool, migrate: bool) -> bool:
    """Configure `session`, and create or migrate the store as permitted. Return whether this created the store."""
    session.queue_many("SELECT set_config(?, ?, false)", _SETTINGS.items())
    session.queue_statement(_REQUIRE_SYNCHRONOUS_COMMIT)
    encoding = session.queue_statement("SELECT current_setting('server_encoding')")
    tables = session.query(_SELECT_TABLES)
    if encoding[0][0] not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"{address} has the encoding {encoding[0][0]}; use a database made with ENCODING 'UTF8'")
    has_created_store = False
    if ("store_format",) not in tables:
        if not create:
            raise address.make_missing_error()
        has_created_store = _create_store(session, address)
    if _read_version(session, address) < VERSION and migrate:
        _migrate_store(session, address)
    return has_created_store


def _read_version(session: Pipeline, address: StoreAddress) -> int:
    stored_version: int = session.query(_SELECT_VERSION)[0][0]
    check_version(stored_version, str(address))
    return stored_version


def _migrate_store(session: Pipeline, address: StoreAddress) -> None:
    """Upgrade the store in one transaction, which the caller aborts by closing `session` if this raises."""
    session.queue_statement("BEGIN ISOLATION LEVEL READ COMMITTED")
    session.queue_statement("SET LOCAL idle_in_transaction_session_timeout = '30s'")
    session.queue_statement("SET LOCAL lock_timeout = 0")
    previous_timeout, session.timeout = session.timeout, _MIGRATION_TIMEOUT
    session.queue_statement(LOCK_HOST_TABLE)  # excludes other migrations, and hosts that are joining
    if (stored_version := _read_version(session, address)) < VERSION:
        session.queue_statement("SET LOCAL lock_timeout = '10s'")
        _require_no_live_hosts(session, address, stored_version)
        try:
            session.queue_statement(
                "LOCK TABLE hosts IN EXCLUSIVE MODE"
            )  # an expired lease can be renewed until this point
            _require_no_live_hosts(session, address, stored_version)
            for statement in migrations.generate_statements(stored_version, is_shared=True):
                session.query(statement)
        except PostgresError as error:
            if error.sqlstate != INSUFFICIENT_PRIVILEGE:
                raise
            raise StoreError(
                f"{address} has format {stored_version}, and this role cannot upgrade it to format {VERSION}: "
                f"{error}. Run `drainpool status` once as the role that owns the tables in the schema drainpool"
            ) from None
    session.query("COMMIT")
    session.timeout = previous_timeout


def _require_no_live_hosts(session: Pipeline, address: StoreAddress, stored_version: int) -> None:
    if host_names := [name for (name,) in session.query(_SELECT_LIVE_HOSTS)]:
        raise migrations.make_in_use_error(str(address), stored_version, f"on {', '.join(host_names)}")


def _create_store(session: Pipeline, address: StoreAddress) -> bool:
    session.queue_statement("BEGIN ISOLATION LEVEL READ COMMITTED")
    session.queue_statement(LOCK_HOST_TABLE)  # two pools may start at once
    tables = session.query(_SELECT_TABLES)
    if not tables:
        session.queue_statement("CREATE SCHEMA drainpool")
    if is_empty := tables in ([], [(None,)]):
        for statement in CREATE_POSTGRES_STORE:
            session.queue_statement(statement)
    elif ("store_format",) not in tables:
        raise StoreError(f"{address} has a schema named drainpool that is not a store; rename it, or use another")
    session.query("COMMIT")
    return is_empty
