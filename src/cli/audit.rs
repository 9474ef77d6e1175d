//! `audit`: who did what and why.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::{
    output::{
        Cell,
        Column::{Sentence, Text, Whole},
    },
    paging::{Amount, Listing},
    session::Session,
};
use crate::model::{AuditEntry, AuditFilter, limits::storable};

#[derive(Args)]
pub(super) struct AuditArgs {
    /// Only what was done to this instance
    #[arg(value_name = "ID")]
    instance: Option<String>,
    /// To the instances that have this key, or had it when they were deleted
    #[arg(long)]
    key: Option<String>,
    /// By this user or token
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Such as terminate, delete, patch or create-token
    #[arg(long)]
    action: Option<String>,
    /// done or refused; for a command applied, failed, replaced, withdrawn or deleted
    #[arg(long)]
    outcome: Option<String>,
    /// As part of this bulk action
    #[arg(long, value_name = "N")]
    bulk: Option<String>,
    /// From this time, date or age on
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Before this time, date or age
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    #[command(flatten)]
    amount: Amount,
}

pub(super) async fn run(args: AuditArgs, session: &Session) -> Result<ExitCode> {
    let AuditArgs { instance, key, actor, action, outcome, bulk, since, until, amount } = args;
    let (mut filter, out) = (AuditFilter::default(), &session.out);
    for (name, value) in AuditFilter::NAMES.into_iter().zip([instance, key, actor, action, outcome, bulk, since, until])
    {
        value.iter().try_for_each(|value| filter.set(name, value, session.now)).map_err(|error| error.at(name))?;
    }
    let columns = &[
        Whole("AT"),
        Text("ACTOR"),
        Whole("ACTION"),
        Text("ON"),
        Whole("OUTCOME"),
        Text("REASON"),
        Sentence("DETAIL"),
    ];
    let row = |entry: &AuditEntry| {
        let on = entry.subject.clone().or(entry.key.clone()).or(entry.instance.map(|id| id.to_string()));
        let detail = entry.refusal.clone().or(entry.detail.as_ref().map(|detail| storable(detail.text(), 200)));
        vec![
            session.time(entry.at),
            entry.actor.as_str().into(),
            entry.action.as_str().into(),
            Cell::optional(on),
            if matches!(&*entry.outcome, "refused" | "failed") {
                Cell::bad(&entry.outcome)
            } else {
                entry.outcome.as_str().into()
            },
            Cell::optional(entry.reason.as_ref()),
            Cell::optional(detail.or(entry.bulk.map(|bulk| format!("bulk action {bulk}")))),
        ]
    };
    let listing = Listing { out, limit: amount.for_reader(out), columns, if_empty: "No such act is on record." };
    listing.print(async |page| session.providers.query.audit(&filter, page).await, row).await?;
    Ok(ExitCode::SUCCESS)
}
