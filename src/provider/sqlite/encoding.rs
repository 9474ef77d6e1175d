//! Refuses a file that another program has made in UTF-16, where text has other sizes and sorts in another order.

use sqlx::SqliteConnection;

use super::errors::classify;
use crate::model::{Error, Result};

pub(super) async fn check(connection: &mut SqliteConnection) -> Result<()> {
    let encoding: String = sqlx::query_scalar("PRAGMA encoding").fetch_one(connection).await.map_err(classify)?;
    if encoding == "UTF-8" {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "its encoding is {encoding}, and wfms needs UTF-8; name a new file in store.url. To keep what this one holds, \
         stop all that use it and run `sqlite3 OLD .dump | sqlite3 NEW`"
    )))
}
