//! Shows that the checker can fail: each test cuts one safeguard out of the functions in its own PostgreSQL database.

use std::time::Duration;

use super::audit::Sql;
use super::checker::{Promise, check};
use super::lab::{Lab, Store};
use super::plan::{Fault, LEASE, Node, Plan, SERVERS};
use super::run::run;
use crate::support::Database;

/// A fault must strike at the right moment, so one run may not be enough.
const RUNS: u64 = 12;

/// Replaces what matches a regular expression in one of the store's functions.
pub struct Sabotage {
    routine: &'static str,
    pattern: &'static str,
    replacement: &'static str,
}

impl Sabotage {
    pub async fn commit(&self, db: &Database) {
        let Self { routine, pattern, replacement } = self;
        let script = format!(
            "DO $do$ DECLARE whole text; BEGIN
                 SELECT pg_get_functiondef(oid) INTO STRICT whole FROM pg_proc
                 WHERE proname ~ '^wfms_{routine}_[0-9a-f]+$';
                 ASSERT whole ~ '{pattern}', 'the function {routine} no longer has the text to cut out';
                 EXECUTE regexp_replace(whole, '{pattern}', '{replacement}');
             END $do$"
        );
        Sql::connect(db).await.execute(&script).await;
    }

    /// Runs with `fault` on each server in turn, until the checker says that `promise` is broken.
    async fn breaks(self, promise: Promise, fault: fn(usize) -> Fault) {
        let lab = Lab::new(Store::Postgres).await;
        for seed in 0..RUNS {
            let waves = (0..SERVERS).map(|server| vec![(Duration::from_millis(100), fault(server))]).collect();
            let plan = Plan { waves, uses_api: [false; SERVERS], ..Plan::of(seed) };
            let (record, _) = run(&lab, &plan, Some(&self)).await;
            if let Some(violation) = check(&record).iter().find(|violation| violation.promise == promise) {
                return println!("seed {seed}: {violation:?}");
            }
        }
        panic!("in {RUNS} runs the checker never found {promise:?} broken");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_the_fence_check_the_checker_finds_two_commits_from_one_state() {
    let pattern =
        r"AND instances.fence = b.fence AND instances.lock_id = b.lock_id\s+AND instances.owner_id IS NOT NULL";
    let sabotage = Sabotage { routine: "save", pattern, replacement: "" };
    sabotage.breaks(Promise::OneWriter, |server| Fault::Freeze(Node::Host(server), 2 * LEASE)).await;
}

/// The wrong server stays for longer than a command's attempts, and the daemon's last report then counts as success.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_report_can_say_applied_the_checker_finds_a_command_without_effect() {
    let replacement = "replace($1, ''failed'', ''applied''), clock()";
    let sabotage = Sabotage { routine: "end", pattern: r"\$1, clock\(\)", replacement };
    sabotage.breaks(Promise::Commands, |_| Fault::WrongServer(Duration::from_secs(3))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_message_ids_the_checker_finds_a_doubled_message() {
    let sabotage = Sabotage { routine: "find_replies", pattern: "JOIN replies ON", replacement: r"\& false AND" };
    sabotage.breaks(Promise::Messages, Fault::LoseReplies).await;
}
