//! Puts the messages that are due in line at their instances, lowest number first.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    aftermath,
    settling::{self, Settlement},
    turn,
};
use crate::{
    model::{Fate, InstanceId, NewInstance, PostState, Posted, Result, Route, Signal, Timestamp, site_key},
    provider::{
        control::Imported,
        sql::{
            db::{Database, Mode, Transaction, decode, params},
            inserts::{self, Origin},
            post_rows,
        },
    },
};

/// Saves of the instances concerned wait for a turn to end.
const AT_ONCE: usize = 500;
const RELEASED_AT_ONCE: usize = 10_000;

const NEXT: &str = "
    SELECT (SELECT id FROM inbox WHERE route_at = 0 ORDER BY route_at, id LIMIT 1) AS first_due,
           (SELECT route_at FROM inbox WHERE route_at > 0 ORDER BY route_at LIMIT 1) AS held_until,
           (SELECT due_at FROM ended ORDER BY due_at LIMIT 1) AS ended_at";
const RELEASE: &str = "
    UPDATE inbox SET route_at = 0
    WHERE id IN (SELECT id FROM inbox WHERE route_at > 0 AND route_at <= :now ORDER BY route_at LIMIT :most) RETURNING id";
/// A key that came while a message was being set to wait for it has left that message `unmatched`. A child may come
/// with both its id and a key, which must be free.
const DUE: &str = "
    SELECT due.*, CASE WHEN instance_id IS NULL AND recipient IS NOT NULL THEN
               (SELECT id FROM inbox WHERE instance_id IS NULL AND key = due.key AND workflow = due.workflow
                                       AND site_key = due.site_key AND stage = 'unmatched' LIMIT 1) END AS overlooked
    FROM (SELECT *, coalesce(CASE WHEN instance_id IS NULL OR kind = 'spawn' THEN
                        (SELECT instance_id FROM keys WHERE key = posts.key AND workflow = posts.workflow AND site_key = posts.site_key)
                    END, instance_id) AS recipient
          FROM posts WHERE route_at = 0 ORDER BY route_at, id LIMIT :most) due";
const MATCH: &str = "
    UPDATE inbox SET stage = 'accepted', route_at = 0
    WHERE instance_id IS NULL AND key = :key AND workflow = :workflow AND site_key = :site_key AND stage = 'unmatched'";

pub(super) async fn route(db: &Database) -> Result<Option<Duration>> {
    let mut transaction = db.begin(Mode::Relaxed).await?;
    let now = transaction.now();
    let Some(next) = transaction.fetch_one(NEXT, params()).await? else { return Ok(None) };
    let (held_until, ended_at) = (next.maybe::<Timestamp>("held_until")?, next.maybe::<Timestamp>("ended_at")?);
    let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
    if next.maybe::<i64>("first_due")?.is_none() && !is_due(held_until) && !is_due(ended_at) {
        transaction.commit().await?;
        return Ok(held_until.into_iter().chain(ended_at).min().and_then(|time| (time - now).to_std().ok()));
    }
    turn::wait(&mut transaction).await?;
    // All whose time has come join the others first, or a later post could overtake one.
    let is_behind = is_due(held_until)
        && transaction.fetch(RELEASE, params().set("most", RELEASED_AT_ONCE)).await?.len() == RELEASED_AT_ONCE;
    let signals = if is_behind { Vec::new() } else { route_due(&mut transaction).await? };
    transaction.commit().await?;
    db.signals.send_later(signals);
    if is_due(ended_at) {
        aftermath::clear_lines(db).await?;
        aftermath::end_children(db).await?;
    }
    Ok(Some(Duration::ZERO))
}

/// Tells the instances that messages are for apart.
type Address = (Option<InstanceId>, Option<String>, Option<String>, Option<String>);

fn address(Posted { to, .. }: &Posted) -> Address {
    (to.instance.filter(|_| to.key.is_none()), to.site.as_deref().map(site_key), to.workflow.clone(), to.key.clone())
}

