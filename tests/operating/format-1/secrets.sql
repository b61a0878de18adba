-- As format 1 wrote it. Never change this: add a folder for each new format.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
            name TEXT PRIMARY KEY, time REAL NOT NULL, functions TEXT NOT NULL, digest TEXT NOT NULL
        );
INSERT INTO "api_keys" VALUES('ci',1.798202732836486578e+09,'[]','2a8a1240f50636655520ac8ed22aa29473b8517b4abfdbc3bc03bcad73fc8849');
CREATE TABLE secrets (name TEXT PRIMARY KEY, time REAL NOT NULL, value TEXT NOT NULL);
INSERT INTO "secrets" VALUES('db',1.79820273282049846643e+09,'value');
COMMIT;
PRAGMA user_version = 1;
