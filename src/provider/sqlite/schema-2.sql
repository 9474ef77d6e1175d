-- The changes are those of ../postgres/schema-2.sql, which explains them.

UPDATE wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

CREATE TABLE sessions (hash TEXT NOT NULL PRIMARY KEY, token_hash TEXT NOT NULL, expires_at INTEGER NOT NULL) STRICT;
