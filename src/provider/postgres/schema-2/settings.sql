
-- Each function carries its own planner settings, so it needs no state on its connection, and keeps to its indexes
-- when the statistics are stale.
DO $$ DECLARE routine regprocedure; BEGIN
    FOR routine IN SELECT pg_proc.oid FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
                   WHERE pronamespace = 'wfms'::regnamespace AND lanname = 'plpgsql' AND (proretset OR prorettype = 'trigger'::regtype)
    LOOP
        EXECUTE format($alter$
            ALTER FUNCTION %s SET search_path = wfms SET plan_cache_mode = force_generic_plan
            SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_sort = off
            SET jit = off SET lock_timeout = '8s'
        $alter$, routine);
    END LOOP;
END $$;

-- Ends a transaction whose client has stopped reading in the middle of a reply, and would keep its rows locked for ever:
-- no other timeout covers that. Other systems lack the option, and would log each attempt to set it.
CREATE FUNCTION wfms.limit_unread_replies() RETURNS text LANGUAGE sql
    AS $$ SELECT CASE WHEN version() LIKE '%linux%' THEN set_config('tcp_user_timeout', '5s', true) END $$;

-- A server, database or role may have asynchronous commits as its default. Any stricter one stays.
CREATE FUNCTION wfms.commit_durably() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    RETURN concat(wfms.limit_unread_replies(),
                  CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END);
END $$;

-- For changes whose loss in a crash only repeats some work.
CREATE FUNCTION wfms.commit_lazily() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    RETURN concat(wfms.limit_unread_replies(), set_config('synchronous_commit', 'off', true));
END $$;
