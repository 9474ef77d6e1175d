//! Procedures: workflows that read from top to bottom.

mod asking;
mod context;
mod definition;
mod driver;
mod function;
mod ledger;
mod step;

pub use self::{context::ProcedureContext, definition::Procedure, step::ProcedureStep};
