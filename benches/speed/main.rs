//! Measures wfms through what users call, and checks that the work was done. docs/performance.md has the method.

mod delivery;
mod figures;
mod fixture;
mod hosts;
mod journal;
mod large;
mod operators;
mod peers;
mod posting;
mod procedures;
mod site;
mod soak;
#[allow(dead_code, unused_imports, unused_macros, reason = "the benchmarks use only some of the tests' helpers")]
#[path = "../../tests/integration/support/mod.rs"]
mod support;
mod workflow;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use futures_util::{FutureExt, future::LocalBoxFuture};

use self::{
    delivery::Backlog,
    figures::Figure,
    fixture::Kind,
    hosts::Traffic,
    peers::Peers,
    procedures::through_library,
    support::Language::{Python, TypeScript},
};

/// Measures wfms. Takes DATABASE_URL, and otherwise starts a PostgreSQL of its own.
#[derive(Parser)]
struct Options {
    /// Workloads or sets (targets, untuned, long) to run [default: targets]
    names: Vec<String>,
    /// Only this store
    #[arg(long, value_enum)]
    store: Option<Kind>,
    /// Results of the peers, as JSON Lines, to set beside ours
    #[arg(long, value_name = "FILE")]
    peers: Option<PathBuf>,
    /// Each figure is the median of this many runs; a workload that takes over 30 s runs once
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Begin each store with this many finished instances, over 100 services
    #[arg(long, value_name = "N", default_value_t = 0)]
    crowd: usize,
    /// Turn the journal off in the Rust hosts, to see what it costs
    #[arg(long)]
    no_journal: bool,
    /// Cut deliveries, timers and the soak to a hundredth, to try the benchmarks themselves
    #[arg(long)]
    trial: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

type Run = fn(Kind) -> LocalBoxFuture<'static, Vec<Figure>>;

macro_rules! workloads {
    ($($set:literal: [$($name:literal => |$kind:ident| $run:expr),+ $(,)?]),+ $(,)?) => {
        const WORKLOADS: &[(&str, &str, Run)] = &[$($(($set, $name, |$kind| $run.boxed_local())),+),+];
    };
}

workloads! {
    "targets": [
        "deliver" => |kind| delivery::deliver(kind, Backlog::PLAIN),
        "deliver-tuned" => |kind| delivery::deliver(kind, Backlog { batch_size: Some(100), ..Backlog::PLAIN }),
        "latency" => |kind| delivery::latency(kind),
        "steps" => |kind| hosts::steps(kind),
        "messages" => |kind| hosts::messages(kind, Traffic::PLAIN),
        "messages-http" => |kind| hosts::messages_over_http(kind),
        "posts" => |kind| posting::posts(kind, posting::Via::Library),
        "posts-http" => |kind| posting::posts(kind, posting::Via::Http),
        "children" => |kind| posting::children(kind),
        "short" => |kind| posting::short(kind),
        "procedure-steps" => |kind| procedures::in_rust(kind, 100),
        "procedure-short" => |kind| procedures::in_rust(kind, 3),
        "typescript-steps" => |kind| through_library(kind, TypeScript, procedures::STEPS),
        "typescript-calls" => |kind| through_library(kind, TypeScript, procedures::CALLS),
        "typescript-short" => |kind| through_library(kind, TypeScript, procedures::SHORT),
        "python-steps" => |kind| through_library(kind, Python, procedures::STEPS),
        "python-calls" => |kind| through_library(kind, Python, procedures::CALLS),
        "python-short" => |kind| through_library(kind, Python, procedures::SHORT),
        "hand-over" => |kind| hosts::hand_over(kind),
        "terminate" => |kind| operators::terminate(kind, 2_000),
        "enqueue-filter" => |kind| operators::enqueue_by_filter(kind, 200_000),
        "enqueue-single" => |kind| operators::enqueue_one_by_one(kind, 20_000),
        "idle" => |kind| operators::idle(kind),
        "million" => |kind| large::million(kind),
    ],
    "untuned": [
        "deliver-100-services" => |kind| delivery::deliver(kind, Backlog { services: 100, ..Backlog::PLAIN }),
        "deliver-one-hanging" => |kind| delivery::deliver(kind, Backlog { services: 100, hanging: 200_000, ..Backlog::PLAIN }),
        "deliver-third-failing" => |kind| delivery::deliver(kind, Backlog { manner: site::Manner::FailsAThird, ..Backlog::PLAIN }),
        "deliver-50ms-hosts" => |kind| delivery::deliver(kind, Backlog { commands: 5_000, manner: site::Manner::Slow, ..Backlog::PLAIN }),
        "deliver-3-daemons" => |kind| delivery::deliver(kind, Backlog { daemons: 3, ..Backlog::PLAIN }),
        "deliver-empty-statistics" => |kind| delivery::deliver(kind, Backlog { stale_statistics: true, ..Backlog::PLAIN }),
        "deliver-old-snapshot" => |kind| delivery::deliver(kind, Backlog { old_snapshot: true, ..Backlog::PLAIN }),
        "deliver-1ms-flush" => |kind| delivery::deliver(kind, Backlog { slow_flush: true, ..Backlog::PLAIN }),
        "messages-with-ids" => |kind| hosts::messages(kind, Traffic { ids: true, ..Traffic::PLAIN }),
        "messages-one-instance" => |kind| hosts::messages(kind, Traffic { instances: 1, ..Traffic::PLAIN }),
        "messages-100B" => |kind| hosts::messages(kind, Traffic { bytes: 100, ..Traffic::PLAIN }),
        "messages-100KB" => |kind| hosts::messages(kind, Traffic { bytes: 100_000, instances: 160, ..Traffic::PLAIN }),
        "messages-10MB" => |kind| hosts::messages(kind, Traffic { bytes: 10_000_000, instances: 16, ..Traffic::PLAIN }),
        "messages-1ms-flush" => |kind| hosts::messages(kind, Traffic { slow_flush: true, ..Traffic::PLAIN }),
        "messages-old-snapshot" => |kind| hosts::messages(kind, Traffic { old_snapshot: true, ..Traffic::PLAIN }),
        "terminate-100k" => |kind| operators::terminate(kind, 100_000),
        "journal-size" => |kind| journal::entry_size(kind),
        "repairs" => |kind| journal::repairs(kind),
        "procedure-long" => |kind| procedures::long_in_rust(kind),
        "typescript-long" => |kind| through_library(kind, TypeScript, procedures::LONG),
        "python-long" => |kind| through_library(kind, Python, procedures::LONG),
        "timers" => |kind| hosts::timers(kind),
    ],
    "long": [
        "deliver-2-million" => |kind| delivery::deliver(kind, Backlog { commands: 2_000_000, ..Backlog::PLAIN }),
        "messages-160k" => |kind| hosts::messages(kind, Traffic { instances: 160_000, ..Traffic::PLAIN }),
        "enqueue-filter-2-million" => |kind| operators::enqueue_by_filter(kind, 2_000_000),
        "enqueue-single-200k" => |kind| operators::enqueue_one_by_one(kind, 200_000),
        "posts-million" => |kind| posting::backlog(kind),
        "journal-million" => |kind| journal::one_instance(kind),
        "soak" => |kind| soak::soak(kind),
    ],
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut options = Options::parse();
    fixture::CROWD.get_or_init(|| options.crowd);
    fixture::TRIAL.get_or_init(|| options.trial);
    workflow::NO_JOURNAL.get_or_init(|| options.no_journal);
    if options.names.is_empty() {
        options.names.push("targets".into());
    }
    let mut chosen = Vec::new();
    for wanted in &options.names {
        let before = chosen.len();
        chosen.extend(WORKLOADS.iter().filter(|(set, name, _)| set == wanted || name == wanted));
        let known: Vec<_> = WORKLOADS.iter().map(|(_, name, _)| *name).collect();
        anyhow::ensure!(chosen.len() > before, "no workload is named {wanted:?}; there are {}", known.join(", "));
    }
    let peers = options.peers.as_deref().map(Peers::read).transpose()?.unwrap_or_default();
    for &kind in Kind::value_variants().iter().filter(|kind| options.store.is_none_or(|only| only == **kind)) {
        for (_, name, run) in &chosen {
            for figure in figures::median_of(options.runs, || run(kind)).await {
                println!("{:8} {name:25} {figure}{}", kind.name(), peers.beside(name, &figure));
            }
        }
    }
    Ok(())
}
