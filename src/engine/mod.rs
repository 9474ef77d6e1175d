//! The two operations around every step, for every kind of host: [`begin`] and [`commit`]. A procedure commits
//! many times under one lock, through [`checkpoint`].
//!
//! The Rust library calls them in its own process, and the HTTP API is a transport for them.

mod begin;
mod checkpoint;
mod commit;
mod holder;
mod procedure;

#[cfg(feature = "cli")]
pub(crate) use self::checkpoint::checkpoint_again;
pub(crate) use self::{
    begin::{Taker, begin, begin_next},
    checkpoint::checkpoint,
    commit::{After, Committed, commit, outage_backoff},
    holder::{Begun, Committer, Holder},
};
