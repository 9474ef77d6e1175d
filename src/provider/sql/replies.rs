//! Remembered replies: importing them, finding them, and forgetting the old ones (I2).

use std::collections::HashMap;

use super::db::{Database, Mode, Params, Row, Sql, Transaction, column, decode, params};
use crate::model::{
    Instance, InstanceId, Json, Reply, Result, Timestamp,
    limits::{REPLIES, STATE_BYTES},
};

const AT_ONCE: usize = 5000;

const INSERT: Sql = Sql {
    postgres: "INSERT INTO replies (instance_id, ordinal, message_id, reply, handled_at)
               SELECT *, :now FROM unnest(:instance_id, :ordinal, :message_id, :reply)",
    sqlite: "INSERT INTO replies (instance_id, ordinal, message_id, reply, handled_at)
             SELECT value ->> 'instance_id', value ->> 'ordinal', value ->> 'message_id',
                    CAST(substr(:reply, value ->> 'reply_at', value ->> 'reply_bytes') AS TEXT), :now
             FROM jsonb_each(:rows)",
};
pub(super) const FIND: Sql = Sql {
    postgres: "SELECT * FROM wfms.find_replies(_instance_id => :instance_id, _message_id => :message_id)",
    sqlite: "SELECT instance_id, message_id, reply FROM jsonb_each(:rows)
             CROSS JOIN replies ON instance_id = value ->> 'instance_id' AND message_id = value ->> 'message_id'",
};
const EXPIRE: Sql = Sql {
    postgres: "UPDATE replies SET handled_at = NULL WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM replies WHERE handled_at < :before ORDER BY handled_at LIMIT :most FOR UPDATE SKIP LOCKED))
               RETURNING instance_id",
    sqlite: "UPDATE replies SET handled_at = NULL
             WHERE rowid IN (SELECT rowid FROM replies WHERE handled_at < :before ORDER BY handled_at LIMIT :most)
             RETURNING instance_id",
};
const FORGET: Sql = Sql {
    postgres: "DELETE FROM replies WHERE instance_id = ANY (:ids) AND handled_at IS NULL
                 AND ordinal <= (SELECT reply_count FROM instances WHERE id = instance_id) - :kept",
    sqlite: "DELETE FROM replies INDEXED BY replies_past_their_time
             WHERE instance_id IN (SELECT value FROM json_each(:ids)) AND handled_at IS NULL
               AND ordinal <= (SELECT reply_count FROM instances WHERE id = instance_id) - :kept",
};

/// Inserts the instances' replies, each with its ordinal among those of its instance.
pub(super) async fn insert(transaction: &mut Transaction<'_>, instances: &[&Instance]) -> Result<()> {
    let all: Vec<(InstanceId, u64, &Reply)> = instances
        .iter()
        .flat_map(|instance| instance.replies.iter().zip(1..).map(|(reply, ordinal)| (instance.id, ordinal, reply)))
        .collect();
    for part in in_parts(&all, AT_ONCE, |(.., reply)| reply.reply.text().len()) {
        let rows = params()
            .rows(part.iter().copied())
            .column("instance_id", |(instance, ..)| instance)
            .column("ordinal", |(_, ordinal, _)| ordinal)
            .column("message_id", |(.., reply)| &reply.message_id)
            .document("reply", |(.., reply)| Some(&reply.reply));
        transaction.fetch(INSERT, rows.done()).await?;
    }
    Ok(())
}

/// Cuts rows into statements. Each has to finish within the deadline of a call, and is copied on its way.
pub(super) fn in_parts<T>(rows: &[T], most: usize, bytes: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut size = 0;
    let is_full = |row: &T| {
        size = if size >= STATE_BYTES / 2 { 0 } else { size } + bytes(row);
        size >= STATE_BYTES / 2
    };
    rows.split_inclusive(is_full).flat_map(|part| part.chunks(most)).collect()
}

/// The parameters of [`FIND`].
pub(super) fn asking(messages: &[(InstanceId, String)]) -> Params<'_> {
    params().rows(messages).column("instance_id", |(id, _)| *id).column("message_id", |(_, id)| id).done()
}

/// Reads the rows of [`FIND`].
pub(super) fn found(rows: Vec<Row>) -> Result<HashMap<(InstanceId, String), Json>> {
    decode(rows, |row| Ok(((row.get("instance_id")?, row.get("message_id")?), row.get("reply")?)))
}

pub(super) async fn find(db: &Database, messages: &[(InstanceId, String)]) -> Result<Vec<Option<Json>>> {
    let found = found(db.call(Mode::Read, FIND, asking(messages)).await?)?;
    Ok(messages.iter().map(|message| found.get(message).cloned()).collect())
}

/// Returns how many have passed their time.
pub(super) async fn purge(db: &Database, before: Timestamp) -> Result<usize> {
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let rows = transaction.fetch(EXPIRE, params().set("before", before).set("most", AT_ONCE)).await?;
    let instances: Vec<InstanceId> = column(rows, "instance_id")?;
    transaction.fetch(FORGET, params().list("ids", instances.iter().copied()).set("kept", REPLIES)).await?;
    transaction.commit().await?;
    Ok(instances.len())
}
