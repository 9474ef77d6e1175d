//! One connection to PostgreSQL. Every setting is local to a transaction, so a pooler may sit in between (F5).

use async_trait::async_trait;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, PgConnection, PgExecutor, Row as _,
    postgres::PgConnectOptions,
};

use super::{
    errors::{classify, classify_at_connect, lost_to_a_rival},
    values::bind,
};
use crate::{
    model::{Code, Error, Result},
    provider::sql::db::{Connection, Mode, Params, Reading, Row},
};

/// With these, the only plan left for a statement is the one that it was written for; the schema's functions have the
/// same. The last keeps a frozen process from holding rows (F13).
const BY_INDEX: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = wfms; SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL lock_timeout = '8s';
    SET LOCAL idle_in_transaction_session_timeout = '3s';";
/// The check of the connection ends a scan whose caller has gone. Only some servers have it.
const SCAN: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = wfms;
    SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off; SET LOCAL random_page_cost = 1.1;
    SET LOCAL statement_timeout = '115s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
    SELECT set_config('client_connection_check_interval', '1s', true)
    WHERE version() LIKE '%linux%' AND current_setting('server_version_num')::int >= 140000;";
/// The lock's number is "wfms" in ASCII.
const MIGRATE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = wfms; SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = '3s'; SELECT pg_advisory_xact_lock(2003201395);";
/// Not through the schema's functions, since there may be no schema yet.
const READING: &str = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint AS now,
                       (date_part('epoch', clock_timestamp() - pg_postmaster_start_time()) * 1000000)::bigint AS uptime";

pub(super) struct PostgresConnection {
    inner: PgConnection,
}

impl PostgresConnection {
    pub(super) async fn open(options: &PgConnectOptions) -> Result<Self> {
        let mut inner = options.connect().await.map_err(classify_at_connect)?;
        super::encoding::check(&mut inner).await?;
        check_primary(&mut inner).await?;
        Ok(Self { inner })
    }
}

/// A standby would answer reads with stale rows, and a former primary would never notify anybody again (F3).
pub(super) async fn check_primary(connection: impl PgExecutor<'_>) -> Result<()> {
    let read_only =
        connection.fetch_one("SHOW transaction_read_only").await.and_then(|row| row.try_get::<String, _>(0));
    if read_only.map_err(classify)? == "on" {
        return Err(Error::unavailable("the server is read-only; wfms needs the primary"));
    }
    Ok(())
}

#[async_trait]
impl Connection for PostgresConnection {
    async fn begin(&mut self, mode: Mode) -> Result<Reading> {
        let script = match mode {
            Mode::Read => format!("{BY_INDEX} SELECT {READING}"),
            Mode::Write => format!("{BY_INDEX} SELECT {READING}, commit_durably()"),
            Mode::Relaxed => format!("{BY_INDEX} SELECT {READING}, commit_lazily()"),
            Mode::Scan => format!("{SCAN} SELECT {READING}"),
            Mode::Migrate => format!("{MIGRATE} SELECT {READING}"),
        };
        let last = self.inner.fetch_all(sqlx::raw_sql(AssertSqlSafe(script))).await.map_err(classify)?.pop();
        let row = last.map(Row::new).ok_or_else(|| Error::new(Code::Internal, "it did not tell the time"))?;
        Ok(Reading { now: row.get("now")?, uptime: row.get("uptime")? })
    }

    async fn commit(&mut self) -> Result<()> {
        self.script("COMMIT").await
    }

    async fn script(&mut self, script: &str) -> Result<()> {
        self.inner.execute(sqlx::raw_sql(AssertSqlSafe(script))).await.map(drop).map_err(classify)
    }

    async fn fetch(&mut self, statement: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        let rows = bind(statement, params)?.fetch_all(&mut self.inner).await.map_err(classify)?;
        Ok(rows.into_iter().map(Row::new).collect())
    }

    async fn call(&mut self, _: Mode, statement: &str, params: Params<'_>) -> Result<Vec<Row>> {
        loop {
            let query = bind(statement, &params)?;
            match query.fetch_all(&mut self.inner).await {
                // It has been rolled back, and its rival has gone ahead.
                Err(error) if lost_to_a_rival(&error) => {}
                rows => return Ok(rows.map_err(classify)?.into_iter().map(Row::new).collect()),
            }
        }
    }

    async fn close(self: Box<Self>) {
        let _already_closed = self.inner.close().await;
    }
}
