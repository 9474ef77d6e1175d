//! What passes between the engine and a store, and the rules that a store applies to it. Applications need none of this.

pub use crate::model::{
    addressing::{NewPost, Workflows},
    clock::Clock,
    contest::{Contest, LockState},
    decision::Decision,
    delivery::{Claim, ClaimRequest, Report, Reported, RetrySchedule, Verdict, Wake, doubling_backoff},
    entry::{NewEntry, StepInfo, StoredEntry},
    ids::{Fence, LockId, ServiceId},
    lock::{Attempt, Busy, Creation, Found, Held, LockRequest, Purpose, Target, Waiting},
    owner::{Owner, Renewal, Serves},
    posted::{Fate, Incoming},
    procedure::Appended,
    progress::{Progress, Retrying, Traces},
    property::PropertyValue,
    repeat::{RecentSaves, SaveId, SaveKey},
    rewrite::{Rewrite, Snapshot},
    route::{Recipient, Route},
    save::{Changes, Save, Saved, StepOutcome},
    service::KnownService,
    signal::{Signal, Topic},
    trigger::Trigger,
};
