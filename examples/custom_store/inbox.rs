//! Posted messages.

use std::time::Duration;

use wfms::{
    model::*,
    provider::{Inbox, Mend, RecordWrite, Scope, async_trait, protocol::*},
};

use crate::{
    control::operate,
    data::{Data, Entry, Kept, between},
    file::JsonStore,
};

#[async_trait]
impl Inbox for JsonStore {
    async fn workflows(&self) -> Result<Workflows> {
        self.transaction(|data| Ok(data.workflows.iter().cloned().collect())).await
    }

    async fn post(&self, posts: Vec<NewPost>, record: Option<&RecordWrite>) -> Result<Vec<PostId>> {
        self.transaction(|data| {
            if record.is_some_and(|record| !data.write_record(record)) {
                return Err(Error::new(Code::Busy, "somebody else has changed the record"));
            }
            for post in &posts {
                match (addressee(data, &post.to, post.kind), post.to.instance) {
                    (None, Some(id)) if post.kind == PostKind::Message => return Err(Error::no_instance(id)),
                    (Some(entry), _) if entry.line.len() as u64 >= limits::WAITING_POSTS => {
                        return Err(NewPost::inbox_full(entry.instance.id));
                    }
                    _ => {}
                }
            }
            data.add_posts(posts)
        })
        .await
    }

    async fn route(&self) -> Result<Option<Duration>> {
        self.transaction(|data| {
            let (before, mut waits) = (data.last_post, Vec::new());
            for id in data.inbox.keys().copied().collect::<Vec<_>>() {
                match route(data, id)? {
                    Some(Duration::ZERO) => return Ok(Some(Duration::ZERO)),
                    wait => waits.extend(wait),
                }
            }
            waits.extend(end_children(data)?);
            Ok(if data.last_post > before { Some(Duration::ZERO) } else { waits.into_iter().min() })
        })
        .await
    }

    async fn list(&self, filter: &PostFilter, page: PageRequest, with_messages: bool) -> Result<Page<Posted>> {
        self.transaction(|data| {
            let is_wanted = |posted: &Posted| {
                (posted.state == PostState::Dead) == filter.dead
                    && (filter.workflow.is_none() || filter.workflow == posted.to.workflow)
                    && (filter.key.is_none() || filter.key == posted.to.key)
                    && Some(posted.cursor()) > page.after
            };
            let shown = |posted: Posted| Posted { message: posted.message.filter(|_| with_messages), ..posted };
            let items = unhandled(data, filter.instance).filter(is_wanted).map(shown).collect();
            Ok(Page::cut(items, page.limit, Posted::cursor))
        })
        .await
    }

    async fn posted(&self, id: PostId) -> Result<Option<Posted>> {
        self.transaction(|data| Ok(data.inbox.get(&id).map(|kept| kept.posted.clone()))).await
    }

    async fn mend(&self, mend: Mend, ids: &[PostId], by: &Actor) -> Result<Vec<Result<()>>> {
        self.transaction(|data| Ok(ids.iter().map(|&id| mend_one(data, mend, id, by)).collect())).await
    }
}

/// The waiting messages and dead letters of one instance, or of all.
pub fn unhandled(data: &Data, instance: Option<InstanceId>) -> impl Iterator<Item = Posted> {
    let all = data.inbox.values().map(|kept| &kept.posted).filter(|posted| posted.state != PostState::Answered);
    all.filter_map(move |posted| {
        let found = addressee(data, &posted.to, posted.kind).map(|entry| &entry.instance);
        let is_its = instance.is_none() || instance == posted.to.instance.or(found.map(|it| it.id));
        is_its.then(|| Posted { instance_status: found.map(|it| it.status), ..posted.clone() })
    })
}

fn addressee<'a>(data: &'a Data, to: &Destination, kind: PostKind) -> Option<&'a Entry> {
    let by_key = || data.named(&site_key(to.site.as_ref()?), to.workflow.as_ref()?, to.key.as_ref()?);
    // A child may come with both its id and a key, which must be free.
    let has_key = by_key().filter(|_| kind == PostKind::Spawn);
    data.instances.get(&has_key.or(to.instance).or_else(by_key)?)
}

