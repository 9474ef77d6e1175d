
-- Writes the saves whose lock and fence are current, with all that goes with them. They come sorted by id, one at most
-- for each instance. A key that names another instance undoes them all.
CREATE FUNCTION wfms.save(
    _id uuid[], _lock_id uuid[], _fence bigint[], _save_id text[], _keep_lock bigint[],
    _version bigint[], _status text[], _resumes_as text[], _reason text[], _fault_code text[], _fault text[],
    _keys text[], _properties text[], _waiting_for text[], _timers text[], _state text[],
    _due_at bigint[], _run_at bigint[], _retries bigint[], _failure text[], _retrying text[], _unstarted bigint[],
    _keys_changed bigint[], _property_rows text[], _message_id text[], _reply text[], _applies bigint[]
) RETURNS TABLE (id uuid, service_id bigint, wanted boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    written int[];
    service_ids bigint[];
    are_wanted boolean[];
    concerned int[];
BEGIN
    PERFORM commit_durably();
    WITH saved AS (
        UPDATE instances
        SET fence = fence + 1, owner_id = CASE WHEN _keep_lock[n] = 1 THEN owner_id END,
            saves = substr(_save_id[n] || saves, 1, 128), updated_at = clock(), crashes = 0,
            version = _version[n], status = _status[n], resumes_as = _resumes_as[n], reason = _reason[n],
            fault_code = _fault_code[n], fault = _fault[n], keys = _keys[n], properties = _properties[n],
            waiting_for = _waiting_for[n], timers = _timers[n], state = coalesce(_state[n], state),
            due_at = _due_at[n], wake_at = _due_at[n], wakes = 0, run_at = _run_at[n], retries = _retries[n],
            failure = _failure[n], retrying = _retrying[n], unstarted = _unstarted[n], canceling = NULL,
            reply_count = reply_count + (_message_id[n] IS NOT NULL)::int
        FROM generate_subscripts(_id, 1) n
        WHERE id = ANY (ARRAY[_id[n]]) AND (fence = _fence[n] AND lock_id = _lock_id[n] AND owner_id IS NOT NULL) IS TRUE
        RETURNING n, service_id, reply_count, waiter IS NOT NULL AND waiter_until > clock() AS wanted
    ), released AS (
        DELETE FROM locks WHERE id = ANY (ARRAY(SELECT _lock_id[n] FROM saved WHERE _keep_lock[n] = 0))
    ), remembered AS (
        INSERT INTO replies (instance_id, slot, ordinal, message_id, reply)
        SELECT _id[n], reply_count % 32, reply_count, _message_id[n], _reply[n] FROM saved WHERE _message_id[n] IS NOT NULL
        ON CONFLICT (instance_id, slot)
        DO UPDATE SET ordinal = excluded.ordinal, message_id = excluded.message_id, reply = excluded.reply
    )
    SELECT array_agg(n), array_agg(service_id), array_agg(wanted) INTO written, service_ids, are_wanted FROM saved;

    IF 1 = ANY (_keys_changed) THEN
        concerned := ARRAY(SELECT n FROM unnest(written) n WHERE _keys_changed[n] = 1);
        DELETE FROM keys WHERE instance_id = ANY (ARRAY(SELECT _id[n] FROM unnest(concerned) n));
        INSERT INTO keys (instance_id, key, workflow, site_key)
        SELECT id, key.value, workflow, (SELECT site_key FROM services WHERE services.id = service_id)
        FROM unnest(concerned) n JOIN instances ON id = ANY (ARRAY[_id[n]]) CROSS JOIN elements(_keys[n]) key
        ORDER BY key.value;
    END IF;

    IF array_remove(_property_rows, NULL) <> '{}' THEN
        concerned := ARRAY(SELECT n FROM unnest(written) n WHERE _property_rows[n] IS NOT NULL);
        DELETE FROM properties WHERE instance_id = ANY (ARRAY(SELECT _id[n] FROM unnest(concerned) n));
        INSERT INTO properties (instance_id, created_at, name, value, number, is_string)
        SELECT _id[n], (SELECT created_at FROM instances WHERE id = _id[n]), name, text, number, is_string::int
        FROM unnest(concerned) n,
             json_to_recordset(_property_rows[n]::json) AS (name text, text text, number float8, is_string boolean);
    END IF;

    IF array_remove(_applies, NULL) <> '{}' THEN
        concerned := ARRAY(SELECT n FROM unnest(written) n WHERE _applies[n] IS NOT NULL);
        WITH ended AS (
            DELETE FROM commands USING unnest(concerned) n
            WHERE instance_id = ANY (ARRAY[_id[n]]) AND (id = _applies[n]) IS TRUE
            RETURNING commands.*
        )
        INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
        SELECT id, instance_id, queued_at, bulk_id, action, actor, reason, 'applied', clock() FROM ended;
        -- A command may have ended another way while its host applied it. The effect is what counts.
        WITH corrected AS (
            UPDATE history SET outcome = 'applied' FROM unnest(concerned) n
            WHERE instance_id = ANY (ARRAY[_id[n]]) AND id = ANY (ARRAY[_applies[n]]) AND outcome <> 'applied'
        )
        DELETE FROM errors USING unnest(concerned) n
        WHERE instance_id = ANY (ARRAY[_id[n]]) AND (command_id = _applies[n]) IS TRUE;
    END IF;

    RETURN QUERY SELECT _id[n], service, is_wanted FROM unnest(written, service_ids, are_wanted) AS saved (n, service, is_wanted);
END $$;
