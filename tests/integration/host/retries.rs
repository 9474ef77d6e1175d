//! What is tried again, and how often.

use std::sync::Arc;

use parking_lot::Mutex;
use wfms::{StepError, host::testing::TestHost};

use super::*;
use crate::support::Posting;

type Tries = Arc<Mutex<Vec<(String, u32)>>>;

/// The timer `tick` succeeds twice a second. The other timer and the unfinished work never do.
#[derive(Default, Serialize, Deserialize)]
struct Poller;

impl Workflow for Poller {
    const NAME: &str = "poller";
    type Message = ();
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, (): ()) -> Step {
        cx.set_timer("charge", Duration::ZERO);
        cx.run_on();
        self.on_timer(cx, "tick").await
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        if name == "tick" {
            cx.set_timer("tick", Duration::from_millis(500));
            return Ok(());
        }
        cx.get::<Tries>()?.lock().push((name.to_owned(), cx.retries()));
        Err(StepError::retry("bank", "closed"))
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        self.on_timer(cx, "work").await
    }
}

#[tokio::test]
async fn each_timer_and_the_unfinished_work_have_a_count_and_a_backoff_of_their_own() {
    let tries = Tries::default();
    let test = TestHost::new(|host| host.workflow::<Poller>().provide(tries.clone())).await.unwrap();
    test.start::<Poller>("a", ()).await.unwrap();
    // The tries are at 0, 1, 3, 7, 15, 31 and 63 s.
    test.advance(Duration::from_secs(40)).await.unwrap();
    for name in ["charge", "work"] {
        let counts: Vec<_> = tries.lock().iter().filter(|(tried, _)| tried == name).map(|(_, count)| *count).collect();
        assert_eq!(counts, [0, 1, 2, 3, 4, 5], "{name}");
    }
    let wake = detail(test.host().providers(), "a").await.wake.unwrap();
    assert_eq!(wake.failure.unwrap().code, "bank");
}

#[derive(Debug, thiserror::Error)]
#[error("the parent was not told")]
struct OwnError(#[from] SendError);

/// Tells the ledger that it names, once it has started.
#[derive(Default, Serialize, Deserialize)]
struct Child {
    parent: String,
}

impl Workflow for Child {
    const NAME: &str = "child";
    type Message = String;
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, parent: String) -> Step {
        self.parent = parent;
        cx.run_on();
        Ok(())
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        let told = cx.host().send::<Ledger>(&self.parent, Posting::add("done")).await;
        match cx.retries() {
            0 => told?,
            _ => told.map_err(OwnError)?,
        };
        cx.complete();
        Ok(())
    }
}

#[tokio::test]
async fn a_send_that_waiting_can_cure_is_tried_again_and_any_other_is_a_fault() {
    let test = TestHost::new(|host| host.workflow::<Child>().workflow::<Ledger>()).await.unwrap();
    test.start::<Ledger>("parent", Posting::add("first")).await.unwrap();
    test.suspend::<Ledger>("parent").await.unwrap();
    test.start::<Child>("patient", "parent".into()).await.unwrap();
    test.start::<Child>("orphan", "nobody".into()).await.unwrap();
    test.advance(Duration::from_secs(10)).await.unwrap();
    assert_eq!(test.status::<Child>("patient").await, Ok(Status::Active));
    assert_eq!(test.status::<Child>("orphan").await, Ok(Status::Faulted));

    test.resume::<Ledger>("parent").await.unwrap();
    test.advance(Duration::from_mins(1)).await.unwrap();
    assert_eq!(test.status::<Child>("patient").await, Ok(Status::Completed));
    assert_eq!(test.state::<Ledger>("parent").await.unwrap().entries, ["first", "done"]);
}
