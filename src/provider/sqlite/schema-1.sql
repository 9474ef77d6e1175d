-- The tables are those of ../postgres/schema-1.sql, which explains them. Ids are UUIDs in lower-case text.
-- ANALYZE is never run: without statistics, every plan stays the one that the statement was written for.

CREATE TABLE wfms_meta (
    version INTEGER NOT NULL, oldest_reader INTEGER NOT NULL, oldest_release TEXT NOT NULL, takeovers INTEGER NOT NULL
) STRICT;
INSERT INTO wfms_meta VALUES (1, 1, '0.1.0', 0);

CREATE TABLE services (
    id INTEGER PRIMARY KEY, site TEXT NOT NULL, path TEXT NOT NULL, site_key TEXT NOT NULL, path_key TEXT NOT NULL,
    UNIQUE (site, path)
) STRICT;

CREATE TABLE owners (
    id TEXT PRIMARY KEY, lease INTEGER NOT NULL, started_at INTEGER NOT NULL, expires_at INTEGER NOT NULL, machine TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The state comes last, so that reading the other columns never walks through it.
CREATE TABLE instances (
    id TEXT NOT NULL PRIMARY KEY, service_id INTEGER NOT NULL, version INTEGER NOT NULL,
    created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL, fence INTEGER NOT NULL,
    status TEXT NOT NULL, workflow TEXT NOT NULL, machine TEXT,
    owner_id TEXT, lock_id TEXT, lock_alone INTEGER, crashes INTEGER NOT NULL DEFAULT 0,
    waiter TEXT, waiter_since INTEGER, waiter_until INTEGER,
    due_at INTEGER, wake_at INTEGER, wakes INTEGER NOT NULL DEFAULT 0,
    run_at INTEGER, retries INTEGER NOT NULL DEFAULT 0, reply_count INTEGER NOT NULL DEFAULT 0,
    failure TEXT, saves TEXT NOT NULL DEFAULT '', resumes_as TEXT, reason TEXT, fault_code TEXT, fault TEXT,
    keys TEXT NOT NULL, properties TEXT NOT NULL, waiting_for TEXT NOT NULL, timers TEXT NOT NULL,
    state TEXT NOT NULL
) STRICT;
CREATE INDEX instances_by_age ON instances (created_at, id);
CREATE INDEX instances_by_status ON instances (status, created_at, id);
CREATE INDEX instances_by_service ON instances (service_id, status, created_at, id);
CREATE INDEX instances_to_wake ON instances (service_id, wake_at) WHERE wake_at IS NOT NULL;

-- With one writer at a time, keeping the counts holds up nobody.
CREATE TABLE tallies (
    service_id INTEGER NOT NULL, status TEXT NOT NULL, n INTEGER NOT NULL,
    PRIMARY KEY (service_id, status)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER tally_new AFTER INSERT ON instances BEGIN
    INSERT INTO tallies VALUES (new.service_id, new.status, 1) ON CONFLICT DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER tally_changed AFTER UPDATE OF status ON instances WHEN new.status <> old.status BEGIN
    UPDATE tallies SET n = n - 1 WHERE service_id = old.service_id AND status = old.status;
    INSERT INTO tallies VALUES (new.service_id, new.status, 1) ON CONFLICT DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER tally_deleted AFTER DELETE ON instances BEGIN
    UPDATE tallies SET n = n - 1 WHERE service_id = old.service_id AND status = old.status;
END;

CREATE TABLE locks (
    id TEXT PRIMARY KEY, owner_id TEXT NOT NULL, instance_id TEXT NOT NULL, fence INTEGER NOT NULL,
    taken_at INTEGER NOT NULL, version INTEGER, task TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE keys (
    key TEXT NOT NULL, workflow TEXT NOT NULL, instance_id TEXT NOT NULL,
    PRIMARY KEY (key, workflow)
) STRICT, WITHOUT ROWID;
CREATE INDEX keys_by_instance ON keys (instance_id);

CREATE TABLE properties (
    instance_id TEXT NOT NULL, name TEXT NOT NULL, created_at INTEGER NOT NULL,
    is_string INTEGER NOT NULL, number REAL, value TEXT NOT NULL,
    PRIMARY KEY (instance_id, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX properties_by_value ON properties (name, value, created_at, instance_id);

CREATE TABLE replies (
    instance_id TEXT NOT NULL, slot INTEGER NOT NULL, ordinal INTEGER NOT NULL, message_id TEXT NOT NULL, reply TEXT NOT NULL,
    PRIMARY KEY (instance_id, slot)
) STRICT;

-- AUTOINCREMENT: otherwise an id is used again once the queue is empty.
CREATE TABLE commands (
    id INTEGER PRIMARY KEY AUTOINCREMENT, service_id INTEGER NOT NULL, instance_id TEXT NOT NULL UNIQUE,
    queued_at INTEGER NOT NULL, available_at INTEGER NOT NULL DEFAULT 0, attempts INTEGER NOT NULL DEFAULT 0,
    claim INTEGER, abandoned INTEGER, bulk_id INTEGER,
    action TEXT NOT NULL, actor TEXT NOT NULL, reason TEXT, deferred TEXT
) STRICT;
CREATE INDEX commands_by_service ON commands (service_id, id);

CREATE TABLE errors (
    instance_id TEXT NOT NULL PRIMARY KEY, command_id INTEGER NOT NULL, last_attempt_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL, gave_up INTEGER NOT NULL,
    action TEXT NOT NULL, reason TEXT, code TEXT NOT NULL, message TEXT NOT NULL, machine TEXT NOT NULL
) STRICT;
CREATE INDEX errors_by_age ON errors (last_attempt_at, instance_id);

CREATE TABLE history (
    id INTEGER PRIMARY KEY, instance_id TEXT NOT NULL, queued_at INTEGER NOT NULL, ended_at INTEGER NOT NULL, bulk_id INTEGER,
    action TEXT NOT NULL, outcome TEXT NOT NULL, actor TEXT NOT NULL, reason TEXT
) STRICT;
CREATE INDEX history_by_instance ON history (instance_id);
CREATE INDEX history_by_age ON history (ended_at, id);
CREATE INDEX history_by_bulk ON history (bulk_id, outcome) WHERE bulk_id IS NOT NULL;

CREATE TABLE bulks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, created_at INTEGER NOT NULL, next_at INTEGER NOT NULL, ended_at INTEGER,
    stopped INTEGER NOT NULL DEFAULT 0, total INTEGER NOT NULL, taken INTEGER NOT NULL DEFAULT 0,
    refused INTEGER NOT NULL DEFAULT 0, applied INTEGER NOT NULL DEFAULT 0, failed INTEGER NOT NULL DEFAULT 0,
    withdrawn INTEGER NOT NULL DEFAULT 0, position TEXT NOT NULL, asked TEXT NOT NULL
) STRICT;
CREATE INDEX bulks_unfinished ON bulks (id) WHERE ended_at IS NULL;

CREATE TABLE daemons (id TEXT NOT NULL PRIMARY KEY, started_at INTEGER NOT NULL, seen_at INTEGER NOT NULL, info TEXT NOT NULL) STRICT;

CREATE TABLE tokens (name TEXT NOT NULL PRIMARY KEY, role TEXT NOT NULL, hash TEXT NOT NULL, created_at INTEGER NOT NULL) STRICT;

-- SQLite has no notifications: the last few signals are kept here, for other processes to read.
CREATE TABLE signals (id INTEGER PRIMARY KEY, origin INTEGER NOT NULL, topic INTEGER NOT NULL, signals TEXT NOT NULL) STRICT;
