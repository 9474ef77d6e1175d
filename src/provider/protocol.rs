//! What passes between the engine and a store, and the rules that a store applies to it. Applications need none of this.

pub use crate::model::{
    clock::Clock,
    contest::{Contest, LockState},
    decision::Decision,
    delivery::{Claim, ClaimRequest, Report, Reported, RetrySchedule, Verdict, Wake, doubling_backoff},
    ids::{Fence, LockId, ServiceId},
    lock::{Attempt, Busy, Creation, Found, Held, LockRequest, Owner, Purpose, Renewal, Target, Waiting},
    progress::{Progress, Retrying},
    property::PropertyValue,
    repeat::{RecentSaves, SaveId, SaveKey},
    save::{Changes, Save, Saved, StepOutcome},
    service::KnownService,
    signal::{Signal, Topic},
    trigger::Trigger,
};
