
-- What happened to each instance, and the instance as that left it.
CREATE TABLE wfms.journal (
    instance_id uuid   NOT NULL,
    number      bigint NOT NULL,
    at          bigint NOT NULL,
    last_at     bigint NOT NULL,
    count       bigint NOT NULL,
    -- The first entry that was kept with this one, and the limits that held. The next entry goes by them.
    oldest      bigint NOT NULL,
    keep        bigint NOT NULL,
    max_state   bigint NOT NULL,
    fence       bigint NOT NULL,
    service_id  bigint NOT NULL,
    version     bigint NOT NULL,
    -- Equal for the repeats of one failure.
    fingerprint bigint,
    parts_from  bigint,
    part_bytes  bigint,
    workflow    text   NOT NULL,
    machine     text,
    status      text   NOT NULL,
    resumes_as  text,
    reason      text,
    fault       text,
    keys        text   NOT NULL,
    properties  text   NOT NULL,
    waiting_for text   NOT NULL,
    timers      text   NOT NULL,
    event       text   NOT NULL,
    input       text,
    result      text,
    state       text,
    PRIMARY KEY (instance_id, number)
) WITH (autovacuum_vacuum_scale_factor = 0.1, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);

DO $$ BEGIN
    EXECUTE 'ALTER TABLE wfms.journal ALTER state SET COMPRESSION lz4, ALTER input SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
END $$;

-- An entry's whole state.
CREATE VIEW wfms.entries AS
    SELECT *, CASE WHEN parts_from IS NULL THEN state ELSE wfms.with_parts(instance_id, state, parts_from, fence) END AS whole_state
    FROM wfms.journal;

-- Appends an entry for each of the rows in `_written` that has one, and drops the oldest. The caller has locked the
-- instances, and has set the planner. The rules are those of `NewEntry` in `model/entry.rs`.
CREATE FUNCTION wfms.add_entries(
    _written int[], _id uuid[], _event text[], _input text[], _fingerprint bigint[], _keep bigint[], _max_state bigint[],
    _inherits bigint[], _at bigint[]
) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    WITH limited AS (
        SELECT n, coalesce(last.number, 0) + ((last.fingerprint = _fingerprint[n]) IS NOT TRUE)::int AS number,
               coalesce(last.oldest, 1) AS was_oldest, last.max_state > 0 AS had_data,
               coalesce(CASE WHEN _inherits[n] = 1 THEN last.keep END, _keep[n]) AS keep,
               coalesce(CASE WHEN _inherits[n] = 1 THEN last.max_state END, _max_state[n]) AS max_state
        FROM unnest(_written) n LEFT JOIN LATERAL (
            SELECT number, oldest, keep, max_state, fingerprint FROM journal
            WHERE instance_id = _id[n] ORDER BY number DESC LIMIT 1) last ON true
        WHERE _event[n] IS NOT NULL
    ), new AS (
        SELECT *, greatest(was_oldest, number + 1 - CASE WHEN had_data AND max_state = 0 THEN least(keep, 1) ELSE keep END) AS oldest
        FROM limited
    ), dropped AS (
        -- The lower bound keeps it from walking through the index entries of all that went before.
        DELETE FROM journal USING new
        WHERE new.oldest > was_oldest AND instance_id = ANY (ARRAY[_id[n]])
          AND journal.number >= was_oldest AND journal.number < new.oldest
    )
    INSERT INTO journal (instance_id, number, at, last_at, count, oldest, keep, max_state, fingerprint, event, input, result, state,
                         fence, service_id, version, workflow, machine, status, resumes_as, reason, fault, keys, properties, waiting_for, timers,
                         parts_from, part_bytes)
    SELECT id, number, coalesce(_at[n], clock()), coalesce(_at[n], clock()), 1, oldest, keep, max_state, _fingerprint[n], _event[n],
           CASE WHEN octet_length(_input[n]) <= max_state THEN _input[n] END,
           CASE WHEN octet_length(state) + coalesce(octet_length(result), 0) <= max_state THEN result END,
           CASE WHEN octet_length(state) + coalesce(octet_length(result), 0) <= max_state THEN state END,
           fence, service_id, version, workflow, machine, status, resumes_as, reason, fault, keys, properties, waiting_for, timers,
           parts_from, part_bytes
    FROM new JOIN instances ON id = ANY (ARRAY[_id[n]]) WHERE keep > 0
    ON CONFLICT (instance_id, number) DO UPDATE
    SET count = journal.count + 1, last_at = excluded.at, event = excluded.event, timers = excluded.timers,
        machine = excluded.machine, fence = excluded.fence, oldest = excluded.oldest;
END $$;

-- Entries for steps that saved nothing. They come sorted by id.
CREATE FUNCTION wfms.note(
    _id uuid[], _lock_id uuid[], _event text[], _input text[], _fingerprint bigint[], _keep bigint[], _max_state bigint[],
    _inherits bigint[], _at bigint[]
) RETURNS SETOF void LANGUAGE plpgsql AS $$
DECLARE
    held int[];
BEGIN
    PERFORM commit_lazily();
    held := ARRAY(SELECT n FROM generate_subscripts(_id, 1) n JOIN instances ON id = ANY (ARRAY[_id[n]])
                  WHERE (lock_id = _lock_id[n] AND owner_id IS NOT NULL) IS TRUE FOR NO KEY UPDATE OF instances);
    PERFORM add_entries(held, _id, _event, _input, _fingerprint, _keep, _max_state, _inherits, _at);
END $$;

-- What operators did besides queueing commands, which end in `history`.
CREATE TABLE wfms.acts (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    at          bigint NOT NULL,
    bulk_id     bigint,
    instance_id uuid,
    action      text   NOT NULL,
    outcome     text   NOT NULL,
    actor       text   NOT NULL,
    reason      text,
    subject     text,
    detail      text,
    refusal     text,
    PRIMARY KEY (at, id)
);
CREATE INDEX acts_by_instance ON wfms.acts (instance_id) WHERE instance_id IS NOT NULL;
CREATE INDEX acts_by_bulk ON wfms.acts (bulk_id, outcome) WHERE bulk_id IS NOT NULL;

-- The keys of deleted instances that are in `acts` or `history`.
CREATE TABLE wfms.former_keys (
    instance_id uuid   NOT NULL,
    deleted_at  bigint NOT NULL,
    key         text COLLATE "C" NOT NULL,
    PRIMARY KEY (instance_id, key)
);
CREATE INDEX former_keys_by_key ON wfms.former_keys (key) WHERE key IS NOT NULL;
CREATE INDEX former_keys_by_age ON wfms.former_keys (deleted_at) WHERE deleted_at IS NOT NULL;
