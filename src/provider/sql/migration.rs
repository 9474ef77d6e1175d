//! Brings the schema up to date in one transaction, once, however many processes start together (F11).

use super::{
    db::{Database, Mode, Sql, Transaction, params},
    upgrade,
};
use crate::{
    model::{Code, Error, Result},
    provider::factory::Open,
};

const HAS_SCHEMA: Sql = Sql {
    postgres: "SELECT 1 FROM pg_class WHERE relname = 'wfms_meta' AND relnamespace = to_regnamespace('wfms')",
    sqlite: "SELECT 1 FROM sqlite_schema WHERE name = 'wfms_meta'",
};

/// Says whether there was anything to do.
pub(super) async fn migrate(db: &Database, open: Open) -> Result<bool> {
    let migrations = db.dialect.migrations();
    // A first look without the lock lets a role that may not change the schema use one that is up to date.
    let mut transaction = db.begin(Mode::Read).await?;
    let found = version(db, &mut transaction, open).await?;
    if found == 1 {
        upgrade::check_stopped(db, &mut transaction).await?;
    }
    transaction.commit().await?;
    if found >= migrations.len() {
        return Ok(false);
    }
    let mut transaction = db.begin(Mode::Migrate).await?;
    let found = version(db, &mut transaction, open).await?;
    if found == 1 {
        upgrade::prepare(db, &mut transaction).await.map_err(advise_on_rights)?;
    }
    for script in migrations.iter().skip(found) {
        transaction.script(script).await.map_err(advise_on_rights)?;
    }
    transaction.commit().await?;
    Ok(found < migrations.len())
}

/// The schema's version, or 0 if there is none yet.
async fn version(db: &Database, transaction: &mut Transaction<'_>, open: Open) -> Result<usize> {
    let recorded = match transaction.fetch_one(HAS_SCHEMA, params()).await? {
        Some(_) => {
            transaction.fetch_one("SELECT version, oldest_reader, oldest_release FROM wfms_meta", params()).await?
        }
        None => None,
    };
    let Some(row) = recorded else {
        let missing = Error::new(Code::NotFound, "it has no wfms schema yet; `wfms migrate` creates one");
        return if open == Open::Create { Ok(0) } else { Err(db.blame(missing)) };
    };
    let version = row.get("version")?;
    if row.get::<usize>("oldest_reader")? > db.dialect.migrations().len() {
        let (release, own) = (row.get::<String>("oldest_release")?, env!("CARGO_PKG_VERSION"));
        let message =
            format!("its schema (version {version}) needs wfms {release} or later, and this is {own}; upgrade wfms");
        return Err(db.blame(Error::new(Code::TooNew, message)));
    }
    Ok(version)
}

fn advise_on_rights(error: Error) -> Error {
    if error.code != Code::Forbidden {
        return error;
    }
    let advice = "this release has to change the schema, so run its `wfms migrate` as the schema's owner";
    Error::new(Code::Forbidden, format!("{}; {advice}", error.message))
}
