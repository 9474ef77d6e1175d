-- Writes the saves whose lock and fence are current, with all that goes with them.
INSERT INTO picked (id, row)
SELECT instances.id, value FROM jsonb_each(:rows) CROSS JOIN instances ON instances.id = value ->> 'id'
WHERE fence = value ->> 'fence' AND lock_id = value ->> 'lock_id' AND owner_id IS NOT NULL;

INSERT INTO ended (instance_id, due_at, deleted)
SELECT id, 0, 0 FROM picked
WHERE row ->> 'status' IN ('completed', 'canceled', 'terminated')
  AND ((SELECT waiting_posts FROM instances WHERE instances.id = picked.id) > row ->> 'consumes'
       OR EXISTS (SELECT 1 FROM instances WHERE parent_id = picked.id AND status IN ('active', 'idle', 'suspended', 'faulted')))
ON CONFLICT (instance_id) DO UPDATE SET due_at = 0;

UPDATE instances
SET fence = fence + 1, owner_id = CASE WHEN row ->> 'keep_lock' THEN owner_id END,
    saves = substr((row ->> 'save_id') || saves, 1, 128), updated_at = :now, crashes = row ->> 'crashes',
    version = row ->> 'version', status = row ->> 'status', resumes_as = row ->> 'resumes_as', reason = row ->> 'reason',
    fault_code = row ->> 'fault_code', fault = row ->> 'fault', keys = row ->> 'keys', properties = row ->> 'properties',
    waiting_for = row ->> 'waiting_for', timers = row ->> 'timers',
    state = coalesce(CAST(substr(:state, row ->> 'state_at', row ->> 'state_bytes') AS TEXT), state),
    waiting_posts = waiting_posts - (row ->> 'consumes'), result = coalesce(row ->> 'result', result),
    posts_at = iif(waiting_posts > row ->> 'consumes', row ->> 'posts_from', NULL),
    wake_at = iif(waiting_posts > row ->> 'consumes' AND row ->> 'posts_from' IS NOT NULL,
                  min(row ->> 'posts_from', coalesce(row ->> 'due_at', row ->> 'posts_from')), row ->> 'due_at'),
    due_at = row ->> 'due_at', wakes = 0, run_at = row ->> 'run_at', retries = row ->> 'retries',
    failure = row ->> 'failure', retrying = row ->> 'retrying', unstarted = row ->> 'unstarted', canceling = NULL,
    traces = row ->> 'traces', part_bytes = iif(row ->> 'state_at' IS NULL, part_bytes, row ->> 'appended_bytes'),
    parts_from = CASE WHEN row ->> 'anew' THEN fence + 1 WHEN row ->> 'state_at' IS NULL OR row ->> 'appended_bytes' IS NOT NULL THEN parts_from END,
    reply_count = reply_count + (row ->> 'message_id' IS NOT NULL)
FROM picked WHERE instances.id = picked.id
RETURNING id, service_id, waiter IS NOT NULL AND waiter_until > :now AS wanted, waiting_posts, wake_at, :now AS now,
          EXISTS (SELECT 1 FROM ended WHERE instance_id = instances.id) AS has_ended;

INSERT INTO new_entries
SELECT row ->> 'id', row ->> 'event', CAST(substr(:input, row ->> 'input_at', row ->> 'input_bytes') AS TEXT),
       row ->> 'fingerprint', row ->> 'keep', row ->> 'max_state', row ->> 'inherits', coalesce(row ->> 'at', :now)
FROM picked WHERE row ->> 'event' IS NOT NULL;

-- Parts that are replaced stay for as long as an entry of the journal has them in its state.
DELETE FROM parts WHERE instance_id IN (SELECT id FROM picked WHERE row ->> 'anew')
  AND fence < coalesce((SELECT min(parts_from) FROM journal WHERE journal.instance_id = parts.instance_id), 1 << 62);
INSERT INTO parts (instance_id, fence, members)
SELECT id, (row ->> 'fence') + 1, CAST(substr(:part, (row ->> 'part_at') + 1, (row ->> 'part_bytes') - 2) AS TEXT)
FROM picked WHERE row ->> 'part_at' IS NOT NULL;

DELETE FROM locks WHERE id IN (SELECT row ->> 'lock_id' FROM picked WHERE NOT row ->> 'keep_lock');

INSERT OR IGNORE INTO replies (instance_id, handled_at, ordinal, message_id, reply)
SELECT picked.id, :now, reply_count, row ->> 'message_id',
       CAST(substr(:reply, row ->> 'reply_at', row ->> 'reply_bytes') AS TEXT)
FROM picked CROSS JOIN instances ON instances.id = picked.id WHERE row ->> 'message_id' IS NOT NULL;

DELETE FROM inbox WHERE id IN (SELECT row ->> 'post_id' FROM picked WHERE row ->> 'post_change' IS NULL);
UPDATE inbox
SET stage = change ->> 'stage', failure = change ->> 'failure', message = coalesce(change ->> 'reply', message),
    place = iif(consumes, NULL, 0), route_at = :now + (change ->> 'kept_for'), dead_at = iif(change ->> 'stage' = 'dead', :now, NULL)
FROM (SELECT row ->> 'post_id' AS post_id, row ->> 'post_change' AS change, row ->> 'consumes' AS consumes FROM picked)
WHERE inbox.id = post_id AND change IS NOT NULL;
INSERT INTO new_posts SELECT value, :now FROM picked CROSS JOIN jsonb_each(row ->> 'posts');

DELETE FROM keys WHERE instance_id IN (SELECT id FROM picked WHERE row ->> 'keys_changed');
INSERT INTO keys (instance_id, key, workflow, site_key)
SELECT picked.id, listed.value, workflow, (SELECT site_key FROM services WHERE services.id = service_id)
FROM picked CROSS JOIN instances ON instances.id = picked.id CROSS JOIN json_each(instances.keys) listed
WHERE row ->> 'keys_changed';

DELETE FROM properties WHERE instance_id IN (SELECT id FROM picked WHERE row ->> 'property_rows' IS NOT NULL);
INSERT INTO properties (instance_id, created_at, name, value, number, is_string)
SELECT picked.id, (SELECT created_at FROM instances WHERE instances.id = picked.id),
       value ->> 'name', value ->> 'text', value ->> 'number', value ->> 'is_string'
FROM picked CROSS JOIN json_each(row ->> 'property_rows');

-- Only the saves that apply a command are left. One may have ended another way meanwhile: the effect is what counts.
DELETE FROM picked WHERE row ->> 'applies' IS NULL;
UPDATE history SET outcome = 'applied' WHERE id IN (SELECT row ->> 'applies' FROM picked);
INSERT INTO history (id, instance_id, queued_at, bulk_id, action, actor, reason, outcome, ended_at)
SELECT id, instance_id, queued_at, bulk_id, action, actor, reason, 'applied', :now
FROM commands WHERE id IN (SELECT row ->> 'applies' FROM picked);
DELETE FROM commands WHERE id IN (SELECT row ->> 'applies' FROM picked);
DELETE FROM errors
WHERE instance_id IN (SELECT id FROM picked) AND command_id IN (SELECT row ->> 'applies' FROM picked);

DELETE FROM picked
