-- The changes are those of ../postgres/schema-2.sql, which explains them.

UPDATE wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

CREATE TABLE sessions (hash TEXT NOT NULL PRIMARY KEY, token_hash TEXT NOT NULL, expires_at INTEGER NOT NULL) STRICT;

ALTER TABLE instances ADD unstarted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE instances ADD canceling INTEGER;
ALTER TABLE instances ADD retrying TEXT;

UPDATE instances SET retrying = (
    SELECT CASE WHEN run_at > updated_at OR timer IS NULL THEN json_object('run', json(retry))
                ELSE json_object('timers', json_object(timer, json(retry))) END
    FROM (SELECT json_object('count', retries, 'failure', json(coalesce(failure, '{"code": "error"}'))) AS retry,
                 (SELECT key FROM json_each(timers) ORDER BY julianday(value) LIMIT 1) AS timer)
) WHERE retries > 0;

CREATE TABLE lost_locks (id TEXT PRIMARY KEY, fence INTEGER NOT NULL, lost_at INTEGER NOT NULL) STRICT, WITHOUT ROWID;
