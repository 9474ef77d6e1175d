//! The vocabulary of wfms and its rules, as plain data and pure functions. Nothing here does I/O.

mod blank;
mod bulk;
mod clock;
mod command;
mod condition;
mod contest;
mod decimal;
mod decision;
mod delivery;
mod error;
mod explain;
mod farm;
mod filter;
#[cfg(feature = "cli")]
mod fingerprint;
mod group;
mod ids;
mod instance;
mod json;
pub mod limits;
mod lock;
mod page;
mod progress;
mod property;
mod repeat;
mod save;
#[cfg(feature = "cli")]
mod schemas;
mod service;
mod signal;
mod status;
mod stored_filter;
mod time;
mod token;
mod transition;

pub(crate) use blank::visible_name;
pub use bulk::{Bulk, BulkPlan, BulkState, NewBulk, Rate};
pub use clock::Clock;
pub use command::{Accepted, Command, CommandState, ErrorEntry, HistoryEntry, Operation, Outcome, Receipt, Request};
pub use condition::{Comparison, Condition};
pub use contest::{Contest, LockState};
pub use decision::{Decision, Found, Task};
pub use delivery::{Claim, ClaimRequest, Report, Reported, RetrySchedule, Verdict, Wake, doubling_backoff};
pub use error::{Code, Error, Failure, Result};
pub use explain::{Detail, Explained, LockInfo, WakeInfo};
pub use farm::{Activity, DaemonInfo, Farm, FarmStatus, HostInfo, ServiceLoad};
pub use filter::Filter;
#[cfg(feature = "cli")]
pub(crate) use fingerprint::Fingerprint;
pub use group::{Field, Group};
pub use ids::{BulkId, CommandId, Fence, InstanceId, LockId, OwnerId, ServiceId};
pub use instance::{Fault, Instance, NewInstance, Properties, Reply};
pub use json::Json;
#[cfg(feature = "cli")]
pub(crate) use json::Verbatim;
pub use lock::{Attempt, Busy, Creation, Held, LockRequest, Owner, Purpose, Renewal, Target, Waiting};
pub use page::{Cursor, Page, PageRequest};
pub use progress::{Progress, Retrying};
pub use property::{Property, PropertyValue};
pub use repeat::{RecentSaves, SaveId, SaveKey};
pub use save::{Changes, Save, Saved, StepOutcome};
pub use service::{KnownService, Service, VirtualPath, site_key};
pub use signal::{Signal, Topic};
pub use status::{Action, Status};
pub use time::{Timestamp, When, parse_past};
pub(crate) use time::{check_units, parse_duration};
pub use token::{Role, Token};