/// Says when to look at the message again. After zero, all must be looked at again from the first.
fn route(data: &mut Data, id: PostId) -> Result<Option<Duration>> {
    let (now, Some(Kept { posted, ended_at })) = (data.now, data.inbox.get(&id)) else { return Ok(None) };
    let due = match posted.state {
        PostState::Dead => return Ok(None),
        PostState::Answered => ended_at.unwrap_or(now) + Fate::ANSWER_KEPT,
        _ => posted.at,
    };
    if due > now {
        return Ok(Some(between(now, due)));
    }
    let entry = addressee(data, &posted.to, posted.kind);
    let recipient = entry.map(|Entry { instance: it, .. }| Recipient {
        id: it.id,
        site: it.site.clone(),
        workflow: it.workflow.clone(),
        status: it.status,
    });
    let (reply, in_line) =
        (entry.and_then(|entry| entry.reply_to(posted.message_id.as_ref())), posted.state.is_in_line());
    match (posted.route(recipient.as_ref(), reply, now), recipient) {
        (_, Some(it)) if in_line && !it.status.is_finished() => {}
        (Route::Deliver, it) => it.into_iter().try_for_each(|it| deliver(data, id, it.id))?,
        (Route::Create(new), _) => {
            let instance = new.complete(now)?;
            let created = instance.id;
            let has_ended = |parent: &_| data.instances.get(parent).is_none_or(|it| it.instance.status.is_finished());
            data.ended.extend(instance.parent.filter(has_ended));
            data.insert(instance, true)?;
            (data.entry(created)?.is_unsaved, data.entry(created)?.pinned) = (false, Some(id));
            data.inbox.entry(id).and_modify(|kept| kept.posted.kind = PostKind::Start);
            return deliver(data, id, created).map(|()| Some(Duration::ZERO));
        }
        (Route::Wait(until), _) => {
            data.inbox.entry(id).and_modify(|kept| kept.posted.state = PostState::Unmatched);
            return Ok(Some(between(now, until)));
        }
        (Route::End(fate, told), it) => {
            let its = it.map(|it| it.id).filter(|_| told.is_none());
            data.inbox.entry(id).and_modify(|kept| kept.posted.to.instance = its.or(kept.posted.to.instance));
            data.settle(id, &fate);
            data.add_posts(told.map(|post| *post))?;
        }
    }
    Ok(None)
}

fn deliver(data: &mut Data, id: PostId, instance: InstanceId) -> Result<()> {
    data.inbox.entry(id).and_modify(|Kept { posted, .. }| {
        (posted.state, posted.to.instance, posted.parent) = (PostState::Waiting, Some(instance), None);
    });
    let (now, entry) = (data.now, data.entry(instance)?);
    entry.line.insert(id);
    if entry.line.len() == 1 {
        entry.plan_wake(entry.progress.posts_from(&entry.instance, now));
    }
    Ok(())
}

/// Says when to try again, if a child's own command is being delivered.
fn end_children(data: &mut Data) -> Result<Option<Duration>> {
    let orphan = |Entry { instance: child, .. }: &Entry| {
        let has_ended = data.ended.contains(&child.parent?);
        Some((child.id, child.on_parent_end?.action()?)).filter(|_| has_ended && !child.status.is_finished())
    };
    let mut again = None;
    for (child, action) in data.instances.values().filter_map(orphan).collect::<Vec<_>>() {
        let request =
            Request { reason: Some(OnParentEnd::REASON.to_owned()), ..Request::new(action, OnParentEnd::ACTOR) };
        match operate(data, &request, child, Scope::Named) {
            Ok(_) => data.entry(child)?.instance.on_parent_end = Some(OnParentEnd::Leave),
            Err(_) => again = Some(Duration::from_secs(1)),
        }
    }
    data.ended.retain(|_| again.is_some());
    Ok(again)
}

fn mend_one(data: &mut Data, mend: Mend, id: PostId, by: &Actor) -> Result<()> {
    let (now, posted) = (data.now, data.inbox.get(&id).map(|kept| kept.posted.clone()));
    let holder = posted.as_ref().filter(|posted| posted.state.is_in_line()).and_then(|posted| posted.to.instance);
    mend.admit(id, posted.as_ref(), holder.is_some_and(|id| data.instances[&id].lock.is_some()))?;
    posted.iter().for_each(|posted| data.record(&mend.act(posted, by)));
    if mend == Mend::Retry {
        data.inbox.entry(id).and_modify(|kept| {
            kept.route_anew();
            (kept.posted.at, kept.posted.expires_at, kept.posted.awaited) = (now, now + NewPost::PATIENCE, false);
        });
        return Ok(());
    }
    data.inbox.remove(&id);
    data.add_posts(posted.as_ref().and_then(Posted::tell_parent_of_discard))?;
    let Some(holder) = holder else { return Ok(()) };
    let entry = data.entry(holder)?;
    posted.iter().for_each(|posted| entry.note(&posted.discarded_by(by), now));
    entry.line.remove(&id);
    entry.pinned.take_if(|pinned| *pinned == id);
    entry.progress.retrying.forget_post(id);
    entry.plan_wake(entry.progress.posts_from(&entry.instance, now));
    match entry.unstarted && posted.is_some_and(|posted| posted.kind == PostKind::Start) {
        true => data.abandon(holder, None),
        false => Ok(()),
    }
}
