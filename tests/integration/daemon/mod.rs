//! The daemon, as a real process between a real store and a scripted host.

mod activation;
mod chores;
mod endpoint;
mod isolation;
mod life;
mod not_applied;
mod queue;
mod replacement;
mod restore;
mod rig;
mod transport;
