//! Who holds a lock, and what it gets.

use crate::model::{Busy, Held, Json, SaveId, Trigger};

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

/// What came of asking for a step. Only with `Step` is a lock held.
#[derive(Debug)]
pub(crate) enum Begun {
    /// Run the step for this trigger, which is also in [`Held::trigger`], then [`commit`](super::commit).
    Step(Box<Held>, Trigger),
    /// The message was handled before, with this reply.
    Replay(Json),
    /// A command has been applied, or nothing was stored or due.
    Nothing,
    /// Somebody else has the lock, or another part of the same local host.
    Busy(Busy),
}
