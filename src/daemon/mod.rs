//! The daemon: it delivers commands, wakes instances and does the store's chores.
//!
//! `serve` is the whole life of the process. [`Daemon`] is the working part alone, for a program that has a life of
//! its own.

mod answer;
mod chores;
mod context;
mod endpoint;
mod inspection;
mod lifecycle;
mod push;
mod running;
mod signals;
mod sites;
mod systemd;

pub(crate) use inspection::{Inspection, inspect};
pub(crate) use lifecycle::serve;
pub use running::Daemon;
