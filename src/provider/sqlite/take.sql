-- Locks what nobody holds or waits for. Of several requests for one instance, one is picked.
INSERT INTO picked (id, row)
SELECT instances.id, asked.value
FROM jsonb_each(:rows) asked
CROSS JOIN owners ON owners.id = asked.value ->> 'owner_id' AND owners.expires_at > :now
CROSS JOIN instances ON instances.id = coalesce(asked.value ->> 'instance_id', (
    SELECT min(instance_id) FROM keys
    WHERE keys.key = asked.value ->> 'key' AND keys.workflow = asked.value ->> 'workflow'
      AND site_key = coalesce(asked.value ->> 'site_key', site_key)
    HAVING count(*) = 1))
WHERE instances.owner_id IS NULL AND (waiter IS NULL OR waiter = asked.value ->> 'lock_id' OR waiter_until <= :now)
  AND (asked.value ->> 'instance_id' IS NULL OR asked.value ->> 'site_key' IS NULL
       OR asked.value ->> 'site_key' = (SELECT site_key FROM services WHERE services.id = service_id))
GROUP BY instances.id;

UPDATE instances
SET lock_id = row ->> 'lock_id', owner_id = row ->> 'owner_id', lock_alone = row ->> 'alone', fence = fence + 1,
    machine = (SELECT machine FROM owners WHERE owners.id = row ->> 'owner_id'), waiter = NULL
FROM picked WHERE instances.id = picked.id;

INSERT INTO locks (id, owner_id, instance_id, fence, taken_at, version, step, message_id)
SELECT lock_id, owner_id, picked.id, fence, :now, row ->> 'version', row ->> 'step', row ->> 'message_id'
FROM picked CROSS JOIN instances ON instances.id = picked.id;

SELECT *, :now AS now FROM grants WHERE lock_id IN (SELECT row ->> 'lock_id' FROM picked);

DELETE FROM picked
