"""The tables of records and logs, which docs/contributing/shared-state.md describes."""

ROW_SIZE = 250
"""About what a row and its index entries take on the disk, besides its text."""
SIZES = {
    "calls": f"(octet_length(cause) + octet_length(detail) + {ROW_SIZE})",
    "logs": f"(octet_length(text) + {ROW_SIZE})",
}
"""SQL for the size of a row, by table. A change needs a migration, since triggers count by it."""

BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off"
"""A busy server replaces all the rows between two analyses, so the planner's statistics mislead."""

_ROWS = """
    CREATE TABLE calls (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        id text COLLATE "C" NOT NULL, time float8 NOT NULL, function text COLLATE "C" NOT NULL,
        revision text NOT NULL, outcome text NOT NULL, fault text NOT NULL, cause text NOT NULL,
        detail text NOT NULL, status integer NOT NULL, sandbox text NOT NULL, start text NOT NULL,
        queued float8 NOT NULL, starting float8 NOT NULL, running float8 NOT NULL,
        log_size bigint NOT NULL, trace text NOT NULL
    );
    CREATE INDEX calls_by_id ON calls (id);
    CREATE INDEX calls_by_function ON calls (function, seq);
    CREATE INDEX errors ON calls (seq) WHERE outcome != 'ok' OR status >= 500;
    CREATE INDEX errors_by_function ON calls (function, seq) WHERE outcome != 'ok' OR status >= 500;
    CREATE TABLE logs (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        time float8 NOT NULL, function text COLLATE "C" NOT NULL, sandbox text NOT NULL,
        call text COLLATE "C" NOT NULL, stream text NOT NULL, text text NOT NULL
    );
    -- Compressing a flood would keep other servers' logs waiting.
    ALTER TABLE logs ALTER text SET STORAGE EXTERNAL;
    CREATE INDEX logs_by_call ON logs (call, seq);
    CREATE INDEX logs_by_function ON logs (function, seq);

    -- Each writer's latest batch. The check fails a transaction that would write one again.
    CREATE TABLE record_writers (
        id text PRIMARY KEY, batch bigint NOT NULL, previous bigint NOT NULL,
        time timestamptz NOT NULL, CHECK (batch > previous)
    );
    -- The last four digits of call ids.
    CREATE SEQUENCE call_suffixes MINVALUE 0 MAXVALUE 65535 CYCLE;
"""
_TOTALS = """
    -- Writers only add changes, so none waits. Whoever trims moves them into the totals.
    CREATE TABLE record_changes (kind text, function text COLLATE "C", count bigint, size bigint);
    CREATE TABLE record_totals (LIKE record_changes, PRIMARY KEY (kind, function));
    CREATE FUNCTION forget_records() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
    AS $$ BEGIN
        DELETE FROM record_changes WHERE kind = TG_TABLE_NAME;
        DELETE FROM record_totals WHERE kind = TG_TABLE_NAME;
        RETURN NULL;
    END $$;
"""
_COUNTING = """
    CREATE FUNCTION count_{table}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
    AS $$
    DECLARE
        sign integer := TG_ARGV[0];
    BEGIN
        INSERT INTO record_changes
        SELECT '{table}', function, sign * count(*), sign * sum({size}) FROM changed GROUP BY 2;
        RETURN NULL;
    END $$;
    CREATE TRIGGER added AFTER INSERT ON {table} REFERENCING NEW TABLE AS changed
        EXECUTE FUNCTION count_{table}('1');
    CREATE TRIGGER deleted AFTER DELETE ON {table} REFERENCING OLD TABLE AS changed
        EXECUTE FUNCTION count_{table}('-1');
    CREATE TRIGGER emptied AFTER TRUNCATE ON {table} EXECUTE FUNCTION forget_records();
"""

RECORDS = _ROWS + _TOTALS + "".join(_COUNTING.format(table=k, size=v) for k, v in SIZES.items())
