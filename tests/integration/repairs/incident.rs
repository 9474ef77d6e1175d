//! The repair of docs/incident.md, with real commands and a real host.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use wfms::model::{Filter, PageRequest, Post, PostFilter, Status};

use super::{Event, Loan, host, place_of};
use crate::support::{Database, PATIENCE, Wfms, eventually_within, on_both_stores};

on_both_stores!(faulted_loans_are_patched_and_resumed_while_payments_arrive);

const LOANS: u64 = 5000;

async fn faulted_loans_are_patched_and_resumed_while_payments_arrive(db: Database) {
    let wfms = Wfms::new(&db);
    let loan = |n| json!({"site": "bank", "path": "/loans", "workflow": "loan", "keys": [format!("loan:{n}")], "state": {"rate": "4,5"}});
    wfms.run_with_input(&["import", "-"], (0..LOANS).map(|n| format!("{}\n", loan(n))).collect::<String>())
        .await
        .success();
    let host = host(db.url()).start().await.unwrap();
    let (client, store, is_repaired) = (host.client(), host.providers(), AtomicBool::new(false));
    let payment = |number| Post::of::<Loan>(format!("loan:{}", number % LOANS), Event::Pay { number }).unwrap();
    let faulted = async || client.count(&Filter { status: vec![Status::Faulted], ..Filter::default() }).await.unwrap();
    client.post_all(&(0..LOANS).map(payment).collect::<Vec<_>>()).await.unwrap();

    let paying = async {
        let mut number = LOANS;
        while !is_repaired.load(Relaxed) {
            client.post(&payment(number)).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            number += 1;
        }
        number
    };
    let repairing = async {
        eventually_within(5 * PATIENCE, "all are faulted", || async { faulted().await == LOANS }).await;
        let id = client.find("loan", "loan:7").await.unwrap().to_string();
        let story = wfms.run(&["steps", &id, "--diff"]).await.success().stdout;
        for clue in [
            "message pay: fault",
            r#"{"type":"pay","number":7}"#,
            "invalid float literal",
            &place_of(".parse()?"),
            "4,5",
        ] {
            assert!(story.contains(clue), "{clue} is not in {story}");
        }
        let patch = async |program: &str, flag: &str| -> Value {
            wfms.run(&["patch", "--status", "faulted", "--jq", program, flag, "--yes", "--json"]).await.success().json()
        };
        let wrong = patch(r#".rate = "45""#, "--wait").await;
        let done = wfms.run(&["audit", "--bulk", "1", "--outcome", "done", "--json"]).await.success().stdout;
        let undone = wfms.run_with_input(&["rewind", "-", "--before-bulk", "1"], done).await.success();
        assert_eq!((&wrong["applied"], undone.stderr.trim()), (&json!(LOANS), "5,000 repaired"));

        let right = r#".rate |= sub(","; ".")"#;
        let changes = &patch(right, "--dry-run").await["sample"][9]["changes"];
        assert_eq!(*changes, json!([{"path": ".state.rate", "before": "4,5", "after": "4.5"}]));
        assert_eq!(patch(right, "--resume").await["applied"], LOANS);
        is_repaired.store(true, Relaxed);
    };
    let (posted, ()) = tokio::join!(paying, repairing);

    let waiting = async || store.inbox.list(&PostFilter::default(), PageRequest::first(1), false).await.unwrap().items;
    eventually_within(5 * PATIENCE, "no payment waits", || async { waiting().await.is_empty() }).await;
    let loans = store.query.export(&Filter::default(), PageRequest::first(LOANS as usize)).await.unwrap().items;
    assert_eq!((loans.len() as u64, faulted().await), (LOANS, 0));
    for instance in loans {
        let n: u64 = instance.keys[0]["loan:".len()..].parse().unwrap();
        let expected = Loan { rate: "4.5".into(), payments: (n..posted).step_by(LOANS as usize).collect(), rounds: 0 };
        assert_eq!(serde_json::from_str::<Loan>(instance.state.unwrap().text()).unwrap(), expected);
    }
    host.shutdown().await;
}
