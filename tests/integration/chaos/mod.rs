//! The fault run: a farm of real processes under load and a seeded schedule of faults, judged by a checker.
//! `docs/guarantees.md` states the promises and says how to run more seeds.

mod audit;
mod balancer;
mod checker;
mod diary;
mod farm;
mod hosts;
mod lab;
mod operator;
mod pitfalls;
mod plan;
mod posters;
mod record;
mod repairers;
mod run;
mod sabotage;
mod sagas;
mod senders;

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;

use self::lab::{Lab, Store};
use self::plan::Plan;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_under_faults_on_postgres() {
    run_seeds(Store::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_under_faults_on_sqlite() {
    run_seeds(Store::Sqlite).await;
}

async fn run_seeds(store: Store) {
    let seeds = std::env::var("WFMS_CHAOS_SEEDS").map_or(0..1, |text| {
        parse_range(&text).expect("WFMS_CHAOS_SEEDS must be a range with a seed in it, such as 0..200")
    });
    let at_once = std::env::var("WFMS_CHAOS_AT_ONCE").map_or(3, |text| {
        text.parse().ok().filter(|&count| count > 0).expect("WFMS_CHAOS_AT_ONCE must be a number above 0")
    });
    let (waiting, failed) = (Mutex::new(seeds.clone()), Mutex::new(Vec::new()));
    let next = || waiting.lock().next();
    let worker = || async {
        let lab = Lab::new(store).await;
        while let Some(seed) = next() {
            if !AssertUnwindSafe(passes(&lab, seed)).catch_unwind().await.unwrap_or(false) {
                println!("{store:?} seed {seed}: FAILED");
                failed.lock().push(seed);
            }
        }
    };
    join_all(seeds.clone().take(at_once).map(|_| worker())).await;
    assert!(failed.lock().is_empty(), "of the seeds {seeds:?}, these failed on {store:?}: {:?}", failed.lock());
}

fn parse_range(text: &str) -> Option<Range<u64>> {
    let (first, end) = text.split_once("..")?;
    Some(first.parse().ok()?..end.parse().ok()?).filter(|range| !range.is_empty())
}

async fn passes(lab: &Lab, seed: u64) -> bool {
    let (plan, started) = (Plan::of(seed), Instant::now());
    let (record, logs) = run::run(lab, &plan, None).await;
    let violations = checker::check(&record);
    if violations.is_empty() {
        println!("{:?} seed {seed}: ok in {:.1?}; {}", lab.store, started.elapsed(), record.summary());
        return true;
    }
    let evidence = format!("{}/chaos-{:?}-{seed}.log", env!("CARGO_TARGET_TMPDIR"), lab.store);
    std::fs::write(&evidence, format!("{plan:#?}\n{logs}\n{record:#?}")).unwrap();
    println!("{:?} seed {seed}: see {evidence}\n{violations:#?}", lab.store);
    false
}
