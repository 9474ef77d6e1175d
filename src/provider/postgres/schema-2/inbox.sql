
-- A post only inserts its address, and so locks no instance. The router then puts it in line: see `../../sql/inbox`.
CREATE TABLE wfms.inbox (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    posted_at     bigint NOT NULL,
    ready_at      bigint NOT NULL,
    expires_at    bigint NOT NULL,
    awaited       bigint NOT NULL,
    -- When the router next looks at it: 0 for now, null for never.
    route_at      bigint,
    -- Set while it is in line at its instance: its id, or 0 while it has to stay first.
    place         bigint,
    dead_at       bigint,
    instance_id   uuid,
    parent_id     uuid,
    stage         text COLLATE "C" NOT NULL,
    kind          text NOT NULL,
    site          text,
    site_key      text COLLATE "C",
    path          text,
    workflow      text COLLATE "C",
    key           text COLLATE "C",
    message_id    text COLLATE "C",
    on_parent_end text,
    failure       text,
    traceparent   text,
    message       text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
CREATE INDEX inbox_to_route ON wfms.inbox (route_at, id) WHERE route_at IS NOT NULL;
CREATE INDEX inbox_by_instance ON wfms.inbox (instance_id, place) WHERE instance_id IS NOT NULL;
CREATE INDEX inbox_by_key ON wfms.inbox (key, workflow, site_key, stage) WHERE instance_id IS NULL;
CREATE INDEX inbox_dead ON wfms.inbox (dead_at) WHERE dead_at IS NOT NULL;

-- Instances that have finished or been deleted, and whose line or children the router has yet to deal with.
CREATE TABLE wfms.ended (
    instance_id uuid PRIMARY KEY,
    due_at      bigint NOT NULL,
    -- Whether it has been deleted, and messages are left in its line.
    deleted     bigint NOT NULL
);
CREATE INDEX ended_by_time ON wfms.ended (due_at);

-- The inbox without the messages.
CREATE VIEW wfms.posts AS
    SELECT id, instance_id, site, site_key, path, workflow, key, kind, stage, message_id, posted_at, ready_at, expires_at,
           failure, parent_id, on_parent_end, awaited, route_at, place, traceparent,
           (SELECT status FROM wfms.instances WHERE instances.id = instance_id) AS instance_status
    FROM wfms.inbox;

CREATE VIEW wfms.whole_posts AS SELECT *, (SELECT message FROM wfms.inbox WHERE id = posts.id) AS message FROM wfms.posts;

CREATE FUNCTION wfms.read_posts(_ids bigint[]) RETURNS SETOF wfms.whole_posts LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY SELECT * FROM whole_posts WHERE id = ANY (_ids);
END $$;

-- The message that is first in each line, with the reply that its id got before.
CREATE VIEW wfms.first_posts AS
    SELECT instances.id AS posts_of, first.*,
           (SELECT reply FROM wfms.replies WHERE instance_id = instances.id AND message_id = first.post_message_id) AS post_reply
    FROM wfms.instances CROSS JOIN LATERAL (
        SELECT id AS post_id, kind AS post_kind, message_id AS post_message_id, awaited, ready_at, traceparent AS post_trace, message
        FROM wfms.inbox WHERE instance_id = instances.id AND place >= 0 ORDER BY place LIMIT 1) first;

CREATE FUNCTION wfms.find_posts(_ids uuid[]) RETURNS SETOF wfms.first_posts LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY SELECT * FROM first_posts WHERE posts_of = ANY (_ids);
END $$;

-- Inserts a JSON array of posts, in order.
CREATE FUNCTION wfms.add_posts(_posts text) RETURNS TABLE (id bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    INSERT INTO inbox (instance_id, site, site_key, path, workflow, key, kind, message_id, message, parent_id, on_parent_end,
                       awaited, failure, traceparent, posted_at, ready_at, expires_at, stage, route_at, dead_at)
    SELECT instance_id, site, site_key, path, workflow, key, kind, message_id, message, parent_id, on_parent_end,
           awaited, failure, traceparent, clock(), ready_at, greatest(ready_at, clock()) + patience,
           CASE WHEN failure IS NOT NULL THEN 'dead' WHEN ready_at > clock() THEN 'delayed' ELSE 'accepted' END,
           CASE WHEN failure IS NOT NULL THEN NULL WHEN ready_at > clock() THEN ready_at ELSE 0 END,
           CASE WHEN failure IS NOT NULL THEN clock() END
    FROM json_to_recordset(_posts::json) AS (
             instance_id uuid, site text, site_key text, path text, workflow text, key text, kind text, message_id text,
             message text, parent_id uuid, on_parent_end text, awaited bigint, failure text, at bigint, delay bigint,
             patience bigint, traceparent text),
         coalesce(at, clock() + delay) AS ready_at
    RETURNING id;
END $$;

-- Inserts the posts, unless one of the addresses names an instance that is missing or full: then it returns that.
CREATE FUNCTION wfms.post_all(_posts text, _instance_id uuid[], _site_key text[], _workflow text[], _key text[], _most bigint)
RETURNS TABLE (id bigint, refused uuid, is_full boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    -- It changes no setting, since the transaction may be an application's.
    RETURN QUERY
    SELECT NULL::bigint, target, waiting IS NOT NULL
    FROM (SELECT target, (SELECT waiting_posts FROM instances WHERE instances.id = target) AS waiting
          FROM (SELECT coalesce(_instance_id[n], (
                    SELECT instance_id FROM keys WHERE key = _key[n] AND workflow = _workflow[n] AND site_key = _site_key[n]
                )) AS target
                FROM generate_series(1, greatest(cardinality(_instance_id), cardinality(_key))) n OFFSET 0) named
          WHERE target IS NOT NULL OFFSET 0) counted
    WHERE coalesce(waiting >= _most, true) LIMIT 1;
    IF NOT FOUND THEN
        RETURN QUERY SELECT added.id, NULL::uuid, false FROM add_posts(_posts) added;
    END IF;
END $$;

-- Has the router look again at the messages that wait for a key, when an instance gets it.
CREATE FUNCTION wfms.match_posts() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE inbox SET stage = 'accepted', route_at = 0 FROM added
    WHERE inbox.key = ANY (ARRAY[added.key]) AND inbox.workflow = ANY (ARRAY[added.workflow])
      AND inbox.site_key = ANY (ARRAY[added.site_key]) AND stage = 'unmatched' AND inbox.instance_id IS NULL;
    IF FOUND THEN
        PERFORM pg_notify('wfms_queue', '["posted"]');
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER match_posts AFTER INSERT ON wfms.keys REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION wfms.match_posts();
