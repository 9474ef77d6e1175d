UPDATE wfms.wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

-- Release 0.1 made its own functions, each named with a hash of its text.
DO $$ DECLARE superseded regprocedure; BEGIN
    FOR superseded IN SELECT oid FROM pg_proc WHERE pronamespace = 'wfms'::regnamespace AND proname ~ '^wfms_.+_[0-9a-f]{16}$'
    LOOP EXECUTE format('DROP FUNCTION %s', superseded); END LOOP;
END $$;

-- Small things that are read and written whole: tokens, sessions, daemons and actions on a filter.
CREATE TABLE wfms.records (
    version    bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    due_at     bigint,
    expires_at bigint,
    kind       text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    value      text NOT NULL,
    PRIMARY KEY (kind, name)
) WITH (fillfactor = 70);
CREATE INDEX records_due ON wfms.records (kind, due_at) WHERE due_at IS NOT NULL;

INSERT INTO wfms.records (kind, name, version, created_at, updated_at, value)
SELECT 'token', name, 1, created_at, created_at, json_build_object('role', role, 'hash', hash) FROM wfms.tokens;
INSERT INTO wfms.records (kind, name, version, created_at, updated_at, due_at, value)
SELECT 'bulk', lpad(id::text, 19, '0'), 1, created_at, created_at, CASE WHEN ended_at IS NULL THEN next_at END,
       json_build_object('asked', asked::json, 'position', position, 'total', total, 'taken', taken, 'refused', refused,
                         'applied', applied, 'failed', failed, 'withdrawn', withdrawn, 'stopped', stopped = 1,
                         'ended_at', ended_at)
FROM wfms.bulks;
INSERT INTO wfms.records (kind, name, version, created_at, updated_at, value)
SELECT 'counter', 'bulk', max(id), 0, 0, 'null' FROM wfms.bulks HAVING count(*) > 0;
DROP TABLE wfms.tokens, wfms.bulks, wfms.daemons;

-- Which services have, or once had, an instance of each workflow.
CREATE TABLE wfms.workflows (
    service_id bigint NOT NULL,
    name       text COLLATE "C" NOT NULL,
    site_key   text COLLATE "C" NOT NULL,
    PRIMARY KEY (name, site_key, service_id)
);
INSERT INTO wfms.workflows (service_id, name, site_key)
SELECT service_id, workflow, site_key
FROM (SELECT DISTINCT service_id, workflow FROM wfms.instances) used JOIN wfms.services ON services.id = service_id;

-- A key names an instance within a site. Filling a new table and then indexing it is quicker than updating each row.
CREATE TABLE wfms.new_keys (
    instance_id uuid NOT NULL,
    key         text COLLATE "C" NOT NULL,
    workflow    text COLLATE "C" NOT NULL,
    site_key    text COLLATE "C" NOT NULL
);
INSERT INTO wfms.new_keys (instance_id, key, workflow, site_key)
SELECT instance_id, key, keys.workflow, site_key
FROM wfms.keys JOIN wfms.instances ON instances.id = instance_id JOIN wfms.services ON services.id = service_id;
DROP TABLE wfms.keys;
ALTER TABLE wfms.new_keys RENAME TO keys;
ALTER TABLE wfms.keys ADD CONSTRAINT keys_pkey PRIMARY KEY (key, workflow, site_key);
CREATE INDEX keys_by_instance ON wfms.keys (instance_id);

-- The service that a host has declared, and whether it pulls its work.
ALTER TABLE wfms.owners ADD serves bigint, ADD pulls bigint NOT NULL DEFAULT 0;

ALTER TABLE wfms.commands ADD traceparent text;

-- What the lock was granted for. Under its new name, no process of release 0.1 can take a lock.
ALTER TABLE wfms.locks RENAME task TO step;
ALTER TABLE wfms.locks ADD message_id text COLLATE "C";
-- Nor can one that was frozen meanwhile save.
UPDATE wfms.instances SET fence = fence + 1 WHERE id IN (SELECT instance_id FROM wfms.locks);

-- Neither a new column with a constant default nor the update of a few rows rewrites the table.
ALTER TABLE wfms.instances
    -- 1 from its creation by a lock request until a step succeeds. 2 if a post created it: no release deletes that one.
    ADD unstarted bigint NOT NULL DEFAULT 0,
    -- The cancel command whose handler has begun and not ended.
    ADD canceling bigint,
    -- The count and last failure of each timer, and of the unfinished work, that asks to be tried again. `retries` is
    -- the highest of the counts.
    ADD retrying text,
    -- How many posted messages are in its line, and from when it may handle the first. `wake_at` takes that in.
    ADD waiting_posts bigint NOT NULL DEFAULT 0,
    ADD posts_at bigint,
    ADD parent_id uuid,
    ADD on_parent_end text,
    ADD result text,
    -- For a procedure whose results are in `parts`: the fence of the first that counts, and their size.
    ADD parts_from bigint,
    ADD part_bytes bigint,
    -- The span that each timer, and the unfinished work, carries on.
    ADD traces text;
CREATE INDEX instances_by_parent ON wfms.instances (parent_id, status) WHERE parent_id IS NOT NULL;
CREATE INDEX instances_retrying ON wfms.instances (service_id) WHERE retries > 0;

-- A reply is kept by time. `handled_at` is null once that has passed, while the reply is among its instance's last 32.
DELETE FROM wfms.replies later USING wfms.replies earlier
WHERE later.instance_id = earlier.instance_id AND later.message_id = earlier.message_id AND later.ordinal > earlier.ordinal;
ALTER TABLE wfms.replies DROP slot, ADD handled_at bigint DEFAULT wfms.clock(), ADD PRIMARY KEY (instance_id, message_id),
                         SET (fillfactor = 100);
CREATE INDEX replies_by_age ON wfms.replies (handled_at) WHERE handled_at IS NOT NULL;
CREATE INDEX replies_past_their_time ON wfms.replies (instance_id) WHERE handled_at IS NULL;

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

-- A procedure's results, as members of a JSON object: a row for each save that added some. Its state ends in `"results":{}}`.
CREATE TABLE wfms.parts (
    instance_id uuid   NOT NULL,
    fence       bigint NOT NULL,
    members     text   NOT NULL,
    PRIMARY KEY (instance_id, fence)
);

-- A function, so that a statement opens the table only if it meets a procedure.
CREATE FUNCTION wfms.with_parts(_id uuid, _state text, _from bigint, _to bigint) RETURNS text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$ BEGIN
    RETURN left(_state, -2) || coalesce((
        SELECT string_agg(members, ',' ORDER BY fence) FROM wfms.parts WHERE instance_id = _id AND fence BETWEEN _from AND _to), '') || '}}';
END $$;
