//! The bank's side effects. These only log; real ones would call other services.

use serde::{Deserialize, Serialize};
use wfms::Step;

#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    pub id: String,
    pub amount: i64,
}

pub async fn check((kind, application): (&str, Application)) -> Step<bool> {
    Ok(match kind {
        "credit" => application.amount <= 50_000,
        "fraud" => application.amount > 0,
        _ => !application.id.is_empty(),
    })
}

pub async fn remind(application: Application) -> Step {
    tracing::info!("loan {} still needs a decision", application.id);
    Ok(())
}

/// A step runs at least once, so the loan's id is the reference by which the payment provider knows a repeat.
pub async fn pay_out(application: Application) -> Step<String> {
    tracing::info!("paid out {} for loan {}", application.amount, application.id);
    Ok(format!("loan-{}", application.id))
}

pub async fn refund(reference: String) -> Step {
    tracing::info!("took back {reference}");
    Ok(())
}

pub async fn accrue_interest((): ()) -> Step {
    tracing::info!("accrued interest");
    Ok(())
}
