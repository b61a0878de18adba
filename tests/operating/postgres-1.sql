-- As schema 1 wrote it. Never change this: add a file for each new schema.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA hotplate;
CREATE FUNCTION hotplate.count_calls() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'hotplate'
    AS $$
    DECLARE
        sign integer := TG_ARGV[0];
    BEGIN
        INSERT INTO record_changes
        SELECT 'calls', function, sign * count(*), sign * sum((octet_length(cause) + octet_length(detail) + 250)) FROM changed GROUP BY 2;
        RETURN NULL;
    END $$;
CREATE FUNCTION hotplate.count_job() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'hotplate'
    AS $$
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
CREATE FUNCTION hotplate.count_logs() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'hotplate'
    AS $$
    DECLARE
        sign integer := TG_ARGV[0];
    BEGIN
        INSERT INTO record_changes
        SELECT 'logs', function, sign * count(*), sign * sum((octet_length(text) + 250)) FROM changed GROUP BY 2;
        RETURN NULL;
    END $$;
CREATE FUNCTION hotplate.forget_records() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'hotplate'
    AS $$ BEGIN
        DELETE FROM record_changes WHERE kind = TG_TABLE_NAME;
        DELETE FROM record_totals WHERE kind = TG_TABLE_NAME;
        RETURN NULL;
    END $$;
CREATE FUNCTION hotplate.next_generation() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'hotplate'
    AS $$ BEGIN
        UPDATE generations SET number = number + 1 WHERE topic = TG_ARGV[0];
        PERFORM pg_notify('hotplate', 'servers');
        RETURN NULL;
    END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE hotplate.api_keys (
    name text NOT NULL COLLATE pg_catalog."C",
    "time" double precision NOT NULL,
    functions text NOT NULL,
    digest text NOT NULL
);
CREATE SEQUENCE hotplate.call_suffixes
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    MAXVALUE 65535
    CACHE 1
    CYCLE;
