//! The `wfms` command line: reads the arguments, runs one subcommand and turns its result into an exit status.

mod act;
mod admin;
mod args;
mod audit;
mod bulk;
mod check;
mod demo;
mod dev;
mod examples;
mod exit;
mod export;
mod filter;
mod import;
mod inbox;
mod input;
mod jq;
mod list;
mod output;
mod paging;
mod post;
mod records;
mod result;
mod schedule;
mod session;
mod show;
mod status;
mod steps;
mod test_server;
mod token;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::runtime;

use self::{
    args::{Cli, Command, StoreCommand},
    output::Output,
    session::Session,
};
use crate::{
    model::{Action, Operation},
    provider::{self, Registry},
    settings::{Overrides, Settings},
};

/// Runs the `wfms` program on this process's arguments, with the kinds of store in `registry`.
///
/// The exit status is 0 when all was done, 1 when something was refused or failed, and 2 for wrong usage or settings.
pub fn run(registry: Registry) -> ExitCode {
    let cli = Cli::parse();
    // On Linux this is still the same program after a package upgrade has replaced its file.
    let executable = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
    let _set = executable.map(|path| provider::jq::EXECUTABLE.set(path));
    start(cli, registry).unwrap_or_else(|error| exit::report(&error))
}

fn start(cli: Cli, registry: Registry) -> Result<ExitCode> {
    // A short command would spend more time starting threads than using them.
    let mut builder = match cli.command {
        Command::Serve | Command::Dev | Command::Demo { .. } | Command::TestServer => {
            runtime::Builder::new_multi_thread()
        }
        _ => runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(dispatch(cli, registry));
    runtime.shutdown_background();
    result
}

async fn dispatch(cli: Cli, registry: Registry) -> Result<ExitCode> {
    let overrides = Overrides { config: cli.config, store: cli.store };
    let settings = || Settings::load_with(overrides.clone());
    let out = Output::new(cli.json);
    match cli.command {
        Command::Serve => {
            crate::daemon::serve(overrides.clone(), settings()?, registry).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Demo { once } => demo::run(once, &registry, out).await,
        Command::Dev => dev::run(settings()?, overrides.store.is_some(), &registry, &out).await,
        Command::TestServer => test_server::run().await,
        Command::Check => check::run(&settings()?, &registry, &out).await,
        Command::Migrate => admin::migrate(&settings()?, &registry, &out).await,
        Command::Completions { shell } => admin::completions(shell, &out),
        Command::Man { folder } => admin::man(&folder),
        Command::Jq => jq::run(),
        Command::OnStore(command) => {
            let providers = registry.open(&settings()?.store, command.opens()?).await?;
            let result = async { on_store(*command, &Session::new(providers.clone(), out).await?).await }.await;
            providers.admin.close().await;
            result
        }
    }
}

async fn on_store(command: StoreCommand, session: &Session) -> Result<ExitCode> {
    match command {
        StoreCommand::List(args) => list::list(args, session).await,
        StoreCommand::Count(args) => list::count(args, session).await,
        StoreCommand::Show(args) => show::run(args, session).await,
        StoreCommand::Steps(args) => steps::run(args, session).await,
        StoreCommand::Post(args) => post::run(args, session).await,
        StoreCommand::Inbox(args) => inbox::run(args, session).await,
        StoreCommand::Result(args) => result::run(args, session).await,
        StoreCommand::Schedule { command, why } => schedule::run(command, why, session).await,
        StoreCommand::Suspend(args) => act::run(Action::Suspend.into(), false, args, session).await,
        StoreCommand::Resume(args) => act::run(Action::Resume.into(), false, args, session).await,
        StoreCommand::Cancel(args) => act::run(Action::Cancel.into(), false, args, session).await,
        StoreCommand::Terminate { force, args } => act::run(Action::Terminate.into(), force, args, session).await,
        StoreCommand::Patch(args) => args.run(session).await,
        StoreCommand::Rewind(args) => args.run(session).await,
        StoreCommand::Move(args) => args.run(session).await,
        StoreCommand::Delete(args) => act::run(Operation::Delete, false, args, session).await,
        StoreCommand::Retry(args) => act::run(Operation::Retry, false, args, session).await,
        StoreCommand::Withdraw(args) => act::run(Operation::Withdraw, false, args, session).await,
        StoreCommand::Queue(amount) => records::queue(amount, session).await,
        StoreCommand::Errors(amount) => records::errors(amount, session).await,
        StoreCommand::History { id, amount } => records::history(id, amount, session).await,
        StoreCommand::Audit(args) => audit::run(args, session).await,
        StoreCommand::Bulk(command) => bulk::run(command, session).await,
        StoreCommand::Status => status::run(session).await,
        StoreCommand::Export(filter) => export::run(filter, session).await,
        StoreCommand::Import(args) => import::run(args, session).await,
        StoreCommand::Token { command, why } => token::run(command, why, session).await,
    }
}
