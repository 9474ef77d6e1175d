-- Times are microseconds since 1970 and flags are 0 or 1, as on SQLite. There are no foreign keys: each costs a lookup
-- per row on the hot paths, and deleting an instance removes its other rows in the same transaction.

-- An index that has an id further in says `WHERE first_column IS NOT NULL`, which leaves out no row. Without that, a
-- plan made while the table is small may look ids up by reading the whole of that index, and is kept when it grows (F8).

-- CREATE SCHEMA IF NOT EXISTS would need the right to create one even where an administrator already has.
DO $$ BEGIN
    IF to_regnamespace('wfms') IS NULL THEN CREATE SCHEMA wfms; END IF;
END $$;

CREATE FUNCTION wfms.clock() RETURNS bigint LANGUAGE sql STABLE PARALLEL SAFE
    AS $$ SELECT (date_part('epoch', statement_timestamp()) * 1000000::float8)::bigint $$;
CREATE FUNCTION wfms.fresh_clock() RETURNS bigint LANGUAGE sql VOLATILE
    AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000000::float8)::bigint $$;
CREATE FUNCTION wfms.store_started() RETURNS bigint LANGUAGE sql STABLE PARALLEL SAFE
    AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000::float8)::bigint $$;
CREATE FUNCTION wfms.elements(text) RETURNS TABLE (value text) LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT json_array_elements_text($1::json) $$;

CREATE TABLE wfms.wfms_meta (
    version        bigint NOT NULL,
    -- The lowest schema version that a release must know to use this one, and the first release that does.
    oldest_reader  bigint NOT NULL,
    oldest_release text   NOT NULL,
    takeovers      bigint NOT NULL
);
-- A database that publishes all its tables refuses to update one that has no key.
ALTER TABLE wfms.wfms_meta REPLICA IDENTITY FULL;
INSERT INTO wfms.wfms_meta VALUES (1, 1, '0.1.0', 0);

CREATE TABLE wfms.services (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    site     text COLLATE "C" NOT NULL,
    path     text COLLATE "C" NOT NULL,
    site_key text COLLATE "C" NOT NULL,
    path_key text COLLATE "C" NOT NULL,
    UNIQUE (site, path)
);

CREATE TABLE wfms.owners (
    id         uuid PRIMARY KEY,
    lease      bigint NOT NULL,
    started_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    machine    text   NOT NULL
) WITH (fillfactor = 50);

-- No column that a lock or an ordinary save changes has an index, so both rewrite the row within its page.
CREATE TABLE wfms.instances (
    id           uuid PRIMARY KEY,
    service_id   bigint NOT NULL,
    version      bigint NOT NULL,
    created_at   bigint NOT NULL,
    updated_at   bigint NOT NULL,
    fence        bigint NOT NULL,
    status       text COLLATE "C" NOT NULL,
    workflow     text COLLATE "C" NOT NULL,
    machine      text COLLATE "C",
    -- Locked while owner_id is set; lock_id stays behind.
    owner_id     uuid,
    lock_id      uuid,
    lock_alone   bigint,
    crashes      bigint NOT NULL DEFAULT 0,
    waiter       uuid,
    waiter_since bigint,
    waiter_until bigint,
    -- When it has something to do, and when a daemon next sends `run` for that.
    due_at       bigint,
    wake_at      bigint,
    wakes        bigint NOT NULL DEFAULT 0,
    run_at       bigint,
    retries      bigint NOT NULL DEFAULT 0,
    reply_count  bigint NOT NULL DEFAULT 0,
    failure      text,
    -- The ids of the last saves, newest first.
    saves        text COLLATE "C" NOT NULL DEFAULT '',
    resumes_as   text,
    reason       text COLLATE "C",
    fault_code   text COLLATE "C",
    fault        text,
    keys         text NOT NULL,
    properties   text NOT NULL,
    waiting_for  text NOT NULL,
    timers       text NOT NULL,
    -- Text, not jsonb: it comes back byte for byte.
    state        text NOT NULL
) WITH (fillfactor = 60);
CREATE INDEX instances_by_age ON wfms.instances (created_at, id) WHERE created_at IS NOT NULL;
CREATE INDEX instances_by_status ON wfms.instances (status, created_at, id) WHERE status IS NOT NULL;
CREATE INDEX instances_by_service ON wfms.instances (service_id, status, created_at, id) WHERE service_id IS NOT NULL;
CREATE INDEX instances_to_wake ON wfms.instances (service_id, wake_at) WHERE wake_at IS NOT NULL;

-- Counting each range of the index takes half the time of grouping its entries. Kept counts would be rows that every
-- host waits for.
CREATE VIEW wfms.tallies AS
    SELECT services.id AS service_id, statuses.status COLLATE "C" AS status,
           (SELECT count(*) FROM wfms.instances WHERE service_id = services.id AND status = statuses.status) AS n
    FROM wfms.services
    CROSS JOIN unnest('{active, idle, suspended, faulted, completed, canceled, terminated}'::text[]) statuses (status);

