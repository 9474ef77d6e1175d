//! Reads the inbox for operators, exports and senders that wait.

use std::collections::HashMap;

use crate::{
    model::{ExportedPost, InstanceId, Json, Page, PageRequest, PostFilter, PostId, Posted, Result},
    provider::sql::{
        db::{Database, Mode, Params, Row, Sql, Transaction, decode, params},
        filter::NAMED,
        pages::fitting_count,
        post_rows,
    },
};

const WHOLE: Sql = Sql {
    postgres: "SELECT * FROM wfms.read_posts(:ids)",
    sqlite: "SELECT *, (SELECT message FROM inbox WHERE id = posts.id) AS message
             FROM posts WHERE id IN (SELECT value FROM json_each(:ids))",
};
/// The messages that have not been routed, for each key of an instance.
const BY_KEY: &str = "keys CROSS JOIN posts";
const HAS_KEY: &str = "posts.instance_id IS NULL AND posts.key = keys.key AND posts.workflow = keys.workflow AND posts.site_key = keys.site_key";

pub(super) async fn list(
    db: &Database,
    filter: &PostFilter,
    page: PageRequest,
    with_messages: bool,
) -> Result<Page<Posted>> {
    let mut transaction = db.begin(Mode::Scan).await?;
    let stage = if filter.dead { "stage = 'dead'" } else { "stage NOT IN ('dead', 'answered')" };
    let part = |tables: &str, test: &str| {
        format!(
            "SELECT * FROM (
                 SELECT posts.*, (SELECT CAST(octet_length(message) AS bigint) FROM inbox WHERE id = posts.id) AS bytes
                 FROM {tables}
                 WHERE {test} AND posts.id > :after AND {stage}
                   AND (:workflow IS NULL OR posts.workflow = :workflow) AND (:key IS NULL OR posts.key = :key)
                 ORDER BY posts.id LIMIT :limit) part"
        )
    };
    let statement = match filter.instance {
        None => part("posts", "true"),
        Some(_) => format!(
            "{} UNION ALL {}",
            part("posts", "instance_id = :id"),
            part(BY_KEY, &format!("keys.instance_id = :id AND {HAS_KEY}"))
        ),
    };
    let asked = params()
        .set("id", filter.instance)
        .set("workflow", filter.workflow.as_ref())
        .set("key", filter.key.as_ref())
        .set("after", page.after.map_or(0, |cursor| cursor.major))
        .set("limit", page.limit.saturating_add(1));
    let rows = transaction.fetch(&format!("{statement} ORDER BY id LIMIT :limit"), asked).await?;
    let (found, sizes): (Vec<_>, Vec<u64>) =
        decode(rows, |row| Ok((post_rows::posted(row)?, row.get::<u64>("bytes")?)))?;
    let limit = if with_messages { page.limit.min(fitting_count(sizes)) } else { page.limit };
    let mut page = Page::cut(found, limit, Posted::cursor);
    if with_messages {
        let rows = transaction.fetch(WHOLE, params().list("ids", page.items.iter().map(|posted| posted.id))).await?;
        let mut messages: HashMap<PostId, Json> = decode(rows, |row| Ok((row.get("id")?, row.get("message")?)))?;
        page.items.iter_mut().for_each(|posted| posted.message = messages.remove(&posted.id));
    }
    transaction.commit().await?;
    Ok(page)
}

pub(in crate::provider::sql) async fn posted(db: &Database, ids: &[PostId]) -> Result<Vec<Option<Posted>>> {
    let rows = db.call(Mode::Read, WHOLE, params().list("ids", ids.iter().copied())).await?;
    let found: HashMap<_, _> = decode(rows, |row| whole(row).map(|posted| (posted.id, posted)))?;
    Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
}

/// The inboxes of the instances in `:ids`, each in order.
pub(in crate::provider::sql) async fn export(
    transaction: &mut Transaction<'_>,
    ids: Params<'_>,
) -> Result<Vec<(InstanceId, ExportedPost)>> {
    let named = transaction.pick(NAMED);
    let [by_id, by_key] = [
        ("posts", "posts.instance_id = named.value".to_owned()),
        (BY_KEY, format!("keys.instance_id = named.value AND {HAS_KEY}")),
    ]
    .map(|(tables, test)| {
        format!(
            "SELECT named.value AS exported, coalesce(place, posts.id) AS turn, posts.*,
                    (SELECT message FROM inbox WHERE inbox.id = posts.id) AS message
             FROM {named} CROSS JOIN {tables} WHERE {test} AND stage <> 'answered' AND kind <> 'spawn'"
        )
    });
    let rows = transaction.fetch(&format!("{by_id} UNION ALL {by_key} ORDER BY turn"), ids).await?;
    decode(rows, |row| Ok((row.get("exported")?, whole(row)?.into())))
}

fn whole(row: &Row) -> Result<Posted> {
    Ok(Posted { message: Some(row.get("message")?), ..post_rows::posted(row)? })
}
