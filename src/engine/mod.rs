//! The two operations around every step, for every kind of host: [`begin`] and [`commit`].
//!
//! The Rust library calls them in its own process, and the HTTP API is a transport for them.

mod begin;
mod commit;
mod patience;

pub(crate) use self::{
    begin::{Begun, Taker, begin, begin_next},
    commit::{After, Committed, commit, outage_backoff},
    patience::Patience,
};
use crate::model::SaveId;

/// Where the holder of a lock runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// In this process. It keeps what it holds in memory, and nobody repeats its calls for it.
    Local,
    /// Behind the API. Its next call may go to another daemon, and any call may be a repeat.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Remote,
}

/// Who commits, and how its save is told from a repeat.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Committer {
    pub(crate) holder: Holder,
    pub(crate) id: SaveId,
}
