//! Carries out the routes of some messages.

use std::collections::{BTreeMap, HashMap};

use crate::{
    model::{
        Fate, InstanceId, Json, NewPost, PostId, PostKind, PostState, Posted, Recipient, Result, Route, Signal,
        Timestamp, site_key,
    },
    provider::sql::{
        db::{Sql, Transaction, column, json, params},
        post_rows, replies,
    },
};

/// A message whose key has come since it was read must not go on waiting for that, and is left for the next turn.
const CHANGE: Sql = Sql {
    postgres: "UPDATE inbox SET stage = new.stage, kind = new.kind, instance_id = new.instance_id, parent_id = new.parent_id,
                                site_key = new.site_key, place = new.place, route_at = new.route_at, failure = new.failure,
                                message = coalesce(new.reply, message), dead_at = CASE WHEN new.stage = 'dead' THEN :now END
               FROM unnest(:id, :was, :stage, :kind, :instance_id, :parent_id, :place, :route_at, :failure, :reply, :site_key)
                    AS new (id, was, stage, kind, instance_id, parent_id, place, route_at, failure, reply, site_key)
               WHERE inbox.id = ANY (ARRAY[new.id]) AND (inbox.stage = new.was OR new.place IS NOT NULL) IS TRUE",
    sqlite: "UPDATE inbox SET stage = value ->> 'stage', kind = value ->> 'kind', instance_id = value ->> 'instance_id',
                              parent_id = value ->> 'parent_id', place = value ->> 'place', route_at = value ->> 'route_at',
                              site_key = value ->> 'site_key',
                              failure = value ->> 'failure', message = coalesce(value ->> 'reply', message),
                              dead_at = iif(value ->> 'stage' = 'dead', :now, NULL)
             FROM jsonb_each(:rows) WHERE inbox.id = value ->> 'id' AND (stage = value ->> 'was' OR value ->> 'place' IS NOT NULL)",
};
pub(super) const DELETE: Sql = Sql {
    postgres: "DELETE FROM inbox WHERE id = ANY (:ids)",
    sqlite: "DELETE FROM inbox WHERE id IN (SELECT value FROM json_each(:ids))",
};
/// An instance whose line was empty becomes due, unless it may not run. It returns those that have.
const LENGTHEN: Sql = Sql {
    postgres: "UPDATE instances SET waiting_posts = waiting_posts + more,
                   posts_at = CASE WHEN status IN ('active', 'idle') AND canceling IS NULL THEN coalesce(posts_at, :now) END,
                   wake_at = CASE WHEN status IN ('active', 'idle') AND canceling IS NULL AND posts_at IS NULL
                                  THEN least(wake_at, :now) ELSE wake_at END
               FROM unnest(:id, :more) AS named (id, more) WHERE instances.id = ANY (ARRAY[named.id])
               RETURNING CASE WHEN posts_at = :now THEN instances.id END AS due",
    sqlite: "UPDATE instances SET waiting_posts = waiting_posts + (value ->> 'more'),
                 posts_at = CASE WHEN status IN ('active', 'idle') AND canceling IS NULL THEN coalesce(posts_at, :now) END,
                 wake_at = CASE WHEN status IN ('active', 'idle') AND canceling IS NULL AND posts_at IS NULL
                                THEN min(coalesce(wake_at, :now), :now) ELSE wake_at END
             FROM jsonb_each(:rows) WHERE instances.id = value ->> 'id'
             RETURNING CASE WHEN posts_at = :now THEN id END AS due",
};

/// What is to be written for some messages.
#[derive(Default)]
pub(super) struct Settlement {
    changes: Vec<Change>,
    gone: Vec<PostId>,
    posts: Vec<NewPost>,
    /// How many join each instance's line.
    joined: BTreeMap<InstanceId, u64>,
    pub(super) signals: Vec<Signal>,
}

struct Change {
    /// As it is to be, with a reply in place of the message.
    posted: Posted,
    was: PostState,
    place: Option<i64>,
    route_at: Option<Timestamp>,
}