CREATE TABLE hotplate.calls (
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    "time" double precision NOT NULL,
    function text NOT NULL COLLATE pg_catalog."C",
    revision text NOT NULL,
    outcome text NOT NULL,
    fault text NOT NULL,
    cause text NOT NULL,
    detail text NOT NULL,
    status integer NOT NULL,
    sandbox text NOT NULL,
    start text NOT NULL,
    queued double precision NOT NULL,
    starting double precision NOT NULL,
    running double precision NOT NULL,
    log_size bigint NOT NULL,
    trace text NOT NULL
);
ALTER TABLE hotplate.calls ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hotplate.calls_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hotplate.file_parts (
    name text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY hotplate.file_parts ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE hotplate.files (
    name text NOT NULL COLLATE pg_catalog."C",
    used timestamp with time zone NOT NULL
);
CREATE TABLE hotplate.generations (
    topic text NOT NULL,
    number bigint DEFAULT 0 NOT NULL
);
CREATE TABLE hotplate.job_totals (
    function text NOT NULL,
    session integer NOT NULL,
    count bigint NOT NULL,
    size bigint NOT NULL
);
CREATE TABLE hotplate.jobs (
    id text NOT NULL COLLATE pg_catalog."C",
    function text NOT NULL,
    accepted double precision NOT NULL,
    size bigint NOT NULL,
    due double precision NOT NULL,
    status text NOT NULL,
    attempts integer NOT NULL,
    ended double precision,
    call text NOT NULL,
    reason text NOT NULL,
    cause text NOT NULL,
    idempotency_key text,
    fingerprint text,
    epoch bigint DEFAULT 0 NOT NULL,
    lease timestamp with time zone
);
CREATE TABLE hotplate.large_files (
    upload text NOT NULL,
    digest text NOT NULL
);
CREATE TABLE hotplate.locks (
    name text NOT NULL,
    holder text NOT NULL,
    lease timestamp with time zone NOT NULL
);
CREATE TABLE hotplate.logs (
    seq bigint NOT NULL,
    "time" double precision NOT NULL,
    function text NOT NULL COLLATE pg_catalog."C",
    sandbox text NOT NULL,
    call text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL,
    text text NOT NULL
);
ALTER TABLE ONLY hotplate.logs ALTER COLUMN text SET STORAGE EXTERNAL;
ALTER TABLE hotplate.logs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hotplate.logs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hotplate.pins (
    function text NOT NULL COLLATE pg_catalog."C",
    upload text NOT NULL,
    digests text[] NOT NULL
);
CREATE TABLE hotplate.proposals (
    id text NOT NULL,
    change bytea NOT NULL,
    is_committed boolean NOT NULL
);
CREATE TABLE hotplate.record_changes (
    kind text,
    function text COLLATE pg_catalog."C",
    count bigint,
    size bigint
);
CREATE TABLE hotplate.record_totals (
    kind text NOT NULL,
    function text NOT NULL COLLATE pg_catalog."C",
    count bigint,
    size bigint
);
CREATE TABLE hotplate.record_writers (
    id text NOT NULL,
    batch bigint NOT NULL,
    previous bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    CONSTRAINT record_writers_check CHECK ((batch > previous))
);
CREATE TABLE hotplate.releases (
    function text NOT NULL,
    revision text NOT NULL,
    number bigint NOT NULL
);
ALTER TABLE hotplate.releases ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hotplate.releases_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hotplate.requests (
    id text NOT NULL COLLATE pg_catalog."C",
    request bytea NOT NULL
);
CREATE TABLE hotplate.restarts (
    function text NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE hotplate.results (
    id text NOT NULL COLLATE pg_catalog."C",
    result bytea NOT NULL
);
CREATE TABLE hotplate.schedules (
    function text NOT NULL,
    schedule text NOT NULL,
    last double precision NOT NULL
);
CREATE TABLE hotplate.schema_version (
    number integer
);
CREATE TABLE hotplate.secrets (
    name text NOT NULL COLLATE pg_catalog."C",
    "time" double precision NOT NULL,
    value text NOT NULL,
    cipher text DEFAULT ''::text NOT NULL
);
CREATE TABLE hotplate.servers (
    id text NOT NULL,
    name text NOT NULL,
    lease timestamp with time zone NOT NULL,
    is_serving boolean NOT NULL,
    functions text[] NOT NULL,
    applied jsonb NOT NULL
);
CREATE TABLE hotplate.settings (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE hotplate.versions (
    function text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    "time" double precision NOT NULL,
    revision text NOT NULL,
    upload text NOT NULL,
    entry text NOT NULL,
    previous integer NOT NULL,
    is_current boolean NOT NULL,
    has_route boolean NOT NULL,
    project text NOT NULL,
    app text NOT NULL,
    repository text NOT NULL,
    folder text NOT NULL,
    is_legacy boolean NOT NULL
);
CREATE TABLE hotplate.votes (
    proposal text NOT NULL,
    server text NOT NULL,
    refusal bytea
);
INSERT INTO hotplate.api_keys VALUES ('k', 1798784607.0802848, '[]', '2a8a1240f50636655520ac8ed22aa29473b8517b4abfdbc3bc03bcad73fc8849');
INSERT INTO hotplate.calls OVERRIDING SYSTEM VALUE VALUES (1, '18f69111a5fc5a4b0000', 1798784607.6120484, 'f', '52bdcb3294fd', 'ok', '', '', '', 200, '5e25-2', 'warm', 0, 0, 0.0005250940012047067, 0, '');
INSERT INTO hotplate.file_parts VALUES ('uploads/125a4d52615a00af4946f01f350d3a2e.zip', 0, '\x504b030414000000000000002100e72be65e520000005200000004000000662e7079696d706f7274206f730a6465662068616e646c65722872657175657374293a2072657475726e2066227b6f732e656e7669726f6e5b27544f4b454e275d7d207b726571756573742e746578747d2220232031504b030414000000000000002100b82df79a43000000430000000d000000686f74706c6174652e79616d6c66756e6374696f6e733a207b663a207b617574683a206170695f6b65792c20736563726574733a207b544f4b454e3a207b66726f6d5f73746f72653a2064627d7d7d7d504b0102140314000000000000002100e72be65e5200000052000000040000000000000000000000800100000000662e7079504b0102140314000000000000002100b82df79a43000000430000000d0000000000000000000000800174000000686f74706c6174652e79616d6c504b050600000000020002006d000000e20000000000');
INSERT INTO hotplate.file_parts VALUES ('uploads/bd9af402347a98d81bd5d872ac6252cf.zip', 0, '\x504b0304140000000000000021005d7aefc7520000005200000004000000662e7079696d706f7274206f730a6465662068616e646c65722872657175657374293a2072657475726e2066227b6f732e656e7669726f6e5b27544f4b454e275d7d207b726571756573742e746578747d2220232032504b030414000000000000002100b82df79a43000000430000000d000000686f74706c6174652e79616d6c66756e6374696f6e733a207b663a207b617574683a206170695f6b65792c20736563726574733a207b544f4b454e3a207b66726f6d5f73746f72653a2064627d7d7d7d504b01021403140000000000000021005d7aefc75200000052000000040000000000000000000000800100000000662e7079504b0102140314000000000000002100b82df79a43000000430000000d0000000000000000000000800174000000686f74706c6174652e79616d6c504b050600000000020002006d000000e20000000000');
INSERT INTO hotplate.files VALUES ('uploads/125a4d52615a00af4946f01f350d3a2e.zip', '2027-01-01 06:23:27.294145+00');
INSERT INTO hotplate.files VALUES ('uploads/bd9af402347a98d81bd5d872ac6252cf.zip', '2027-01-01 06:23:27.403264+00');
INSERT INTO hotplate.generations VALUES ('functions', 12);
INSERT INTO hotplate.generations VALUES ('keys', 2);
INSERT INTO hotplate.job_totals VALUES ('f', 74510, 0, 0);
INSERT INTO hotplate.jobs VALUES ('bg18f69111f990cef6', 'f', 1798784607.5685787, 4158, 1798784607.5685787, 'succeeded', 1, 1798784607.6127088, '18f69111a5fc5a4b0000', '', '', NULL, NULL, 2, NULL);
INSERT INTO hotplate.record_totals VALUES ('calls', 'f', 1, 250);
INSERT INTO hotplate.record_writers VALUES ('3b7f56cc40ee778f', 1, 0, '2027-01-01 06:23:27.657464+00');
INSERT INTO hotplate.restarts VALUES ('f', 1);
INSERT INTO hotplate.results VALUES ('bg18f69111f990cef6', '\x83a6737461747573ccc8a7686561646572739192ac436f6e74656e742d54797065b9746578742f706c61696e3b20636861727365743d7574662d38a4626f6479c40a76616c756520646f6e65');
INSERT INTO hotplate.schema_version VALUES (1);
INSERT INTO hotplate.secrets VALUES ('db', 1798784607.0688024, '6isGdqKjsKRFYRAedOiAgltzc0OvWn1G5g82KmCk88ELWr1YHh8DAlqjk11t5AjPQw==', 'scrypt-aes-256-gcm');
INSERT INTO hotplate.settings VALUES ('key', 'f20e65a7173c46a1214c404f03d6319f0b38e1bcca8fda869b8d4913b1d4764a');
INSERT INTO hotplate.versions VALUES ('f', 1, 1798784607.143832, '0ccc590365cd', '125a4d52615a00af4946f01f350d3a2e', '', 0, false, false, 'shop', 'shop', '', '', false);
INSERT INTO hotplate.versions VALUES ('f', 2, 1798784607.377718, 'da2b58e1c154', 'bd9af402347a98d81bd5d872ac6252cf', '', 1, true, false, 'shop', 'shop', '', '', false);
SELECT pg_catalog.setval('hotplate.call_suffixes', 0, true);
SELECT pg_catalog.setval('hotplate.calls_seq_seq', 1, true);
SELECT pg_catalog.setval('hotplate.logs_seq_seq', 1, false);
SELECT pg_catalog.setval('hotplate.releases_number_seq', 1, false);
ALTER TABLE ONLY hotplate.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hotplate.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY hotplate.file_parts
    ADD CONSTRAINT file_parts_pkey PRIMARY KEY (name, number);
ALTER TABLE ONLY hotplate.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hotplate.generations
    ADD CONSTRAINT generations_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY hotplate.job_totals
    ADD CONSTRAINT job_totals_pkey PRIMARY KEY (function, session);
ALTER TABLE ONLY hotplate.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.large_files
    ADD CONSTRAINT large_files_pkey PRIMARY KEY (upload, digest);
ALTER TABLE ONLY hotplate.locks
    ADD CONSTRAINT locks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hotplate.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY hotplate.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (function, upload);
ALTER TABLE ONLY hotplate.proposals
    ADD CONSTRAINT proposals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.record_totals
    ADD CONSTRAINT record_totals_pkey PRIMARY KEY (kind, function);
ALTER TABLE ONLY hotplate.record_writers
    ADD CONSTRAINT record_writers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.releases
    ADD CONSTRAINT releases_pkey PRIMARY KEY (function, revision);
ALTER TABLE ONLY hotplate.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.restarts
    ADD CONSTRAINT restarts_pkey PRIMARY KEY (function);
ALTER TABLE ONLY hotplate.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (function);
ALTER TABLE ONLY hotplate.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hotplate.servers
    ADD CONSTRAINT servers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hotplate.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hotplate.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (function, number);
ALTER TABLE ONLY hotplate.votes
    ADD CONSTRAINT votes_pkey PRIMARY KEY (proposal, server);
CREATE INDEX calls_by_function ON hotplate.calls USING btree (function, seq);
CREATE INDEX calls_by_id ON hotplate.calls USING btree (id);
CREATE INDEX errors ON hotplate.calls USING btree (seq) WHERE ((outcome <> 'ok'::text) OR (status >= 500));
CREATE INDEX errors_by_function ON hotplate.calls USING btree (function, seq) WHERE ((outcome <> 'ok'::text) OR (status >= 500));
CREATE UNIQUE INDEX jobs_by_key ON hotplate.jobs USING btree (idempotency_key) WHERE (idempotency_key IS NOT NULL);
CREATE INDEX jobs_finished ON hotplate.jobs USING btree (ended) WHERE (status = ANY (ARRAY['succeeded'::text, 'cancelled'::text]));
CREATE INDEX jobs_queued ON hotplate.jobs USING btree (function, due) WHERE (status = 'queued'::text);
CREATE INDEX jobs_running ON hotplate.jobs USING btree (id) WHERE (status = 'running'::text);
CREATE INDEX logs_by_call ON hotplate.logs USING btree (call, seq);
CREATE INDEX logs_by_function ON hotplate.logs USING btree (function, seq);
CREATE TRIGGER added AFTER INSERT ON hotplate.calls REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION hotplate.count_calls('1');
CREATE TRIGGER added AFTER INSERT ON hotplate.logs REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION hotplate.count_logs('1');
CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE ON hotplate.api_keys FOR EACH STATEMENT EXECUTE FUNCTION hotplate.next_generation('keys');
CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE ON hotplate.restarts FOR EACH STATEMENT EXECUTE FUNCTION hotplate.next_generation('functions');
CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE ON hotplate.secrets FOR EACH STATEMENT EXECUTE FUNCTION hotplate.next_generation('functions');
CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE ON hotplate.versions FOR EACH STATEMENT EXECUTE FUNCTION hotplate.next_generation('functions');
CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF status ON hotplate.jobs FOR EACH ROW EXECUTE FUNCTION hotplate.count_job();
CREATE TRIGGER deleted AFTER DELETE ON hotplate.calls REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION hotplate.count_calls('-1');
CREATE TRIGGER deleted AFTER DELETE ON hotplate.logs REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION hotplate.count_logs('-1');
CREATE TRIGGER emptied AFTER TRUNCATE ON hotplate.calls FOR EACH STATEMENT EXECUTE FUNCTION hotplate.forget_records();
CREATE TRIGGER emptied AFTER TRUNCATE ON hotplate.logs FOR EACH STATEMENT EXECUTE FUNCTION hotplate.forget_records();
ALTER TABLE ONLY hotplate.file_parts
    ADD CONSTRAINT file_parts_name_fkey FOREIGN KEY (name) REFERENCES hotplate.files(name) ON DELETE CASCADE;
ALTER TABLE ONLY hotplate.votes
    ADD CONSTRAINT votes_proposal_fkey FOREIGN KEY (proposal) REFERENCES hotplate.proposals(id) ON DELETE CASCADE;