async fn route_due(transaction: &mut Transaction<'_>) -> Result<Vec<Signal>> {
    let mut due: Vec<(Posted, Option<InstanceId>, Option<i64>)> =
        decode(transaction.fetch(DUE, params().set("most", AT_ONCE)).await?, |row| {
            Ok((post_rows::posted(row)?, row.maybe("recipient")?, row.maybe("overlooked")?))
        })?;
    due.sort_by_key(|(posted, ..)| posted.id);
    let overlooked: HashSet<_> =
        due.iter().filter(|(.., other)| other.is_some()).map(|(posted, ..)| address(posted)).collect();
    if !overlooked.is_empty() {
        for (_, site_key, workflow, key) in overlooked {
            transaction
                .fetch(MATCH, params().set("site_key", site_key).set("workflow", workflow).set("key", key))
                .await?;
        }
        return Ok(Vec::new());
    }
    // A parent that ends meanwhile would not see its new child.
    let concerned =
        due.iter().flat_map(|(posted, recipient, _)| recipient.iter().copied().chain(posted.parent.map(|(id, _)| id)));
    let locked = turn::lock(transaction, concerned.collect()).await?;
    let messages: Vec<_> = due
        .into_iter()
        .filter_map(|(posted, recipient, _)| match recipient.and_then(|id| locked.get(&id)) {
            Some(found) => (!found.was_deleted).then_some((posted, Some(&found.recipient))),
            // An instance that was deleted just now may have left its key to another.
            None => (recipient == posted.to.instance).then_some((posted, None)),
        })
        .collect();
    let routes = settling::routes(transaction, &messages).await?;

    let (mut settlement, mut creating, mut created) = (Settlement::default(), Vec::new(), HashSet::new());
    for ((mut posted, recipient), route) in messages.into_iter().zip(routes) {
        match (route, recipient) {
            // The next turn finds the new instance, and the messages that were waiting for it too.
            (_, None) if created.contains(&address(&posted)) => {}
            (Route::Create(new), _) => {
                created.insert(address(&posted));
                creating.push((posted, *new));
            }
            (Route::Deliver, recipient) => {
                recipient.iter().for_each(|it| settlement.deliver(posted.clone(), it.id, false))
            }
            (Route::Wait(until), _) => settlement.wait(posted, until),
            (Route::End(fate, told), recipient) => {
                let is_its = recipient.filter(|_| posted.parent.is_none() && posted.state != PostState::Answered);
                posted.to.instance = is_its.map(|it| it.id).or(posted.to.instance);
                settlement.end(posted, &fate, told, transaction.now());
            }
        }
    }
    let mut signals = create(transaction, creating, &locked, &mut settlement).await?;
    for due in settlement.write(transaction).await?.iter().filter_map(|id| locked.get(id)) {
        signals.push(due.lock.map_or(Signal::Due(due.service, 0), Signal::Wanted));
    }
    signals.append(&mut settlement.signals);
    Ok(signals)
}

/// A message whose key somebody else takes at this moment is left for the next turn.
async fn create(
    transaction: &mut Transaction<'_>,
    creating: Vec<(Posted, NewInstance)>,
    locked: &HashMap<InstanceId, turn::Locked>,
    settlement: &mut Settlement,
) -> Result<Vec<Signal>> {
    let (messages, new): (Vec<_>, Vec<_>) = creating.into_iter().unzip();
    let (now, mut valid) = (transaction.now(), Vec::new());
    for (posted, instance) in messages.into_iter().zip(inserts::complete(new, now)) {
        match instance {
            Ok(instance) => valid.push((posted, instance)),
            Err(error) => settlement.end(posted, &Fate::Dead(error.into()), None, now),
        }
    }
    let inserted =
        inserts::insert(transaction, valid.iter().map(|(_, instance)| instance).collect(), Origin::Post).await?;
    let mut orphaned = HashSet::new();
    for ((posted, instance), result) in valid.into_iter().zip(inserted.results) {
        if matches!(result, Ok(Imported::Created(_))) {
            settlement.deliver(posted, instance.id, true);
            let has_ended = |parent: &InstanceId| locked.get(parent).is_none_or(|it| it.recipient.status.is_finished());
            orphaned.extend(instance.parent.filter(has_ended));
        } else {
            settlement.leave(posted);
        }
    }
    for parent in orphaned {
        aftermath::note_orphans(transaction, parent).await?;
    }
    Ok(inserted.signals)
}
