//! PostgreSQL: the store for a farm.

mod address;
mod authentication;
mod connection;
mod encoding;
mod errors;
mod listener;
mod options;
mod parameters;
mod relay;
mod tls;
mod values;
mod verifier;

use async_trait::async_trait;
use sqlx::postgres::PgConnectOptions;

use super::{
    factory::{Factory, Open},
    providers::Providers,
    sql::{
        self,
        db::{Connection, Dialect, Link, Mode, Sql, Subscribers, json, params},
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

const MIGRATIONS: &[&str] = &[
    include_str!("schema-1.sql"),
    concat!(
        include_str!("schema-2/tables.sql"),
        include_str!("schema-2/inbox.sql"),
        include_str!("schema-2/journal.sql"),
        include_str!("schema-2/post.sql"),
        include_str!("schema-2/views.sql"),
        include_str!("schema-2/locks.sql"),
        include_str!("schema-2/saves.sql"),
        include_str!("schema-2/queue.sql"),
        include_str!("schema-2/settings.sql"),
    ),
];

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

    fn pick<'a>(&self, sql: Sql<'a>) -> &'a str {
        sql.postgres
    }

    fn migrations(&self) -> &'static [&'static str] {
        MIGRATIONS
    }

    fn announces(&self) -> bool {
        true
    }

    async fn publish(&self, link: &dyn Link, topic: Topic, signals: &[Signal], _: &Subscribers) -> Result<()> {
        let payloads = signals.chunks(SIGNALS_PER_NOTIFICATION).map(|signals| json(&signals));
        let statement =
            "SELECT wfms.commit_lazily(), count(pg_notify(:channel, payload)) FROM unnest(:payloads) payload";
        let params = params().set("channel", listener::channel(topic)).list("payloads", payloads);
        link.call(Mode::Relaxed, statement, params).await.map(drop)
    }

    async fn listen(&self, _: &dyn Link, topic: Topic, subscribers: &Subscribers) -> Result<()> {
        listener::listen(&self.options, topic, subscribers).await
    }
}
