//! Reads and writes records.

use super::{
    acts,
    db::{Database, Mode, Transaction, decode, params},
};
use crate::{
    model::Result,
    provider::record::{Record, RecordWrite, Records, Which},
};

const INSERT: &str = "
    INSERT INTO records (kind, name, value, due_at, expires_at, version, created_at, updated_at)
    VALUES (:kind, :name, :value, :due_at, :now + :lifetime, 1, :now, :now)
    ON CONFLICT (kind, name) DO UPDATE
    SET value = :value, due_at = :due_at, expires_at = :now + :lifetime, version = records.version + 1, updated_at = :now
    WHERE records.version = coalesce(:version, records.version)
    RETURNING version";
const UPDATE: &str = "
    UPDATE records
    SET value = :value, due_at = :due_at, expires_at = :now + :lifetime, version = version + 1, updated_at = :now
    WHERE kind = :kind AND name = :name AND version = :version
    RETURNING version";
const DELETE: &str = "DELETE FROM records WHERE kind = :kind AND name = :name AND version = coalesce(:version, version) RETURNING version";

pub(super) async fn write(db: &Database, write: &RecordWrite) -> Result<bool> {
    let mut transaction = db.begin(if write.durable { Mode::Write } else { Mode::Relaxed }).await?;
    let written = write_in(&mut transaction, write).await?;
    transaction.commit().await?;
    Ok(written)
}

pub(super) async fn write_in(transaction: &mut Transaction<'_>, write: &RecordWrite) -> Result<bool> {
    let statement = match (&write.value, write.if_version) {
        (None, _) => DELETE,
        (Some(_), None | Some(0)) => INSERT,
        (Some(_), Some(_)) => UPDATE,
    };
    let params = params()
        .set("kind", write.kind)
        .set("name", &write.name)
        .set("value", write.value.as_ref())
        .set("version", write.if_version)
        .set("due_at", write.due_at)
        .set("lifetime", write.lifetime);
    let written = transaction.fetch_one(statement, params).await?.is_some();
    if written {
        acts::record(transaction, write.act.as_slice()).await?;
    }
    Ok(written)
}

pub(super) async fn read(db: &Database, kind: &str, which: Which<'_>) -> Result<Records> {
    let (test, name, limit) = match which {
        Which::Named(name) => ("name = :name", Some(name), 1),
        Which::Page { below: Some(name), limit } => ("name < :name ORDER BY name DESC", Some(name), limit),
        Which::Page { below: None, limit } => ("true ORDER BY name DESC", None, limit),
        Which::Scheduled(limit) => ("due_at IS NOT NULL ORDER BY due_at", None, limit),
    };
    let statement = format!(
        "SELECT * FROM records WHERE kind = :kind AND coalesce(expires_at > :now, true) AND {test} LIMIT :limit"
    );
    let mut transaction = db.begin(Mode::Read).await?;
    let rows = transaction.fetch(&statement, params().set("kind", kind).set("name", name).set("limit", limit)).await?;
    let now = transaction.now();
    transaction.commit().await?;
    let mut items: Vec<_> = decode(rows, |row| {
        Ok(Record {
            name: row.get("name")?,
            value: row.get("value")?,
            version: row.get("version")?,
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
            due_at: row.maybe("due_at")?,
        })
    })?;
    items.sort_by(|a, b| b.name.cmp(&a.name));
    Ok(Records { now, items })
}
