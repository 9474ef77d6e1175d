//! The four ways in which a step ends (I9), and versions (I10).

use serde_json::{Value, json};
use wfms::StepError;
use wfms::host::testing::TestHost;
use wfms::model::{Failure, limits::NESTING};

use super::*;
use crate::support::on_both_stores;

on_both_stores!(
    i9_a_reject_or_retry_changes_nothing_even_in_memory,
    i9_an_error_or_panic_faults_with_the_last_state,
    a_first_message_that_fails_leaves_nothing_that_a_send_can_reach,
);

async fn i9_a_reject_or_retry_changes_nothing_even_in_memory(db: Database) {
    let host = host_with(settings(&db, OnLocked::NoRetry, FOR_EVER)).await;
    let fail = |error: StepError| {
        act(|cx| {
            cx.set_property("half", "done");
            Err(error)
        })
    };
    host.start::<Puppet>("a", count()).await.unwrap();

    let rejected = host.send_once::<Puppet>("a", "m", fail(StepError::reject("no-stock", "sold out"))).await;
    assert_eq!(rejected, Err(SendError::Rejected(Failure::new("no-stock", "sold out"))));
    let retried = host.send_once::<Puppet>("a", "m", fail(StepError::retry("bank", "closed"))).await;
    assert_eq!(retried, Err(SendError::Retry(Failure::new("bank", "closed"))));
    let too_large = act(|cx| Ok("x".repeat(3000)).map(|text| cx.set_property("note", text)));
    assert_eq!(code(host.send::<Puppet>("a", too_large).await), "too-large");

    assert_eq!(host.send_once::<Puppet>("a", "m", count()).await, Ok(2));
    assert!(detail(host.providers(), "a").await.instance.properties.is_empty());
}

