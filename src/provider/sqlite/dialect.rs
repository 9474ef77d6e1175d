//! What the SQL providers need to know of SQLite.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::sqlite::SqliteConnectOptions;
use tokio::sync::Mutex;

use super::{clock::StoreClock, connection::SqliteConnection, identity::StoreFile, signals::SignalTable};
use crate::{
    model::{Result, Signal, Topic},
    provider::sql::db::{Connection, Dialect, Link, Sql, Subscribers},
};

const READERS: usize = 8;

pub(super) struct Sqlite {
    pub(super) options: SqliteConnectOptions,
    pub(super) clock: StoreClock,
    pub(super) place: Place,
}

pub(super) enum Place {
    File(Arc<StoreFile>, SignalTable),
    /// Such a database lasts only while some connection to it is open.
    Memory {
        _keeper: Mutex<SqliteConnection>,
    },
}

#[async_trait]
impl Dialect for Sqlite {
    fn connections(&self) -> (usize, usize) {
        // Without a WAL, a reader and the writer would block each other.
        (1, if matches!(self.place, Place::File(..)) { READERS } else { 0 })
    }

    async fn connect(&self, writer: bool) -> Result<Box<dyn Connection>> {
        let file = if let Place::File(file, _) = &self.place { Some(file) } else { None };
        Ok(Box::new(SqliteConnection::open(&self.options, &self.clock, file, writer).await?))
    }

    fn pick<'a>(&self, sql: Sql<'a>) -> &'a str {
        sql.sqlite
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("schema-1.sql"), include_str!("schema-2.sql")]
    }

    async fn publish(
        &self,
        link: &dyn Link,
        topic: Topic,
        signals: &[Signal],
        subscribers: &Subscribers,
    ) -> Result<()> {
        for signal in signals {
            let _nobody = subscribers.send(*signal);
        }
        match &self.place {
            Place::File(_, table) => table.record(link, topic, signals).await,
            Place::Memory { .. } => Ok(()),
        }
    }

    async fn listen(&self, link: &dyn Link, topic: Topic, subscribers: &Subscribers) -> Result<()> {
        if let Place::File(_, table) = &self.place {
            return table.listen(link, topic, subscribers).await;
        }
        let _nobody = subscribers.send(Signal::Missed);
        Ok(())
    }
}
