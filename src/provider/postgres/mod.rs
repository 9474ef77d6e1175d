//! PostgreSQL: the store for a farm.

mod authentication;
mod connection;
mod encoding;
mod errors;
mod listener;
mod options;
mod parameters;
mod relay;
mod routines;
mod tls;
mod verifier;

use std::sync::Weak;

use async_trait::async_trait;
use sqlx::postgres::PgConnectOptions;
use tokio::sync::broadcast;

use super::{
    Factory, Open, Providers,
    sql::{
        self,
        db::{Connection, Database, Dialect, Mode, Routine, Schema, arguments, json},
    },
};
use crate::{
    model::{Result, Signal, Topic},
    settings::StoreSettings,
};

/// Connections are opened as they are needed; an idle daemon has three or four.
const MOST_CONNECTIONS: usize = 16;
/// A notification holds 8,000 bytes.
const SIGNALS_PER_NOTIFICATION: usize = 100;

const NOTIFY: Routine = Routine {
    name: "notify",
    parameters: "channel text",
    batch: "payload text",
    statement: "SELECT count(pg_notify($1, payload)) FROM batch",
    returns: "sent bigint",
    ..Routine::PLAIN
};

/// Opens `postgres://` URLs.
pub(super) struct PostgresFactory;

#[async_trait]
impl Factory for PostgresFactory {
    async fn open(&self, settings: &StoreSettings, open: Open) -> Result<Providers> {
        let name = settings.url.to_string();
        let (options, _relay) = options::options(settings).map_err(|error| error.at(format_args!("store {name}")))?;
        sql::open(&name, Postgres { options, _relay }, open).await
    }
}

struct Postgres {
    options: PgConnectOptions,
    /// Where the options lead, if not straight to the server.
    _relay: Option<relay::Relay>,
}

#[async_trait]
impl Dialect for Postgres {
    fn connections(&self) -> (usize, usize) {
        (MOST_CONNECTIONS, 0)
    }

    async fn connect(&self, _writer: bool) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::PostgresConnection::open(&self.options).await?))
    }

    fn schema(&self) -> Schema {
        let routines = sql::ROUTINES.iter().chain([&&NOTIFY]).map(|routine| routines::definition(routine));
        Schema {
            objects: "SELECT relname::text FROM pg_class WHERE relname = 'wfms_meta' AND relnamespace = to_regnamespace('wfms')
                      UNION ALL
                      SELECT proname::text FROM pg_proc WHERE proname LIKE 'wfms\\_%' AND pronamespace = to_regnamespace('wfms')",
            migrations: &[include_str!("schema-1.sql"), include_str!("schema-2.sql")],
            routines: routines.collect(),
        }
    }

    fn announces(&self) -> bool {
        true
    }

    async fn publish(&self, db: &Database, topic: Topic, signals: &[Signal]) -> Result<()> {
        let payloads = signals.chunks(SIGNALS_PER_NOTIFICATION).map(|signals| [json(&signals).into()]);
        db.call(Mode::Relaxed, &NOTIFY, arguments().bind(listener::channel(topic)).batch(NOTIFY.batch, payloads))
            .await
            .map(drop)
    }

    async fn listen(&self, _db: &Weak<Database>, topic: Topic, subscribers: &broadcast::Sender<Signal>) -> Result<()> {
        listener::listen(&self.options, topic, subscribers).await
    }
}
