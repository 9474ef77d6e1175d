//! One connection to PostgreSQL. Every setting is local to a transaction, so a pooler may sit in between (F5).

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection as _, Executor, PgConnection, PgExecutor, Row as _, TypeInfo,
    postgres::{PgArguments, PgConnectOptions, PgRow},
    query::Query,
};
use uuid::Uuid;

use super::{
    errors::{classify, classify_at_connect, lost_to_a_rival},
    routines::{self, DURABLE, INDEXED_PLANS, UNREAD_REPLY},
};
use crate::{
    model::{Error, Result},
    provider::sql::db::{Arguments, Cell, Connection, Mode, Routine, Row, Value, columns},
};

/// A frozen process must not keep rows locked (F13).
const FROZEN: &str = "SET LOCAL idle_in_transaction_session_timeout = '3s';";
/// Otherwise a scan whose caller has gone runs to its end, beside those that follow. Only some servers can check.
const ABANDONED: &str = "set_config('client_connection_check_interval', '1s', true)
                         WHERE version() LIKE '%linux%' AND current_setting('server_version_num')::int >= 140000";
/// "wfms" in ASCII.
const MIGRATION_LOCK: u32 = 0x7766_6d73;

type Bound = Query<'static, sqlx::Postgres, PgArguments>;

pub(super) struct PostgresConnection {
    inner: PgConnection,
    invocations: HashMap<&'static str, Arc<str>>,
}

impl PostgresConnection {
    pub(super) async fn open(options: &PgConnectOptions) -> Result<Self> {
        let mut inner = options.connect().await.map_err(classify_at_connect)?;
        super::encoding::check(&mut inner).await?;
        check_primary(&mut inner).await?;
        Ok(Self { inner, invocations: HashMap::new() })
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
    async fn begin(&mut self, mode: Mode) -> Result<()> {
        let indexed = || {
            let settings: String = INDEXED_PLANS.iter().map(|setting| format!("SET LOCAL {setting};")).collect();
            format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings} {FROZEN}")
        };
        let script = match mode {
            Mode::Read => indexed(),
            Mode::Write => format!("{} SELECT {DURABLE}, {UNREAD_REPLY}", indexed()),
            Mode::Relaxed => format!("{} SET LOCAL synchronous_commit = off; SELECT {UNREAD_REPLY}", indexed()),
            Mode::Scan => format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                 SET LOCAL search_path = wfms; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off;
                 SET LOCAL random_page_cost = 1.1; SET LOCAL statement_timeout = '115s';
                 SET LOCAL idle_in_transaction_session_timeout = '60s'; SELECT {ABANDONED}"
            ),
            Mode::Migrate => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = wfms; {FROZEN} SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
            ),
        };
        self.script(&script).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.script("COMMIT").await
    }

    async fn script(&mut self, script: &str) -> Result<()> {
        self.inner.execute(sqlx::raw_sql(AssertSqlSafe(script))).await.map(drop).map_err(classify)
    }

    async fn fetch(&mut self, statement: &str, arguments: &Arguments<'_>) -> Result<Vec<Row>> {
        let text = routines::statement(
            statement,
            arguments.values.len(),
            arguments.batch.as_ref().map(|batch| batch.declaration),
        );
        read(bind(sqlx::query(AssertSqlSafe(text)), arguments).fetch_all(&mut self.inner).await)
    }

    async fn call(&mut self, routine: &Routine, arguments: &Arguments<'_>, alone: Option<Mode>) -> Result<Vec<Row>> {
        let text = self.invocations.entry(routine.name).or_insert_with(|| routines::invocation(routine).into()).clone();
        let durable = alone.filter(|mode| mode.writes()).map(|mode| mode != Mode::Relaxed);
        loop {
            let query = bind(sqlx::query(AssertSqlSafe(text.clone())), arguments).bind(durable);
            match query.fetch_all(&mut self.inner).await {
                // It has been rolled back, and its rival has gone ahead.
                Err(error) if alone.is_some() && lost_to_a_rival(&error) => {}
                rows => return read(rows),
            }
        }
    }

    async fn close(self: Box<Self>) {
        let _already_closed = self.inner.close().await;
    }
}

fn bind(mut query: Bound, arguments: &Arguments<'_>) -> Bound {
    for value in &arguments.values {
        query = match value {
            Value::Int(number) => query.bind(number),
            Value::Real(number) => query.bind(number),
            Value::Text(text) => query.bind(text.as_deref()),
            Value::Id(id) => query.bind(id),
        };
    }
    let Some(batch) = &arguments.batch else { return query };
    for (index, (_, kind)) in columns(batch.declaration).enumerate() {
        let column = batch.values.iter().skip(index).step_by(batch.width);
        macro_rules! array {
            ($variant:ident, $value:ident => $element:expr) => {
                query.bind(
                    column
                        .map(|value| if let Value::$variant($value) = value { $element } else { None })
                        .collect::<Vec<_>>(),
                )
            };
        }
        query = match kind {
            "bigint" => array!(Int, number => *number),
            "float8" => array!(Real, number => *number),
            "uuid" => array!(Id, id => *id),
            _ => array!(Text, text => text.as_deref()),
        };
    }
    query
}

fn read(rows: sqlx::Result<Vec<PgRow>>) -> Result<Vec<Row>> {
    let row = |row: &PgRow| (0..row.len()).map(|index| cell(row, index)).collect::<sqlx::Result<_>>().map(Row::new);
    rows.and_then(|rows| rows.iter().map(row).collect()).map_err(classify)
}

fn cell(row: &PgRow, index: usize) -> sqlx::Result<Cell> {
    let cell = match row.column(index).type_info().name() {
        "INT8" => row.try_get_unchecked::<Option<i64>, _>(index)?.map(Cell::Int),
        "UUID" => row.try_get_unchecked::<Option<Uuid>, _>(index)?.map(Cell::Id),
        "TEXT" => row.try_get_unchecked::<Option<String>, _>(index)?.map(Cell::Text),
        "BOOL" => row.try_get_unchecked::<Option<bool>, _>(index)?.map(|flag| Cell::Int(flag.into())),
        _ => row.try_get::<Option<i32>, _>(index)?.map(|number| Cell::Int(number.into())),
    };
    Ok(cell.unwrap_or(Cell::Null))
}
