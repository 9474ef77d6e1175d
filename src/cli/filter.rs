//! The flags that select instances, and hints for when they select none.

use clap::Args;

use super::{output::note, session::Session};
use crate::{
    model::{Condition, Field, Filter, Result, Timestamp, VirtualPath, limits::quoted, site_key},
    suggest::did_you_mean,
};

#[derive(Args)]
#[command(next_help_heading = "Filter")]
pub(super) struct FilterArgs {
    /// Its site, in any letter case
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// Its virtual path
    #[arg(long)]
    path: Option<String>,
    /// Its workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// The version of the workflow that last saved it
    #[arg(long, value_name = "N")]
    workflow_version: Option<String>,
    /// Any of active, idle, suspended, faulted, completed, canceled, terminated; also running and finished
    #[arg(long, value_name = "STATUS,…")]
    status: Vec<String>,
    /// The machine that last locked it
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// One of its keys
    #[arg(long)]
    key: Option<String>,
    /// Something that it waits for
    #[arg(long, value_name = "NAME")]
    waiting_for: Option<String>,
    /// The code of its fault
    #[arg(long, value_name = "CODE")]
    fault: Option<String>,
    /// A literal part of its reason
    #[arg(long, value_name = "TEXT")]
    reason_contains: Option<String>,
    /// A test on a property, with =, !=, <, <=, > or >=; may be repeated
    #[arg(long = "where", value_name = "NAME=VALUE")]
    conditions: Vec<String>,
    /// Created before a time, a date (UTC) or an age such as 7d
    #[arg(long, value_name = "WHEN")]
    created_before: Option<String>,
    /// Created then or later
    #[arg(long, value_name = "WHEN")]
    created_after: Option<String>,
    /// Last saved before then
    #[arg(long, value_name = "WHEN")]
    updated_before: Option<String>,
    /// Last saved then or later
    #[arg(long, value_name = "WHEN")]
    updated_after: Option<String>,
    /// The daemon gave up on its last command
    #[arg(long)]
    failed: bool,
    /// It has a command in the queue
    #[arg(long)]
    queued: bool,
    /// Its timer or unfinished work is overdue
    #[arg(long)]
    overdue: bool,
    /// One of its steps has asked to be tried again, and has not succeeded since
    #[arg(long)]
    retrying: bool,
    /// It is a child of this instance
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
}

impl FilterArgs {
    /// The filter, with ages counted back from `now`.
    pub fn parse(self, now: Timestamp) -> Result<Filter> {
        let switch = |on: bool| on.then(|| "true".to_owned());
        let single = [
            ("site", self.site),
            ("path", self.path),
            ("workflow", self.workflow),
            ("workflow_version", self.workflow_version),
            ("machine", self.machine),
            ("key", self.key),
            ("waiting_for", self.waiting_for),
            ("fault", self.fault),
            ("reason_contains", self.reason_contains),
            ("created_before", self.created_before),
            ("created_after", self.created_after),
            ("updated_before", self.updated_before),
            ("updated_after", self.updated_after),
            ("failed", switch(self.failed)),
            ("queued", switch(self.queued)),
            ("overdue", switch(self.overdue)),
            ("retrying", switch(self.retrying)),
            ("parent", self.parent),
        ];
        let single = single.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let statuses = self.status.into_iter().map(|status| ("status", status));
        let conditions = self.conditions.into_iter().map(|condition| ("where", condition));
        Filter::parse(single.chain(statuses).chain(conditions), now)
    }
}

/// The filter as the flags that give it.
pub(super) fn as_flags(filter: &Filter) -> String {
    let flags = filter.to_pairs().into_iter().map(|(name, value)| {
        let flag = format!("--{}", name.replace('_', "-"));
        if Filter::SWITCHES.contains(&name) {
            flag
        } else if value.chars().all(|c| c.is_alphanumeric() || "-_.,:/=".contains(c)) {
            format!("{flag} {value}")
        } else {
            format!("{flag} '{}'", value.replace('\'', r"'\''"))
        }
    });
    flags.collect::<Vec<_>>().join(" ")
}

/// For a filter that matched nothing: points out the names in it that no instance has.
pub(super) async fn hint_at_typos(filter: &Filter, session: &Session) -> Result<()> {
    if filter.site.is_some() || filter.path.is_some() {
        let services = session.providers.control.services().await?;
        let sites: Vec<_> = services.iter().map(|known| known.service.site.clone()).collect();
        let paths: Vec<_> = services.iter().map(|known| known.service.path.normalized()).collect();
        if let Some(site) = &filter.site
            && !sites.iter().any(|known| site_key(known) == site_key(site))
        {
            hint(&Field::Site, site, &sites);
        }
        if let Some(path) = filter.path.as_ref().map(VirtualPath::normalized) {
            hint(&Field::Path, &path, &paths);
        }
    }
    for (field, given) in [(Field::Workflow, &filter.workflow), (Field::Fault, &filter.fault)] {
        let Some(given) = given else { continue };
        let groups = session.providers.query.count(&Filter::default(), std::slice::from_ref(&field), None).await?;
        let values = groups.iter().flat_map(|group| &group.values).filter_map(|(_, value)| value.as_str());
        hint(&field, given, &values.map(str::to_owned).collect::<Vec<_>>());
    }
    for Condition { name, .. } in &filter.conditions {
        // Of two groups, at most one is that of the instances without it.
        let groups =
            session.providers.query.count(&Filter::default(), &[Field::Property(name.clone())], Some(2)).await?;
        if groups.iter().flat_map(|group| &group.values).all(|(_, value)| value.is_null()) {
            note(format_args!("No instance has the property {}", quoted(name)));
        }
    }
    Ok(())
}

fn hint(field: &Field, given: &str, known: &[String]) {
    if !known.iter().any(|known| known == given) {
        let suggestion = did_you_mean(given, known.iter().map(String::as_str));
        note(format_args!("No instance has the {field} {}{suggestion}", quoted(given)));
    }
}
