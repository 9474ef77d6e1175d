//! The subcommands and their help. Each one's own flags are beside its code.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::{
    act::{ActArgs, MoveArgs, PatchArgs, RewindArgs},
    audit,
    bulk::BulkCommand,
    examples::examples,
    filter::FilterArgs,
    import, inbox, list,
    paging::Amount,
    post, result,
    schedule::ScheduleCommand,
    session::Why,
    show, steps,
    token::TokenCommand,
};
use crate::{
    model::InstanceId,
    provider::{Open, jq},
};

/// Stores, wakes and controls long-lived workflows
#[derive(Parser)]
#[command(name = "wfms", version, max_term_width = 110, after_help = examples!(
    "wfms count --by workflow,status",
    "wfms list --status faulted",
    "wfms resume --fault bad-total --rate 20/s --wait",
))]
pub(super) struct Cli {
    /// The settings file [default: $WFMS_CONFIG, or wfms.toml in ~/.config/wfms or /etc/wfms]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,
    /// The store, instead of the one in the settings: postgres://USER@HOST/DATABASE or sqlite:PATH
    #[arg(long, global = true, value_name = "URL", help_heading = "Global options")]
    pub store: Option<String>,
    /// Print JSON; a list is one object per line
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the daemon: deliver commands, wake instances, serve the API and the dashboard
    #[command(after_help = examples!("wfms serve --config /etc/wfms/wfms.toml"))]
    Serve,
    /// Run a daemon and its dashboard for development; Python and TypeScript find it without a token
    #[command(after_help = examples!("wfms dev", "wfms dev --store sqlite:loans.db"))]
    Dev,
    /// Try it out: run a daemon, a dashboard and a sample shop on a scratch store, apart from your own settings
    #[command(after_help = examples!("wfms demo", "wfms demo --once --json"))]
    Demo {
        /// Exit after the opening tour, instead of staying up until Ctrl-C
        #[arg(long)]
        once: bool,
    },
    #[command(flatten)]
    OnStore(Box<StoreCommand>),
    /// Validate the settings, and try the store and each site
    #[command(after_help = examples!("wfms check --config new.toml"))]
    Check,
    /// Create the store, or bring its schema up to date
    #[command(after_help = examples!("wfms migrate --store postgres://wfms@db/wfms"))]
    Migrate,
    /// Print the completion script for a shell
    #[command(after_help = examples!("wfms completions bash > ~/.local/share/bash-completion/completions/wfms"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    #[command(hide = true, after_help = examples!("wfms man target/man"))]
    Man {
        /// Where to write them
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run a daemon on a store in memory for a test kit
    #[command(hide = true, after_help = examples!("wfms test-server"))]
    TestServer,
    /// Run a patch's jq program for another wfms process
    #[command(name = jq::SUBCOMMAND, hide = true, after_help = examples!("wfms jq"))]
    Jq,
}

// The subcommands that work on an open store.
#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// List instances, newest first
    #[command(after_help = examples!(
        "wfms list --status faulted --updated-after 2h",
        "wfms list --workflow order --where 'total>100' --all --json",
    ))]
    List(list::ListArgs),
    /// Count instances, in all or by any fields
    #[command(after_help = examples!(
        "wfms count --by workflow,status",
        "wfms count --status faulted --by fault,workflow-version",
    ))]
    Count(list::CountArgs),
    /// Show one instance and what it is waiting for
    #[command(after_help = examples!("wfms show 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77 --state"))]
    Show(show::ShowArgs),
    /// Show an instance's journal: each step and act, oldest first
    #[command(after_help = examples!("wfms steps 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77 --diff"))]
    Steps(steps::StepsArgs),
    /// Hand the store a message, which its instance handles as soon as it can
    #[command(after_help = examples!(
        r#"wfms post order order:1042 '{"type": "pay"}' --id evt_81 --wait"#,
        "wfms post - < messages.jsonl",
    ))]
    Post(post::PostArgs),
    /// List, retry or discard posted messages that wait, and dead letters
    #[command(after_help = examples!("wfms inbox --dead", "wfms inbox retry --workflow order"))]
    Inbox(inbox::InboxArgs),
    /// Print what an instance finished with
    #[command(after_help = examples!("wfms result order order:1042 --wait"))]
    Result(result::ResultArgs),
    /// Post a message at the ticks of a cron expression
    #[command(arg_required_else_help = true, after_help = examples!("wfms schedule create nightly --cron '0 3 * * *' --workflow report"))]
    Schedule {
        #[command(subcommand)]
        command: ScheduleCommand,
        #[command(flatten)]
        why: Why,
    },
    /// Stop instances from running until they are resumed
    #[command(after_help = examples!(
        "wfms suspend 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77 --reason 'fraud check' --wait",
        "wfms list --where customer=acme --all --json | wfms suspend -",
    ))]
    Suspend(ActArgs),
    /// Let suspended or faulted instances carry on
    #[command(after_help = examples!(
        "wfms resume --fault bad-total --limit 10 --wait",
        "wfms resume --fault bad-total --rate 20/s --wait",
    ))]
    Resume(ActArgs),
    /// End instances after running their cancel handlers
    #[command(after_help = examples!("wfms cancel --key order:1042 --reason 'customer called'"))]
    Cancel(ActArgs),
    /// End instances at once, without any handler
    #[command(after_help = examples!("wfms terminate --status running --created-before 2025-01-01 --dry-run"))]
    Terminate {
        /// Also replace a command that is being delivered
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        args: ActArgs,
    },
    /// Change the state of instances, between two steps
    #[command(after_help = examples!(
        r#"wfms patch 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77 --merge '{"total": 120}' --resume"#,
        "wfms patch --fault bad-state --jq '.total |= tonumber' --dry-run",
    ))]
    Patch(PatchArgs),
    /// Take instances back to an entry of their journals
    #[command(after_help = examples!(
        "wfms rewind 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77 --to 12",
        "wfms rewind --workflow order --updated-after 20m --before 20m --dry-run",
    ))]
    Rewind(RewindArgs),
    /// Give instances another virtual path or workflow name
    #[command(after_help = examples!("wfms move --site shop --path /orders --to-path /v2/orders"))]
    Move(MoveArgs),
    /// Remove instances from the store, at once and for good
    #[command(after_help = examples!("wfms delete --status finished --updated-before 90d"))]
    Delete(ActArgs),
    /// Queue again the commands that the daemon gave up on
    #[command(after_help = examples!("wfms retry --site shop --wait", "wfms retry --failed"))]
    Retry(ActArgs),
    /// Take back commands that are not being delivered
    #[command(after_help = examples!("wfms withdraw --site shop", "wfms queue --json | wfms withdraw -"))]
    Withdraw(ActArgs),
    /// List the commands that wait for delivery, oldest first
    #[command(after_help = examples!("wfms queue --limit 10"))]
    Queue(Amount),
    /// List the last failed attempt of each instance's command, latest first
    #[command(after_help = examples!("wfms errors", "wfms errors --json | wfms retry -"))]
    Errors(Amount),
    /// List the commands that have ended, latest first
    #[command(after_help = examples!("wfms history 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77"))]
    History {
        /// Only those of this instance
        id: Option<InstanceId>,
        #[command(flatten)]
        amount: Amount,
    },
    /// List who did what and why, latest first
    #[command(after_help = examples!("wfms audit --key order:1042", "wfms audit --actor alice --action delete --since 7d"))]
    Audit(audit::AuditArgs),
    /// Follow or stop the actions that were given a filter
    #[command(subcommand, after_help = examples!("wfms bulk list", "wfms bulk stop 3"))]
    Bulk(BulkCommand),
    /// Show the daemons, the hosts and the work that waits for them
    #[command(after_help = examples!("wfms status"))]
    Status,
    /// Print instances with their state, as JSON Lines
    #[command(after_help = examples!(
        "wfms export --status finished > finished.jsonl",
        "wfms export --store sqlite:wfms.db | wfms import --store postgres://wfms@db/wfms -",
    ))]
    Export(FilterArgs),
    /// Add instances from JSON Lines, never overwriting any
    #[command(after_help = examples!(
        "wfms import orders.jsonl",
        r#"echo '{"site": "shop", "path": "/orders", "workflow": "order"}' | wfms import -"#,
    ))]
    Import(import::ImportArgs),
    /// Make, list or revoke the tokens of the HTTP API and the dashboard
    #[command(arg_required_else_help = true, after_help = examples!("wfms token create alice --role operator", "wfms token revoke alice"))]
    Token {
        #[command(subcommand)]
        command: TokenCommand,
        #[command(flatten)]
        why: Why,
    },
}

impl StoreCommand {
    /// Few commands create a store, so that a mistyped path is an error rather than an empty list.
    pub fn opens(&self) -> anyhow::Result<Open> {
        match self {
            Self::Import(args) => args.check().map(|()| Open::Create),
            Self::Token { command: TokenCommand::Create { .. }, .. } => Ok(Open::Create),
            _ => Ok(Open::Existing),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn assert_has_example(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("wfms "), "{} has no example", command.get_name());
        command.get_subcommands().for_each(assert_has_example);
    }

    #[test]
    fn every_command_is_well_formed_and_has_an_example() {
        assert_has_example(&Cli::command());
        Cli::command().debug_assert();
    }
}
