//! Who holds a lock.

use crate::model::SaveId;

/// Where the holder of a lock runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// In this process. It keeps what it holds in memory, and nobody repeats its calls for it.
    Local,
    /// Behind the API. Its next call may go to another daemon, and any call may be a repeat.
    Remote,
}

/// Who commits, and how its save is told from a repeat.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Committer {
    pub(crate) holder: Holder,
    pub(crate) id: SaveId,
}
