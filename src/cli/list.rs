//! `list` and `count`: finding instances.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;
use serde_json::Value;

use super::{
    filter::{FilterArgs, hint_at_typos},
    output::{
        Cell,
        Column::{self, Number, Text, Whole},
        Table, note,
    },
    paging::{Amount, Listing, SCREENFUL, note_more},
    session::Session,
};
use crate::model::{Field, Group, Instance, Status};

pub(super) const NO_MATCH: &str = "No instance matches.";

pub(super) const COLUMNS: &[Column] =
    &[Whole("ID"), Whole("STATUS"), Text("KEY"), Whole("UPDATED"), Text("WORKFLOW"), Text("SERVICE"), Text("DETAIL")];

#[derive(Args)]
pub(super) struct ListArgs {
    #[command(flatten)]
    amount: Amount,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Args)]
pub(super) struct CountArgs {
    /// Any of site, path, service, workflow, workflow-version, status, machine, key, waiting-for, fault, reason,
    /// property.NAME
    #[arg(long, value_name = "FIELD,…")]
    by: Vec<String>,
    #[command(flatten)]
    amount: Amount,
    #[command(flatten)]
    filter: FilterArgs,
}

pub(super) async fn list(args: ListArgs, session: &Session) -> Result<ExitCode> {
    let filter = args.filter.parse(session.now)?;
    let listing =
        Listing { out: &session.out, limit: args.amount.or(Some(SCREENFUL)), columns: COLUMNS, if_empty: NO_MATCH };
    let fetch = async |page| session.providers.query.list(&filter, page).await;
    if listing.print(fetch, |instance| row(instance, session)).await? == 0 {
        hint_at_typos(&filter, session).await?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn row(instance: &Instance, session: &Session) -> Vec<Cell> {
    let fault = instance.fault.as_ref().map(|fault| format!("{}: {}", fault.code, fault.message));
    let awaited = (instance.status == Status::Idle && !instance.waiting_for.is_empty())
        .then(|| format!("waits for {}", instance.waiting_for.join(", ")));
    vec![
        instance.id.into(),
        Cell::status(instance.status),
        instance.keys.join(",").into(),
        session.time(instance.updated_at),
        instance.workflow.as_str().into(),
        instance.service().into(),
        Cell::optional(fault.or_else(|| instance.reason.clone()).or(awaited)),
    ]
}

pub(super) async fn count(args: CountArgs, session: &Session) -> Result<ExitCode> {
    let Session { providers, out, .. } = session;
    let filter = args.filter.parse(session.now)?;
    let by = Field::parse_lists(&args.by)?;
    let limit = args.amount.for_reader(out);
    // One more than is shown tells whether there are more.
    let mut groups = providers.query.count(&filter, &by, limit.map(|limit| limit.min(u32::MAX as usize) + 1)).await?;
    let more = limit.filter(|&limit| groups.len() > limit).inspect(|&limit| groups.truncate(limit));

    if out.json {
        groups.iter().try_for_each(|group| out.object(group))?;
    } else if by.is_empty() {
        groups.iter().try_for_each(|group| out.line(group.count))?;
    } else if groups.is_empty() {
        note(NO_MATCH);
    } else {
        let titles: Vec<_> = by.iter().map(|field| field.to_string().to_uppercase()).collect();
        let columns: Vec<_> = titles.iter().map(|title| Text(title)).chain([Number("COUNT")]).collect();
        Table::new(out, &columns).print(groups.iter().map(|group| group_row(group, session)))?;
    }
    out.flush()?;

    if let Some(shown) = more {
        note_more(shown);
    } else if groups.iter().all(|group| group.count == 0) {
        hint_at_typos(&filter, session).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn group_row(group: &Group, session: &Session) -> Vec<Cell> {
    let values = group.values.iter().map(|(field, value)| match (field, &**value) {
        (_, Value::Null) => Cell::default(),
        (Field::Status, Value::String(text)) => text.parse().map_or_else(|_| text.into(), Cell::status),
        (_, Value::String(text)) => text.into(),
        _ => value.into(),
    });
    let count = if session.out.is_terminal() { HumanCount(group.count).into() } else { group.count.into() };
    values.chain([count]).collect()
}