-- The default compression is several times slower, but not every server has this one.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE wfms.instances ALTER state SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
END $$;

-- Finds a lock by its id, which an index on the instances would make every lock pay for. Renewals read all of it:
-- it has a row only for each lock that is held.
CREATE TABLE wfms.locks (
    id          uuid PRIMARY KEY,
    owner_id    uuid   NOT NULL,
    instance_id uuid   NOT NULL,
    fence       bigint NOT NULL,
    taken_at    bigint NOT NULL,
    version     bigint,
    task        text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);

CREATE TABLE wfms.keys (
    instance_id uuid NOT NULL,
    key         text COLLATE "C" NOT NULL,
    workflow    text COLLATE "C" NOT NULL,
    PRIMARY KEY (key, workflow)
);
CREATE INDEX keys_by_instance ON wfms.keys (instance_id);

-- With the instance's age in the index, a page by property value reads only that page.
CREATE TABLE wfms.properties (
    instance_id uuid   NOT NULL,
    created_at  bigint NOT NULL,
    is_string   bigint NOT NULL,
    number      float8,
    name        text COLLATE "C" NOT NULL,
    value       text COLLATE "C" NOT NULL,
    PRIMARY KEY (instance_id, name)
);
CREATE INDEX properties_by_value ON wfms.properties (name, value, created_at, instance_id) WHERE name IS NOT NULL;

-- A ring of slots per instance: a new reply overwrites the oldest.
CREATE TABLE wfms.replies (
    instance_id uuid   NOT NULL,
    slot        bigint NOT NULL,
    ordinal     bigint NOT NULL,
    message_id  text COLLATE "C" NOT NULL,
    reply       text   NOT NULL,
    PRIMARY KEY (instance_id, slot)
) WITH (fillfactor = 80);

-- Half of each page is left for the row versions that claims write.
CREATE TABLE wfms.commands (
    service_id   bigint NOT NULL,
    id           bigint GENERATED ALWAYS AS IDENTITY,
    instance_id  uuid   NOT NULL UNIQUE,
    queued_at    bigint NOT NULL,
    -- 0 until it is first claimed; then the end of its claim or retry delay.
    available_at bigint NOT NULL DEFAULT 0,
    attempts     bigint NOT NULL DEFAULT 0,
    claim        bigint,
    -- Whether the claim before this one ran out.
    abandoned    bigint,
    bulk_id      bigint,
    action       text   NOT NULL,
    actor        text   NOT NULL,
    reason       text,
    deferred     text,
    PRIMARY KEY (service_id, id)
) WITH (
    fillfactor = 45, autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off
);

CREATE TABLE wfms.errors (
    instance_id     uuid PRIMARY KEY,
    command_id      bigint NOT NULL,
    last_attempt_at bigint NOT NULL,
    attempts        bigint NOT NULL,
    gave_up         bigint NOT NULL,
    action          text   NOT NULL,
    reason          text,
    code            text   NOT NULL,
    message         text   NOT NULL,
    machine         text   NOT NULL
);
CREATE INDEX errors_by_age ON wfms.errors (last_attempt_at, instance_id) WHERE last_attempt_at IS NOT NULL;

CREATE TABLE wfms.history (
    instance_id uuid   NOT NULL,
    id          bigint NOT NULL,
    queued_at   bigint NOT NULL,
    ended_at    bigint NOT NULL,
    bulk_id     bigint,
    action      text   NOT NULL,
    outcome     text COLLATE "C" NOT NULL,
    actor       text   NOT NULL,
    reason      text,
    PRIMARY KEY (instance_id, id)
);
CREATE INDEX history_by_age ON wfms.history (ended_at, id) WHERE ended_at IS NOT NULL;
CREATE INDEX history_by_bulk ON wfms.history (bulk_id, outcome) WHERE bulk_id IS NOT NULL;

-- The outcomes of a bulk action's commands are counted in the history, until retention moves them here.
CREATE TABLE wfms.bulks (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at bigint NOT NULL,
    next_at    bigint NOT NULL,
    ended_at   bigint,
    stopped    bigint NOT NULL DEFAULT 0,
    total      bigint NOT NULL,
    taken      bigint NOT NULL DEFAULT 0,
    refused    bigint NOT NULL DEFAULT 0,
    applied    bigint NOT NULL DEFAULT 0,
    failed     bigint NOT NULL DEFAULT 0,
    withdrawn  bigint NOT NULL DEFAULT 0,
    position   text   NOT NULL,
    asked      text   NOT NULL
);
CREATE INDEX bulks_unfinished ON wfms.bulks (id) WHERE ended_at IS NULL;

CREATE TABLE wfms.daemons (
    id         uuid PRIMARY KEY,
    started_at bigint NOT NULL,
    seen_at    bigint NOT NULL,
    info       text   NOT NULL
);

CREATE TABLE wfms.tokens (
    name       text COLLATE "C" PRIMARY KEY,
    role       text   NOT NULL,
    hash       text   NOT NULL,
    created_at bigint NOT NULL
);
