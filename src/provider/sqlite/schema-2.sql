-- The changes are those of ../postgres/schema-2, which explains them.

UPDATE wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

CREATE TABLE records (
    kind TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL, created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL, due_at INTEGER, expires_at INTEGER, value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;
CREATE INDEX records_due ON records (kind, due_at) WHERE due_at IS NOT NULL;

INSERT INTO records (kind, name, version, created_at, updated_at, value)
SELECT 'token', name, 1, created_at, created_at, json_object('role', role, 'hash', hash) FROM tokens;
INSERT INTO records (kind, name, version, created_at, updated_at, due_at, value)
SELECT 'bulk', format('%019d', id), 1, created_at, created_at, CASE WHEN ended_at IS NULL THEN next_at END,
       json_object('asked', json(asked), 'position', position, 'total', total, 'taken', taken, 'refused', refused,
                   'applied', applied, 'failed', failed, 'withdrawn', withdrawn,
                   'stopped', json(iif(stopped, 'true', 'false')), 'ended_at', ended_at)
FROM bulks;
INSERT INTO records (kind, name, version, created_at, updated_at, value)
SELECT 'counter', 'bulk', max(id), 0, 0, 'null' FROM bulks HAVING count(*) > 0;
DROP TABLE tokens;
DROP TABLE bulks;
DROP TABLE daemons;

CREATE TABLE workflows (
    name TEXT NOT NULL, site_key TEXT NOT NULL, service_id INTEGER NOT NULL,
    PRIMARY KEY (name, site_key, service_id)
) STRICT, WITHOUT ROWID;
INSERT INTO workflows (service_id, name, site_key)
SELECT service_id, workflow, site_key
FROM (SELECT DISTINCT service_id, workflow FROM instances NOT INDEXED) used JOIN services ON services.id = service_id;

CREATE TABLE new_keys (
    key TEXT NOT NULL, workflow TEXT NOT NULL, site_key TEXT NOT NULL, instance_id TEXT NOT NULL,
    PRIMARY KEY (key, workflow, site_key)
) STRICT, WITHOUT ROWID;
INSERT INTO new_keys (key, workflow, site_key, instance_id)
SELECT listed.value, workflow, site_key, instances.id
FROM instances NOT INDEXED CROSS JOIN services ON services.id = service_id CROSS JOIN json_each(instances.keys) listed
ORDER BY 1, 2;
DROP TABLE keys;
ALTER TABLE new_keys RENAME TO keys;
CREATE INDEX keys_by_instance ON keys (instance_id);

ALTER TABLE locks RENAME task TO step;
ALTER TABLE locks ADD message_id TEXT;
UPDATE instances SET fence = fence + 1 WHERE id IN (SELECT instance_id FROM locks);

-- The migration may have moved instances between services.
DELETE FROM tallies;
INSERT INTO tallies SELECT service_id, status, count(*) FROM instances GROUP BY service_id, status;

ALTER TABLE instances ADD unstarted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE instances ADD canceling INTEGER;
ALTER TABLE instances ADD retrying TEXT;

UPDATE instances SET retrying = (
    SELECT CASE WHEN run_at > updated_at OR timer IS NULL THEN json_object('run', json(retry))
                ELSE json_object('timers', json_object(timer, json(retry))) END
    FROM (SELECT json_object('count', retries, 'failure', json(coalesce(failure, '{"code": "error"}'))) AS retry,
                 (SELECT key FROM json_each(timers) ORDER BY julianday(value) LIMIT 1) AS timer)
) WHERE retries > 0;

CREATE TABLE lost_locks (id TEXT PRIMARY KEY, fence INTEGER NOT NULL, lost_at INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE VIEW summaries AS
    SELECT id, (SELECT site FROM services WHERE services.id = service_id) AS site,
           (SELECT path FROM services WHERE services.id = service_id) AS path,
           workflow, version, status, reason, fault, keys, properties, waiting_for, timers, machine, created_at,
           updated_at, resumes_as, fence, run_at, retrying, canceling, unstarted, crashes
    FROM instances;

CREATE VIEW queue AS
    SELECT id AS command_id, instance_id, service_id, action, attempts, actor, reason AS command_reason, bulk_id,
           queued_at, available_at, claim, deferred
    FROM commands;

CREATE VIEW held_locks AS
    SELECT locks.id AS lock_id, locks.version AS lock_version, locks.message_id,
           CASE WHEN locks.fence = summaries.fence THEN locks.step END AS step, summaries.*
    FROM locks CROSS JOIN summaries ON summaries.id = locks.instance_id;

CREATE VIEW grants AS
    SELECT held.*, (SELECT state FROM instances WHERE instances.id = held.id) AS state, queue.*,
           CASE WHEN held.message_id IS NOT NULL THEN
               (SELECT reply FROM replies WHERE replies.instance_id = held.id AND replies.message_id = held.message_id)
           END AS reply
    FROM held_locks held LEFT JOIN queue ON queue.instance_id = held.id;
