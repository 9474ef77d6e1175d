//! Retries and discards messages for an operator.

use std::collections::{BTreeMap, HashMap};

use super::{settling, turn};
use crate::{
    model::{Actor, InstanceId, NewPost, PostId, PostKind, Posted, Result, Retrying, Signal},
    provider::{
        inbox::Mend,
        sql::{
            acts,
            db::{Database, Mode, Sql, Transaction, decode, json, params},
            deletes, journal, post_rows,
        },
    },
};

const READ: Sql = Sql {
    postgres: "SELECT * FROM posts WHERE id = ANY (:ids)",
    sqlite: "SELECT * FROM posts WHERE id IN (SELECT value FROM json_each(:ids))",
};
const RETRY: Sql = Sql {
    postgres: "UPDATE inbox SET stage = 'accepted', route_at = 0, failure = NULL, dead_at = NULL, awaited = 0, ready_at = :now,
                                expires_at = :now + :patience, instance_id = CASE WHEN key IS NULL THEN instance_id END
               WHERE id = ANY (:ids)",
    sqlite: "UPDATE inbox SET stage = 'accepted', route_at = 0, failure = NULL, dead_at = NULL, awaited = 0, ready_at = :now,
                              expires_at = :now + :patience, instance_id = CASE WHEN key IS NULL THEN instance_id END
             WHERE id IN (SELECT value FROM json_each(:ids))",
};
/// The next message need not wait out the backoff of the one that has gone.
const SHORTEN: &str = "
    UPDATE instances
    SET waiting_posts = waiting_posts - :gone, retries = :retries, failure = :failure, retrying = :retrying, wakes = 0,
        posts_at = CASE WHEN waiting_posts > :gone AND posts_at IS NOT NULL THEN :now END,
        wake_at = CASE WHEN waiting_posts > :gone AND posts_at IS NOT NULL THEN :now ELSE due_at END
    WHERE id = :id";

pub(super) async fn mend(db: &Database, mend: Mend, ids: &[PostId], by: &Actor) -> Result<Vec<Result<()>>> {
    let mut transaction = turn::take(db, Mode::Write).await?;
    let in_line = read(&mut transaction, ids).await?.into_values().filter(|posted| posted.state.is_in_line());
    let locked = turn::lock(&mut transaction, in_line.filter_map(|posted| posted.to.instance).collect()).await?;
    // Again, since a save may have handled some before their instances were locked.
    let (mut found, mut admitted) = (read(&mut transaction, ids).await?, Vec::new());
    let admit = |&id: &PostId| {
        let posted = found.remove(&id);
        let instance = posted.as_ref().and_then(|posted| locked.get(&posted.to.instance?));
        mend.admit(id, posted.as_ref(), instance.is_some_and(|it| it.lock.is_some())).map(|()| admitted.extend(posted))
    };
    let results = ids.iter().map(admit).collect();
    acts::record(&mut transaction, &admitted.iter().map(|posted| mend.act(posted, by)).collect::<Vec<_>>()).await?;
    let named = params().list("ids", admitted.iter().map(|posted| posted.id));
    match mend {
        Mend::Retry => drop(transaction.fetch(RETRY, named.set("patience", NewPost::PATIENCE)).await?),
        Mend::Discard => {
            transaction.fetch(settling::DELETE, named).await?;
            let told: Vec<_> = admitted.iter().filter_map(Posted::tell_parent_of_discard).collect();
            post_rows::add(&mut transaction, &told).await?;
            let mut lines = BTreeMap::<_, Vec<_>>::new();
            for posted in admitted.iter().filter(|posted| posted.state.is_in_line()) {
                lines.entry(posted.to.instance).or_default().push(posted);
            }
            for (instance, gone) in lines.into_iter().filter_map(|(instance, gone)| Some((instance?, gone))) {
                for posted in &gone {
                    journal::append(&mut transaction, &[(instance, posted.discarded_by(by))]).await?;
                }
                shorten(&mut transaction, instance, &gone).await?;
            }
        }
    }
    transaction.commit().await?;
    db.signals.send(locked.values().map(|it| Signal::Due(it.service, 0)).chain([Signal::Posted])).await;
    Ok(results)
}

async fn read(transaction: &mut Transaction<'_>, ids: &[PostId]) -> Result<HashMap<PostId, Posted>> {
    let rows = transaction.fetch(READ, params().list("ids", ids.iter().copied())).await?;
    decode(rows, |row| post_rows::posted(row).map(|posted| (posted.id, posted)))
}

async fn shorten(transaction: &mut Transaction<'_>, id: InstanceId, gone: &[&Posted]) -> Result<()> {
    let statement = "SELECT retrying, unstarted FROM instances WHERE id = :id";
    let Some(row) = transaction.fetch_one(statement, params().set("id", id)).await? else { return Ok(()) };
    if row.get("unstarted")? && gone.iter().any(|posted| posted.kind == PostKind::Start) {
        return deletes::unstarted(transaction, &[id], None).await.map(drop);
    }
    let mut retrying = row.json::<Option<Retrying>>("retrying")?.unwrap_or_default();
    gone.iter().for_each(|posted| retrying.forget_post(posted.id));
    let (retries, failure) = retrying.worst().unzip();
    let shortened = params()
        .set("id", id)
        .set("gone", gone.len())
        .set("retries", retries.unwrap_or(0))
        .set("failure", failure.map(json))
        .set("retrying", failure.map(|_| json(&retrying)));
    transaction.fetch(SHORTEN, shortened).await.map(drop)
}
