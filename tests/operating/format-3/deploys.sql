-- As format 3 wrote it. Never change this: add a folder for each new format.
BEGIN TRANSACTION;
CREATE TABLE restarts (function TEXT PRIMARY KEY, number INTEGER NOT NULL);
INSERT INTO "restarts" VALUES('f',1);
CREATE TABLE versions (
            function TEXT NOT NULL, number INTEGER NOT NULL, time REAL NOT NULL,
            revision TEXT NOT NULL, upload TEXT NOT NULL, entry TEXT NOT NULL,
            previous INTEGER NOT NULL, is_current INTEGER NOT NULL, has_route INTEGER NOT NULL DEFAULT 1, project TEXT NOT NULL DEFAULT '', app TEXT NOT NULL DEFAULT 'app', repository TEXT NOT NULL DEFAULT '', folder TEXT NOT NULL DEFAULT '', is_legacy INTEGER NOT NULL DEFAULT 1, PRIMARY KEY (function, number)
        );
INSERT INTO "versions" VALUES('f',1,1.79878460447950387006e+09,'178f9eae3318','125a4d52615a00af4946f01f350d3a2e','',0,0,0,'shop','shop','','',0);
INSERT INTO "versions" VALUES('f',2,1.79878460464996504778e+09,'9050726fea2e','bd9af402347a98d81bd5d872ac6252cf','',1,1,0,'shop','shop','','',0);
COMMIT;
PRAGMA user_version = 3;
