-- As format 2 wrote it, with the key `a-key`. Never change this: add a folder for each new format.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
            name TEXT PRIMARY KEY, time REAL NOT NULL, functions TEXT NOT NULL, digest TEXT NOT NULL
        );
CREATE TABLE secrets (name TEXT PRIMARY KEY, time REAL NOT NULL, value TEXT NOT NULL, cipher TEXT NOT NULL DEFAULT '');
INSERT INTO "secrets" VALUES('plain',1.79878283202014446263e+09,'one','');
INSERT INTO "secrets" VALUES('encrypted',1.79878283226030659673e+09,'Z1J5hAnQD7A62f9pHvWY4JNzhCR0QosCAPg6nmfWhOgBQRAHbCgunzaUTtIuW2Q=','scrypt-aes-256-gcm');
COMMIT;
PRAGMA user_version = 2;
