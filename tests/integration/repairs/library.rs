//! What a Rust host writes in the journal, and repairs beside its steps.

use serde::{Deserialize, Serialize};
use serde_json::json;
use wfms::model::{Cause, Ended, JournalEntry, Json, PageRequest, Post, Repair, Status};
use wfms::{Client, Context, Step, Workflow};

use super::{Event, Loan, host, place_of};
use crate::support::{Database, PATIENCE, eventually, on_both_stores};

on_both_stores!(
    the_journal_tells_what_arrived_what_was_sent_and_where_it_failed,
    an_instance_that_never_rests_is_patched_between_two_steps_and_its_journal_stays_short,
    a_workflow_can_keep_its_data_out_of_the_journal,
);

async fn journal(client: &Client, workflow: &str, key: &str) -> Vec<JournalEntry> {
    client.steps(client.find(workflow, key).await.unwrap(), PageRequest::first(1000)).await.unwrap().items
}

async fn the_journal_tells_what_arrived_what_was_sent_and_where_it_failed(db: Database) {
    let host = host(db.url()).start().await.unwrap();
    let client = host.client();
    host.start_once::<Loan>("a", "evt", Event::Pay { number: 1 }).await.unwrap();
    let saved_at = client.show(client.find("loan", "a").await.unwrap()).await.unwrap().detail.instance.updated_at;
    for event in [Event::Refuse, Event::Refuse] {
        host.send::<Loan>("a", event).await.unwrap_err();
    }
    assert_eq!(
        client.show(client.find("loan", "a").await.unwrap()).await.unwrap().detail.instance.updated_at,
        saved_at
    );
    host.send::<Loan>("a", Event::Panic).await.unwrap_err();
    let [paid, refused, panicked] = &journal(&client, "loan", "a").await[..] else { panic!("not three entries") };
    assert_eq!((paid.event.message_id.as_deref(), paid.event.name.as_deref()), (Some("evt"), Some("pay")));
    assert!(paid.event.duration_ms.is_some() && paid.machine.is_some());
    assert_eq!((refused.event.outcome, refused.count, panicked.status), (Ended::Reject, 2, Status::Faulted));
    for (entry, line) in [(refused, "StepError::reject("), (panicked, "panic!(")] {
        assert!(entry.event.stack.as_ref().is_some_and(|stack| stack.starts_with(&place_of(line))), "{entry:?}");
    }

    client.post(Post::of::<Loan>("b", Event::Check).unwrap().start()).await.unwrap();
    let id = client.result("loan", "b", PATIENCE).await.unwrap().unwrap().id;
    let story = journal(&client, "loan", "b").await;
    let child = Some(format!("check:{id}"));
    let causes: Vec<_> = story.iter().map(|entry| (entry.event.trigger, entry.event.name.clone())).collect();
    assert_eq!(
        causes,
        [(Cause::Message, Some("check".into())), (Cause::Child, child.clone()), (Cause::Timer, Some("close".into()))]
    );
    assert!(story[0].event.posts[0].child && story[0].event.posts[0].key == child && story[2].input.is_none());
    host.shutdown().await;
}

async fn an_instance_that_never_rests_is_patched_between_two_steps_and_its_journal_stays_short(db: Database) {
    let host = host(db.url()).start().await.unwrap();
    let client = Client::of(db.open().await);
    host.start::<Loan>("a", Event::Spin).await.unwrap();
    let id = client.find("loan", "a").await.unwrap();
    let last = async || journal(&client, "loan", "a").await.pop().unwrap();
    let mut patched_at = 0;
    for rate in ["1", "2", "3"] {
        patched_at = client
            .repair(id, Repair::merge(Json::of(&json!({"rate": rate})).unwrap()), None)
            .await
            .unwrap()
            .undo
            .unwrap();
    }
    eventually("it goes on", || async { last().await.number > patched_at + 200 }).await;
    host.shutdown().await;
    let (entry, kept) = (last().await, journal(&client, "loan", "a").await.len());
    let loan: Loan = serde_json::from_str(entry.state.unwrap().text()).unwrap();
    assert_eq!((loan.rate.as_str(), loan.rounds, kept), ("3", entry.number - 4, 100));
}

#[derive(Default, Serialize, Deserialize)]
struct Vault(String);

impl Workflow for Vault {
    const NAME: &str = "vault";
    const JOURNAL_DATA: bool = false;
    type Message = String;
    type Reply = ();

    async fn on_message(&mut self, _: &mut Context, secret: String) -> Step {
        self.0 = secret;
        Ok(())
    }
}

async fn a_workflow_can_keep_its_data_out_of_the_journal(db: Database) {
    let host = host(db.url()).workflow::<Vault>().start().await.unwrap();
    let client = host.client();
    host.start::<Vault>("a", "classified".into()).await.unwrap();
    let id = client.find("vault", "a").await.unwrap();
    assert_eq!(client.repair(id, Repair::merge(Json::of(&"classified too").unwrap()), None).await.unwrap().undo, None);
    let entries = journal(&client, "vault", "a").await;
    assert!(entries.len() == 2 && !format!("{entries:?}").contains("classified"), "{entries:?}");
    assert!(client.repair(id, Repair::rewind_to(1), None).await.unwrap_err().message.contains("has no state"));
    host.shutdown().await;
}
