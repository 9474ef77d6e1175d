//! The two operations around every step, for every kind of host: [`begin`] and [`commit`].
//!
//! The Rust library calls them in its own process, and the HTTP API is a transport for them.

mod begin;
mod commit;
mod holder;

pub(crate) use self::{
    begin::{Begun, Taker, begin, begin_next},
    commit::{After, Committed, commit, outage_backoff},
    holder::{Committer, Holder},
};
