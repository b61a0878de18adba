-- As format 2 wrote it. Never change this: add a folder for each new format.
BEGIN TRANSACTION;
CREATE TABLE versions (
            function TEXT NOT NULL, number INTEGER NOT NULL, time REAL NOT NULL,
            revision TEXT NOT NULL, upload TEXT NOT NULL, entry TEXT NOT NULL,
            previous INTEGER NOT NULL, is_current INTEGER NOT NULL, has_route INTEGER NOT NULL DEFAULT 1, project TEXT NOT NULL DEFAULT '', app TEXT NOT NULL DEFAULT 'app', repository TEXT NOT NULL DEFAULT '', folder TEXT NOT NULL DEFAULT '', is_legacy INTEGER NOT NULL DEFAULT 1, PRIMARY KEY (function, number)
        );
INSERT INTO "versions" VALUES('f',1,1.79820273314146924018e+09,'8272c4673795','19eaa6d19ae9137bfae07bd4e20fbd5e','',0,0,1,'','app','','',1);
INSERT INTO "versions" VALUES('f',2,1798202733.39072,'d5916ab97f08','7fdb8f3b59bc81c2e4a602c7a009e26c','',1,1,1,'shop','shop','git.example/shop','laptop:/home/me/shop',0);
COMMIT;
PRAGMA user_version = 2;
