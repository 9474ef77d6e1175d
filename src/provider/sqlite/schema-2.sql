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

ALTER TABLE owners ADD serves INTEGER;
ALTER TABLE owners ADD pulls INTEGER NOT NULL DEFAULT 0;

ALTER TABLE commands ADD traceparent TEXT;

ALTER TABLE locks RENAME task TO step;
ALTER TABLE locks ADD message_id TEXT;
UPDATE instances SET fence = fence + 1 WHERE id IN (SELECT instance_id FROM locks);

-- The migration may have moved instances between services.
DELETE FROM tallies;
INSERT INTO tallies SELECT service_id, status, count(*) FROM instances GROUP BY service_id, status;
CREATE TRIGGER tally_moved AFTER UPDATE OF service_id ON instances WHEN new.service_id <> old.service_id BEGIN
    UPDATE tallies SET n = n - 1 WHERE service_id = old.service_id AND status = old.status;
    INSERT INTO tallies VALUES (new.service_id, old.status, 1) ON CONFLICT DO UPDATE SET n = n + 1;
END;

ALTER TABLE instances ADD unstarted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE instances ADD canceling INTEGER;
ALTER TABLE instances ADD retrying TEXT;
ALTER TABLE instances ADD waiting_posts INTEGER NOT NULL DEFAULT 0;
ALTER TABLE instances ADD posts_at INTEGER;
ALTER TABLE instances ADD parent_id TEXT;
ALTER TABLE instances ADD on_parent_end TEXT;
ALTER TABLE instances ADD result TEXT;
ALTER TABLE instances ADD traces TEXT;
ALTER TABLE instances ADD parts_from INTEGER;
ALTER TABLE instances ADD part_bytes INTEGER;
CREATE INDEX instances_by_parent ON instances (parent_id, status) WHERE parent_id IS NOT NULL;
CREATE INDEX instances_retrying ON instances (service_id) WHERE retries > 0;

CREATE TABLE new_replies (
    instance_id TEXT NOT NULL, message_id TEXT NOT NULL, ordinal INTEGER NOT NULL, handled_at INTEGER, reply TEXT NOT NULL,
    PRIMARY KEY (instance_id, message_id)
) STRICT;
INSERT OR IGNORE INTO new_replies (instance_id, message_id, ordinal, handled_at, reply)
SELECT instance_id, message_id, ordinal, unixepoch() * 1000000, reply FROM replies ORDER BY instance_id, ordinal;
DROP TABLE replies;
ALTER TABLE new_replies RENAME TO replies;
CREATE INDEX replies_by_age ON replies (handled_at) WHERE handled_at IS NOT NULL;
CREATE INDEX replies_past_their_time ON replies (instance_id) WHERE handled_at IS NULL;

UPDATE instances SET retrying = (
    SELECT CASE WHEN run_at > updated_at OR timer IS NULL THEN json_object('run', json(retry))
                ELSE json_object('timers', json_object(timer, json(retry))) END
    FROM (SELECT json_object('count', retries, 'failure', json(coalesce(failure, '{"code": "error"}'))) AS retry,
                 (SELECT key FROM json_each(timers) ORDER BY julianday(value) LIMIT 1) AS timer)
) WHERE retries > 0;

