//! The actions, on ids, on standard input and on a filter.

use super::*;
use crate::support::{Answer, MockHost, Output, Process, Signal, eventually, on_both_stores};

on_both_stores!(
    an_action_without_a_target_never_means_all,
    each_id_gets_its_own_answer,
    the_json_of_one_command_is_the_input_of_another,
    a_malformed_line_is_refused_alone_with_its_number,
    a_dry_run_changes_nothing,
    a_dry_run_refuses_in_the_words_of_the_store,
    an_action_on_a_filter_can_be_limited_followed_and_stopped,
    waiting_says_why_nothing_moves_and_ends_when_it_does,
    a_failed_command_can_be_retried,
    only_a_forced_terminate_replaces_a_command_in_delivery,
    a_daemon_finishes_an_interrupted_action,
);

async fn an_action_without_a_target_never_means_all(db: Database) {
    let wfms = holding(&db, idle_orders(2)).await;
    for (args, message) in [
        (&["delete", "--yes"][..], "needs instance ids"),
        (&["retry", "--yes"], "needs instance ids"),
        (&["delete", "--limit", "1", "--yes"], "needs instance ids"),
        (&["delete", "--site", "", "--yes"], "the value is empty"),
        (&["delete", "", "--yes"], "not an instance id"),
        (&["delete", "--site", "shop"], "add --yes"),
        (&["delete", &id(1), "--site", "shop"], "not both"),
        (&["delete", &id(1), "-"], "not both"),
        (&["delete", &id(1), "--rate", "5/s"], "go with a filter"),
        (&["delete", &id(1), "oops"], "not an instance id"),
    ] {
        assert_says(&wfms.run(args).await.exits_with(2).stderr, message);
    }
    assert_says(&wfms.run_with_input(&["delete", "-", "--yes"], "\n").await.success().stderr, "nothing was done");
    assert_eq!(count(&wfms, &[]).await, 2);
}

async fn each_id_gets_its_own_answer(db: Database) {
    let wfms = holding(&db, [order(1, json!({})), order(2, json!({"status": "completed"}))]).await;
    let mut suspend = wfms.command(&["suspend", &id(1), &id(1), &id(2), &id(3), "--reason", "fraud", "--json"]);
    let answers = Output::of(Process::spawn(suspend.env("SUDO_USER", "alice"))).await.exits_with(1).json_lines();
    assert_eq!(column(&answers, "instance"), [id(1), id(2), id(3)]);
    assert_eq!(column(&answers, "code"), ["null", "finished", "not-found"]);
    assert_eq!(answers[0]["replaced"], Value::Null);

    let cancel = &listed(&wfms, &["cancel", &id(1)]).await[0];
    assert_eq!((&cancel["state"], &cancel["replaced"]["id"]), (&json!("queued"), &answers[0]["id"]));
    assert_eq!(listed(&wfms, &["delete", &id(1)]).await, [json!({"instance": id(1), "deleted": true})]);

    let history = listed(&wfms, &["history", &id(1)]).await;
    assert_eq!(column(&history, "outcome"), ["deleted", "replaced"]);
    assert_eq!((&history[1]["actor"], &history[1]["reason"]), (&json!("alice"), &json!("fraud")));
}

async fn the_json_of_one_command_is_the_input_of_another(db: Database) {
    let wfms = holding(&db, idle_orders(1200)).await;
    for (source, action, queued) in [("list", "suspend", 1200), ("queue", "withdraw", 0), ("history", "resume", 1200)] {
        let piped = wfms.run(&[source, "--all", "--json"]).await.success().stdout;
        wfms.run_with_input(&[action, "-"], piped).await.success();
        assert_eq!(listed(&wfms, &["queue"]).await.len(), queued, "{source} | {action}");
    }
}

async fn a_malformed_line_is_refused_alone_with_its_number(db: Database) {
    let wfms = holding(&db, idle_orders(5)).await;
    let input =
        format!("\u{feff}{}\r\n\r\n\"{}\",\r\n1234\r\n{{{}}} {}\r\n{} maybe", id(1), id(2), id(3), id(4), id(5));
    let output = wfms.run_with_input(&["suspend", "-"], input).await.exits_with(1);
    for said in ["line 4: \"1234\" is not an instance id", "line 6: ", "4 queued, 2 refused"] {
        assert_says(&output.stderr, said);
    }
    assert_eq!(column(&listed(&wfms, &["queue"]).await, "instance"), [1, 2, 3, 4].map(id));
}

async fn a_dry_run_changes_nothing(db: Database) {
    let wfms = holding(&db, idle_orders(3).chain([order(4, json!({"status": "completed"}))])).await;
    let plan = &listed(&wfms, &["delete", "--status", "idle", "--limit", "2", "--dry-run", "--yes"]).await[0];
    assert_eq!((&plan["matched"], &plan["total"]), (&json!(3), &json!(2)));
    let by_id = wfms.run(&["cancel", &id(1), &id(4), "--dry-run", "--json"]).await.exits_with(1).json_lines();
    assert_eq!(column(&by_id, "code"), ["null", "finished"]);
    wfms.run(&["delete", &id(1), "--dry-run"]).await.success();

    assert_eq!((count(&wfms, &[]).await, count(&wfms, &["--queued"]).await), (4, 0));
    assert!(listed(&wfms, &["bulk", "list"]).await.is_empty());
}

