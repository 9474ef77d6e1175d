
-- Writes the saves whose lock and fence are current, with all that goes with them. They come sorted by id, one at most
-- for each instance. A key that names another instance undoes them all.
CREATE FUNCTION wfms.save(
    _id uuid[], _lock_id uuid[], _fence bigint[], _save_id text[], _keep_lock bigint[],
    _version bigint[], _status text[], _resumes_as text[], _reason text[], _fault_code text[], _fault text[],
    _keys text[], _properties text[], _waiting_for text[], _timers text[], _state text[],
    _due_at bigint[], _run_at bigint[], _retries bigint[], _failure text[], _retrying text[], _unstarted bigint[],
    _keys_changed bigint[], _property_rows text[], _message_id text[], _reply text[], _applies bigint[],
    _result text[], _posts_from bigint[], _post_id bigint[], _consumes bigint[], _post_change text[], _posts text[],
    _traces text[], _event text[], _input text[], _fingerprint bigint[], _keep bigint[], _max_state bigint[],
    _inherits bigint[], _at bigint[], _part text[], _anew bigint[], _part_bytes bigint[], _crashes bigint[]
) RETURNS TABLE (id uuid, service_id bigint, wanted boolean, waiting_posts bigint, wake_at bigint, has_ended boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    written int[];
    service_ids bigint[];
    are_wanted boolean[];
    waiting bigint[];
    wake_times bigint[];
    ordinals bigint[];
    released uuid[];
    concerned int[];
    have_ended uuid[];
BEGIN
    PERFORM commit_durably();
    WITH saved AS (
        UPDATE instances
        SET fence = fence + 1, owner_id = CASE WHEN _keep_lock[n] = 1 THEN owner_id END,
            saves = substr(_save_id[n] || saves, 1, 128), updated_at = clock(), crashes = _crashes[n],
            version = _version[n], status = _status[n], resumes_as = _resumes_as[n], reason = _reason[n],
            fault_code = _fault_code[n], fault = _fault[n], keys = _keys[n], properties = _properties[n],
            waiting_for = _waiting_for[n], timers = _timers[n], state = coalesce(_state[n], state),
            waiting_posts = waiting_posts - _consumes[n], result = coalesce(_result[n], result),
            posts_at = CASE WHEN waiting_posts > _consumes[n] THEN _posts_from[n] END,
            wake_at = least(_due_at[n], CASE WHEN waiting_posts > _consumes[n] THEN _posts_from[n] END),
            due_at = _due_at[n], wakes = 0, run_at = _run_at[n], retries = _retries[n],
            failure = _failure[n], retrying = _retrying[n], unstarted = _unstarted[n], canceling = NULL,
            traces = _traces[n], part_bytes = CASE WHEN _state[n] IS NULL THEN part_bytes ELSE _part_bytes[n] END,
            parts_from = CASE WHEN _anew[n] = 1 THEN fence + 1 WHEN _state[n] IS NULL OR _part_bytes[n] IS NOT NULL THEN parts_from END,
            reply_count = reply_count + (_message_id[n] IS NOT NULL)::int
        FROM generate_subscripts(_id, 1) n
        WHERE id = ANY (ARRAY[_id[n]]) AND (fence = _fence[n] AND lock_id = _lock_id[n] AND owner_id IS NOT NULL) IS TRUE
        RETURNING n, service_id, reply_count, waiting_posts, wake_at, waiter IS NOT NULL AND waiter_until > clock() AS wanted
    )
    SELECT array_agg(n), array_agg(service_id), array_agg(wanted), array_agg(waiting_posts), array_agg(wake_at),
           array_agg(reply_count), array_agg(_lock_id[n]) FILTER (WHERE _keep_lock[n] = 0)
    INTO written, service_ids, are_wanted, waiting, wake_times, ordinals, released FROM saved;

    PERFORM add_entries(written, _id, _event, _input, _fingerprint, _keep, _max_state, _inherits, _at);

    -- Each of the rest runs only if some save needs it, since even a statement that finds no row has to open its table.
    IF released IS NOT NULL THEN
        DELETE FROM locks WHERE id = ANY (released);
    END IF;

    -- Parts that are replaced stay for as long as an entry of the journal has them in its state.
    IF 1 = ANY (_anew) THEN
        DELETE FROM parts USING unnest(written) n
        WHERE _anew[n] = 1 AND instance_id = ANY (ARRAY[_id[n]])
          AND fence < least(_fence[n] + 1, (SELECT min(parts_from) FROM journal WHERE instance_id = _id[n]));
    END IF;
    IF array_remove(_part, NULL) <> '{}' THEN
        INSERT INTO parts (instance_id, fence, members)
        SELECT _id[n], _fence[n] + 1, substr(_part[n], 2, length(_part[n]) - 2) FROM unnest(written) n WHERE _part[n] IS NOT NULL;
    END IF;

    IF array_remove(_message_id, NULL) <> '{}' THEN
        INSERT INTO replies (instance_id, ordinal, message_id, reply, handled_at)
        SELECT _id[n], ordinal, _message_id[n], _reply[n], clock()
        FROM unnest(written, ordinals) AS saved (n, ordinal) WHERE _message_id[n] IS NOT NULL
        ON CONFLICT DO NOTHING;
    END IF;

    IF array_remove(_post_id, NULL) <> '{}' THEN
        WITH gone AS (
            DELETE FROM inbox WHERE id = ANY (ARRAY(SELECT _post_id[n] FROM unnest(written) n WHERE _post_change[n] IS NULL))
        )
        UPDATE inbox
        SET stage = change.stage, failure = change.failure, message = coalesce(change.reply, message),
            place = CASE WHEN _consumes[n] = 0 THEN 0 END, route_at = clock() + change.kept_for,
            dead_at = CASE WHEN change.stage = 'dead' THEN clock() END
        FROM unnest(written) n, json_to_record(_post_change[n]::json) AS change (stage text, failure text, reply text, kept_for bigint)
        WHERE id = ANY (ARRAY[_post_id[n]]) AND _post_change[n] IS NOT NULL;
    END IF;

    IF array_remove(_posts, NULL) <> '{}' THEN
        PERFORM FROM unnest(written) n, add_posts(_posts[n]) WHERE _posts[n] IS NOT NULL;
    END IF;

    IF _status && '{completed, canceled, terminated}' THEN
        have_ended := ARRAY(
            SELECT _id[n] FROM unnest(written, waiting) AS saved (n, posts)
            WHERE _status[n] IN ('completed', 'canceled', 'terminated')
              AND (posts > 0 OR (SELECT 1 FROM instances WHERE parent_id = _id[n]
                                    AND status IN ('active', 'idle', 'suspended', 'faulted') LIMIT 1) IS NOT NULL));
        INSERT INTO ended (instance_id, due_at, deleted) SELECT unnest(have_ended), 0, 0
        ON CONFLICT (instance_id) DO UPDATE SET due_at = 0;
    END IF;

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
        WITH applied AS (
            DELETE FROM commands USING unnest(concerned) n
            WHERE instance_id = ANY (ARRAY[_id[n]]) AND (id = _applies[n]) IS TRUE
            RETURNING commands.*
        )
        INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
        SELECT id, instance_id, queued_at, bulk_id, action, actor, reason, 'applied', clock() FROM applied;
        -- A command may have ended another way while its host applied it. The effect is what counts.
        WITH corrected AS (
            UPDATE history SET outcome = 'applied' FROM unnest(concerned) n
            WHERE instance_id = ANY (ARRAY[_id[n]]) AND id = ANY (ARRAY[_applies[n]]) AND outcome <> 'applied'
        )
        DELETE FROM errors USING unnest(concerned) n
        WHERE instance_id = ANY (ARRAY[_id[n]]) AND (command_id = _applies[n]) IS TRUE;
    END IF;

    RETURN QUERY SELECT _id[n], service, is_wanted, posts, wake, (_id[n] = ANY (have_ended)) IS TRUE
    FROM unnest(written, service_ids, are_wanted, waiting, wake_times) AS saved (n, service, is_wanted, posts, wake);
END $$;
