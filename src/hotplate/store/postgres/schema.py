"""The tables in PostgreSQL, which docs/contributing/shared-state.md describes."""

from hotplate.model.errors import SetupError
from hotplate.store.postgres.connection import SCHEMA, Connection
from hotplate.store.postgres.record_tables import RECORDS

CHANNEL = "hotplate"

_SERVERS = f"""
    CREATE TABLE settings (name text PRIMARY KEY, value text NOT NULL);
    CREATE TABLE servers (
        id text PRIMARY KEY, name text NOT NULL, lease timestamptz NOT NULL,
        is_serving boolean NOT NULL, functions text[] NOT NULL, applied jsonb NOT NULL
    );
    CREATE TABLE locks (name text PRIMARY KEY, holder text NOT NULL, lease timestamptz NOT NULL);
    CREATE TABLE generations (topic text PRIMARY KEY, number bigint NOT NULL DEFAULT 0);
    INSERT INTO generations VALUES ('functions'), ('keys');
    CREATE FUNCTION next_generation() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
    AS $$ BEGIN
        UPDATE generations SET number = number + 1 WHERE topic = TG_ARGV[0];
        PERFORM pg_notify('{CHANNEL}', 'servers');
        RETURN NULL;
    END $$;
"""
_DEPLOYS = """
    CREATE TABLE versions (
        function text COLLATE "C" NOT NULL, number integer NOT NULL, time float8 NOT NULL,
        revision text NOT NULL, upload text NOT NULL, entry text NOT NULL,
        previous integer NOT NULL, is_current boolean NOT NULL, has_route boolean NOT NULL,
        project text NOT NULL, app text NOT NULL, repository text NOT NULL, folder text NOT NULL,
        is_legacy boolean NOT NULL, PRIMARY KEY (function, number)
    );
    CREATE TABLE restarts (function text PRIMARY KEY, number bigint NOT NULL);
    CREATE TABLE proposals (
        id text PRIMARY KEY, change bytea NOT NULL, is_committed boolean NOT NULL
    );
    CREATE TABLE votes (
        proposal text REFERENCES proposals ON DELETE CASCADE, server text, refusal bytea,
        PRIMARY KEY (proposal, server)
    );
    CREATE TABLE secrets (
        name text COLLATE "C" PRIMARY KEY, time float8 NOT NULL, value text NOT NULL,
        cipher text NOT NULL DEFAULT ''
    );
    CREATE TABLE api_keys (
        name text COLLATE "C" PRIMARY KEY, time float8 NOT NULL, functions text NOT NULL,
        digest text NOT NULL
    );
    CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON versions
        EXECUTE FUNCTION next_generation('functions');
    CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON restarts
        EXECUTE FUNCTION next_generation('functions');
    CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON secrets
        EXECUTE FUNCTION next_generation('functions');
    CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON api_keys
        EXECUTE FUNCTION next_generation('keys');
"""
_FILES = """
    CREATE TABLE files (name text COLLATE "C" PRIMARY KEY, used timestamptz NOT NULL);
    CREATE TABLE file_parts (
        name text COLLATE "C" REFERENCES files ON DELETE CASCADE, number integer,
        data bytea NOT NULL, PRIMARY KEY (name, number)
    );
    ALTER TABLE file_parts ALTER data SET STORAGE EXTERNAL;
    CREATE TABLE large_files (upload text, digest text, PRIMARY KEY (upload, digest));
    CREATE TABLE pins (
        function text COLLATE "C", upload text, digests text[] NOT NULL,
        PRIMARY KEY (function, upload)
    );
    CREATE TABLE releases (
        function text, revision text, number bigint GENERATED ALWAYS AS IDENTITY,
        PRIMARY KEY (function, revision)
    );
"""
_JOBS = """
    CREATE TABLE jobs (
        id text COLLATE "C" PRIMARY KEY, function text NOT NULL, accepted float8 NOT NULL,
        size bigint NOT NULL, due float8 NOT NULL, status text NOT NULL, attempts integer NOT NULL,
        ended float8, call text NOT NULL, reason text NOT NULL, cause text NOT NULL,
        idempotency_key text, fingerprint text,
        epoch bigint NOT NULL DEFAULT 0, lease timestamptz
    );
    CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key) WHERE idempotency_key IS NOT NULL;
    CREATE INDEX jobs_queued ON jobs (function, due) WHERE status = 'queued';
    CREATE INDEX jobs_running ON jobs (id) WHERE status = 'running';
    CREATE INDEX jobs_finished ON jobs (ended) WHERE status IN ('succeeded', 'cancelled');
    CREATE TABLE requests (id text COLLATE "C" PRIMARY KEY, request bytea NOT NULL);
    CREATE TABLE results (id text COLLATE "C" PRIMARY KEY, result bytea NOT NULL);
    CREATE TABLE schedules (
        function text PRIMARY KEY, schedule text NOT NULL, last float8 NOT NULL
    );

    -- Running totals of the jobs. Each session adds to rows of its own, so none waits for another.
    CREATE TABLE job_totals (
        function text, session integer, count bigint NOT NULL, size bigint NOT NULL,
        PRIMARY KEY (function, session)
    );
    CREATE FUNCTION count_job() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        change integer := coalesce(NEW.status NOT IN ('succeeded', 'cancelled'), false)::integer
            - coalesce(OLD.status NOT IN ('succeeded', 'cancelled'), false)::integer;
        job jobs := coalesce(NEW, OLD);
    BEGIN
        IF change != 0 THEN
            INSERT INTO job_totals AS total
            VALUES (job.function, pg_backend_pid(), change, change * job.size)
            ON CONFLICT (function, session)
            DO UPDATE SET count = total.count + change, size = total.size + excluded.size;
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER counted AFTER INSERT OR UPDATE OF status OR DELETE ON jobs
        FOR EACH ROW EXECUTE FUNCTION count_job();
"""

