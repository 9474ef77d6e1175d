//! The library for applications that run workflows.
//!
//! Implement [`Workflow`] for the state of one kind of instance, or write a [`Procedure`]. Start a [`Host`] with it, and serve
//! [`Host::control_router`] where the daemon can reach it, or have it [pull](Builder::pull). [`testing`] runs the same workflows in memory, with a clock
//! that a test moves.

mod actor;
mod builder;
mod catching;
mod context;
mod control;
mod errors;
mod finite;
mod handle;
mod intake;
mod lease;
mod mailbox;
mod places;
mod posting;
pub(crate) mod problem;
mod procedure;
mod pull;
mod room;
mod runtime;
mod sending;
mod step;
mod taking;
#[cfg(feature = "sqlite")]
pub mod testing;
mod workflow;

pub use builder::Builder;
pub use context::Context;
pub use errors::{SendError, Step, StepError};
pub use handle::Host;
pub use procedure::{Procedure, ProcedureContext, ProcedureStep};
pub use sending::Address;
pub use workflow::Workflow;