async fn a_dry_run_refuses_in_the_words_of_the_store(db: Database) {
    let wfms = holding(&db, idle_orders(2)).await;
    wfms.run(&["suspend", &id(1)]).await.success();
    for (action, n, lacks) in
        [("retry", 1, "failed command"), ("retry", 2, "failed command"), ("withdraw", 2, "command in the queue")]
    {
        let real = wfms.run(&[action, &id(n), "--json"]).await.exits_with(1).json();
        assert_eq!(real["message"], format!("instance {} has no {lacks}", id(n)));
        assert_eq!(wfms.run(&[action, &id(n), "--json", "--dry-run"]).await.exits_with(1).json(), real);
    }
}

async fn an_action_on_a_filter_can_be_limited_followed_and_stopped(db: Database) {
    let wfms = holding(&db, idle_orders(30)).await;
    let bulk = &listed(&wfms, &["suspend", "--site", "shop", "--limit", "5", "--yes"]).await[0];
    assert_eq!((&bulk["total"], &bulk["left"], &bulk["state"]), (&json!(5), &json!(5), &json!("running")));
    assert_eq!(column(&listed(&wfms, &["list", "--queued"]).await, "id"), [30, 29, 28, 27, 26].map(id));
    assert_eq!(listed(&wfms, &["withdraw", "--site", "shop", "--dry-run"]).await[0]["matched"], 5);

    let number = bulk["id"].to_string();
    let follower = wfms.spawn(&["bulk", "show", &number, "--wait"]);
    let stopped = &listed(&wfms, &["bulk", "stop", &number]).await[0];
    assert_eq!((&stopped["state"], &stopped["withdrawn"]), (&json!("stopped"), &json!(5)));
    assert_says(&Output::of(follower).await.exits_with(1).stdout, "is stopped: 0 applied, 5 withdrawn");
    assert_eq!(count(&wfms, &["--queued"]).await, 0);

    let deleted = wfms.run(&["delete", "--site", "shop", "--yes"]).await.success();
    assert_says(&deleted.stdout, "is done: 30 applied");
    assert_eq!(column(&listed(&wfms, &["bulk", "list"]).await, "action"), ["delete", "suspend"]);
    assert_says(&wfms.run(&["bulk", "show", "99"]).await.exits_with(1).stderr, "99");
}

async fn waiting_says_why_nothing_moves_and_ends_when_it_does(db: Database) {
    let host = MockHost::of(&db).await;
    let wfms = holding(&db, idle_orders(2)).await.site("shop", host.url());
    let by_id = wfms.spawn(&["suspend", &id(1), "--wait", "--json"]);
    let by_filter = wfms.spawn(&["suspend", "--key", "order:2", "--wait", "--yes", "--json"]);
    by_id.wait_for_output("is not served by any daemon").await;
    by_filter.wait_for_output("is not served by any daemon").await;

    let _daemon = wfms.serve().await;
    assert_eq!(Output::of(by_id).await.success().json()["outcome"], "applied");
    assert_eq!(Output::of(by_filter).await.success().json()["applied"], 1);
}

async fn a_failed_command_can_be_retried(db: Database) {
    let host = MockHost::of(&db).await;
    host.answer(Answer::problem(500, "no-refund", "the bank said no"));
    let wfms = holding(&db, idle_orders(3)).await.site("shop", host.url()).set("dispatch.max_attempts", 1);
    let _daemon = wfms.serve().await;
    let failed = wfms.run(&["cancel", &id(1), "--wait"]).await.exits_with(1);
    assert_says(&failed.stdout, "no-refund: the bank said no");
    wfms.run(&["cancel", "--key", "order:2", "--yes", "--wait"]).await.exits_with(1);
    assert_says(&wfms.run(&["errors"]).await.success().stdout, "1, gave up");

    host.answer(Answer::ok());
    let errors = wfms.run(&["errors", "--json", "--limit", "1"]).await.success().stdout;
    wfms.run_with_input(&["retry", "-", "--wait"], errors).await.success();
    let rest = &listed(&wfms, &["retry", "--site", "shop", "--yes", "--wait"]).await[0];
    assert_eq!((&rest["total"], &rest["applied"]), (&json!(1), &json!(1)));
    assert!(listed(&wfms, &["errors"]).await.is_empty());
}

async fn only_a_forced_terminate_replaces_a_command_in_delivery(db: Database) {
    let host = MockHost::of(&db).await;
    host.answer(Answer::hang());
    let wfms = holding(&db, idle_orders(1)).await.site("shop", host.url());
    let _daemon = wfms.serve().await;
    wfms.run(&["suspend", &id(1)]).await.success();
    host.wait_for_requests(1).await;

    for args in [&["terminate"][..], &["withdraw"], &["withdraw", "--dry-run"], &["retry"], &["retry", "--dry-run"]] {
        assert_eq!(wfms.run(&[args, &[&id(1), "--json"]].concat()).await.exits_with(1).json()["code"], "busy");
    }
    assert_eq!(listed(&wfms, &["terminate", &id(1), "--force"]).await[0]["replaced"]["action"], "suspend");
}

async fn a_daemon_finishes_an_interrupted_action(db: Database) {
    let wfms = holding(&db, idle_orders(40)).await;
    let action = wfms.spawn(&["delete", "--site", "shop", "--rate", "10/s", "--yes"]);
    action.wait_for_output("a daemon finishes it").await;
    action.signal(Signal::SIGHUP);
    action.wait_exit().await;
    assert!(count(&wfms, &[]).await > 0);

    let _daemon = wfms.serve().await;
    eventually("the action is done", || async { listed(&wfms, &["bulk", "list"]).await[0]["state"] == "done" }).await;
    assert_eq!(count(&wfms, &[]).await, 0);
}
