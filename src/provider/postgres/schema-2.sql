UPDATE wfms.wfms_meta SET version = 2, oldest_reader = 2, oldest_release = '0.2.0';

-- A sign-in to the dashboard. It ends with the token that began it.
CREATE TABLE wfms.sessions (
    hash       text COLLATE "C" PRIMARY KEY,
    token_hash text   NOT NULL,
    expires_at bigint NOT NULL
);
