//! What the demo's tour left in the store, and how to carry on from there.

use anyhow::Result;
use console::style;
use serde::Serialize;

use super::tour::Ended;
use crate::{
    cli::{
        inbox, list,
        output::{
            Cell,
            Column::{Text, Whole},
            Table,
        },
        records,
        session::Session,
    },
    model::{ErrorEntry, ExplainedPost, Filter, Instance, Json, PageRequest, PostFilter, Posted, Status},
    provider::Providers,
};

#[derive(Serialize)]
pub(super) struct Report {
    store: String,
    /// The link that signs in, if the demo stays up.
    pub dashboard: Option<String>,
    commands: Vec<Ended>,
    instances: Vec<Instance>,
    errors: Vec<ErrorEntry>,
    inbox: Vec<ExplainedPost>,
    stocktake: Instance,
}

impl Report {
    pub(super) async fn read(
        providers: &Providers,
        store: String,
        commands: Vec<Ended>,
        stocktake: Instance,
    ) -> Result<Self> {
        let all = PageRequest::first(100);
        let mut instances =
            providers.query.list(&Filter { workflow: Some("order".to_owned()), ..Filter::default() }, all).await?.items;
        instances.reverse();
        let mut inbox = Vec::new();
        for dead in [false, true] {
            let posted = providers.inbox.list(&PostFilter { dead, ..PostFilter::default() }, all, true).await?.items;
            inbox.extend(
                posted.into_iter().filter(|posted| posted.to.workflow.as_deref() == Some("order")).map(Posted::explain),
            );
        }
        Ok(Self {
            inbox,
            stocktake,
            store,
            dashboard: None,
            commands,
            instances,
            errors: providers.query.errors(all).await?.items,
        })
    }

    pub(super) fn print(&self, session: &Session) -> Result<()> {
        let out = &session.out;
        let title = |text: &str| out.trusted_line(&format!("\n{}", style(text).cyan().bold()));
        out.result(self, || {
            out.line(format_args!("A daemon and a shop's order hosts have started on {}", self.store))?;
            title("Commands, sent through the queue and delivered over HTTP")?;
            let columns = [Whole("ORDER"), Whole("ACTION"), Whole("OUTCOME"), Whole("STATUS"), Text("REASON")];
            Table::new(out, &columns).print(self.commands.iter().map(command_row))?;
            title("The orders now")?;
            Table::new(out, list::COLUMNS).print(self.instances.iter().map(|instance| list::row(instance, session)))?;
            title("The error log")?;
            let errors = self.errors.iter().map(|error| records::error_row(error, session));
            Table::new(out, records::ERROR_COLUMNS).print(errors)?;
            title("Payments that were posted and could not be handled")?;
            Table::new(out, inbox::COLUMNS).print(self.inbox.iter().map(|posted| inbox::row(posted, session)))?;
            title("A schedule, children and a host that pulls")?;
            let items = self.stocktake.result.as_ref().map_or("no", Json::text);
            out.line(format_args!(
                "  {} had a child count each shelf, and found {items} items",
                self.stocktake.keys.join(",")
            ))?;
            let Some(link) = &self.dashboard else { return Ok(()) };
            title("Open the dashboard (this link signs you in)")?;
            out.line(format_args!("  {link}"))?;
            title("Or try these in another terminal")?;
            self.suggestions()?.iter().try_for_each(|command| out.line(format_args!("  {command}")))?;
            out.trusted_line("\nOrders keep arriving. Ctrl-C stops the demo and removes its store.")
        })
    }

    /// Each names the store, so that none can reach the user's own.
    fn suggestions(&self) -> Result<Vec<String>> {
        let program = std::env::args_os().next().map_or("wfms".into(), |name| name.to_string_lossy().into_owned());
        let start = shlex::try_join([program.as_str(), "--store", &self.store])?;
        let suspended = self.instances.iter().find(|instance| instance.status == Status::Suspended);
        let show = suspended.map(|instance| format!("show {}", instance.id));
        let others = [
            "count --by status",
            "list --status faulted",
            "resume --status faulted --wait",
            "errors",
            "inbox",
            "schedule list",
        ];
        Ok(show.iter().map(String::as_str).chain(others).map(|rest| format!("{start} {rest}")).collect())
    }
}

fn command_row(Ended { entry, keys, status }: &Ended) -> Vec<Cell> {
    let reason = Cell::optional(entry.reason.as_ref());
    vec![keys.join(",").into(), entry.action.into(), Cell::outcome(entry.outcome), Cell::status(*status), reason]
}
