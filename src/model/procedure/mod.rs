//! The engine's side of procedures: their state, what their hosts report, and the saves that come of it.
//!
//! `docs/procedure-protocol.md` has the hosts' side.

mod cancel;
mod checkpoint;
mod recording;
mod report;
mod results;
mod state;
mod waits;

pub use self::state::Appended;
pub(crate) use self::{
    cancel::OnCancel,
    checkpoint::Circumstances,
    report::{Checkpoint, Checkpointed, FinishedStep, NamedPost, Rejection, Standing, StepRetry, Thrown, Wait},
    state::{Pending, ProcedureState, Recorded},
};