CREATE TABLE lost_locks (id TEXT PRIMARY KEY, fence INTEGER NOT NULL, lost_at INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- AUTOINCREMENT: otherwise a number is used again once the inbox is empty.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, posted_at INTEGER NOT NULL, ready_at INTEGER NOT NULL, expires_at INTEGER NOT NULL,
    awaited INTEGER NOT NULL, route_at INTEGER, place INTEGER, dead_at INTEGER, instance_id TEXT, parent_id TEXT,
    stage TEXT NOT NULL, kind TEXT NOT NULL, site TEXT, site_key TEXT, path TEXT, workflow TEXT, key TEXT, message_id TEXT,
    on_parent_end TEXT, failure TEXT, traceparent TEXT, message TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_to_route ON inbox (route_at) WHERE route_at IS NOT NULL;
CREATE INDEX inbox_by_instance ON inbox (instance_id, place) WHERE instance_id IS NOT NULL;
CREATE INDEX inbox_by_key ON inbox (key, workflow, site_key, stage) WHERE instance_id IS NULL;
CREATE INDEX inbox_dead ON inbox (dead_at) WHERE dead_at IS NOT NULL;

CREATE TRIGGER match_posts AFTER INSERT ON keys BEGIN
    UPDATE inbox SET stage = 'accepted', route_at = 0
    WHERE key = new.key AND workflow = new.workflow AND site_key = new.site_key AND stage = 'unmatched' AND instance_id IS NULL;
END;

CREATE TABLE ended (instance_id TEXT PRIMARY KEY, due_at INTEGER NOT NULL, deleted INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX ended_by_time ON ended (due_at);

CREATE VIEW posts AS
    SELECT id, instance_id, site, site_key, path, workflow, key, kind, stage, message_id, posted_at, ready_at, expires_at,
           failure, parent_id, on_parent_end, awaited, route_at, place, traceparent,
           (SELECT status FROM instances WHERE instances.id = instance_id) AS instance_status
    FROM inbox;

-- Inserting a post, as JSON, into this view puts it in the inbox.
CREATE VIEW new_posts AS SELECT NULL AS post, NULL AS now WHERE false;
CREATE TRIGGER add_post INSTEAD OF INSERT ON new_posts BEGIN
    INSERT INTO inbox (instance_id, site, site_key, path, workflow, key, kind, message_id, message, parent_id, on_parent_end,
                       awaited, failure, traceparent, posted_at, ready_at, expires_at, stage, route_at, dead_at)
    SELECT post ->> 'instance_id', post ->> 'site', post ->> 'site_key', post ->> 'path', post ->> 'workflow', post ->> 'key',
           post ->> 'kind', post ->> 'message_id', post ->> 'message', post ->> 'parent_id', post ->> 'on_parent_end',
           post ->> 'awaited', failure, post ->> 'traceparent', new.now, ready_at, max(ready_at, new.now) + (post ->> 'patience'),
           CASE WHEN failure IS NOT NULL THEN 'dead' WHEN ready_at > new.now THEN 'delayed' ELSE 'accepted' END,
           CASE WHEN failure IS NOT NULL THEN NULL WHEN ready_at > new.now THEN ready_at ELSE 0 END,
           CASE WHEN failure IS NOT NULL THEN new.now END
    FROM (SELECT new.post AS post, new.post ->> 'failure' AS failure,
                 coalesce(new.post ->> 'at', new.now + (new.post ->> 'delay')) AS ready_at);
END;

CREATE VIEW summaries AS
    SELECT id, (SELECT site FROM services WHERE services.id = service_id) AS site,
           (SELECT path FROM services WHERE services.id = service_id) AS path,
           workflow, version, status, reason, fault, keys, properties, waiting_for, timers, machine, created_at,
           updated_at, resumes_as, fence, run_at, retrying, canceling, unstarted, crashes, waiting_posts, parent_id,
           on_parent_end, traces, part_bytes
    FROM instances;

CREATE TABLE parts (instance_id TEXT NOT NULL, fence INTEGER NOT NULL, members TEXT NOT NULL, PRIMARY KEY (instance_id, fence)) STRICT;

-- The order comes from a subquery, since an older sqlite3 could not open a schema that gives it to the aggregate.
CREATE VIEW states AS
    SELECT id, CASE WHEN parts_from IS NULL THEN state ELSE substr(state, 1, length(state) - 2) || coalesce((
        SELECT group_concat(members, ',')
        FROM (SELECT members FROM parts WHERE instance_id = instances.id AND parts.fence >= parts_from ORDER BY parts.fence)
    ), '') || '}}' END AS state
    FROM instances;

CREATE VIEW queue AS
    SELECT id AS command_id, instance_id, service_id, action, attempts, actor, reason AS command_reason, bulk_id,
           queued_at, available_at, claim, deferred, traceparent AS command_trace
    FROM commands;

CREATE VIEW held_locks AS
    SELECT locks.id AS lock_id, locks.version AS lock_version, locks.message_id, locks.taken_at,
           CASE WHEN locks.fence = summaries.fence THEN locks.step END AS step, summaries.*
    FROM locks CROSS JOIN summaries ON summaries.id = locks.instance_id;

-- Each row of the inbox under the names of PostgreSQL's `first_posts`. Whoever uses it picks the first.
CREATE VIEW line AS
    SELECT instance_id AS posts_of, id AS post_id, kind AS post_kind, message_id AS post_message_id, awaited, ready_at,
           traceparent AS post_trace, message
    FROM inbox;

CREATE VIEW grants AS
    SELECT held.*, (SELECT state FROM states WHERE states.id = held.id) AS state, queue.*, line.*,
           (SELECT reply FROM replies WHERE replies.instance_id = held.id AND replies.message_id = post_message_id) AS post_reply,
           CASE WHEN held.message_id IS NOT NULL THEN
               (SELECT reply FROM replies WHERE replies.instance_id = held.id AND replies.message_id = held.message_id)
           END AS reply
    FROM held_locks held LEFT JOIN queue ON queue.instance_id = held.id
    LEFT JOIN line ON post_id = CASE WHEN held.waiting_posts > 0 AND held.step IS NULL THEN
        (SELECT id FROM inbox WHERE inbox.instance_id = held.id AND place >= 0 ORDER BY place LIMIT 1) END;

CREATE TABLE journal (
    instance_id TEXT NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, last_at INTEGER NOT NULL, count INTEGER NOT NULL,
    oldest INTEGER NOT NULL, keep INTEGER NOT NULL, max_state INTEGER NOT NULL, fence INTEGER NOT NULL,
    service_id INTEGER NOT NULL, version INTEGER NOT NULL, fingerprint INTEGER, parts_from INTEGER,
    part_bytes INTEGER, workflow TEXT NOT NULL, machine TEXT,
    status TEXT NOT NULL, resumes_as TEXT, reason TEXT, fault TEXT, keys TEXT NOT NULL, properties TEXT NOT NULL,
    waiting_for TEXT NOT NULL, timers TEXT NOT NULL, event TEXT NOT NULL, input TEXT, result TEXT, state TEXT,
    PRIMARY KEY (instance_id, number)
) STRICT;

CREATE VIEW entries AS
    SELECT *, CASE WHEN parts_from IS NULL THEN state ELSE substr(state, 1, length(state) - 2) || coalesce((
        SELECT group_concat(members, ',')
        FROM (SELECT members FROM parts WHERE parts.instance_id = journal.instance_id AND parts.fence BETWEEN parts_from AND journal.fence
              ORDER BY parts.fence)
    ), '') || '}}' END AS whole_state
    FROM journal;

-- Inserting into this view does what PostgreSQL's `add_entries` does.
CREATE VIEW new_entries AS
    SELECT NULL AS id, NULL AS event, NULL AS input, NULL AS fingerprint, NULL AS keep, NULL AS max_state, NULL AS inherits, NULL AS at
    WHERE false;
CREATE TRIGGER add_entry INSTEAD OF INSERT ON new_entries BEGIN
    INSERT INTO journal (instance_id, number, at, last_at, count, oldest, keep, max_state, fingerprint, event, input, result, state,
                         fence, service_id, version, workflow, machine, status, resumes_as, reason, fault, keys, properties, waiting_for, timers,
                         parts_from, part_bytes)
    SELECT id, number, new.at, new.at, 1, max(was_oldest, number + 1 - iif(had_data AND max_state = 0, 1, keep)), keep, max_state,
           new.fingerprint, new.event, iif(octet_length(new.input) <= max_state, new.input, NULL),
           iif(octet_length(state) + coalesce(octet_length(result), 0) <= max_state, result, NULL),
           iif(octet_length(state) + coalesce(octet_length(result), 0) <= max_state, state, NULL),
           fence, service_id, version, workflow, machine, status, resumes_as, reason, fault, keys, properties, waiting_for, timers,
           parts_from, part_bytes
    FROM (SELECT coalesce(last.number, 0) + ((last.fingerprint = new.fingerprint) IS NOT TRUE) AS number,
                 coalesce(last.oldest, 1) AS was_oldest, last.max_state > 0 AS had_data,
                 coalesce(iif(new.inherits, last.keep, NULL), new.keep) AS keep,
                 coalesce(iif(new.inherits, last.max_state, NULL), new.max_state) AS max_state
          FROM (SELECT 1) LEFT JOIN journal last
            ON last.rowid = (SELECT rowid FROM journal WHERE instance_id = new.id ORDER BY number DESC LIMIT 1))
    CROSS JOIN instances WHERE id = new.id AND keep > 0
    ON CONFLICT (instance_id, number) DO UPDATE
    SET count = journal.count + 1, last_at = excluded.at, event = excluded.event, timers = excluded.timers,
        machine = excluded.machine, fence = excluded.fence, oldest = excluded.oldest;
    DELETE FROM journal WHERE instance_id = new.id AND number < iif(
        new.keep = 0 AND NOT new.inherits, 1 << 62, (SELECT oldest FROM journal WHERE instance_id = new.id ORDER BY number DESC LIMIT 1));
END;

CREATE TABLE acts (
    id INTEGER PRIMARY KEY, at INTEGER NOT NULL, bulk_id INTEGER, instance_id TEXT, action TEXT NOT NULL, outcome TEXT NOT NULL,
    actor TEXT NOT NULL, reason TEXT, subject TEXT, detail TEXT, refusal TEXT
) STRICT;
CREATE INDEX acts_by_age ON acts (at);
CREATE INDEX acts_by_instance ON acts (instance_id) WHERE instance_id IS NOT NULL;
CREATE INDEX acts_by_bulk ON acts (bulk_id, outcome) WHERE bulk_id IS NOT NULL;

CREATE TABLE former_keys (
    instance_id TEXT NOT NULL, key TEXT NOT NULL, deleted_at INTEGER NOT NULL, PRIMARY KEY (instance_id, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX former_keys_by_key ON former_keys (key);
CREATE INDEX former_keys_by_age ON former_keys (deleted_at);
