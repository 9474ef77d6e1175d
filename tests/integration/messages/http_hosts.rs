//! Senders and hosts that use the HTTP API.

use reqwest::Method;
use serde_json::{Value, json};
use wfms::api::tokens;
use wfms::model::Role;

use super::*;
use crate::api::client::{Api, Client, merged, new_lock, text};
use crate::support::{Database, on_both_stores};

on_both_stores! {
    a_host_pulls_steps_and_saves_them_together,
    a_pulled_cancel_that_fails_gets_its_next_attempt,
    only_a_host_that_asks_is_handed_a_posted_message,
    a_client_may_only_post_and_await_and_a_viewer_sees_no_text,
}

struct Puller<'a>(&'a Api, Value);

impl<'a> Puller<'a> {
    async fn register(api: &'a Api) -> Self {
        let host = json!({"machine": "m", "lease_seconds": 600, "site": "shop", "path": "/orders", "workflows": ["order"], "pull": true});
        Self(api, api.host.post("/v1/owners", host).await.expect(201)["id"].take())
    }

    async fn pull(&self, room: usize) -> Vec<Value> {
        let asked = json!({"owner": self.1, "site": "Shop", "path": "orders/", "room": room, "wait": "25s"});
        serde_json::from_value(self.0.host.post("/v1/pull", asked).await.expect(200)["steps"].take()).unwrap()
    }

    async fn next(&self) -> Value {
        self.pull(1).await.remove(0)
    }

    async fn save(&self, saves: &[(&Value, Value)]) -> Value {
        let save = |(step, fields): &(&Value, Value)| {
            merged(
                json!({"lock": step["lock"], "instance": step["instance"]["id"], "fence": step["fence"]}),
                fields.clone(),
            )
        };
        self.0.host.post("/v1/saves", saves.iter().map(save).collect()).await.expect(200)
    }
}

fn order(key: &str, fields: Value) -> Value {
    merged(json!({"workflow": "order", "key": key, "message": {"type": "pay"}, "start": true}), fields)
}

async fn a_host_pulls_steps_and_saves_them_together(db: Database) {
    let api = Api::start(&db).await;
    let host = Puller::register(&api).await;
    let hosting = async {
        let step = host.next().await;
        assert_eq!(
            (&step["do"], &step["message"], &step["created"]),
            (&json!("message"), &json!({"type": "pay"}), &json!(true))
        );
        let children = ["x", "y"].map(|key| order(key, json!({"child": true})));
        host.save(&[(&step, json!({"reply": "ok", "posts": children}))]).await
    };
    let (answer, _) = tokio::join!(api.operator.post("/v1/messages", order("parent", json!({"wait": "25s"}))), hosting);
    assert_eq!(answer.expect(200), json!({"reply": "ok"}));

    let [x, y] = &host.pull(5).await[..] else { panic!("both children are due") };
    let saves = [
        (x, json!({"status": "completed", "result": 7})),
        (y, json!({"posts": [order("z", json!({"workflow": "ordr"}))]})),
    ];
    let results = host.save(&saves).await;
    assert!(
        results[0]["fence"].is_number() && text(&results[1]["error"]["message"]).contains("did you mean"),
        "{results}"
    );
    assert_eq!(host.save(&saves[..1]).await[0], results[0]);
    let told = host.next().await;
    assert_eq!(
        (&told["do"], &told["child"]["status"], &told["child"]["result"]),
        (&json!("child"), &json!("completed"), &json!(7))
    );
    host.save(&[(&told, json!({"retry": {"code": "later", "after": "10ms", "max_attempts": 2}}))]).await;
    let again = host.next().await;
    assert_eq!((&again["child"], &again["retries"]), (&told["child"], &json!(1)));
    host.save(&[(&again, json!({"status": "completed", "result": [7]}))]).await;
    assert_eq!(api.host.get("/v1/results?workflow=order&key=parent&wait=20s").await.expect(200)["result"], json!([7]));
    let cancel = host.pull(0).await.remove(0);
    assert_eq!((&cancel["do"], &cancel["instance"]["id"]), (&json!("cancel"), &y["instance"]["id"]));
}

