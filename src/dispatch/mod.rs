//! Gets commands and wakes from the store to hosts, in one flow: claim, deliver, report.
//!
//! The [`Dispatcher`] learns from signals and polls which services have work. Each such service has a lane, a task that
//! claims as many jobs as it has room for and hands them to the service's [`Delivery`]. One reporter writes what came
//! of them to the store. Beside that, `posting` has posted messages routed and schedules fired.

mod breaker;
mod cursor;
mod delivery;
mod dispatcher;
mod hints;
mod lane;
mod posting;
mod reporter;
mod shared;
mod slots;

#[cfg(feature = "cli")]
pub(crate) use self::delivery::Event;
pub(crate) use self::{
    delivery::{Delivered, Delivery, Health, Job, NOT_APPLIED, Routes},
    dispatcher::Dispatcher,
    shared::Setup,
};