async fn i9_an_error_or_panic_faults_with_the_last_state(db: Database) {
    let host = host_on(&db).await;
    for (key, step, fault, message) in [
        ("a", act(|_| Ok("x".parse::<u8>().map(drop)?)), "error", "invalid digit found in string"),
        ("b", act(|_| panic!("out of\0 {}", "order".to_owned())), "panic", "out of\u{fffd} order"),
        ("c", act(|_| Err(StepError::fault("fraud", "stolen card"))), "fraud", "stolen card"),
        ("d", act(|cx| cx.get::<u8>().map(drop)), "not-provided", "the host was not given a u8"),
    ] {
        host.start::<Puppet>(key, count()).await.unwrap();
        assert_eq!(host.send::<Puppet>(key, step).await, Err(SendError::Faulted(Failure::new(fault, message))));

        let saved = detail(host.providers(), key).await.instance;
        assert_eq!((saved.status, saved.state.unwrap().text()), (Status::Faulted, r#"{"count":1}"#));
        assert_eq!(saved.fault.map(|fault| (fault.code, fault.message)), Some((fault.into(), message.into())));
        assert_eq!(code(host.send::<Puppet>(key, count()).await), "suspended");
    }
}

/// Its timer's step ends as the timer's name says.
#[derive(Default, Serialize, Deserialize)]
struct Flaky {
    steps: u32,
}

impl Workflow for Flaky {
    const NAME: &str = "flaky";
    type Message = String;
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, timer: String) -> Step {
        cx.set_timer(timer, Duration::ZERO);
        Ok(())
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        self.steps += 1;
        match name {
            "retry" if cx.retries() < 5 => return Err(StepError::retry("bank", "closed")),
            "reject" => return Err(StepError::reject("no", "nobody to tell")),
            "overflow" => (0..101).for_each(|n| cx.add_key(n.to_string())),
            "steal" => cx.add_key("retry"),
            _ => {}
        }
        Ok(())
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        cx.cancel_reason().map(drop).ok_or(StepError::reject("no-reason", "say why"))
    }
}

#[tokio::test]
async fn i9_a_timer_is_retried_with_backoff_or_faults_as_its_step_says() {
    let test = TestHost::of::<Flaky>().await.unwrap();
    test.start::<Flaky>("retry", "retry".into()).await.unwrap();
    test.advance(Duration::from_secs(8)).await.unwrap();
    assert_eq!(test.state::<Flaky>("retry").await.unwrap().steps, 0);
    test.advance(Duration::from_secs(30)).await.unwrap();
    assert_eq!(test.state::<Flaky>("retry").await.unwrap().steps, 1);
    assert!(test.instance::<Flaky>("retry").await.unwrap().timers.is_empty());

    for (timer, fault) in [("reject", "no"), ("overflow", "too-large"), ("steal", "key-taken")] {
        test.start::<Flaky>(timer, timer.into()).await.unwrap();
        let instance = test.instance::<Flaky>(timer).await.unwrap();
        assert_eq!(instance.fault.unwrap().code, fault);
        assert!(instance.timers.contains_key(timer), "a resume fires it again");
    }
}

#[tokio::test]
async fn i9_a_cancel_that_its_handler_rejects_changes_nothing() {
    let test = TestHost::of::<Flaky>().await.unwrap();
    test.start::<Flaky>("a", "fine".into()).await.unwrap();
    assert_eq!(code(test.cancel::<Flaky>("a").await), "no-reason");
    assert_eq!(test.status::<Flaky>("a").await, Ok(Status::Idle));

    test.command::<Flaky>("a", Action::Cancel, Some("fraud")).await.unwrap();
    assert_eq!(test.status::<Flaky>("a").await, Ok(Status::Canceled));
}

/// The puppet, two versions on. It cannot upgrade a count of 2, and forgets to upgrade a count of 3.
#[derive(Default, Serialize, Deserialize)]
struct Third {
    upgrades: Vec<u32>,
}

impl Workflow for Third {
    const NAME: &str = Puppet::NAME;
    const VERSION: u32 = 3;
    type Message = ();
    type Reply = Vec<u32>;

    async fn on_message(&mut self, _cx: &mut Context, (): ()) -> Step<Vec<u32>> {
        Ok(self.upgrades.clone())
    }

    fn upgrade(from: u32, state: Value) -> Step<Value> {
        match (from, state["count"].as_u64()) {
            (_, Some(2)) => Err(StepError::fault("odd", "two is too many")),
            (_, Some(3)) => Ok(state),
            (1, _) => Ok(json!({"upgrades": [1]})),
            _ => Ok(json!({"upgrades": [state["upgrades"][0], from]})),
        }
    }
}

#[tokio::test]
async fn i10_older_state_is_upgraded_and_newer_state_refused_without_a_fault() {
    let mut test = TestHost::of::<Puppet>().await.unwrap();
    for key in ["one", "two", "two", "three", "three", "three"] {
        test.start::<Puppet>(key, count()).await.unwrap();
    }

    test.deploy(|host| host.workflow::<Third>()).await.unwrap();
    assert_eq!(test.send::<Third>("one", ()).await, Ok(vec![1, 2]));
    assert_eq!(test.instance::<Third>("one").await.unwrap().version, 3);
    assert_eq!(code(test.send::<Third>("two", ()).await), "upgrade-failed");
    assert_eq!(code(test.send::<Third>("three", ()).await), "bad-state");
    assert_eq!(test.instance::<Third>("three").await.unwrap().version, 1);

    test.deploy(|host| host.workflow::<Puppet>()).await.unwrap();
    assert_eq!(code(test.send::<Puppet>("one", count()).await), "too-new");
    assert_eq!(test.status::<Puppet>("one").await, Ok(Status::Idle));
    test.resume::<Puppet>("three").await.unwrap();
    assert_eq!(test.send::<Puppet>("three", count()).await, Ok(4));
}

/// Saves its card as text, which it cannot read back.
#[derive(Default, Serialize, Deserialize)]
struct Wallet<const VERSION: u32> {
    #[serde(rename(deserialize = "unused"), default)]
    card: String,
    #[serde(rename(deserialize = "card"), skip_serializing)]
    number: u64,
}

impl<const VERSION: u32> Workflow for Wallet<VERSION> {
    const NAME: &str = "wallet";
    const VERSION: u32 = VERSION;
    type Message = String;
    type Reply = u64;

    fn upgrade(_from: u32, mut state: serde_json::Value) -> Step<serde_json::Value> {
        state["upgraded"] = true.into();
        Ok(state)
    }

    async fn on_message(&mut self, _cx: &mut Context, card: String) -> Step<u64> {
        self.card = card;
        Ok(self.number)
    }
}

#[tokio::test]
async fn an_unreadable_state_faults_with_the_place_and_without_the_value() {
    let mut test = TestHost::of::<Wallet<1>>().await.unwrap();
    for key in ["as saved", "upgraded"] {
        test.start::<Wallet<1>>(key, "4111-1111".into()).await.unwrap();
    }
    assert_eq!(code(test.send::<Wallet<1>>("as saved", String::new()).await), "bad-state");
    test.deploy(|host| host.workflow::<Wallet<2>>()).await.unwrap();
    assert_eq!(code(test.send::<Wallet<2>>("upgraded", String::new()).await), "bad-state");

    for (key, version, position) in [("as saved", 1, ", line 1 column 19"), ("upgraded", 2, "")] {
        assert_eq!(
            test.instance::<Wallet<2>>(key).await.unwrap().fault.unwrap().message,
            format!(
                "version {version} of \"wallet\" cannot read the state of version 1: \
                 data error at \"card\"{position}; the host's log has the details"
            )
        );
    }
}

/// Wraps its state in as many arrays as it is told.
#[derive(Default, Serialize, Deserialize)]
struct Onion(Value);

impl Workflow for Onion {
    const NAME: &str = "onion";
    type Message = usize;
    type Reply = ();

    async fn on_message(&mut self, _cx: &mut Context, depth: usize) -> Step {
        self.0 = (0..depth).fold(json!(0), |inner, _| json!([inner]));
        Ok(())
    }
}

#[tokio::test]
async fn a_state_too_deep_to_load_is_never_saved() {
    let test = TestHost::of::<Onion>().await.unwrap();
    test.start::<Onion>("a", NESTING).await.unwrap();
    assert_eq!(code(test.send::<Onion>("a", NESTING + 1).await), "too-large");
}

async fn a_first_message_that_fails_leaves_nothing_that_a_send_can_reach(db: Database) {
    let host = host_with(settings(&db, OnLocked::NoRetry, FOR_EVER)).await;
    let store = host.providers();
    let too_large = act(|cx| Ok("x".repeat(3000)).map(|text| cx.set_property("note", text)));
    for first in [act(|_| Err(StepError::reject("no", ""))), act(|_| Err(StepError::retry("later", ""))), too_large] {
        host.start::<Puppet>("a", first).await.unwrap_err();
        assert_eq!(code(host.send::<Puppet>("a", count()).await), "not-found");
        assert_eq!(store.total(&Default::default()).await, Ok(0));
    }

    host.start::<Puppet>("a", act(|_| Err(StepError::fault("bug", "")))).await.unwrap_err();
    let (id, _) = enqueue(store, Action::Resume, "a").await;
    client_of(&host).await.prompt(id, "resume").await.unwrap();
    assert_eq!(code(host.send::<Puppet>("a", count()).await), "not-found");
    assert_eq!(host.start::<Puppet>("a", count()).await, Ok(1));
    assert_eq!(host.send::<Puppet>("a", count()).await, Ok(2));
}

/// Divides one by each number that it is told: for its state, its reply and a property.
#[derive(Default, Serialize, Deserialize)]
struct Ratio {
    nested: Vec<Option<f32>>,
    huge: u128,
}

impl Workflow for Ratio {
    const NAME: &str = "ratio";
    type Message = [f32; 3];
    type Reply = f64;

    async fn on_message(&mut self, cx: &mut Context, [state, reply, property]: [f32; 3]) -> Step<f64> {
        (self.nested, self.huge) = (vec![None, Some(1.0 / state)], u128::MAX);
        cx.set_property("ratio", 1.0 / property);
        Ok(1.0 / f64::from(reply))
    }
}

#[tokio::test]
async fn a_number_that_json_cannot_hold_faults_the_step_and_nothing_is_saved() {
    let test = TestHost::of::<Ratio>().await.unwrap();
    for (fault, divisors) in
        [("bad-state", [0.0, 1.0, 1.0]), ("bad-reply", [1.0, -0.0, 1.0]), ("bad-property", [1.0, 1.0, 0.0])]
    {
        assert_eq!(test.start::<Ratio>(fault, [2.0; 3]).await, Ok(0.5));
        assert_eq!(code(test.send::<Ratio>(fault, divisors).await), fault);
        let instance = test.instance::<Ratio>(fault).await.unwrap();
        assert!(instance.fault.unwrap().message.ends_with("inf"));
        assert_eq!(json!(instance.properties), json!({"ratio": 0.5}));
        assert_eq!(test.state::<Ratio>(fault).await.unwrap().nested, [None, Some(0.5)]);
    }
}

/// The ratio's next version, which needs no upgrade.
#[derive(Default, Serialize, Deserialize)]
struct NextRatio {
    huge: u128,
}

impl Workflow for NextRatio {
    const NAME: &str = Ratio::NAME;
    const VERSION: u32 = 2;
    type Message = ();
    type Reply = String;

    async fn on_message(&mut self, _cx: &mut Context, (): ()) -> Step<String> {
        Ok(self.huge.to_string())
    }
}

#[tokio::test]
async fn a_new_version_keeps_the_digits_of_a_large_number() {
    let mut test = TestHost::of::<Ratio>().await.unwrap();
    test.start::<Ratio>("a", [1.0; 3]).await.unwrap();
    test.deploy(|host| host.workflow::<NextRatio>()).await.unwrap();
    assert_eq!(test.send::<NextRatio>("a", ()).await, Ok(u128::MAX.to_string()));
}