MIGRATIONS = (_SERVERS + _DEPLOYS + _FILES + _JOBS + RECORDS,)
"""Migration N takes the schema from version N to N + 1, and once released is fixed."""

_MIGRATION_LOCK = 0x686F7470
_LONGEST_MIGRATION = 3600.0


def migrate(sql: Connection) -> None:
    """Brings the schema to the current version, or makes it. Raises `SetupError`."""
    with sql:
        sql.execute("SET LOCAL lock_timeout = 0")
        # Servers that start together take turns.
        sql.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})", timeout=_LONGEST_MIGRATION)
        version = schema_version(sql)
        if version == 0:
            _begin(sql)
        for step in MIGRATIONS[version:]:
            sql.execute(
                f"{step}; UPDATE schema_version SET number = number + 1", timeout=_LONGEST_MIGRATION
            )


def schema_version(sql: Connection) -> int:
    """0 if hotplate has not used the database. Raises `SetupError` if a newer one has."""
    if not _value(sql, "SELECT to_regclass('schema_version')::text"):
        return 0
    version = int(_value(sql, "SELECT number::text FROM schema_version"))
    if version > len(MIGRATIONS):
        raise SetupError(
            f"the database {sql.address} was written by a newer hotplate; upgrade to open it"
        )
    return version


def _begin(sql: Connection) -> None:
    if (encoding := _value(sql, "SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise SetupError(
            f"the database {sql.address} has the encoding {encoding}; make one with UTF8"
        )
    # Asked first, since IF NOT EXISTS needs the right to make one even if it is there.
    if not _value(sql, "SELECT current_schema()"):
        if sql.address.names_schema:
            raise SetupError(f"the database {sql.address} lacks the schema that its URL names")
        sql.execute(f"CREATE SCHEMA {SCHEMA}")
    sql.execute("CREATE TABLE schema_version AS SELECT 0 AS number")


def _value(sql: Connection, query: str) -> str:
    [(value,)] = sql.execute(query)
    return value.decode() if isinstance(value, bytes) else value or ""
