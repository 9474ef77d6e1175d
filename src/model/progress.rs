//! How an instance's timers, unfinished work and cancel handler are getting on between saves.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{CommandId, Failure, Instance, PostId, Timestamp, TraceParent, Trigger};

/// What the store keeps about an instance's own work, beside the instance.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// From when its unfinished work may run.
    pub run_at: Option<Timestamp>,
    /// Whatever has asked to be tried again, and has not succeeded since (I9).
    pub retrying: Retrying,
    /// The cancel whose handler has begun, and has neither succeeded nor rejected. It may have undone a part of the
    /// instance's work, so no other step runs.
    pub canceling: Option<CommandId>,
    /// The steps that set its timers and announced its unfinished work, if they were traced.
    pub traces: Traces,
}

/// The span that each timer, and the unfinished work, carries on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traces {
    pub(super) run: Option<TraceParent>,
    pub(super) timers: BTreeMap<String, TraceParent>,
}

impl Traces {
    /// Whether nothing is traced.
    pub fn is_empty(&self) -> bool {
        self.run.is_none() && self.timers.is_empty()
    }

    pub(super) fn of(&self, trigger: &Trigger) -> Option<TraceParent> {
        match trigger {
            Trigger::Timer(name) => self.timers.get(name).copied(),
            Trigger::Run => self.run,
            _ => None,
        }
    }
}

impl Progress {
    /// When the instance next has something to do.
    pub fn due_at(&self, instance: &Instance) -> Option<Timestamp> {
        instance.due_at(self.run_at).filter(|_| self.canceling.is_none())
    }

    /// From when the instance may handle the messages in its line. `None` while it may not.
    pub fn posts_from(&self, instance: &Instance, now: Timestamp) -> Option<Timestamp> {
        let from = self.retrying.post.as_ref().map_or(now, |(_, at, _)| *at);
        (instance.status.is_running() && self.canceling.is_none()).then_some(from)
    }
}

/// When, and how often, a step that asks for a retry is tried again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// The wait before the next attempt. The default is 1 s, doubling up to 60 s.
    pub after: Option<Duration>,
    /// The instance faults when this many attempts have failed in a row. The default is no limit.
    pub max_attempts: Option<u32>,
}

/// The retries of each timer, of the unfinished work and of the first posted message. One's success does not touch another's count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retrying {
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Retry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    timers: BTreeMap<String, Retry>,
    /// With the time of its next attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    post: Option<(PostId, Timestamp, Retry)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Retry {
    count: u32,
    failure: Failure,
}

impl Retrying {
    /// How many times in a row this trigger has asked to be tried again.
    pub fn count(&self, trigger: &Trigger) -> u32 {
        let retry = match trigger {
            Trigger::Timer(name) => self.timers.get(name),
            Trigger::Run => self.run.as_ref(),
            Trigger::Posted(post) => self.post.as_ref().filter(|(id, ..)| *id == post.id).map(|(.., retry)| retry),
            Trigger::Message(_) | Trigger::Cancel { .. } => None,
        };
        retry.map_or(0, |retry| retry.count)
    }

    /// The highest count, with its last failure.
    pub fn worst(&self) -> Option<(u32, &Failure)> {
        let worst = self
            .run
            .iter()
            .chain(self.timers.values())
            .chain(self.post.iter().map(|(.., retry)| retry))
            .max_by_key(|retry| retry.count);
        worst.map(|retry| (retry.count, &retry.failure))
    }

    pub(super) fn add(&mut self, trigger: &Trigger, failure: Failure, again: Timestamp) {
        let retry = Retry { count: self.count(trigger).saturating_add(1), failure };
        match trigger {
            Trigger::Timer(name) => _ = self.timers.insert(name.clone(), retry),
            Trigger::Posted(post) => self.post = Some((post.id, again, retry)),
            _ => self.run = Some(retry),
        }
    }

    pub(super) fn set_timer(&mut self, name: &str, count: u32, failure: &Failure) {
        self.timers.insert(name.to_owned(), Retry { count, failure: failure.clone() });
    }

    pub(super) fn forget_timer(&mut self, name: &str) {
        self.timers.remove(name);
    }

    /// For a message that has left the line.
    pub fn forget_post(&mut self, post: PostId) {
        self.post.take_if(|(id, ..)| *id == post);
    }

    pub(super) fn forget_run(&mut self) {
        self.run = None;
    }
}
