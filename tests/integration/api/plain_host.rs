//! A host that was written against the API of release 0.1, with no library: end to end, and beside a Rust host.

use futures_util::future::join_all;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wfms::{
    host::{Context, Host, Step, Workflow},
    settings::{OnLocked, Overrides, Settings},
};

use super::client::{Api, Client, ROOT, Reply, new_lock, text};
use crate::support::{Database, Process, Signal, Wfms, eventually, free_port, on_both_stores};

on_both_stores!(the_python_host_lives_through_everything, a_python_host_and_a_rust_host_take_turns,);

/// A daemon, and the port of the example host that it calls.
struct Shop {
    api: Api,
    port: u16,
    customer: Client,
}

impl Shop {
    async fn open(db: &Database) -> Self {
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let wfms = Wfms::new(db).site("shop", &url).set("host.lease", "5s").set("dispatch.retry_delay", "100ms");
        Self { api: Api::start_with(db, wfms).await, port, customer: Client::new(&url, "") }
    }

    async fn run(&self, remind_after: &str) -> Process {
        // Not in the daemon's home, where a version manager would not find the interpreter.
        let mut command = std::process::Command::new("python3");
        command
            .arg("tests/integration/api/plain_host/host.py")
            .current_dir(ROOT)
            .env("PORT", self.port.to_string())
            .env("REMIND_AFTER", remind_after);
        let host = Process::spawn(command.env("WFMS_URL", &self.api.host.url).env("WFMS_TOKEN", &self.api.host.token));
        host.wait_for_output("listening").await;
        host
    }

    fn message(&self, order: u32, kind: &str, id: &str) -> reqwest::RequestBuilder {
        let request = self.customer.request(Method::POST, &format!("/orders/{order}"));
        request.header("Idempotency-Key", id).header("Connection", "close").json(&json!({"type": kind}))
    }

    async fn send(&self, order: u32, kind: &str, id: &str) -> Reply {
        Reply::to(self.message(order, kind, id)).await.unwrap()
    }

    async fn id_of(&self, order: u32) -> String {
        text(&self.api.viewer.get(&format!("/v1/instances?key=order:{order}")).await.expect(200)["items"][0]["id"])
    }

    async fn act(&self, order: u32, action: &str, status: &str) -> Value {
        let id = self.id_of(order).await;
        self.api.command(&id, json!({"action": action})).await.expect(202);
        self.api.wait_until(&id, "/status", json!(status)).await;
        self.api.show(&id).await
    }
}

async fn the_python_host_lives_through_everything(db: Database) {
    let (stage, reminders) = ("/state/stage", "/state/reminders");
    let shop = Shop::open(&db).await;
    let (api, host) = (&shop.api, shop.run("200ms").await);

    shop.send(1, "pay", "early").await.problem(404, "not-found");
    let first = shop.send(1, "add", "a").await.expect(200);
    assert_eq!(first, json!({"stage": "open", "items": 1, "reminders": 0}));
    let id = shop.id_of(1).await;
    api.wait_until(&id, reminders, json!(1)).await;
    assert_eq!(shop.send(1, "add", "a").await.expect(200), first);
    shop.send(1, "dance", "b").await.problem(422, "rejected");

    shop.act(1, "suspend", "suspended").await;
    shop.send(1, "add", "c").await.problem(409, "suspended");
    shop.act(1, "resume", "idle").await;
    for order in [2, 3] {
        shop.send(order, "add", "a").await.expect(200);
    }
    assert_eq!(shop.act(2, "cancel", "canceled").await.pointer(stage), Some(&json!("called_off")));
    assert_eq!(shop.act(3, "terminate", "terminated").await.pointer(stage), Some(&json!("open")));

    // Its steps are too quick to be caught at, so the lock that a death in mid-step leaves is taken in its name.
    let owner = &api.viewer.get("/v1/status").await.expect(200)["hosts"][0]["id"];
    api.host.put(&new_lock(), json!({"owner": owner, "instance": id})).await.expect(200);
    let unanswered = tokio::spawn(shop.message(1, "add", "d").send());
    host.signal(Signal::SIGKILL);
    host.wait_exit().await;
    assert!(unanswered.await.unwrap().is_err());

    let host = shop.run("200ms").await;
    assert_eq!(shop.send(1, "add", "d").await.expect(200)["items"], 2);
    assert_eq!(api.viewer.get("/v1/status").await.expect(200)["takeovers"], 1);
    api.wait_until(&id, reminders, json!(2)).await;
    shop.send(1, "pay", "e").await.expect(200);
    api.wait_until(&id, "/status", json!("completed")).await;
    assert_eq!(api.show(&id).await.pointer(stage), Some(&json!("shipped")));

    host.signal(Signal::SIGTERM);
    assert!(host.wait_exit().await.success());
    let hosts = async || api.viewer.get("/v1/status").await.expect(200)["hosts"].clone();
    eventually("no host is left", || async { hosts().await == json!([]) }).await;
}

/// The Python example's order, as far as adding items goes.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Order {
    stage: String,
    items: u64,
    reminders: u64,
}

impl Workflow for Order {
    const NAME: &'static str = "order";
    type Message = ();
    type Reply = Self;

    async fn on_message(&mut self, _: &mut Context, (): ()) -> Step<Self> {
        (self.stage, self.items) = ("open".to_owned(), self.items + 1);
        Ok(self.clone())
    }
}

async fn a_python_host_and_a_rust_host_take_turns(db: Database) {
    const EACH: u64 = 20;
    let shop = Shop::open(&db).await;
    let _python = shop.run("1h").await;
    let mut settings =
        Settings::load_with(Overrides { config: Some(shop.api.wfms.settings_file()), store: None }).unwrap();
    settings.host.on_locked = OnLocked::AggressiveRetry;
    // It keeps its instances, so that Python has to ask for each turn.
    settings.host.unload_after = std::time::Duration::from_secs(3600);
    let rust = Host::builder(settings, "shop", "/orders").workflow::<Order>().start().await.unwrap();

    let from_rust = async |order: u32, id: &str| {
        rust.start_once::<Order>(format!("order:{order}").as_str(), id, ()).await.unwrap().items
    };
    let from_python = async |order, id: &str| shop.send(order, "add", id).await.expect(200)["items"].as_u64().unwrap();
    let both = async |order| {
        let mut counts = Vec::new();
        for turn in 0..EACH {
            let (one, other) = (format!("rust-{turn}"), format!("python-{turn}"));
            let answers = tokio::join!(from_rust(order, &one), from_python(order, &other));
            assert_eq!((from_python(order, &one).await, from_rust(order, &other).await), answers, "a repeat");
            counts.extend([answers.0, answers.1]);
        }
        counts.sort_unstable();
        assert_eq!(counts, (1..=2 * EACH).collect::<Vec<_>>());
        assert_eq!(shop.api.show(&shop.id_of(order).await).await["state"]["items"], 2 * EACH);
    };
    join_all([1, 2, 3].map(both)).await;
    rust.shutdown().await;
}
