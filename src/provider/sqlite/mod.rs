//! SQLite: the store for one server, in a file that its processes share, or in memory.

mod bell;
mod clock;
mod connection;
mod dialect;
mod encoding;
mod errors;
mod file;
mod identity;
mod memory;
mod signals;
#[cfg(feature = "cli")]
pub(super) mod skipping;
mod values;
mod wal;

pub use self::memory::Memory;
pub(super) use self::{file::SqliteFactory, memory::MemoryFactory};
