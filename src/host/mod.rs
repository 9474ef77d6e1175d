//! The library for applications that run workflows.
//!
//! Implement [`Workflow`] for the state of one kind of instance, start a [`Host`] with it, and serve
//! [`Host::control_router`] where the daemon can reach it. [`testing`] runs the same workflows in memory, with a clock
//! that a test moves.

mod builder;
mod context;
mod control;
mod engine;
mod errors;
mod finite;
mod handle;
mod holding;
mod lease;
mod mail;
pub(crate) mod problem;
mod resident;
mod taking;
pub mod testing;
mod workflow;

pub use builder::Builder;
pub use context::Context;
pub use errors::{SendError, Step, StepError};
pub use handle::{Address, Host};
pub use workflow::Workflow;