async fn a_pulled_cancel_that_fails_gets_its_next_attempt(db: Database) {
    let api = Api::start(&db).await;
    let (host, held, canceled) =
        (Puller::register(&api).await, api.import(json!({})).await, api.import(json!({})).await);
    api.command(&held, json!({"action": "suspend"})).await.expect(202);
    api.command(&canceled, json!({"action": "cancel"})).await.expect(202);
    host.save(&[(&host.next().await, json!({"retry": {"code": "refund-failed"}}))]).await;
    assert_eq!(api.show(&canceled).await["error"]["code"], "refund-failed");
    host.save(&[(&host.next().await, json!({}))]).await;
    assert_eq!(
        (&api.show(&held).await["status"], &api.show(&canceled).await["status"]),
        (&json!("suspended"), &json!("canceled"))
    );
}

async fn only_a_host_that_asks_is_handed_a_posted_message(db: Database) {
    let api = Api::start(&db).await;
    let (id, owner) = (api.import(json!({"keys": ["a"]})).await, api.owner().await);
    let locking = async {
        api.wait_until(&id, "/waiting_messages", json!(1)).await;
        let (lock, asked) = (new_lock(), json!({"owner": owner, "for": "run", "instance": id}));
        assert_eq!(api.host.put(&new_lock(), asked.clone()).await.expect(200)["do"], "nothing");
        let granted = api.host.put(&lock, merged(asked.clone(), json!({"inbox": true}))).await.expect(200);
        assert_eq!(api.host.put(&lock, merged(asked, json!({"inbox": true}))).await.expect(200), granted);
        let rejected =
            json!({"instance": id, "fence": granted["fence"], "reject": {"code": "paid", "message": "already"}});
        api.host.post(&format!("{lock}/save"), rejected).await.expect(200);
    };
    tokio::join!(api.operator.post("/v1/messages", order("a", json!({"wait": "25s"}))), locking).0.problem(422, "paid");
    let number = &api.operator.get("/v1/inbox?dead=true").await.expect(200)["items"][0]["id"];
    assert!(api.viewer.get("/metrics").await.text.contains("wfms_dead_letters 1"));
    assert_eq!(api.operator.post(&format!("/v1/inbox/{number}/retry"), Value::Null).await.status, 204);
    assert_eq!(api.operator.delete(&format!("/v1/inbox/{number}")).await.status, 204);
    drained(&api.providers).await;
}

async fn a_client_may_only_post_and_await_and_a_viewer_sees_no_text(db: Database) {
    let api = Api::start(&db).await;
    let id = api.import(json!({"keys": ["done"], "status": "completed", "result": "secret"})).await;
    let client =
        Client::new(&api.wfms.api_url(), &tokens::create(&api.providers, "webhook", Role::Client).await.unwrap());
    let post = async |body| client.post("/v1/messages", body).await;
    eventually("the token is known", || async {
        client.get(&format!("/v1/results?instance={id}")).await.status == 200
    })
    .await;
    assert!(
        post(json!([order("a", json!({})), order("b", json!({"workflow": "ordr"}))]))
            .await
            .problem(400, "invalid")
            .contains("post 2")
    );
    post(order("a", json!({"child": true}))).await.problem(400, "invalid");
    post(order("a", json!({"message": "x".repeat(1 << 20)}))).await.problem(413, "too-large");
    assert!(post(json!(vec![order("a", json!({})); 20_001])).await.problem(400, "invalid").contains("20000"));
    assert_eq!(inbox(&api.providers, false).await, []);
    post(json!([order("a", json!({"message": "secret"})), order("b", json!({"at": "10m"}))])).await.expect(202);
    post(order("a", json!({"wait": "50ms"}))).await.expect(202);
    let form = client.request(Method::POST, "/sign-in").header("sec-fetch-site", "same-origin");
    assert_eq!(form.body(format!("token={}", client.token)).send().await.unwrap().status(), 403);
    for path in ["/v1/inbox", &format!("/v1/instances/{id}")] {
        client.get(path).await.problem(403, "forbidden");
        assert!(
            api.operator.get(path).await.text.contains("secret") && !api.viewer.get(path).await.text.contains("secret")
        );
    }

    api.operator.post("/v1/schedules", json!({"name": "n/1", "cron": "@daily", "workflow": "order"})).await.expect(200);
    assert_eq!(api.operator.post("/v1/schedules/n%2F1/pause", Value::Null).await.expect(200)["paused"], true);
    assert_eq!(
        api.operator.get("/v1/schedules/n%2F1/ticks?after=2030-01-01&limit=1").await.expect(200)["items"][0]["at"],
        "2030-01-02T00:00:00Z"
    );
    assert_eq!(api.operator.delete("/v1/schedules/n%2F1").await.status, 204);
}
