
-- Queues the commands that meet no obstacle. The row lock keeps a delete from leaving a command behind. A command that
-- is just failing counts as an obstacle, since this snapshot could not clear the error that it leaves.
CREATE FUNCTION wfms.enqueue(_instance_id uuid[], _action text[], _actor text[], _reason text[], _traceparent text[],
                             _announce bigint)
RETURNS TABLE (instance_id uuid, id bigint, service_id bigint, queued_at bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    PERFORM commit_durably();
    RETURN QUERY
    WITH queued AS (
        INSERT INTO commands (instance_id, action, actor, reason, traceparent, service_id, queued_at)
        SELECT _instance_id[n], _action[n], _actor[n], _reason[n], _traceparent[n], service_id, clock()
        FROM generate_subscripts(_instance_id, 1) n CROSS JOIN instances
        WHERE id = ANY (ARRAY[_instance_id[n]]) AND (status IN ('completed', 'canceled', 'terminated')) IS FALSE
          AND (SELECT id FROM commands WHERE instance_id = _instance_id[n]) IS NULL
        FOR KEY SHARE OF instances
        ON CONFLICT (instance_id) DO NOTHING
        RETURNING instance_id, id, service_id, queued_at
    ), cleared AS (
        DELETE FROM errors WHERE instance_id = ANY (ARRAY(SELECT instance_id FROM queued))
    )
    SELECT * FROM queued
    WHERE CASE WHEN _announce = 0 THEN true
               ELSE pg_notify('wfms_queue', format('[{"queued":[%s,%s]}]', service_id, id)) IS NOT NULL END;
END $$;

-- The array keeps the planner from running the subquery twice, which would claim more than the limit.
CREATE FUNCTION wfms.claim(
    _site text, _path text, _after bigint, _until bigint, _retries_only bigint, _most bigint, _token bigint, _lock_for bigint
) RETURNS TABLE (id bigint, instance_id uuid, action text, attempts bigint, reason text, abandoned bigint, traceparent text)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    PERFORM commit_lazily();
    RETURN QUERY
    UPDATE commands
    SET claim = _token, available_at = clock() + _lock_for, attempts = attempts + 1, abandoned = (claim IS NOT NULL)::int
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM commands
        WHERE service_id = (SELECT id FROM services WHERE site = _site AND path = _path)
          AND id > _after AND id <= _until AND available_at >= _retries_only AND available_at <= clock()
        ORDER BY id LIMIT _most FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id, instance_id, action, attempts, reason, abandoned, traceparent;
END $$;

-- Hands out runnable instances, and puts their next wake off by the delay for their count so far.
-- A message that no host takes must not put off a timer too.
CREATE FUNCTION wfms.claim_wakes(_site text, _path text, _most bigint, _healthy_for bigint, _delays bigint[])
RETURNS TABLE (id uuid, wakes bigint, due_at bigint, lag bigint, updated_at bigint, lock_id uuid, alone bigint, crashes bigint)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    PERFORM commit_lazily();
    _healthy_for := least(_healthy_for, clock() - store_started());
    RETURN QUERY
    UPDATE instances
    SET wakes = wakes + 1,
        wake_at = least(clock() + _delays[least(wakes + 1, cardinality(_delays))], CASE WHEN due_at > clock() THEN due_at END)
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM instances
        WHERE service_id = (SELECT id FROM services WHERE site = _site AND path = _path) AND wake_at <= clock()
          AND (SELECT expires_at > clock() OR lease > _healthy_for FROM owners WHERE owners.id = owner_id) IS NOT TRUE
        ORDER BY wake_at LIMIT _most FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id, wakes, least(due_at, posts_at), clock() - least(due_at, posts_at), updated_at,
              CASE WHEN owner_id IS NOT NULL THEN lock_id END,
              coalesce(lock_alone, 0), crashes;
END $$;
