//! Refuses a database that is not in UTF-8, where one unusual character would fail a whole batch of writes.

use sqlx::{Executor, PgConnection, Row};

use super::errors::classify_at_connect;
use crate::model::{Error, Result};

/// `SQL_ASCII` is refused too: it keeps any bytes, but cuts text inside a character and cannot read JSON's escapes.
pub(super) async fn check(connection: &mut PgConnection) -> Result<()> {
    let shown = connection.fetch_one("SHOW server_encoding").await.and_then(|row| row.try_get::<String, _>(0));
    // A pooler may turn to the server only now, so its failures are still those of connecting.
    let encoding = shown.map_err(classify_at_connect)?;
    if encoding == "UTF8" {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the database's encoding is {encoding}, and wfms needs UTF8; make another with `createdb --encoding UTF8 \
         --locale C --template template0 --owner OWNER NEW`, and name it in store.url. To keep what this one holds, \
         first stop all that use it and run `pg_dump --encoding UTF8 --schema wfms OLD | psql --single-transaction \
         --set ON_ERROR_STOP=1 --file - NEW`"
    )))
}
