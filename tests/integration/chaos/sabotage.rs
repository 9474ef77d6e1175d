//! Shows that the checker can fail: each test cuts one safeguard out of the schema in its own PostgreSQL database.

use std::time::Duration;

use super::audit::Sql;
use super::checker::{Promise, check};
use super::lab::{Lab, Store};
use super::plan::{Fault, LEASE, Node, Plan, SERVERS};
use super::run::run;
use crate::support::Database;

/// A fault must strike at the right moment, so one run may not be enough.
const RUNS: u64 = 12;

/// A script that damages the store's schema.
pub struct Sabotage(String);

impl Sabotage {
    /// Replaces what matches a regular expression in one of the store's functions.
    fn of_function(name: &str, pattern: &str, replacement: &str) -> Self {
        Self(format!(
            "DO $do$ DECLARE whole text := pg_get_functiondef('wfms.{name}'::regproc); BEGIN
                 ASSERT whole ~ '{pattern}', 'the function {name} no longer has the text to cut out';
                 EXECUTE regexp_replace(whole, '{pattern}', '{replacement}');
             END $do$"
        ))
    }

    /// Runs a statement of PL/pgSQL on each post, `NEW`, before it is inserted.
    fn of_posts(statement: &str) -> Self {
        Self(format!(
            "CREATE FUNCTION wfms.damage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
             CREATE TRIGGER damage BEFORE INSERT ON wfms.inbox FOR EACH ROW EXECUTE FUNCTION wfms.damage()"
        ))
    }

    pub async fn commit(&self, db: &Database) {
        Sql::connect(db).await.execute(&self.0).await;
    }

    /// Runs with `fault` on each server in turn, until the checker says that `promise` is broken.
    async fn breaks(self, promise: Promise, fault: fn(usize) -> Fault) {
        let lab = Lab::new(Store::Postgres).await;
        for seed in 0..RUNS {
            let waves = (0..SERVERS).map(|server| vec![(Duration::from_millis(100), fault(server))]).collect();
            let plan =
                Plan { waves, uses_api: [false; SERVERS], has_sagas: promise == Promise::Procedures, ..Plan::of(seed) };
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
    let pattern = r"fence = _fence\[n\] AND lock_id = _lock_id\[n\] AND owner_id IS NOT NULL";
    let sabotage = Sabotage::of_function("save", pattern, "true");
    sabotage.breaks(Promise::OneWriter, |server| Fault::Freeze(Node::Host(server), 2 * LEASE)).await;
}

/// The wrong server stays for longer than a command's attempts, and the daemon's last report then counts as success.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_report_can_say_applied_the_checker_finds_a_command_without_effect() {
    let script = "
        CREATE FUNCTION wfms.flatter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.outcome := replace(NEW.outcome, 'failed', 'applied');
            RETURN NEW;
        END $$;
        CREATE TRIGGER flatter BEFORE INSERT ON wfms.history FOR EACH ROW EXECUTE FUNCTION wfms.flatter()";
    let sabotage = Sabotage(script.to_owned());
    sabotage.breaks(Promise::Commands, |_| Fault::WrongServer(Duration::from_secs(3))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_message_ids_the_checker_finds_a_doubled_message() {
    let sabotage =
        Sabotage::of_function("save", r"ordinal\) WHERE _message_id\[n\] IS NOT NULL", "ordinal) WHERE false");
    sabotage.breaks(Promise::Messages, Fault::LoseReplies).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_message_ids_the_checker_finds_a_doubled_post() {
    Sabotage::of_posts("NEW.message_id := CASE WHEN NEW.key = 'clock' THEN NEW.message_id END")
        .breaks(Promise::Posts, Fault::LoseReplies)
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_refused_save_posts_the_checker_finds_a_post_without_its_step() {
    let sabotage =
        Sabotage::of_function("save", r"unnest\(written\) n, add_posts", "generate_subscripts(_id, 1) n, add_posts");
    sabotage.breaks(Promise::StepsPosts, |server| Fault::Freeze(Node::Host(server), 2 * LEASE)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_the_news_of_a_child_can_be_lost_the_checker_finds_a_parent_that_has_not_heard() {
    let sabotage = Sabotage::of_posts("IF NEW.kind = 'child_end' AND NEW.id % 3 = 0 THEN RETURN NULL; END IF");
    sabotage.breaks(Promise::Children, Fault::Cut).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_save_can_skip_the_journal_the_checker_finds_a_commit_without_an_entry() {
    let sabotage = Sabotage::of_function("add_entries", r"WHERE keep > 0", "WHERE fence % 7 > 0");
    sabotage.breaks(Promise::Journals, Fault::Cut).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_tick_can_be_lost_the_checker_finds_the_gap() {
    let sabotage = Sabotage::of_posts("IF NEW.key = 'clock' AND NEW.id % 2 = 0 THEN RETURN NULL; END IF");
    sabotage.breaks(Promise::Ticks, |server| Fault::Kill(Node::Daemon(server), LEASE)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn if_a_result_can_change_the_checker_finds_a_procedure_that_has_posted_another() {
    let sabotage = Sabotage::of_function(
        "save",
        r"substr\(_part\[n\], 2, length\(_part\[n\]\) - 2\)",
        r#"replace(\&, ''draw#2":{"value":1'', ''draw#2":{"value":2'')"#,
    );
    sabotage.breaks(Promise::Procedures, Fault::Cut).await;
}
