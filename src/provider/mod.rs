//! What a store must do, as four traits, and the stores that come with wfms.
//!
//! Each operation is atomic unless it says otherwise, and has a deadline. One that fails with `unavailable` may or may
//! not have happened. [`Bulks`] and [`Admin`] are built on the traits, so a store has them without writing them.

mod admin;
mod bulks;
#[cfg(feature = "conformance")]
pub mod conformance;
mod control;
mod daemons;
mod factory;
mod inbox;
mod journals;
#[cfg(feature = "postgres")]
mod postgres;
mod posts;
pub mod protocol;
mod providers;
mod query;
mod record;
mod registry;
mod repairs;
mod schedules;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod wait_policy;
mod waiting;

#[cfg(feature = "cli")]
pub(crate) use self::sqlite::skipping::Outlook;
pub use admin::{Admin, Retention};
pub use async_trait::async_trait;
pub use bulks::{Advance, Bulks};
pub use control::{BulkStep, Control, Imported, Purge, Rewritten, Scope};
pub use factory::{Factory, Open};
pub use inbox::{Inbox, Mend};
pub use posts::Posts;
pub use providers::Providers;
pub use query::{Outcomes, Query, Workload};
pub use record::{Record, RecordWrite, Records, Which};
pub use registry::Registry;
pub use repairs::Repairs;
#[cfg(feature = "cli")]
pub(crate) use repairs::jq;
pub use schedules::Schedules;
#[cfg(feature = "sqlite")]
pub use sqlite::Memory;
pub use store::Store;
pub(crate) use wait_policy::WaitPolicy;
pub(crate) use waiting::wait_for_lock;