/// The route of each message, given its recipient.
pub(super) async fn routes(
    transaction: &mut Transaction<'_>,
    messages: &[(Posted, Option<&Recipient>)],
) -> Result<Vec<Route>> {
    let id_of =
        |(posted, recipient): &(Posted, Option<&Recipient>)| Some(((*recipient)?.id, posted.message_id.clone()?));
    let ids: Vec<_> = messages.iter().filter_map(id_of).collect();
    let replies: HashMap<_, Json> = replies::found(transaction.fetch(replies::FIND, replies::asking(&ids)).await?)?;
    let route = |message: &(Posted, _)| {
        message.0.route(message.1, id_of(message).and_then(|id| replies.get(&id).cloned()), transaction.now())
    };
    Ok(messages.iter().map(route).collect())
}

impl Settlement {
    /// Puts a message in line, `first` if it has created the instance.
    pub(super) fn deliver(&mut self, mut posted: Posted, instance: InstanceId, first: bool) {
        let was = std::mem::replace(&mut posted.state, PostState::Waiting);
        (posted.to.instance, posted.parent) = (Some(instance), None);
        if first {
            posted.kind = PostKind::Start;
        }
        *self.joined.entry(instance).or_default() += 1;
        self.changes.push(Change { place: Some(if first { 0 } else { posted.id.0 }), posted, was, route_at: None });
    }

    /// Leaves a message for the next turn.
    pub(super) fn leave(&mut self, posted: Posted) {
        self.changes.push(Change { was: posted.state, posted, place: None, route_at: Some(Timestamp::UNIX_EPOCH) });
    }

    pub(super) fn wait(&mut self, mut posted: Posted, until: Timestamp) {
        let was = std::mem::replace(&mut posted.state, PostState::Unmatched);
        self.changes.push(Change { posted, was, place: None, route_at: Some(until) });
    }

    pub(super) fn end(&mut self, mut posted: Posted, fate: &Fate, told: Option<Box<NewPost>>, now: Timestamp) {
        self.posts.extend(told.map(|post| *post));
        self.signals.extend(posted.awaited.then_some(Signal::Settled(posted.id)));
        let Some(state) = posted.state_after(fate) else { return self.gone.push(posted.id) };
        let was = std::mem::replace(&mut posted.state, state);
        (posted.failure, posted.message, posted.parent) = (fate.failure().cloned(), fate.reply().cloned(), None);
        let route_at = (state == PostState::Answered).then(|| now + Fate::ANSWER_KEPT);
        self.changes.push(Change { posted, was, place: None, route_at });
    }

    /// Returns the instances that have become due.
    pub(super) async fn write(&self, transaction: &mut Transaction<'_>) -> Result<Vec<InstanceId>> {
        let changes = params()
            .rows(&self.changes)
            .column("id", |change| change.posted.id)
            .column("was", |change| change.was)
            .column("stage", |change| change.posted.state)
            .column("kind", |change| change.posted.kind)
            .column("instance_id", |change| change.posted.to.instance)
            .column("parent_id", |change| change.posted.parent.map(|(parent, _)| parent))
            // `wfms.post` only guesses how a site that the store has never had is compared.
            .column("site_key", |change| change.posted.to.site.as_deref().map(site_key))
            .column("place", |change| change.place)
            .column("route_at", |change| change.route_at)
            .column("failure", |change| change.posted.failure.as_ref().map(json))
            .column("reply", |change| change.posted.message.as_ref());
        transaction.fetch(CHANGE, changes.done()).await?;
        transaction.fetch(DELETE, params().list("ids", self.gone.iter().copied())).await?;
        post_rows::add(transaction, &self.posts).await?;
        let joined = params().rows(&self.joined).column("id", |(id, _)| *id).column("more", |(_, more)| *more);
        let mut rows = transaction.fetch(LENGTHEN, joined.done()).await?;
        rows.retain(|row| !matches!(row.maybe::<InstanceId>("due"), Ok(None)));
        column(rows, "due")
    }
}
