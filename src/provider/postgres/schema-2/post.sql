
-- Posts a message inside an application's own transaction, and returns its number. `message` is text, json or jsonb.
-- It runs with its owner's rights, so the caller needs none on the tables. The rules are those of `model/addressing.rs`.
CREATE FUNCTION wfms.post(
    workflow text, key text, message anycompatible, id text DEFAULT NULL, start boolean DEFAULT false,
    site text DEFAULT NULL, path text DEFAULT NULL, at timestamptz DEFAULT NULL, expires_after interval DEFAULT '1 day',
    traceparent text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = wfms, pg_temp AS $$
DECLARE
    body text := message::text::json::text;
    asked text := btrim(post.site);
    -- How a site's name is compared is decided in Rust, so a spelling that the store has is looked up.
    asked_key text := coalesce((SELECT min(s.site_key) FROM services s WHERE s.site = asked), lower(asked));
    known record;
    accepted record;
BEGIN
    IF body IS NULL OR NOT coalesce(octet_length(post.workflow) BETWEEN 1 AND 512 AND octet_length(post.key) BETWEEN 1 AND 512, false)
       OR octet_length(post.id) NOT BETWEEN 1 AND 512 OR octet_length(asked) NOT BETWEEN 1 AND 512 OR octet_length(post.path) > 512 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'wfms.post needs a workflow, a key and a message, and each name has 1 to 512 bytes';
    ELSIF octet_length(body) > 1048576 THEN
        RAISE program_limit_exceeded USING MESSAGE = format('the message has %s bytes; the limit is 1048576', octet_length(body));
    ELSIF length(body) - length(translate(body, '[{', '')) > 99
          AND jsonb_path_exists(replace(body, E'\\u0000', E'\\u0001')::jsonb,
                                'strict $.**{99} ? (@.type() == "array" || @.type() == "object")') THEN
        RAISE program_limit_exceeded USING MESSAGE = 'the message is nested over 99 levels deep';
    ELSIF post.at NOT BETWEEN '0001-01-01Z' AND '9000-01-01Z' OR expires_after NOT BETWEEN '0' AND '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'at or expires_after is out of range';
    ELSIF post.path ~ E'(^|[/\\\\])\\s*\\.\\.?\\s*([/\\\\]|$)' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is not a virtual path', post.path);
    ELSIF post.traceparent !~ '^00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is not a traceparent', left(post.traceparent, 80));
    END IF;

    SELECT count(DISTINCT s.site_key) AS sites, count(DISTINCT s.path_key) AS paths, min(s.site_key) AS site_key,
           (array_agg(s.site))[1] AS site, (array_agg(s.path))[1] AS path
    INTO known FROM workflows w JOIN services s ON s.id = w.service_id
    WHERE w.name = post.workflow AND w.site_key = coalesce(asked_key, w.site_key);
    IF known.sites = 0 AND (asked IS NULL OR post.path IS NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('no host has declared the workflow %L%s', post.workflow, ' in the site ' || quote_literal(asked)),
            HINT = format('Start its host once, or give site and path. The workflows are: %s.',
                          (SELECT string_agg(name, ', ') FROM (SELECT DISTINCT name FROM workflows ORDER BY 1 LIMIT 20) some_of));
    ELSIF known.sites > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('several sites have the workflow %L; say which with site', post.workflow);
    ELSIF start AND known.paths > 1 AND post.path IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the workflow %L is at several paths; say which with path', post.workflow);
    END IF;

    asked_key := coalesce(known.site_key, asked_key);
    SELECT * INTO accepted FROM wfms.post_all(
        json_build_array(json_build_object(
            'site', coalesce(known.site, asked), 'site_key', asked_key, 'workflow', post.workflow, 'key', post.key,
            'path', CASE WHEN start THEN coalesce(post.path, known.path) END,
            'kind', CASE WHEN start THEN 'start' ELSE 'message' END, 'message_id', post.id, 'message', body, 'awaited', 0,
            'at', (extract(epoch FROM post.at) * 1000000)::bigint, 'delay', 0, 'traceparent', post.traceparent,
            'patience', (extract(epoch FROM coalesce(expires_after, '1 day')) * 1000000)::bigint))::text,
        ARRAY[NULL::uuid], ARRAY[asked_key], ARRAY[post.workflow], ARRAY[post.key], 1000000);
    IF accepted.is_full THEN
        RAISE program_limit_exceeded USING MESSAGE = format('instance %s has its limit of 1000000 waiting messages', accepted.refused);
    END IF;
    PERFORM pg_notify('wfms_queue', '["posted"]');
    RETURN accepted.id;
END $$;
-- Otherwise whoever may read the schema could post.
REVOKE EXECUTE ON FUNCTION wfms.post FROM PUBLIC;
