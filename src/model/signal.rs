//! Hints from the store that something is worth a look now. They only shorten waits: any may be lost.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{CommandId, InstanceId, LockId, PostId, ServiceId};

/// Who a signal is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Those who deliver commands and wake instances.
    Queue,
    /// Holders of locks, and those who wait for one or for a reply.
    Locks,
}

/// Something has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// The service has commands to claim, from this id on.
    Queued(ServiceId, CommandId),
    /// An instance of the service that nobody holds is runnable in this many milliseconds.
    Due(ServiceId, u64),
    /// There are posts to route, or an instance has ended and left messages or children.
    Posted,
    /// A posted message whose sender waits has been handled, or has failed.
    Settled(PostId),
    /// Somebody waits for this lock.
    Wanted(LockId),
    /// This lock has been seized, or its instance deleted.
    Lost(LockId),
    /// An instance that somebody waits for has been released.
    Released(InstanceId),
    /// Signals may have been missed: look at everything. Sent on every topic when listening starts or resumes.
    Missed,
}

impl Signal {
    /// How far ahead a signal tells of a runnable instance. Polls look as far, and so find the later ones in time.
    pub const HORIZON: Duration = Duration::from_secs(2);

    /// The signal for an instance that is runnable after `wait`, if it needs one.
    pub fn due(service: ServiceId, wait: Duration) -> Option<Self> {
        (wait < Self::HORIZON).then(|| Self::Due(service, wait.as_micros().div_ceil(1000) as u64))
    }

    /// The same news in fewer signals: for each service, only its first command and its first runnable instance.
    pub fn merged(signals: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut queued, mut due, mut others) = (HashMap::new(), HashMap::new(), HashSet::new());
        for signal in signals {
            match signal {
                Self::Queued(service, id) => {
                    _ = queued.entry(service).and_modify(|first| *first = id.min(*first)).or_insert(id)
                }
                Self::Due(service, wait) => {
                    _ = due.entry(service).and_modify(|first| *first = wait.min(*first)).or_insert(wait)
                }
                other => _ = others.insert(other),
            }
        }
        let queued = queued.into_iter().map(|(service, first)| Self::Queued(service, first));
        queued.chain(due.into_iter().map(|(service, wait)| Self::Due(service, wait))).chain(others).collect()
    }

    /// Who it is for.
    pub fn topic(self) -> Topic {
        match self {
            Self::Queued(..) | Self::Due(..) | Self::Posted => Topic::Queue,
            _ => Topic::Locks,
        }
    }
}
