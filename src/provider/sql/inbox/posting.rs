//! Accepts the posts of senders, many in one round trip.

use std::collections::HashSet;

use crate::{
    model::{Code, Error, NewPost, PostId, PostKind, Result, limits::WAITING_POSTS, site_key},
    provider::{
        record::RecordWrite,
        sql::{
            db::{Database, Mode, Params, Row, Sql, column, params},
            post_rows, records,
        },
    },
};

/// Either the posts' numbers, or one row with the instance that refuses.
const POST: Sql = Sql {
    postgres: "SELECT *, (SELECT wfms.commit_durably()) FROM wfms.post_all(
                   _posts => :posts, _instance_id => :instance_id, _site_key => :site_key, _workflow => :workflow,
                   _key => :key, _most => :most)",
    sqlite: "INSERT INTO picked (id, row)
             SELECT target, jsonb(waiting IS NOT NULL) FROM (
                 SELECT target, (SELECT waiting_posts FROM instances WHERE id = target) AS waiting FROM (
                     SELECT coalesce(value ->> 'instance_id', (
                         SELECT instance_id FROM keys WHERE keys.key = value ->> 'key' AND workflow = value ->> 'workflow'
                                                        AND site_key = value ->> 'site_key')) AS target
                     FROM jsonb_each(:rows)))
             WHERE target IS NOT NULL AND coalesce(waiting >= :most, true) LIMIT 1;
             INSERT INTO new_posts SELECT value, :now FROM jsonb_each(:posts) WHERE NOT EXISTS (SELECT 1 FROM picked);
             SELECT id, NULL AS refused FROM inbox WHERE NOT EXISTS (SELECT 1 FROM picked) ORDER BY id DESC LIMIT :count;
             DELETE FROM picked RETURNING id AS refused, row ->> '$' AS is_full",
};

/// One batch's refusal fails them all, and each is then tried alone.
pub(in crate::provider::sql) async fn post(db: &Database, batches: &[Vec<NewPost>]) -> Result<Vec<Vec<PostId>>> {
    let mut ids = numbers(db.call(Mode::Write, POST, columns(batches.iter().flatten())).await?)?.into_iter();
    Ok(batches.iter().map(|batch| ids.by_ref().take(batch.len()).collect()).collect())
}

pub(super) async fn post_with(db: &Database, posts: &[NewPost], record: &RecordWrite) -> Result<Vec<PostId>> {
    let mut transaction = db.begin(Mode::Write).await?;
    if !records::write_in(&mut transaction, record).await? {
        return Err(Error::new(Code::Busy, format!("somebody else has changed the {}", record.kind)));
    }
    let ids = numbers(transaction.fetch(POST, columns(posts.iter())).await?)?;
    transaction.commit().await.map(|()| ids)
}

fn columns<'a>(posts: impl Iterator<Item = &'a NewPost> + Clone) -> Params<'a> {
    let mut seen = HashSet::new();
    let distinct =
        posts.clone().filter(|NewPost { to, .. }| seen.insert((to.instance, &to.site, &to.workflow, &to.key)));
    params()
        .set("posts", post_rows::array(posts.clone()))
        .set("count", posts.clone().count())
        .set("most", WAITING_POSTS)
        .rows(distinct)
        .column("instance_id", |post| post.to.instance.filter(|_| post.kind == PostKind::Message))
        .column("site_key", |post| post.to.site.as_deref().map(site_key))
        .column("workflow", |post| post.to.workflow.as_ref())
        .column("key", |post| post.to.key.as_ref())
        .done()
}

fn numbers(rows: Vec<Row>) -> Result<Vec<PostId>> {
    if let Some(row) = rows.first()
        && let Some(instance) = row.maybe("refused")?
    {
        return Err(if row.get("is_full")? { NewPost::inbox_full(instance) } else { Error::no_instance(instance) });
    }
    let mut ids: Vec<_> = column(rows, "id")?;
    ids.sort();
    Ok(ids)
}
