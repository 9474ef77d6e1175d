UPDATE wfms.wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

-- A sign-in to the dashboard. It ends with the token that began it.
CREATE TABLE wfms.sessions (
    hash       text COLLATE "C" PRIMARY KEY,
    token_hash text   NOT NULL,
    expires_at bigint NOT NULL
);

-- Neither a new column with a constant default nor the update of a few rows rewrites the table.
ALTER TABLE wfms.instances
    -- 1 from its creation by a lock request until a step succeeds.
    ADD unstarted bigint NOT NULL DEFAULT 0,
    -- The cancel command whose handler has begun and not ended.
    ADD canceling bigint,
    -- The count and last failure of each timer, and of the unfinished work, that asks to be tried again. `retries` is
    -- the highest of the counts.
    ADD retrying text;

-- Schema 1 has one count. A retry of unfinished work put `run_at` after the save; any other was the next timer's.
UPDATE wfms.instances SET retrying = (
    SELECT CASE WHEN run_at > updated_at OR timer IS NULL THEN json_build_object('run', retry)
                ELSE json_build_object('timers', json_build_object(timer, retry)) END
    FROM (SELECT json_build_object('count', retries, 'failure', coalesce(failure, '{"code": "error"}')::json) AS retry,
                 (SELECT key FROM json_each_text(timers::json) ORDER BY value::timestamptz LIMIT 1) AS timer) old
) WHERE retries > 0;

-- The locks that were taken from their holders in the last day, with the fence at that moment. A save under one of
-- them was certainly not made, however much has happened to its instance since.
CREATE TABLE wfms.lost_locks (
    id      uuid PRIMARY KEY,
    fence   bigint NOT NULL,
    lost_at bigint NOT NULL
);
