//! The inbox provider.
//!
//! Posts only insert rows. One router at a time, in whichever process has the turn, looks up their instances and puts
//! them in line. Having one keeps them in order, and keeps saves from ever locking a second instance.

mod aftermath;
mod mending;
pub(super) mod posting;
mod provider;
pub(super) mod reading;
mod routing;
mod settling;
pub(super) mod turn;
