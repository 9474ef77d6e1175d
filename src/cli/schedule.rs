//! `schedule`: messages that are posted at the ticks of a cron expression.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    examples::examples,
    output::{
        Cell,
        Column::{Text, Whole},
        note,
    },
    paging::Listing,
    post::parse_message,
    session::{Session, Why},
};
use crate::model::{Json, Missed, Page, Schedule, ScheduleInfo, VirtualPath, When};

#[derive(Subcommand)]
pub(super) enum ScheduleCommand {
    /// Add a schedule
    #[command(after_help = examples!(
        "wfms schedule create nightly --cron '0 3 * * *' --tz Europe/Berlin --workflow report",
        r#"wfms schedule create sweep --cron '*/5 * * * *' --workflow sweeper --key only --message '"sweep"'"#,
    ))]
    Create(Box<CreateArgs>),
    /// List the schedules
    #[command(after_help = examples!("wfms schedule list"))]
    List,
    /// Print a schedule's coming ticks
    #[command(after_help = examples!("wfms schedule next nightly --count 3"))]
    Next {
        /// Its name
        name: String,
        /// Those after this time, in place of now
        #[arg(long, value_name = "TIME")]
        after: Option<When>,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
    /// Stop a schedule's ticks
    #[command(after_help = examples!("wfms schedule pause nightly"))]
    Pause(Named),
    /// Let a schedule go on from its next tick
    #[command(after_help = examples!("wfms schedule resume nightly"))]
    Resume(Named),
    /// Post a tick now
    #[command(after_help = examples!("wfms schedule run nightly"))]
    Run(Named),
    /// Delete a schedule; what it has posted stays
    #[command(after_help = examples!("wfms schedule delete nightly"))]
    Delete(Named),
}

#[derive(Args)]
pub(super) struct Named {
    /// Its name
    name: String,
}

#[derive(Args)]
pub(super) struct CreateArgs {
    /// Its name
    name: String,
    /// Five fields, six with seconds first, or a name such as @daily
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    tz: String,
    /// The workflow that gets the message
    #[arg(long, value_name = "NAME")]
    workflow: String,
    /// Post every tick to this key, instead of starting an instance with the key NAME:TIME
    #[arg(long)]
    key: Option<String>,
    /// The message
    #[arg(long, value_name = "JSON", default_value = "null", value_parser = parse_message)]
    message: Json,
    /// The site, if several have the workflow
    #[arg(long)]
    site: Option<String>,
    /// The path, if the site has the workflow at several
    #[arg(long)]
    path: Option<VirtualPath>,
    /// Which missed ticks fire after downtime: latest, all or none
    #[arg(long, default_value = "latest", value_parser = |word: &str| Missed::try_from(word.to_owned()))]
    missed: Missed,
    /// Skip a tick while the instance of the last one still runs
    #[arg(long)]
    skip_while_running: bool,
    /// Change the schedule of this name, if there is one
    #[arg(long)]
    replace: bool,
}

pub(super) async fn run(command: ScheduleCommand, why: Why, session: &Session) -> Result<ExitCode> {
    let (schedules, out) = (&session.acting(why)?.schedules, &session.out);
    let tell = |value, message: String| {
        out.result(&value, || {
            note(message);
            Ok(())
        })
    };
    match command {
        ScheduleCommand::Create(args) => {
            let CreateArgs { name, cron, tz, workflow, key, message, site, path, missed, skip_while_running, replace } =
                *args;
            let schedule = Schedule { name, cron, tz, workflow, key, message, site, path, missed, skip_while_running };
            describe(
                &if replace { schedules.replace(schedule).await? } else { schedules.create(schedule).await? },
                session,
            )?;
        }
        ScheduleCommand::List => list(session).await?,
        ScheduleCommand::Next { name, after, count } => {
            for at in schedules.ticks(&name, after, count as usize).await? {
                out.result(&json!({"at": at}), || out.line(session.full_time(at)))?;
            }
        }
        ScheduleCommand::Pause(Named { name }) => describe(&schedules.set_paused(&name, true).await?, session)?,
        ScheduleCommand::Resume(Named { name }) => describe(&schedules.set_paused(&name, false).await?, session)?,
        ScheduleCommand::Run(Named { name }) => {
            let number = schedules.run(&name).await?;
            tell(json!({"posted": number}), format!("Posted as message {number}."))?;
        }
        ScheduleCommand::Delete(Named { name }) => {
            schedules.delete(&name).await?;
            tell(json!({"deleted": name}), format!("Deleted {name:?}."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(info: &ScheduleInfo, session: &Session) -> Result<()> {
    let next = info.next_at.map(|at| format!("next fires at {}", session.full_time(at)));
    session.out.result(info, || {
        note(format_args!("{:?} {}.", info.schedule.name, next.as_deref().unwrap_or("is paused")));
        Ok(())
    })
}

async fn list(session: &Session) -> Result<()> {
    let columns =
        &[Text("NAME"), Whole("CRON"), Text("ZONE"), Text("WORKFLOW"), Text("KEY"), Whole("LAST"), Whole("NEXT")];
    let row = |ScheduleInfo { schedule, paused, next_at, last_at }: &ScheduleInfo| {
        let mut row = Vec::from([&schedule.name, &schedule.cron, &schedule.tz, &schedule.workflow].map(Cell::from));
        let time = |time: &Option<_>| Cell::optional(time.map(|time| session.time(time)));
        row.extend([
            Cell::optional(schedule.key.as_ref()),
            time(last_at),
            if *paused { Cell::notable("paused") } else { time(next_at) },
        ]);
        row
    };
    let listing = Listing { out: &session.out, limit: None, columns, if_empty: "There are no schedules." };
    listing
        .print(async |_| Ok(Page { items: session.providers.schedules.list().await?, next: None }), row)
        .await
        .map(drop)
}
