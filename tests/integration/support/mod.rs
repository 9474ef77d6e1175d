//! What the scenarios share: databases, processes, a scripted host, ports and waiting.

mod cluster;
mod database;
mod family;
mod languages;
mod ledger;
mod ledger_host;
mod mock_host;
mod ports;
mod process;
mod program;
mod proxy;
mod waiting;
mod worker;

pub use nix::sys::signal::Signal;

pub use self::cluster::*;
pub use self::database::*;
pub use self::family::*;
pub use self::languages::*;
pub use self::ledger::*;
pub use self::ledger_host::*;
pub use self::mock_host::*;
pub use self::ports::*;
pub use self::process::*;
pub use self::program::*;
pub use self::proxy::*;
pub use self::waiting::*;
pub use self::worker::*;
