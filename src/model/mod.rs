//! The vocabulary of wfms and its rules, as plain data and pure functions. Nothing here does I/O.

pub(crate) mod addressing;
mod audit;
mod blank;
mod bulk;
mod child;
pub(crate) mod clock;
mod command;
mod condition;
pub(crate) mod contest;
mod decimal;
pub(crate) mod decision;
pub(crate) mod delivery;
mod difference;
pub(crate) mod entry;
mod error;
mod explain;
mod farm;
mod filter;
#[cfg(feature = "cli")]
mod fingerprint;
#[cfg(feature = "cli")]
mod finished;
mod group;
pub(crate) mod ids;
mod instance;
mod journal;
mod json;
pub mod limits;
pub(crate) mod lock;
pub(crate) mod owner;
mod page;
mod post;
pub(crate) mod posted;
pub(crate) mod procedure;
pub(crate) mod progress;
pub(crate) mod property;
pub(crate) mod raw;
mod repair;
pub(crate) mod repeat;
pub(crate) mod rewrite;
pub(crate) mod route;
pub(crate) mod save;
mod schedule;
#[cfg(feature = "cli")]
mod schemas;
pub(crate) mod service;
pub(crate) mod signal;
mod status;
mod stored_filter;
pub(crate) mod text;
mod ticks;
mod time;
mod token;
mod trace;
mod transition;
pub(crate) mod trigger;

pub use self::{
    audit::{Act, Actor, AuditEntry, AuditFilter},
    bulk::{Bulk, BulkPlan, BulkState, NewBulk, Rate, Rehearsed},
    child::{Child, Ending, OnParentEnd},
    command::{Accepted, Command, CommandState, ErrorEntry, HistoryEntry, Operation, Outcome, Receipt, Request},
    condition::{Comparison, Condition},
    difference::Difference,
    entry::{Cause, Ended, Event, JournalLimits, SentPost},
    error::{Code, Error, Failure, Result},
    explain::{Detail, Explained, LockInfo, WakeInfo},
    farm::{Activity, DaemonInfo, Farm, FarmStatus, HostInfo, InboxLoad, ServiceLoad},
    filter::Filter,
    group::{Field, Group},
    ids::{BulkId, CommandId, InstanceId, OwnerId, PostId},
    instance::{Fault, Instance, NewInstance, Properties, Reply},
    journal::JournalEntry,
    json::Json,
    page::{Cursor, Page, PageRequest},
    post::{Awaited, Post},
    posted::{Destination, ExplainedPost, ExportedPost, PostFilter, PostKind, PostState, Posted},
    progress::RetryPolicy,
    property::Property,
    repair::Repair,
    rewrite::{HandledSince, Repaired},
    schedule::{Missed, Schedule, ScheduleInfo},
    service::{Service, VirtualPath, site_key},
    status::{Action, Status},
    ticks::Ticks,
    time::{Span, Timestamp, When, parse_past},
    token::{Role, Token},
    trace::TraceParent,
};
pub(crate) use self::{
    blank::visible_name,
    time::{check_units, parse_duration},
};
#[cfg(feature = "cli")]
pub(crate) use self::{fingerprint::Fingerprint, finished::Finished, json::Verbatim};
// Outside the crate, these are only in `provider::protocol`.
pub(crate) use crate::provider::protocol::*;
