-- A database as format 2 wrote it. Never change this: add a file for each new format.
BEGIN TRANSACTION;
CREATE TABLE calls (
        seq INTEGER PRIMARY KEY, id TEXT, time REAL, function TEXT, revision TEXT,
        outcome TEXT, fault TEXT, cause TEXT, detail TEXT, status INTEGER, sandbox TEXT,
        start TEXT, queued REAL, starting REAL, running REAL, log_size INTEGER
    , trace TEXT DEFAULT '');
INSERT INTO "calls" VALUES(1,'call-1',1790000000.0,'f','r','handler_error','function','KeyError: ''a''','Traceback',0,'s-1','pool',0.0,0.002,0.001,6,'');
CREATE TABLE logs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, function TEXT, sandbox TEXT,
        call TEXT, stream TEXT, text TEXT
    );
INSERT INTO "logs" VALUES(1,1790000000.0,'f','s-1','call-1','stdout','hello
');
CREATE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_function ON calls (function);
CREATE INDEX failed_calls ON calls (seq) WHERE outcome != 'ok';
CREATE INDEX logs_by_call ON logs (call);
CREATE INDEX logs_by_function ON logs (function);
CREATE INDEX errors ON calls (seq) WHERE outcome != 'ok' OR status >= 500;
CREATE INDEX errors_by_function ON calls (function) WHERE outcome != 'ok' OR status >= 500;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('logs',1);
COMMIT;
PRAGMA user_version = 2;
