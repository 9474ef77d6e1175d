-- Writes the saves whose lock and fence are current, with all that goes with them.
INSERT INTO picked (id, row)
SELECT instances.id, value FROM jsonb_each(:rows) CROSS JOIN instances ON instances.id = value ->> 'id'
WHERE fence = value ->> 'fence' AND lock_id = value ->> 'lock_id' AND owner_id IS NOT NULL;

UPDATE instances
SET fence = fence + 1, owner_id = CASE WHEN row ->> 'keep_lock' THEN owner_id END,
    saves = substr((row ->> 'save_id') || saves, 1, 128), updated_at = :now, crashes = 0,
    version = row ->> 'version', status = row ->> 'status', resumes_as = row ->> 'resumes_as', reason = row ->> 'reason',
    fault_code = row ->> 'fault_code', fault = row ->> 'fault', keys = row ->> 'keys', properties = row ->> 'properties',
    waiting_for = row ->> 'waiting_for', timers = row ->> 'timers',
    state = coalesce(CAST(substr(:state, row ->> 'state_at', row ->> 'state_bytes') AS TEXT), state),
    due_at = row ->> 'due_at', wake_at = row ->> 'due_at', wakes = 0, run_at = row ->> 'run_at', retries = row ->> 'retries',
    failure = row ->> 'failure', retrying = row ->> 'retrying', unstarted = row ->> 'unstarted', canceling = NULL,
    reply_count = reply_count + (row ->> 'message_id' IS NOT NULL)
FROM picked WHERE instances.id = picked.id
RETURNING id, service_id, waiter IS NOT NULL AND waiter_until > :now AS wanted, :now AS now;

DELETE FROM locks WHERE id IN (SELECT row ->> 'lock_id' FROM picked WHERE NOT row ->> 'keep_lock');

INSERT OR REPLACE INTO replies (instance_id, slot, ordinal, message_id, reply)
SELECT picked.id, reply_count % 32, reply_count, row ->> 'message_id',
       CAST(substr(:reply, row ->> 'reply_at', row ->> 'reply_bytes') AS TEXT)
FROM picked CROSS JOIN instances ON instances.id = picked.id WHERE row ->> 'message_id' IS NOT NULL;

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
