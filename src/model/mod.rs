//! The vocabulary of wfms and its rules, as plain data and pure functions. Nothing here does I/O.

mod bulk;
mod clock;
mod command;
mod condition;
mod contest;
mod decision;
mod delivery;
mod error;
mod explain;
mod farm;
mod filter;
mod group;
mod ids;
mod instance;
mod json;
pub mod limits;
mod lock;
mod page;
mod save;
#[cfg(feature = "cli")]
mod schemas;
mod service;
mod signal;
mod status;
mod time;
mod token;

pub use bulk::{Bulk, BulkPlan, BulkState, NewBulk, Rate};
pub use clock::Clock;
pub use command::{Accepted, Command, CommandState, ErrorEntry, HistoryEntry, Operation, Outcome, Receipt, Request};
pub use condition::{Comparison, Condition, PropertyValue};
pub use contest::{Contest, LockState};
pub use decision::{Decision, Found, Task};
pub use delivery::{Claim, ClaimRequest, Report, RetrySchedule, Verdict, Wake, doubling_backoff};
pub use error::{Code, Error, Failure, Result};
pub use explain::{Detail, Explained, LockInfo, WakeInfo};
pub use farm::{Activity, DaemonInfo, Farm, FarmStatus, HostInfo, ServiceLoad};
pub use filter::Filter;
pub use group::{Field, Group};
pub use ids::{BulkId, CommandId, Fence, InstanceId, LockId, OwnerId, ServiceId};
pub use instance::{Fault, Instance, NewInstance, Properties, Reply};
pub use json::Json;
#[cfg(feature = "cli")]
pub(crate) use json::Verbatim;
pub use lock::{Attempt, Busy, Creation, Held, LockRequest, Owner, Progress, Purpose, Renewal, Target, Waiting};
pub use page::{Cursor, Page, PageRequest};
pub use save::{Changes, Save, SaveId, Saved};
pub use service::{KnownService, Service, VirtualPath, site_key};
pub use signal::{Signal, Topic};
pub use status::{Action, Status};
pub(crate) use time::parse_duration;
pub use time::{Timestamp, When, parse_past};
pub use token::{Role, Token};
