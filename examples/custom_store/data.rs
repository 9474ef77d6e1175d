//! What the file holds, and the changes that several operations share.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use wfms::{
    model::*,
    provider::{RecordWrite, protocol::*},
};

use crate::journal::Journal;

#[derive(Default, Serialize, Deserialize)]
pub struct Data {
    #[serde(skip)]
    pub now: Timestamp,
    pub instances: BTreeMap<InstanceId, Entry>,
    pub owners: BTreeMap<OwnerId, Registration>,
    /// The fence of each lock at the moment when it was taken from its holder.
    pub lost_locks: BTreeMap<LockId, Fence>,
    /// A service's place here is its id.
    pub services: Vec<Service>,
    pub workflows: BTreeSet<(String, Service)>,
    pub inbox: BTreeMap<PostId, Kept>,
    pub last_post: PostId,
    /// The parents that have ended, and whose children may not all have their commands.
    pub ended: BTreeSet<InstanceId>,
    pub history: Vec<HistoryEntry>,
    pub acts: Vec<AuditEntry>,
    /// The keys of deleted instances.
    pub former_keys: BTreeMap<InstanceId, Vec<String>>,
    /// By kind and name.
    pub records: BTreeMap<String, BTreeMap<String, StoredRecord>>,
    pub last_command: CommandId,
    pub takeovers: u64,
}

/// An instance, whole, with all that belongs to it.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub instance: Instance,
    pub progress: Progress,
    pub journal: Journal,
    pub unstarted: bool,
    /// Whether it goes if its lock is released: a lock request created it, and nothing has been saved since.
    pub is_unsaved: bool,
    /// When each of its remembered replies was given.
    pub replied_at: Vec<Timestamp>,
    /// The posted messages in its line. The first stays first if it is pinned.
    pub line: BTreeSet<PostId>,
    pub pinned: Option<PostId>,
    pub posts_at: Option<Timestamp>,
    pub fence: Fence,
    /// Newest first.
    pub saves: Vec<[u8; 6]>,
    pub crashes: u32,
    pub lock: Option<Lock>,
    pub waiter: Option<Waiter>,
    /// How often it has been woken since its last save, when it will be next, and what went wrong.
    pub wakes: u32,
    pub wake_at: Option<Timestamp>,
    pub wake_failure: Option<Failure>,
    pub queued: Option<Queued>,
    /// With the reason of the command that failed.
    pub error: Option<(ErrorEntry, Option<String>)>,
}

