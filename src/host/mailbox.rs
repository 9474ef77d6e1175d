//! Lines up a host's requests for one instance, so that they take turns rather than find it locked.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::errors::SendError;
use crate::model::{Error, Instance, InstanceId, Json, Purpose, Result, Target, TraceParent};

/// The most requests that wait for one instance in one host.
const CAPACITY: usize = 10_000;

/// A message's reply, or `None` for other requests.
pub(super) type Answer = Result<Option<Json>, SendError>;

/// A message, or a prompt to apply a command or to run what is due.
pub(super) struct Envelope {
    pub(super) target: Target,
    pub(super) purpose: Purpose,
    /// The name and version of the workflow that a message is for.
    pub(super) workflow: Option<(&'static str, u32)>,
    pub(super) message: Option<Json>,
    /// The span that sent the message.
    pub(super) traceparent: Option<TraceParent>,
    pub(super) create: bool,
    /// Whether a running step sent it and waits for the answer.
    pub(super) nested: bool,
    pub(super) posted: Instant,
    pub(super) sender: Option<oneshot::Sender<Answer>>,
    /// Set by whoever comes first: the actor that takes it up, or the sender that has waited too long.
    pub(super) claim: Option<Arc<AtomicBool>>,
}

impl Envelope {
    pub(super) fn new(target: Target, purpose: Purpose) -> Self {
        Self {
            target,
            purpose,
            workflow: None,
            message: None,
            traceparent: None,
            create: false,
            nested: false,
            posted: Instant::now(),
            sender: None,
            claim: None,
        }
    }

    pub(super) fn is_for(&self, instance: &Instance) -> bool {
        match &self.target {
            Target::Id(id) => *id == instance.id,
            Target::Key { workflow, key } => *workflow == instance.workflow && instance.keys.contains(key),
        }
    }

    /// Only the first answer counts.
    pub(super) fn answer(&mut self, answer: Answer) {
        if let Some(sender) = self.sender.take() {
            let _gone = sender.send(answer);
        }
    }

    /// Takes it up, unless its sender has stopped waiting.
    fn take_up(&mut self) -> bool {
        !self.claim.take().is_some_and(|claim| claim.swap(true, SeqCst))
            && !self.sender.as_ref().is_some_and(oneshot::Sender::is_closed)
    }
}

/// The requests that one actor is to handle.
#[derive(Default)]
pub(super) struct Mailbox {
    queue: Mutex<VecDeque<Envelope>>,
    /// The targets that lead, or once led, here.
    names: Mutex<Vec<Target>>,
    arrived: Notify,
}

impl Mailbox {
    pub(super) fn pop(&self) -> Option<Envelope> {
        std::iter::from_fn(|| self.queue.lock().pop_front())
            .find_map(|mut envelope| envelope.take_up().then_some(envelope))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.lock().is_empty()
    }

    /// Waits until something may have arrived.
    pub(super) async fn arrived(&self) {
        self.arrived.notified().await;
    }
}

/// Where a request went.
pub(super) enum Placed {
    /// Into a new mailbox, which needs an actor.
    First(Arc<Mailbox>),
    /// Into a mailbox in use. Setting the flag first withdraws it.
    Queued(Arc<AtomicBool>),
}

type ByTarget = HashMap<Target, Arc<Mailbox>>;

/// The open mailboxes of one host.
#[derive(Default)]
pub(super) struct Mailboxes(Mutex<ByTarget>);

impl Mailboxes {
    pub(super) fn place(&self, mut envelope: Envelope) -> Result<Placed> {
        let mut open = self.0.lock();
        let Some(mailbox) = open.get(&envelope.target) else {
            let mailbox = Arc::default();
            name(&mut open, &mailbox, envelope.target.clone());
            mailbox.queue.lock().push_back(envelope);
            return Ok(Placed::First(mailbox));
        };
        let mut queue = mailbox.queue.lock();
        if queue.len() >= CAPACITY {
            return Err(Error::unavailable(format!("{CAPACITY} messages already wait for this instance")));
        }
        let claim = envelope.claim.insert(Arc::default()).clone();
        queue.push_back(envelope);
        mailbox.arrived.notify_one();
        Ok(Placed::Queued(claim))
    }

    /// Leads requests by id to the mailbox whose actor has just got the instance's lock.
    pub(super) fn adopt(&self, mailbox: &Arc<Mailbox>, instance: InstanceId) {
        name(&mut self.0.lock(), mailbox, Target::Id(instance));
    }

    /// Moves `first`, and all that follows it, to the mailbox that the instance's id leads to.
    /// Returns `first` if there is no other such mailbox.
    pub(super) fn forward(&self, from: &Arc<Mailbox>, first: Envelope, instance: InstanceId) -> Option<Envelope> {
        let mut open = self.0.lock();
        let Some(to) = open.get(&Target::Id(instance)).filter(|to| !Arc::ptr_eq(to, from)).cloned() else {
            return Some(first);
        };
        let rest = std::mem::take(&mut *from.queue.lock());
        to.queue.lock().extend(std::iter::once(first).chain(rest));
        to.arrived.notify_one();
        for target in unname(&mut open, from) {
            name(&mut open, &to, target);
        }
        None
    }

    /// Closes a mailbox, unless something waits in it.
    pub(super) fn close_if_empty(&self, mailbox: &Arc<Mailbox>) -> bool {
        let mut open = self.0.lock();
        let empty = mailbox.is_empty();
        if empty {
            unname(&mut open, mailbox);
        }
        empty
    }

    /// Closes a mailbox and drops its requests, whose senders learn that the host has stopped.
    pub(super) fn abandon(&self, mailbox: &Arc<Mailbox>) {
        if !mailbox.names.lock().is_empty() {
            unname(&mut self.0.lock(), mailbox);
        }
        let _unanswered = std::mem::take(&mut *mailbox.queue.lock());
    }
}

fn name(open: &mut ByTarget, mailbox: &Arc<Mailbox>, target: Target) {
    let mut names = mailbox.names.lock();
    if !names.contains(&target) {
        names.push(target.clone());
    }
    open.insert(target, mailbox.clone());
}

/// Removes the targets that still lead to the mailbox, and returns them.
fn unname(open: &mut ByTarget, mailbox: &Arc<Mailbox>) -> Vec<Target> {
    let mut names = std::mem::take(&mut *mailbox.names.lock());
    names.retain(|target| open.get(target).is_some_and(|to| Arc::ptr_eq(to, mailbox)) && open.remove(target).is_some());
    names
}
