
-- An instance without its state, under the names that wfms reads.
CREATE VIEW wfms.summaries AS
    SELECT id, (SELECT site FROM wfms.services WHERE services.id = service_id) AS site,
           (SELECT path FROM wfms.services WHERE services.id = service_id) AS path,
           workflow, version, status, reason, fault, keys, properties, waiting_for, timers, machine, created_at,
           updated_at, resumes_as, fence, run_at, retrying, canceling, unstarted, crashes, waiting_posts, parent_id,
           on_parent_end, traces, part_bytes
    FROM wfms.instances;

-- An instance's whole state.
CREATE VIEW wfms.states AS
    SELECT id, CASE WHEN parts_from IS NULL THEN state ELSE wfms.with_parts(id, state, parts_from, fence) END AS state
    FROM wfms.instances;

-- Commands, under names that can stand beside an instance's.
CREATE VIEW wfms.queue AS
    SELECT id AS command_id, instance_id, service_id, action, attempts, actor, reason AS command_reason, bulk_id,
           queued_at, available_at, claim, deferred, traceparent AS command_trace
    FROM wfms.commands;

-- A lock's step holds until the first save, which raises the instance's fence above the lock's.
CREATE VIEW wfms.held_locks AS
    SELECT locks.id AS lock_id, locks.version AS lock_version, locks.message_id, locks.taken_at,
           CASE WHEN locks.fence = summaries.fence THEN locks.step END AS step, summaries.*
    FROM wfms.locks JOIN wfms.summaries ON summaries.id = ANY (ARRAY[locks.instance_id]);

-- All that the taker of a lock needs in order to begin.
CREATE VIEW wfms.grants AS
    SELECT held.*, (SELECT state FROM wfms.states WHERE states.id = held.id) AS state, queue.*, first_posts.*,
           CASE WHEN held.message_id IS NOT NULL THEN
               (SELECT reply FROM wfms.replies WHERE replies.instance_id = held.id AND replies.message_id = held.message_id)
           END AS reply
    FROM wfms.held_locks held LEFT JOIN wfms.queue ON queue.instance_id = ANY (ARRAY[held.id])
    LEFT JOIN LATERAL (SELECT * FROM wfms.first_posts WHERE posts_of = held.id AND held.waiting_posts > 0 AND held.step IS NULL
                       LIMIT 1) first_posts ON true;
