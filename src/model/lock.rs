//! Asking for an instance's lock, who gets it, and what the holder knows.

use std::time::Duration;

use super::{
    Clock, Code, Command, Error, Fence, Incoming, Instance, InstanceId, Json, LockId, NewInstance, OwnerId, Progress,
    Result, Service, StepInfo, Timestamp, Trigger,
    limits::{check_name, quoted},
    site_key,
};

/// Takeovers without a save after which an instance is run alone (I8).
const SUSPECT_AFTER: u32 = 2;
/// Lone runs that take down the host before the instance is faulted (I8).
const LONE_RUNS: u32 = 5;

/// Which instance is meant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    /// The one with this id.
    Id(InstanceId),
    /// The one that a key names among the instances of a workflow in a site (I11).
    Key {
        /// The workflow's name.
        workflow: String,
        /// The key.
        key: String,
    },
}

impl Target {
    /// The id, if it is one.
    pub fn id(&self) -> Option<InstanceId> {
        if let Self::Id(id) = self { Some(*id) } else { None }
    }

    /// The workflow and the key, if it is a key.
    pub fn key(&self) -> Option<(&str, &str)> {
        if let Self::Key { workflow, key } = self { Some((workflow, key)) } else { None }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self::Key { workflow, key } = self else { return Ok(()) };
        check_name("the workflow name", workflow)?;
        check_name("the key", key)
    }

    /// The error for a target that names no instance.
    pub fn not_found(&self) -> Error {
        match self {
            Self::Id(id) => Error::no_instance(*id),
            Self::Key { workflow, key } => {
                Error::new(Code::NotFound, format!("no instance of {} has the key {}", quoted(workflow), quoted(key)))
            }
        }
    }
}

/// Why a lock is asked for.
#[derive(Debug, Clone, PartialEq)]
pub enum Purpose {
    /// To handle a message.
    Message {
        /// The sender's id for it, by which a repeat is recognised (I2).
        id: Option<String>,
    },
    /// To apply the command that is in the store (I4).
    Control,
    /// To fire a timer, do unfinished work or handle a posted message (I7).
    Run,
}

/// What to create if the target does not exist.
#[derive(Debug, Clone, PartialEq)]
pub struct Creation {
    /// Where its host is mounted.
    pub service: Service,
    /// The workflow's name.
    pub workflow: String,
}

/// A taker's promise to ask again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Waiting {
    /// How long it has waited so far. The longest wait comes first.
    pub waited: Duration,
    /// How long its place is kept: until its next attempt has had time to arrive.
    pub hold: Duration,
}

impl Waiting {
    /// A control request waits only briefly, so it goes before every message; otherwise traffic would starve it (I5).
    pub fn new(purpose: &Purpose, waited: Duration, hold: Duration) -> Self {
        let head_start = if *purpose == Purpose::Control { Duration::from_hours(24) } else { Duration::ZERO };
        Self { waited: waited + head_start, hold }
    }
}

/// One attempt to lock and load an instance.
#[derive(Debug, Clone, PartialEq)]
pub struct LockRequest {
    /// Asking again with the same id returns the same grant (I1).
    pub lock: LockId,
    /// Who will hold it.
    pub owner: OwnerId,
    /// The instance.
    pub target: Target,
    /// The taker's site, unless it has not said.
    pub site: Option<String>,
    /// What the lock is for.
    pub purpose: Purpose,
    /// Creates the instance if it does not exist.
    pub create: Option<Creation>,
    /// The version of the taker's workflow, with which it creates and saves.
    pub version: Option<u32>,
    /// Set if the taker will ask again.
    pub waiting: Option<Waiting>,
    /// Whether the taker will run nothing else meanwhile, should the instance be a suspect (I8).
    pub alone: bool,
}

impl LockRequest {
    /// A request, under a new lock id, that neither creates nor waits.
    pub fn new(owner: OwnerId, target: Target, purpose: Purpose) -> Self {
        Self {
            lock: LockId::generate(),
            owner,
            target,
            site: None,
            purpose,
            create: None,
            version: None,
            waiting: None,
            alone: false,
        }
    }

    /// The site that the instance must be of, in the form in which sites are compared.
    pub fn site_key(&self) -> Option<String> {
        self.site.as_ref().or(self.create.as_ref().map(|creation| &creation.service.site)).map(|site| site_key(site))
    }

    /// The refusal of a key without a site, which names an instance in several.
    pub fn ambiguous_site(key: &str) -> Error {
        Error::invalid(format!("several sites have the key {}; say which with site", quoted(key)))
    }

    /// Refuses names that could not be stored.
    pub fn check(&self) -> Result<()> {
        if let Some(site) = &self.site {
            check_name("the site name", site)?;
            if self.create.as_ref().is_some_and(|creation| site_key(&creation.service.site) != site_key(site)) {
                return Err(Error::invalid("the site to create the instance in is not the host's own"));
            }
        }
        self.target.check()?;
        match &self.purpose {
            Purpose::Message { id: Some(id) } => check_name("the message id", id),
            _ => Ok(()),
        }
    }

