//! `inbox`: the posted messages that wait, and dead letters.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    examples::examples,
    exit::exit_status,
    output::{
        Cell,
        Column::{self, Number, Sentence, Text, Whole},
        complain, confirm,
        text::tally,
    },
    paging::{Amount, Listing, PAGE},
    session::{Session, Why},
};
use crate::{
    model::{self, Error, ExplainedPost, InstanceId, Page, PageRequest, PostFilter, PostId, Posted, limits},
    provider::Mend,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct InboxArgs {
    #[command(subcommand)]
    command: Option<InboxCommand>,
    /// Only those of this instance
    #[arg(value_name = "ID")]
    instance: Option<InstanceId>,
    /// List dead letters instead
    #[arg(long)]
    dead: bool,
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    amount: Amount,
}

#[derive(Args)]
struct Address {
    /// Only those addressed to this workflow
    #[arg(long, value_name = "NAME", value_parser = name)]
    workflow: Option<String>,
    /// Only those addressed to this key
    #[arg(long, value_parser = name)]
    key: Option<String>,
}

/// An unset shell variable must not go unnoticed.
fn name(text: &str) -> model::Result<String> {
    limits::check_name("the value", text.trim()).map(|()| text.to_owned())
}

#[derive(Subcommand)]
enum InboxCommand {
    /// Have dead letters delivered again
    #[command(after_help = examples!("wfms inbox retry 812 813", "wfms inbox retry --workflow order"))]
    Retry(Selection),
    /// Delete dead letters, or waiting messages by their numbers, for good
    #[command(after_help = examples!("wfms inbox discard 812", "wfms inbox discard --all --yes"))]
    Discard(Selection),
}

#[derive(Args)]
struct Selection {
    /// The numbers of messages, or the ids of instances whose dead letters are meant
    #[arg(value_name = "NUMBER|ID", value_parser = named, conflicts_with_all = ["all", "workflow", "key"])]
    named: Vec<Named>,
    /// Every dead letter
    #[arg(long, conflicts_with_all = ["workflow", "key"])]
    all: bool,
    #[command(flatten)]
    address: Address,
    /// Do not ask before discarding by a filter
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    why: Why,
}

#[derive(Clone, Copy)]
enum Named {
    Message(PostId),
    Instance(InstanceId),
}

fn named(text: &str) -> model::Result<Named> {
    text.parse().map(Named::Instance).or_else(|_| text.parse().map(Named::Message))
}

pub(super) async fn run(args: InboxArgs, session: &Session) -> Result<ExitCode> {
    match args.command {
        Some(InboxCommand::Retry(selection)) => mend(Mend::Retry, selection, session).await,
        Some(InboxCommand::Discard(selection)) => mend(Mend::Discard, selection, session).await,
        None => {
            let Address { workflow, key } = args.address;
            list(PostFilter { dead: args.dead, instance: args.instance, workflow, key }, args.amount, session).await
        }
    }
}

pub(super) const COLUMNS: &[Column] =
    &[Number("NUMBER"), Text("WORKFLOW"), Text("TO"), Whole("POSTED"), Text("MESSAGE"), Sentence("WHY")];

pub(super) fn row(ExplainedPost { posted, why }: &ExplainedPost, session: &Session) -> Vec<Cell> {
    let message = posted.message.as_ref().map(|message| limits::storable(message.text(), 200));
    vec![
        posted.id.to_string().into(),
        Cell::optional(posted.to.workflow.as_ref()),
        Cell::optional(posted.to.key.clone().or(posted.to.instance.map(|id| id.to_string()))),
        session.time(posted.posted_at),
        Cell::optional(message),
        why.into(),
    ]
}

async fn list(filter: PostFilter, amount: Amount, session: &Session) -> Result<ExitCode> {
    let (columns, row) = (COLUMNS, |posted: &ExplainedPost| row(posted, session));
    let fetch = async |page| {
        let Page { items, next } = session.providers.inbox.list(&filter, page, true).await?;
        Ok(Page { items: items.into_iter().map(Posted::explain).collect(), next })
    };
    let (out, if_empty) = (&session.out, if filter.dead { "There are no dead letters." } else { "No message waits." });
    Listing { out, limit: amount.for_reader(out), columns, if_empty }.print(fetch, row).await?;
    Ok(ExitCode::SUCCESS)
}

async fn mend(mend: Mend, selection: Selection, session: &Session) -> Result<ExitCode> {
    let Selection { named, all, address: Address { workflow, key }, yes, why } = selection;
    let by = why.actor()?;
    let (mut numbers, mut filters) = (Vec::new(), Vec::new());
    for named in named {
        match named {
            Named::Message(number) => numbers.push(number),
            Named::Instance(id) => filters.push(PostFilter { dead: true, instance: Some(id), ..PostFilter::default() }),
        }
    }
    if all || workflow.is_some() || key.is_some() {
        if mend == Mend::Discard
            && !yes
            && !(std::io::stdin().is_terminal() && confirm("Discard these dead letters for good?")?)
        {
            return Err(
                Error::invalid("nothing was discarded; `wfms inbox --dead` lists them, and --yes confirms").into()
            );
        }
        filters.push(PostFilter { dead: true, instance: None, workflow, key });
    } else if numbers.is_empty() && filters.is_empty() {
        return Err(Error::invalid("say which messages: numbers, an instance's id, --workflow, --key or --all").into());
    }
    let (inbox, mut done, mut refused) = (&session.providers.inbox, 0, 0);
    let mut act = async |numbers: &[PostId]| -> Result<()> {
        for result in inbox.mend(mend, numbers, &by).await? {
            *if result.inspect_err(|error| complain(error)).is_ok() { &mut done } else { &mut refused } += 1;
        }
        Ok(())
    };
    for numbers in numbers.chunks(PAGE) {
        act(numbers).await?;
    }
    for filter in filters {
        let mut page = Some(PageRequest::first(PAGE));
        while let Some(request) = page {
            let Page { items, next } = inbox.list(&filter, request, false).await?;
            act(&items.iter().map(|posted| posted.id).collect::<Vec<_>>()).await?;
            page = next.map(|after| PageRequest { after: Some(after), ..request });
        }
    }
    let word = if mend == Mend::Retry { "retried" } else { "discarded" };
    session.out.result(&json!({word: done, "refused": refused}), || {
        session.out.line(tally(&[(done, word), (refused, "refused")]))
    })?;
    Ok(exit_status(refused == 0))
}
