//! The vocabulary of wfms and its rules, as plain data and pure functions. Nothing here does I/O.

mod blank;
mod bulk;
pub(crate) mod clock;
mod command;
mod condition;
pub(crate) mod contest;
mod decimal;
pub(crate) mod decision;
pub(crate) mod delivery;
mod error;
mod explain;
mod farm;
mod filter;
#[cfg(feature = "cli")]
mod fingerprint;
mod group;
pub(crate) mod ids;
mod instance;
mod json;
pub mod limits;
pub(crate) mod lock;
mod page;
pub(crate) mod progress;
pub(crate) mod property;
pub(crate) mod repeat;
pub(crate) mod save;
#[cfg(feature = "cli")]
mod schemas;
pub(crate) mod service;
pub(crate) mod signal;
mod status;
mod stored_filter;
mod text;
mod time;
mod token;
mod transition;
pub(crate) mod trigger;

pub(crate) use self::{
    blank::visible_name,
    time::{check_units, parse_duration},
};
pub use self::{
    bulk::{Bulk, BulkPlan, BulkState, NewBulk, Rate},
    command::{Accepted, Command, CommandState, ErrorEntry, HistoryEntry, Operation, Outcome, Receipt, Request},
    condition::{Comparison, Condition},
    error::{Code, Error, Failure, Result},
    explain::{Detail, Explained, LockInfo, WakeInfo},
    farm::{Activity, DaemonInfo, Farm, FarmStatus, HostInfo, ServiceLoad},
    filter::Filter,
    group::{Field, Group},
    ids::{BulkId, CommandId, InstanceId, OwnerId},
    instance::{Fault, Instance, NewInstance, Properties, Reply},
    json::Json,
    page::{Cursor, Page, PageRequest},
    property::Property,
    service::{Service, VirtualPath, site_key},
    status::{Action, Status},
    time::{Timestamp, When, parse_past},
    token::{Role, Token},
};
#[cfg(feature = "cli")]
pub(crate) use self::{fingerprint::Fingerprint, json::Verbatim};
// Outside the crate, these are only in `provider::protocol`.
pub(crate) use crate::provider::protocol::*;