    /// The instance to insert if the target does not exist.
    pub fn new_instance(&self) -> Option<NewInstance> {
        let creation = self.create.as_ref()?;
        let mut instance = NewInstance::new(&creation.service, &creation.workflow);
        instance.version = self.version;
        match &self.target {
            Target::Id(id) => instance.id = Some(*id),
            Target::Key { key, .. } => instance.keys = Some(vec![key.clone()]),
        }
        Some(instance)
    }

    /// The trigger to record with the lock, if it is known beforehand.
    pub fn trigger(&self) -> Option<Trigger> {
        match &self.purpose {
            Purpose::Message { id } => Some(Trigger::Message(id.clone())),
            Purpose::Control | Purpose::Run => None,
        }
    }
}

/// How an attempt to lock ended.
#[derive(Debug, Clone)]
pub enum Attempt {
    /// The lock is the taker's.
    Taken(Box<Held>),
    /// It is somebody else's, or kept for somebody who came first.
    Busy(Busy),
}

/// Why a lock was not granted.
#[derive(Debug, Clone, PartialEq)]
pub struct Busy {
    /// The instance.
    pub instance: InstanceId,
    /// The holder. `None` if the lock is only kept for a waiter.
    pub owner: Option<OwnerId>,
    /// The holder's machine.
    pub machine: Option<String>,
    /// When the holder's lease, or the first waiter's place, runs out.
    pub free_in: Duration,
    /// Whether the instance has a command.
    pub has_command: bool,
}

impl Busy {
    /// Whether the lock was asked for to apply a command that is not there.
    pub(crate) fn is_needless_for(&self, purpose: &Purpose) -> bool {
        *purpose == Purpose::Control && !self.has_command
    }
}

impl From<Busy> for Error {
    fn from(busy: Busy) -> Self {
        let holder =
            busy.machine.map_or_else(|| "another host".to_owned(), |machine| format!("a host on {}", quoted(&machine)));
        Self::new(Code::Locked, format!("instance {} is locked by {holder}", busy.instance))
    }
}

/// What the store holds, besides the instance, that bears on a purpose.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Found {
    /// For a control request: the instance's command.
    pub command: Option<Command>,
    /// For a run: the posted message that is first in line.
    pub post: Option<(Incoming, Json)>,
    /// For a message with an id, sent or posted: the reply that it got before.
    pub reply: Option<Json>,
}

/// A lock and the instance under it, as of the grant or the last save.
#[derive(Debug, Clone)]
pub struct Held {
    /// The lock.
    pub lock: LockId,
    /// The fence that the next save must name.
    pub fence: Fence,
    /// Whether a lock request or a post created the instance, and no step of it has succeeded yet.
    pub created: bool,
    /// The instance, with its state.
    pub instance: Instance,
    /// The [size](super::Appended::bytes) of a procedure's results, if the store keeps them apart from its state.
    pub appended_bytes: Option<u64>,
    /// How its timers and unfinished work are getting on.
    pub progress: Progress,
    /// The host deaths that count against it since its last save (I8).
    pub crashes: u32,
    /// How many posted messages are in its line.
    pub waiting_posts: u64,
    /// The message of the step at hand. A store gives that of a [`Trigger::Posted`], and the holder any other.
    pub message: Option<Json>,
    /// What the lock was granted for, until a save completes that.
    pub trigger: Option<Trigger>,
    /// The version that the taker named.
    pub version: Option<u32>,
    /// What [`Store::find`](crate::provider::Store::find) would say, if the store read that after taking the lock.
    pub found: Option<Found>,
    /// The step at hand. A store says only when it began: at the grant or the last save, whichever is later.
    pub step: StepInfo,
    /// The store's time.
    pub clock: Clock,
}

impl Held {
    /// When the instance next has something to do.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.progress.due_at(&self.instance).into_iter().chain(self.posts_due_at()).min()
    }

    /// When it may handle the first message in its line, if there is one.
    pub(super) fn posts_due_at(&self) -> Option<Timestamp> {
        self.progress.posts_from(&self.instance, Timestamp::UNIX_EPOCH).filter(|_| self.waiting_posts > 0)
    }

    /// How many times in a row the step at hand has asked to be tried again.
    pub fn retries(&self) -> u32 {
        match &self.trigger {
            Some(Trigger::Cancel { retries, .. }) => *retries,
            trigger => trigger.as_ref().map_or(0, |trigger| self.progress.retrying.count(trigger)),
        }
    }

    /// Whether the instance's steps must run with no other beside them (I8).
    pub fn is_suspect(&self) -> bool {
        is_suspect(self.crashes)
    }

    pub(super) fn has_crashed_too_often(&self) -> bool {
        self.crashes >= SUSPECT_AFTER + LONE_RUNS
    }
}

pub(super) fn is_suspect(crashes: u32) -> bool {
    crashes >= SUSPECT_AFTER
}
