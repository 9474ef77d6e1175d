
-- The functions are the calls that a busy farm makes all the time, each in one round trip. A batch comes as an array
-- for each column, and `n` is the number of a row in it. `../../sql` has each one's twin for SQLite beside its call.

-- Locks what nobody holds or waits for, in the order of the ids.
CREATE FUNCTION wfms.take(
    _lock_id uuid[], _owner_id uuid[], _instance_id uuid[], _site_key text[], _workflow text[], _key text[],
    _alone bigint[], _step text[], _message_id text[], _version bigint[]
) RETURNS SETOF wfms.grants LANGUAGE plpgsql AS $$
DECLARE
    granted int[];
    instance_ids uuid[];
BEGIN
    PERFORM commit_durably();
    WITH asked AS (
        SELECT n, owners.machine,
               coalesce(_instance_id[n], (
                   SELECT (array_agg(instance_id))[1] FROM keys
                   WHERE key = _key[n] AND workflow = _workflow[n] AND site_key = coalesce(_site_key[n], site_key)
                   HAVING count(*) = 1
               )) AS target
        FROM generate_subscripts(_lock_id, 1) n
        JOIN owners ON owners.id = ANY (ARRAY[_owner_id[n]]) AND owners.expires_at > clock()
        ORDER BY target
    ), taken AS (
        UPDATE instances
        SET lock_id = _lock_id[n], owner_id = _owner_id[n], lock_alone = _alone[n], machine = asked.machine,
            fence = fence + 1, waiter = NULL
        FROM asked
        WHERE id = ANY (ARRAY[target]) AND owner_id IS NULL
          AND (waiter IS NULL OR waiter = _lock_id[n] OR waiter_until <= clock())
          AND (_instance_id[n] IS NULL OR _site_key[n] IS NULL
               OR _site_key[n] = (SELECT site_key FROM services WHERE services.id = service_id))
        RETURNING n, id, fence
    ), recorded AS (
        INSERT INTO locks (id, owner_id, instance_id, fence, taken_at, version, step, message_id)
        SELECT _lock_id[n], _owner_id[n], id, fence, clock(), _version[n], _step[n], _message_id[n] FROM taken
    )
    SELECT array_agg(n), array_agg(id) INTO granted, instance_ids FROM taken;
    -- A statement of its own: the one above may have waited for a save, whose reply its snapshot would miss.
    IF granted IS NULL THEN
        RETURN;
    ELSIF array_position(_step, NULL) IS NOT NULL THEN
        RETURN QUERY SELECT * FROM grants WHERE lock_id = ANY (ARRAY(SELECT _lock_id[n] FROM unnest(granted) n));
    ELSE
        -- Sent messages need neither commands nor posts, and each table that a plan names costs time to open.
        RETURN QUERY
        SELECT _lock_id[n], _version[n], _message_id[n], clock(), _step[n], summaries.*,
               (SELECT state FROM states WHERE id = summaries.id), (NULL::queue).*, (NULL::first_posts).*,
               CASE WHEN _message_id[n] IS NOT NULL THEN
                   (SELECT reply FROM replies WHERE instance_id = summaries.id AND message_id = _message_id[n]) END
        FROM unnest(granted) WITH ORDINALITY AS locked (n, place) JOIN summaries ON id = ANY (ARRAY[instance_ids[place]]);
    END IF;
END $$;

-- With the posted message that the lock is for, if any, and what may be a procedure's state, without its results.
CREATE VIEW wfms.holdings AS
    SELECT *, (SELECT message FROM wfms.inbox WHERE inbox.id = (step::json -> 'posted' ->> 'id')::bigint) AS message,
           CASE WHEN part_bytes IS NOT NULL OR unstarted = 2
                THEN (SELECT state FROM wfms.instances WHERE instances.id = held_locks.id) END AS head
    FROM wfms.held_locks;

CREATE FUNCTION wfms.held(_ids uuid[]) RETURNS SETOF wfms.holdings LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY SELECT * FROM holdings WHERE lock_id = ANY (_ids);
END $$;

CREATE FUNCTION wfms.find_replies(_instance_id uuid[], _message_id text[])
RETURNS TABLE (instance_id uuid, message_id text, reply text) LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY
    SELECT replies.instance_id, replies.message_id, replies.reply
    FROM generate_subscripts(_instance_id, 1) n
    JOIN replies ON replies.instance_id = ANY (ARRAY[_instance_id[n]]) AND replies.message_id = ANY (ARRAY[_message_id[n]]);
END $$;

-- An instance that has never been saved keeps its lock, and is left for the caller to delete.
CREATE FUNCTION wfms.release(_ids uuid[])
RETURNS TABLE (lock_id uuid, id uuid, service_id bigint, wanted boolean, wake_in bigint, unsaved boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    PERFORM commit_lazily();
    RETURN QUERY
    WITH released AS (
        UPDATE instances SET owner_id = CASE WHEN unstarted = 1 AND saves = '' THEN owner_id END
        FROM (SELECT id AS lock, instance_id FROM locks WHERE id = ANY (_ids) ORDER BY instance_id) named
        WHERE id = ANY (ARRAY[instance_id]) AND lock_id = named.lock
        RETURNING lock_id, id, service_id, waiter IS NOT NULL AND waiter_until > clock() AS wanted,
                  wake_at - clock() AS wake_in, owner_id IS NOT NULL AS unsaved
    ), forgotten AS (
        DELETE FROM locks WHERE id = ANY (ARRAY(SELECT lock_id FROM released WHERE NOT unsaved))
    )
    SELECT * FROM released;
END $$;

-- The instances that some ids and keys name, for those who wait for their results.
CREATE VIEW wfms.named AS SELECT 0::bigint AS n, *, NULL::text AS result FROM wfms.summaries;

CREATE FUNCTION wfms.find_named(_instance_id uuid[], _site_key text[], _workflow text[], _key text[])
RETURNS SETOF wfms.named LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY
    SELECT place - 1::bigint, summaries.*, (SELECT result FROM instances WHERE instances.id = summaries.id)
    FROM generate_series(1, greatest(cardinality(_instance_id), cardinality(_key))) place
    JOIN summaries ON id = ANY (_instance_id[place] || ARRAY(
        SELECT instance_id FROM keys
        WHERE key = _key[place] AND workflow = _workflow[place] AND site_key = coalesce(_site_key[place], site_key) LIMIT 2));
END $$;
