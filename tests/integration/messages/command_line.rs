//! `post`, `inbox`, `result` and `schedule`.

use serde_json::json;
use sqlx::{Connection, PgConnection, SqliteConnection};
use wfms::Settings;

use super::*;
use crate::support::{Database, Wfms, id_of, on_both_stores};

on_both_stores! {
    posts_wait_for_a_host_and_dead_letters_for_an_operator,
    a_bad_line_is_refused_alone,
    a_full_inbox_refuses_only_its_own_posts,
    a_schedule_is_checked_listed_paused_run_and_deleted,
}

/// The store of a host that has run once.
async fn declared(db: &Database) -> (Wfms, Providers) {
    Family::host(&Settings::for_store(db.url())).start().await.unwrap().shutdown().await;
    (Wfms::new(db), db.open().await)
}

async fn posts_wait_for_a_host_and_dead_letters_for_an_operator(db: Database) {
    let (wfms, store) = declared(&db).await;
    wfms.run(&["post", "family", "a", r#"{"note": "1"}"#, "--start"]).await.success();
    wfms.run(&["post", "family", "b", r#"{"note": "2"}"#, "--expires-after", "1ms"]).await.success();
    let id = id_of(&store, "a").await.to_string();
    let why = wfms.run(&["show", &id, "--json"]).await.json()["why"].to_string();
    assert!(why.contains("posted message") && why.contains("not served"), "{why}");
    assert_eq!(wfms.run(&["inbox", &id, "--json"]).await.json_lines()[0]["message"], json!({"note": "1"}));
    assert!(wfms.run(&["post", "famly", "a", "1"]).await.exits_with(2).stderr.contains("did you mean \"family\""));
    assert!(wfms.run(&["post", "family", "a", "pay"]).await.exits_with(2).stderr.contains("quotes"));

    let _host = Family::start_process(&wfms).await;
    assert_eq!(wfms.run(&["post", "family", "a", r#"{"note": "3"}"#, "--wait"]).await.success().stdout, "2\n");
    assert!(
        wfms.run(&["post", "family", "a", r#"{"reject": ""}"#, "--wait"])
            .await
            .exits_with(1)
            .stderr
            .contains("unwanted")
    );
    drained(&store).await;
    let dead = wfms.run(&["inbox", "--dead", "--json"]).await.json_lines();
    assert!(dead.len() == 2 && dead[0]["why"].to_string().contains("expired"), "{dead:?}");
    wfms.run(&["post", "family", "b", r#"{"note": "first"}"#, "--start", "--wait"]).await.success();
    wfms.run(&["inbox", "retry", "--key", "b"]).await.success();
    wfms.run(&["inbox", "discard", "--all"]).await.exits_with(2);
    wfms.run(&["inbox", "discard", &dead[1]["id"].to_string()]).await.success();
    drained(&store).await;
    assert_eq!(
        (Family::read(&store, "b").await.notes.join(" "), inbox(&store, true).await),
        ("first 2".to_owned(), vec![])
    );

    wfms.run(&["result", &id]).await.exits_with(1);
    wfms.run(&["post", "family", "a", r#"{"finish": 9}"#]).await.success();
    assert_eq!(wfms.run(&["result", "family", "a", "--wait"]).await.success().stdout, "9\n");
}

async fn a_bad_line_is_refused_alone(db: Database) {
    let (wfms, store) = declared(&db).await;
    let line = |workflow: &str, note: &str| {
        json!({"workflow": workflow, "key": "a", "message": note, "start": true}).to_string()
    };
    let lines = [
        line("family", "1"),
        line("famly", "2"),
        "{".to_owned(),
        line("family", &"x".repeat(1 << 20)),
        line("family", "5"),
    ];
    let output = wfms
        .run_with_input(&["post", "-", "--json"], format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")))
        .await
        .exits_with(1);
    assert_eq!(output.json(), json!({"posted": 2, "refused": 3}));
    assert!(
        ["line 2: no host", "line 3: ", "line 4: the message has"].iter().all(|told| output.stderr.contains(told)),
        "{output:?}"
    );
    assert_eq!(
        json!(inbox(&store, false).await.into_iter().map(|posted| posted.message).collect::<Vec<_>>()),
        json!(["1", "5"])
    );
}

async fn a_full_inbox_refuses_only_its_own_posts(db: Database) {
    let (wfms, _) = declared(&db).await;
    let post = async |key| wfms.run(&["post", "family", key, "1", "--start"]).await;
    post("full").await.success();
    if db.is_postgres() {
        let fill = sqlx::raw_sql("UPDATE wfms.instances SET waiting_posts = 999999");
        fill.execute(&mut PgConnection::connect(db.url()).await.unwrap()).await.unwrap();
    } else {
        let fill = sqlx::raw_sql("UPDATE instances SET waiting_posts = 999999");
        fill.execute(&mut SqliteConnection::connect(db.url()).await.unwrap()).await.unwrap();
    }
    post("full").await.success();
    assert!(post("full").await.exits_with(1).stderr.contains("limit of 1000000 waiting messages"));
    post("other").await.success();
}

async fn a_schedule_is_checked_listed_paused_run_and_deleted(db: Database) {
    let (wfms, store) = declared(&db).await;
    let create = async |cron, zone| {
        wfms.run(&["schedule", "create", "nightly", "--cron", cron, "--tz", zone, "--workflow", "family"]).await
    };
    for (cron, zone, cause) in [
        ("61 2 * * *", "UTC", "not a cron expression"),
        ("0 0 30 2 *", "UTC", "never fires"),
        ("@daily", "Europe/Berln", "Europe/Berlin"),
    ] {
        assert!(create(cron, zone).await.exits_with(2).stderr.contains(cause), "{cron} in {zone}");
    }
    for _ in 0..2 {
        create("30 2 * * *", "Europe/Berlin").await.success();
    }
    create("@daily", "UTC").await.exits_with(1);
    let ticks =
        wfms.run(&["schedule", "next", "nightly", "--after", "2027-03-27T12:00:00Z", "--count", "2", "--json"]).await;
    assert_eq!(ticks.json_lines(), [json!({"at": "2027-03-28T01:00:00Z"}), json!({"at": "2027-03-29T00:30:00Z"})]);
    wfms.run(&["schedule", "pause", "nightly"]).await.success();
    wfms.run(&["schedule", "run", "nightly"]).await.success();
    let listed = wfms.run(&["schedule", "list", "--json"]).await.json();
    assert_eq!(
        (&listed["paused"], &listed["next_at"], inbox(&store, false).await.len()),
        (&json!(true), &json!(null), 1)
    );
    assert!(wfms.run(&["schedule", "resume", "nightly", "--json"]).await.json()["next_at"].is_string());
    wfms.run(&["schedule", "delete", "nightly"]).await.success();
    wfms.run(&["schedule", "run", "nightly"]).await.exits_with(1);
}