/// A posted message, with when it died or was answered.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub posted: Posted,
    pub ended_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Lock {
    pub id: LockId,
    pub owner: OwnerId,
    pub taken_at: Timestamp,
    pub alone: bool,
    pub version: Option<u32>,
    pub trigger: Option<Trigger>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Waiter {
    pub lock: LockId,
    pub since: Timestamp,
    pub until: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Queued {
    pub command: Command,
    pub claim: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Registration {
    pub machine: String,
    pub lease: Duration,
    pub serves: Option<Service>,
    pub pulls: bool,
    pub started_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct StoredRecord {
    pub value: Json,
    pub version: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub due_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

/// Zero if `to` is not after `from`.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    (to - from).to_std().unwrap_or_default()
}

impl Kept {
    pub fn route_anew(&mut self) {
        let posted = &mut self.posted;
        (posted.state, posted.failure) = (PostState::Accepted, None);
        posted.to.instance.take_if(|_| posted.to.key.is_some());
    }
}

impl Entry {
    pub fn summary(&self) -> Instance {
        Instance { state: None, result: None, replies: Vec::new(), ..self.instance.clone() }
    }

    pub fn command(&self, now: Timestamp) -> Option<Command> {
        let Queued { command, claim } = self.queued.as_ref()?;
        Some(Command { state: CommandState::of(command.next_attempt_at, claim.is_some(), now), ..command.clone() })
    }

    pub fn due_at(&self) -> Option<Timestamp> {
        self.progress.due_at(&self.instance).into_iter().chain(self.posts_at).min()
    }

    pub fn is_wanted(&self, now: Timestamp) -> bool {
        self.waiter.is_some_and(|waiter| waiter.until > now)
    }

    /// Has it woken for its line, if it may handle that `from` some time.
    pub fn plan_wake(&mut self, from: Option<Timestamp>) {
        self.posts_at = from.filter(|_| !self.line.is_empty());
        (self.wakes, self.wake_at) = (0, self.due_at());
    }

    pub fn reply_to(&self, message_id: Option<&String>) -> Option<Json> {
        self.instance
            .replies
            .iter()
            .find(|reply| Some(&reply.message_id) == message_id)
            .map(|reply| reply.reply.clone())
    }
}

impl Data {
    pub fn entry(&mut self, id: InstanceId) -> Result<&mut Entry> {
        self.instances.get_mut(&id).ok_or_else(|| Error::no_instance(id))
    }

    /// What is left of the lease of whoever holds the instance.
    pub fn lease_left(&self, entry: &Entry) -> Option<Duration> {
        let owner = self.owners.get(&entry.lock.as_ref()?.owner)?;
        Some(between(self.now, owner.expires_at)).filter(|left| !left.is_zero())
    }

    /// For each live host of the service, whether it pulls.
    pub fn pulling(&self, service: &Service) -> Vec<bool> {
        let live = self.owners.values().filter(|owner| owner.expires_at > self.now);
        live.filter(|owner| owner.serves.iter().any(|own| own.is_same(service))).map(|owner| owner.pulls).collect()
    }

    /// The instance that a key names. `site` is a [`site_key`].
    pub fn named(&self, site: &str, workflow: &str, key: &String) -> Option<InstanceId> {
        let mut all = self.instances.values().map(|entry| &entry.instance);
        all.find(|it| it.keys.contains(key) && it.workflow == workflow && site_key(&it.site) == site).map(|it| it.id)
    }

    pub fn check_keys(&self, instance: &Instance) -> Result<()> {
        let site = site_key(&instance.site);
        let is_taken = |key: &&String| self.named(&site, &instance.workflow, key).is_some_and(|id| id != instance.id);
        let taken = instance.keys.iter().find(is_taken);
        taken.map_or(Ok(()), |key| Err(Error::new(Code::KeyTaken, format!("the key {key:?} names another instance"))))
    }

    pub fn insert(&mut self, mut instance: Instance, unstarted: bool) -> Result<()> {
        self.check_keys(&instance)?;
        if !self.services.contains(&instance.service()) {
            self.services.push(instance.service());
        }
        self.workflows.insert((instance.workflow.clone(), instance.service()));
        self.add_posts(instance.imported_posts())?;
        instance.inbox.clear();
        let entry = Entry {
            wake_at: instance.due_at(None),
            replied_at: vec![self.now; instance.replies.len()],
            is_unsaved: unstarted,
            line: BTreeSet::new(),
            pinned: None,
            posts_at: None,
            instance,
            progress: Progress::default(),
            journal: Journal::default(),
            unstarted,
            fence: Fence(0),
            saves: Vec::new(),
            crashes: 0,
            lock: None,
            waiter: None,
            wakes: 0,
            wake_failure: None,
            queued: None,
            error: None,
        };
        self.instances.insert(entry.instance.id, entry);
        Ok(())
    }

    pub fn add_posts(&mut self, posts: impl IntoIterator<Item = NewPost>) -> Result<Vec<PostId>> {
        let mut ids = Vec::new();
        for NewPost { to, kind, message, message_id, at, expires_after, awaited, parent, dead, traceparent } in posts {
            self.last_post.0 += 1;
            let (id, at, posted_at, ended_at) =
                (self.last_post, at.resolve(self.now)?, self.now, dead.as_ref().map(|_| self.now));
            let waits = if at > self.now { PostState::Delayed } else { PostState::Accepted };
            let state = if dead.is_some() { PostState::Dead } else { waits };
            let (expires_at, failure, message, instance_status) =
                (at.max(self.now) + expires_after, dead, Some(message), None);
            let posted = Posted {
                id,
                to,
                kind,
                state,
                message_id,
                posted_at,
                at,
                expires_at,
                failure,
                instance_status,
                parent,
                awaited,
                traceparent,
                message,
            };
            self.inbox.insert(id, Kept { posted, ended_at });
            ids.push(id);
        }
        Ok(ids)
    }

    /// Records what has become of a message.
    pub fn settle(&mut self, id: PostId, fate: &Fate) {
        let Some(Kept { posted, ended_at }) = self.inbox.get_mut(&id) else { return };
        if let Some(entry) =
            posted.to.instance.and_then(|id| self.instances.get_mut(&id)).filter(|entry| entry.line.contains(&id))
        {
            entry.pinned = Some(id).filter(|_| !fate.is_final());
            entry.line.retain(|other| *other != id || !fate.is_final());
        }
        let Some(state) = posted.state_after(fate) else { return drop(self.inbox.remove(&id)) };
        (posted.state, posted.failure, posted.parent, *ended_at) =
            (state, fate.failure().cloned(), None, Some(self.now));
        posted.message = fate.reply().cloned().or(posted.message.take());
    }

    /// Deletes an instance that never started, and has its line routed anew.
    pub fn abandon(&mut self, id: InstanceId, rejection: Option<&Failure>) -> Result<()> {
        for post in std::mem::take(&mut self.entry(id)?.line) {
            self.inbox.entry(post).and_modify(Kept::route_anew);
        }
        self.remove(id, rejection)
    }

    pub fn delete(&mut self, id: InstanceId) -> Result<()> {
        for post in self.entry(id)?.line.clone() {
            if let Route::End(fate, _) = self.inbox[&post].posted.route(None, None, self.now) {
                self.settle(post, &fate);
            }
        }
        self.remove(id, None)
    }

    fn remove(&mut self, id: InstanceId, rejection: Option<&Failure>) -> Result<()> {
        let told = self.entry(id)?.instance.tell_parent_of_deletion(rejection);
        self.add_posts(told)?;
        self.ended.insert(id);
        self.end_command(id, Outcome::Deleted)?;
        let entry = self.instances.remove(&id);
        self.former_keys.extend(entry.as_ref().map(|entry| (id, entry.instance.keys.clone())));
        self.lost_locks.extend(entry.and_then(|entry| Some((entry.lock?.id, entry.fence))));
        Ok(())
    }

    /// Moves the instance's command, if it has one, into the history.
    pub fn end_command(&mut self, instance: InstanceId, outcome: Outcome) -> Result<()> {
        let ended_at = self.now;
        let entry = self.entry(instance)?;
        let Some(Queued { command, .. }) = entry.queued.take() else { return Ok(()) };
        if entry.progress.canceling.take().is_some() {
            let noted = entry.instance.abandon_cancel(ended_at);
            entry.note(&noted, ended_at);
        }
        let Command { id, action, actor, reason, bulk, queued_at, .. } = command;
        self.history.push(HistoryEntry { id, instance, action, outcome, actor, reason, bulk, queued_at, ended_at });
        Ok(())
    }

    pub fn record(&mut self, act: &Act) {
        self.acts.push(AuditEntry::of(act, self.now, 0));
    }

    pub fn write_record(&mut self, write: &RecordWrite) -> bool {
        let written = self.change_record(write);
        write.act.iter().filter(|_| written).for_each(|act| self.record(act));
        written
    }

    fn change_record(&mut self, write: &RecordWrite) -> bool {
        let (now, records) = (self.now, self.records.entry(write.kind.to_owned()).or_default());
        let (version, created_at) = records.get(&write.name).map_or((0, now), |old| (old.version, old.created_at));
        if write.if_version.is_some_and(|expected| expected != version) {
            return false;
        }
        let Some(value) = write.value.clone() else { return records.remove(&write.name).is_some() };
        let (due_at, expires_at) = (write.due_at, write.lifetime.map(|lifetime| now + lifetime));
        let record = StoredRecord { value, version: version + 1, created_at, updated_at: now, due_at, expires_at };
        records.insert(write.name.clone(), record);
        true
    }
}
