//! Work that is far larger than a transaction, memory or the WAL should be: F9 and F21.

use std::{cell::Cell, fs, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use wfms::{model::*, provider::Retention};

use super::steps::*;
use crate::support::{Database, Output, PATIENCE, Process, Wfms, eventually_within, on_both_stores};

/// Runs the program to a successful end, and returns the most memory that it was seen to have had, in megabytes.
async fn peak_memory(process: Process) -> usize {
    let peak = Cell::new(0);
    eventually_within(PATIENCE * 3, "the program ends", || async {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak.set(kilobytes.unwrap_or(peak.get()));
        !process.is_running()
    })
    .await;
    assert!(process.wait_exit().await.success());
    peak.get() / 1024
}

async fn f9_import_and_export_need_far_less_memory_than_their_data(db: Database) {
    const MEGABYTES: usize = 320;
    let wfms = Wfms::new(&db);
    let line = json!({"site": "shop", "path": "/", "workflow": "counter", "state": "x".repeat(1 << 18)});
    fs::write(wfms.folder().join("big.jsonl"), format!("{line}\n").repeat(MEGABYTES * 4)).unwrap();
    for args in [&["import", "big.jsonl"][..], &["export"]] {
        let peak = peak_memory(wfms.spawn(args)).await;
        assert!((1..MEGABYTES / 2).contains(&peak), "{args:?} took {peak} MB");
    }
    assert_eq!(db.open().await.total(&counters()).await, Ok(MEGABYTES as u64 * 4));
}

async fn f9_a_bulk_delete_and_a_purge_go_in_short_transactions_while_a_host_saves(db: Database) {
    const EACH: u64 = 8000;
    let (store, host) = (db.open().await, db.open().await);
    let (id, owner) = (add(&store, 1).await[0], owner(&host).await);
    for status in [Status::Suspended, Status::Completed] {
        let old = NewInstance { status: Some(status), updated_at: Some(Timestamp::UNIX_EPOCH), ..counter() };
        for _ in 0..EACH / 2000 {
            store.admin.import(vec![old.clone(); 2000]).await.unwrap();
        }
    }
    let filter = Filter { status: vec![Status::Suspended], ..Filter::default() };
    let bulk = NewBulk { request: Request::new(Operation::Delete, "alice"), filter, limit: None, rate: None };
    let bulk = store.bulks.start(&bulk).await.unwrap().id;
    let retention = Retention { finished: Some(Duration::from_secs(1)), history: None, ..Retention::default() };
    let mut left = 2 * EACH + 1;
    for turn in 0.. {
        let removing = async {
            if turn % 2 == 0 {
                store.bulks.advance(bulk).await.map(drop)
            } else {
                store.admin.purge(retention).await.map(drop)
            }
        };
        tokio::try_join!(removing, step(&host, owner, id, &turn)).unwrap();
        let before = std::mem::replace(&mut left, store.total(&counters()).await.unwrap());
        assert!(before - left <= EACH / 4 && turn < 1000, "turn {turn} removed {}", before - left);
        if left == 1 {
            break;
        }
    }
}

on_both_stores!(
    f9_import_and_export_need_far_less_memory_than_their_data,
    f9_a_bulk_delete_and_a_purge_go_in_short_transactions_while_a_host_saves,
);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f21_processes_that_write_one_sqlite_file_never_see_it_busy() {
    let db = Database::sqlite();
    let (store, wfms) = (db.open().await, Wfms::new(&db));
    let (id, owner) = (add(&store, 1).await[0], owner(&store).await);
    let operator = async |name: &str| {
        let lines = format!("{}\n", json!({"site": "shop", "path": "/", "workflow": name})).repeat(500);
        wfms.run_with_input(&["import", "-"], lines).await.success();
        for action in ["suspend", "cancel", "delete"] {
            Output::of(wfms.spawn(&[action, "--workflow", name, "--yes"])).await.success();
        }
    };
    let (done, saves) = (Cell::new(false), Cell::new(0));
    let operators = async {
        join_all(["a", "b", "c", "d"].map(&operator)).await;
        done.set(true);
    };
    let host = async {
        while !done.get() {
            saves.set(saves.get() + 1);
            step(&store, owner, id, &saves.get()).await.unwrap();
        }
    };
    tokio::join!(operators, host);
    assert_eq!((state(&store, id).await, store.total(&Filter::default()).await), (saves.get().to_string(), Ok(1)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f21_the_wal_stays_bounded_under_steady_reads() {
    const MEGABYTES: u64 = 400;
    let db = Database::sqlite();
    let (file, reader) = (db.url().trim_start_matches("sqlite:"), db.open().await);
    // The writer knows the file by another name than the one that its WAL has.
    std::os::unix::fs::symlink(file, format!("{file}.link")).unwrap();
    let store = Database::at(format!("sqlite:{file}.link")).open().await;
    let (id, owner) = (add(&store, 5000).await[0], owner(&store).await);
    let wal = format!("{file}-wal");
    let (done, by) = (Cell::new(false), Field::parse_list("key,waiting_for,property.a").unwrap());
    let reading = async |_| {
        while !done.get() {
            reader.query.count(&counters(), &by, None).await.unwrap();
        }
    };
    let writing = async {
        let mut largest = 0;
        for turn in 0..MEGABYTES {
            let state = Json::from_text(format!("\"{}\"", format!("{turn:08}").repeat(1 << 17))).unwrap();
            step(&store, owner, id, &state).await.unwrap();
            largest = largest.max(fs::metadata(&wal).unwrap().len() >> 20);
        }
        done.set(true);
        largest
    };
    let (largest, _) = tokio::join!(writing, join_all((0..3).map(reading)));
    assert!(largest < MEGABYTES / 2, "the WAL grew to {largest} MB");
}
