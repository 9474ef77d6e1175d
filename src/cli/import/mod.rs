//! `import`: a thread parses the next batch of lines while the store writes this one.

mod ids;
mod parse;

use std::{
    collections::HashSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanCount;
use serde::Serialize;
use tokio::sync::mpsc;

use self::parse::{Batch, Batches, Origin};
use super::{
    exit::exit_status,
    input::Lines,
    output::{Progress, complain, note},
    session::Session,
};
use crate::{
    model::{self, NewInstance},
    provider::Imported,
};

#[derive(Args)]
pub(super) struct ImportArgs {
    /// A file with one JSON object per line, or - for standard input
    file: PathBuf,
    /// This input was imported before: a line without an id or a key that equals an earlier one is the same instance
    #[arg(long)]
    again: bool,
}

impl ImportArgs {
    /// Fails if the file is not there, before a store is created for it.
    pub fn check(&self) -> Result<()> {
        self.path().map_or(Ok(()), |path| path.metadata().map(drop)).with_context(|| self.unreadable())
    }

    /// `None` for standard input.
    fn path(&self) -> Option<&Path> {
        (self.file != Path::new("-")).then_some(&self.file)
    }

    fn unreadable(&self) -> String {
        format!("cannot read {}", self.file.display())
    }
}

#[derive(Default, Serialize)]
struct Summary {
    imported: u64,
    /// Those whose id the store already had.
    existing: u64,
    refused: u64,
    /// Those of the existing ones that may be other instances than the equal ones in the store.
    #[serde(skip)]
    doubtful: u64,
    /// The last line whose fate is known.
    #[serde(skip)]
    last_line: u64,
}

impl Summary {
    fn describe(&self) -> String {
        let [imported, existing, refused] = [self.imported, self.existing, self.refused].map(HumanCount);
        format!("{imported} imported, {existing} already there, {refused} refused")
    }
}

pub(super) async fn run(args: ImportArgs, session: &Session) -> Result<ExitCode> {
    let file = args.path().map(File::open).transpose().with_context(|| args.unreadable())?;
    let (sender, batches) = mpsc::channel(1);
    // It ends with its input, or at its next batch once nobody takes them.
    let parser = thread::spawn(move || {
        let lines = file.map_or_else(|| Lines::new(io::stdin()), Lines::new);
        Batches::new(lines).try_for_each(|batch| sender.blocking_send(batch).ok())
    });

    let mut summary = Summary::default();
    let stored = store_all(batches, args.again, &mut summary, session).await;
    session.out.result(&summary, || session.out.line(summary.describe()))?;
    stored?;
    anyhow::ensure!(parser.join().is_ok(), "the input was not read beyond line {}", summary.last_line);
    if summary.refused > 0 && summary.imported > 0 {
        note("Correct the refused lines and import the file with --again: the other lines will be skipped.");
    }
    if summary.doubtful > 0 {
        note(
            "If those lines were imported before, nothing is missing, and --again says so. If they are other instances, give them ids or keys and import the file with --again.",
        );
    }
    Ok(exit_status(summary.refused + summary.doubtful == 0))
}

async fn store_all(
    mut batches: mpsc::Receiver<Result<Batch>>,
    again: bool,
    summary: &mut Summary,
    session: &Session,
) -> Result<()> {
    let progress = Progress::spinner();
    while let Some(batch) = batches.recv().await {
        let Batch { instances, lines, mut refusals, last_line } = batch?;
        let results = store(instances, &lines, session).await.with_context(|| {
            format!("line {} and those after it may be missing; run the import with --again", summary.last_line + 1)
        })?;
        let mut doubtful = Vec::new();
        for (line, result) in lines.into_iter().zip(results) {
            match result {
                Ok(Imported::Created(_)) => summary.imported += 1,
                Ok(Imported::Exists(_)) => {
                    summary.existing += 1;
                    doubtful.extend((line.is_anonymous && !again).then_some(line.number));
                }
                Err(error) => refusals.push((line.number, error)),
            }
        }
        summary.refused += refusals.len() as u64;
        summary.last_line = last_line;
        refusals.sort_by_key(|(line, _)| *line);
        progress.pause(|| refusals.iter().for_each(|(line, error)| complain(format_args!("line {line}: {error}"))));
        summary.doubtful += doubtful.len() as u64;
        progress.pause(|| doubtful.chunk_by(|line, next| line + 1 == *next).for_each(complain_of_repeats));
        progress.say(summary.describe());
    }
    Ok(())
}

/// A line that an earlier release imported keeps the id that it got then.
async fn store(
    mut instances: Vec<NewInstance>,
    lines: &[Origin],
    session: &Session,
) -> model::Result<Vec<model::Result<Imported>>> {
    let former: Vec<_> = lines.iter().filter_map(|line| line.former_id).collect();
    if !former.is_empty() {
        let stored: HashSet<_> = session.providers.query.existing(&former).await?.into_iter().collect();
        for (instance, line) in instances.iter_mut().zip(lines) {
            instance.id = line.former_id.filter(|id| stored.contains(id)).or(instance.id);
        }
    }
    session.providers.admin.import(instances).await
}

fn complain_of_repeats(consecutive: &[u64]) {
    let lines = match consecutive {
        [first, .., last] => format!("lines {first} to {last}"),
        [only] => format!("line {only}"),
        [] => return,
    };
    complain(format_args!(
        "{lines}: not imported: equal to an earlier import, and without an id or a key to tell them apart"
    ));
}
