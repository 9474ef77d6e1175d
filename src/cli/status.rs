//! `status`: the daemons, the hosts and the work that waits for them.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    output::{
        Cell,
        Column::{self, Number, Text, Whole},
        Table,
        text::{counted, span},
    },
    session::Session,
};
use crate::{
    model::{DaemonInfo, FarmStatus, HostInfo, ServiceLoad},
    suggest::did_you_mean,
};

pub(super) async fn run(session: &Session) -> Result<ExitCode> {
    let status = session.providers.status().await?;
    session.out.result(&status, || print(&status, session))?;
    Ok(ExitCode::SUCCESS)
}

fn print(status: &FarmStatus, session: &Session) -> Result<()> {
    let (farm, out) = (&status.farm, &session.out);
    let section = |columns: &[Column], rows: Vec<Vec<Cell>>| {
        if !rows.is_empty() {
            out.line("")?;
        }
        Table::new(out, columns).print(rows)
    };
    out.fields(summary(status))?;
    section(
        &[Text("DAEMON"), Whole("VERSION"), Whole("STARTED"), Text("SITES")],
        farm.daemons.iter().map(|daemon| daemon_row(daemon, session)).collect(),
    )?;
    section(
        &[Text("HOST"), Whole("LEASE"), Whole("STARTED"), Number("LOCKS"), Text("PULLS")],
        farm.hosts.iter().map(|host| host_row(host, session)).collect(),
    )?;
    section(
        &[Text("SERVICE"), Number("QUEUED"), Number("LOCKED"), Number("PENDING"), Number("OVERDUE"), Whole("OLDEST")],
        farm.services.iter().map(|load| service_row(load, session)).collect(),
    )
}

fn summary(status: &FarmStatus) -> Vec<(&'static str, Cell)> {
    let farm = &status.farm;
    let age = status.queue_age_seconds.map(|age| format!(", the oldest waiting for {}", span(age as u64)));
    let alarm = |count, noun, hint| match count {
        0 => Cell::from("none"),
        _ => Cell::notable(format!("{} (see `wfms {hint}`)", counted(count, noun))),
    };
    let daemons = match farm.daemons.len() {
        0 if farm.hosts.iter().any(|host| host.live && host.pulls.is_some()) => "none".into(),
        0 => Cell::bad("none; commands and timers wait until `wfms serve` runs"),
        running => running.into(),
    };
    let mut fields = vec![
        ("Store", status.store.as_str().into()),
        ("Daemons", daemons),
        ("Hosts", farm.hosts.iter().filter(|host| host.live).count().into()),
        ("Queue", format!("{}{}", counted(status.queue_depth, "command"), age.unwrap_or_default()).into()),
        ("Inbox", counted(farm.inbox.waiting + farm.inbox.delayed, "message").into()),
        ("Dead letters", alarm(farm.inbox.dead, "message", "inbox --dead")),
        ("Retrying", alarm(farm.services.iter().map(|load| load.retrying).sum(), "instance", "list --retrying")),
        ("Errors", alarm(farm.errors, "command", "errors")),
        ("Overdue", alarm(status.overdue_timers, "instance", "list --overdue")),
    ];
    for site in &status.unserved_sites {
        let hint = did_you_mean(site, farm.daemons.iter().flat_map(|daemon| &daemon.sites).map(String::as_str));
        fields.push(("Problem", Cell::bad(format!("site {site:?} is not served by any daemon{hint}"))));
    }
    let down = status.down_services.iter();
    fields.extend(down.map(|service| ("Problem", Cell::bad(format!("the service {service} is down")))));
    fields
}

fn daemon_row(daemon: &DaemonInfo, session: &Session) -> Vec<Cell> {
    let DaemonInfo { machine, version, sites, .. } = daemon;
    vec![machine.into(), version.into(), session.time(daemon.started_at), sites.join(", ").into()]
}

fn host_row(host: &HostInfo, session: &Session) -> Vec<Cell> {
    let lease = if host.live { Cell::good("live") } else { Cell::bad("expired") };
    vec![
        host.machine.as_str().into(),
        lease,
        session.time(host.started_at),
        host.locks.into(),
        Cell::optional(host.pulls.as_ref()),
    ]
}

fn service_row(load: &ServiceLoad, session: &Session) -> Vec<Cell> {
    let oldest = load.oldest_queued_at.into_iter().chain(load.oldest_due_at).min();
    let mut row = vec![(&load.service).into()];
    row.extend([load.queued, load.locked, load.pending, load.overdue].map(Cell::from));
    row.push(Cell::optional(oldest.map(|time| session.time(time))));
    row
}
