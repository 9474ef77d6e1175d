//! Connections that go silent, are cut, lose a reply or are abandoned: F1, F4 and F6.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use wfms::provider::protocol::*;
use wfms::{
    model::*,
    provider::{Advance, Providers},
};

use super::steps::*;
use crate::support::{Cluster, Database, MockHost, PATIENCE, Proxy, Wfms, eventually, on_both_stores};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f1_calls_on_a_silent_connection_end_and_work_resumes() {
    let db = Database::postgres().await;
    let proxy = Proxy::to(&db).await;
    let store = proxy.database().open().await;
    let (ids, owner) = (backlog(&store, 2).await, owner(&store).await);
    let (request, claiming) = (lock_request(owner, ids[0]), claim_request(&store).await);
    let save = save_of(&take(&store, &lock_request(owner, ids[1])).await.unwrap(), &1);

    proxy.go_silent();
    let (locks, suspend) = ([save.lock], suspend());
    let calls = async {
        tokio::join!(
            async { store.store.lock(&request).await.err() },
            async { store.store.save(&save).await.err() },
            async { store.store.renew(owner, &locks).await.err() },
            async { store.control.claim(&claiming).await.err() },
            async { store.operate_on(&suspend, ids[0]).await.err() },
            async { store.query.now().await.err() },
            async { proxy.database().try_open().await.err() },
        )
    };
    let errors: [_; 7] = tokio::time::timeout(PATIENCE, calls).await.expect("every call has a deadline").into();
    assert_eq!(errors.map(|error| error.map(|error| error.code)), [Some(Code::Unavailable); 7]);

    proxy.recover();
    persist(async || store.store.save(&save).await).await;
    persist(async || take(&store, &request).await).await;
    assert_eq!(persist(async || store.control.claim(&claiming).await).await.len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f1_a_silent_or_cut_listener_is_replaced() {
    let db = Database::postgres().await;
    let (direct, proxy) = (db.open().await, Proxy::to(&db).await);
    let store = proxy.database().open().await;
    let mut signals = store.store.signals(Topic::Queue);
    let mut next = async || tokio::time::timeout(PATIENCE, signals.recv()).await.expect("a signal comes").unwrap();
    let go_silent = |proxy: &Proxy| {
        proxy.go_silent();
        proxy.recover();
    };
    assert_eq!(next().await, Signal::Missed);
    for fault in [Proxy::cut, go_silent] {
        fault(&proxy);
        assert_eq!(next().await, Signal::Missed);
        backlog(&direct, 1).await;
        assert!(matches!(next().await, Signal::Queued(..)));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f1_a_daemon_carries_on_after_all_its_connections_go_silent() {
    let db = Database::postgres().await;
    let host = MockHost::of(&db).await;
    let (direct, proxy) = (db.open().await, Proxy::to(&db).await);
    let _daemon = Wfms::new(&proxy.database()).site("shop", host.url()).serve().await;
    wait_until_applied(&direct, backlog(&direct, 1).await[0]).await;
    proxy.go_silent();
    proxy.recover();
    wait_until_applied(&direct, backlog(&direct, 1).await[0]).await;
    assert_eq!(host.requests().len(), 2);
}

/// Has `call` wait for an instance's row, silences its connection, and lets it go on. The server never learns that the
/// client has gone, so only a limit of its own can free the row.
async fn cut_off_while_locking<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    call: impl FnOnce(Providers, LockRequest) -> F,
) {
    // A server of its own, since a stuck backend holds up every DROP DATABASE on it.
    let cluster = Cluster::new().await;
    let db = cluster.database();
    let (direct, proxy) = (db.open().await, Proxy::to(&db).await);
    let (id, owner) = (add(&direct, 1).await[0], owner(&direct).await);
    // More than the sockets' buffers hold, so that the server is stuck in the middle of its reply.
    step(&direct, owner, id, &Json::from_text(format!("\"{}\"", "x".repeat(15 << 20))).unwrap()).await.unwrap();
    let mut blocker = connect(&db).await;
    execute(&mut blocker, "BEGIN; SELECT FROM wfms.instances FOR UPDATE").await;
    let _caller = tokio::spawn(call(proxy.database().open().await, lock_request(owner, id)));
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("the call waits for the row", || async { number(&db, blocked).await == 1 }).await;
    proxy.go_silent();
    execute(&mut blocker, "COMMIT").await;
    let request = lock_request(owner, id);
    persist(async || take(&direct, &request).await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f1_a_transaction_cut_off_from_its_client_does_not_keep_its_rows_locked() {
    cut_off_while_locking(|store, request| async move {
        let Target::Id(id) = request.target else { unreachable!() };
        store.operate_on(&Request::new(Operation::Delete, "bob"), id).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f1_a_reply_that_nobody_reads_does_not_keep_its_rows_locked() {
    cut_off_while_locking(|store, request| async move { store.store.lock(&request).await }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f4_whichever_reply_is_lost_a_repeat_doubles_and_leaks_nothing() {
    let db = Database::postgres().await;
    let (direct, proxy) = (db.open().await, Proxy::to(&db).await);
    let (store, owner) = (proxy.database().open().await, owner(&direct).await);
    add(&direct, 1).await;
    let claiming = ClaimRequest { lock_for: Duration::from_millis(50), ..claim_request(&direct).await };
    for earlier in 0.. {
        proxy.lose_reply(earlier);
        let (target, message) = (format!("counter:{earlier}"), Purpose::Message { id: Some("m-1".into()) });
        let request = LockRequest {
            create: Some(Creation { service: (*claiming.service).clone(), workflow: "counter".into() }),
            ..LockRequest::new(owner, Target::Key { workflow: "counter".into(), key: target }, message)
        };
        let held = persist(async || take(&store, &request).await).await;
        let (id, save) = (held.instance.id, save_of(&held, &1));
        assert!(held.created);
        persist(async || store.store.save(&save).await).await;
        persist(async || store.operate_on(&suspend(), id).await).await;
        let unclaimed = || Error::unavailable("the lost claim has not run out yet");
        let claim = persist(async || store.control.claim(&claiming).await?.pop().ok_or_else(unclaimed)).await;
        let request = LockRequest::new(owner, Target::Id(id), Purpose::Control);
        let held = persist(async || take(&store, &request).await).await;
        let command = persist(async || store.store.find(id, &request.purpose).await).await.command.unwrap();
        let (save, reports) = (held.prepare_command(&command), [claim.report(unless_applied())]);
        persist(async || store.store.save(&save).await).await;
        persist(async || store.control.report("daemon-01", &reports).await).await;

        let detail = direct.query.get(id, true).await.unwrap();
        assert_eq!(
            (detail.instance.status, detail.lock, detail.command, detail.error),
            (Status::Suspended, None, None, None)
        );
        let history = direct.query.history(Some(id), PageRequest::first(10)).await.unwrap().items;
        assert_eq!(history.iter().filter(|entry| entry.outcome == Outcome::Applied).count(), 1);
        assert_eq!((state(&direct, id).await, direct.total(&counters()).await), ("1".into(), Ok(earlier as u64 + 2)));
        if !proxy.has_lost_reply() {
            assert!(earlier >= 8, "only {earlier} replies were lost");
            break;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn f4_a_bulk_action_keeps_to_its_limit_when_a_reply_is_lost() {
    let db = Database::postgres().await;
    let (direct, proxy) = (db.open().await, Proxy::to(&db).await);
    let store = proxy.database().open().await;
    add(&direct, 100).await;
    let request = Request::new(Operation::Delete, "alice");
    let bulk = NewBulk { request, filter: counters(), limit: Some(4), rate: Some("20/s".parse().unwrap()) };
    for earlier in 0..3 {
        let id = direct.bulks.start(&bulk).await.unwrap().id;
        proxy.lose_reply(earlier);
        persist(async || store.drive_bulk(id).await).await;
        assert!(proxy.has_lost_reply() || earlier > 0);
        assert_eq!(
            (direct.bulks.get(id).await.unwrap().applied, direct.bulks.advance(id).await),
            (4, Ok(Advance::Finished))
        );
        assert_eq!(direct.total(&counters()).await, Ok(96 - 4 * earlier as u64));
    }
}

/// Whether `call` ended before it was dropped, at its wait number `waits`.
async fn abandon<T>(waits: usize, call: impl Future<Output = T>) -> bool {
    let (mut call, mut waited) = (pin!(call), 0..waits);
    poll_fn(|cx| match call.as_mut().poll(cx) {
        Poll::Pending if waited.next().is_some() => Poll::Pending,
        poll => Poll::Ready(poll.is_ready()),
    })
    .await
}

async fn f6_a_call_dropped_at_any_point_leaves_no_transaction_open(db: Database) {
    let (store, peer) = (db.open().await, db.open().await);
    let (ids, owner) = (backlog(&store, 2).await, owner(&store).await);
    for waits in 0.. {
        let (withdraw, pair) = (Request::new(Operation::Withdraw, "bob"), vec![counter(); 2]);
        let ended = [
            abandon(waits, store.control.operate(&withdraw, &ids)).await,
            abandon(waits, store.admin.import(pair)).await,
        ];
        // An open transaction would block the peer, or swallow this save.
        step(&store, owner, ids[0], &waits).await.unwrap();
        assert_eq!(state(&peer, ids[0]).await, waits.to_string());
        assert!(peer.control.operate(&suspend(), &ids).await.unwrap().iter().all(Result::is_ok));
        assert_eq!(peer.total(&counters()).await.unwrap() % 2, 0, "half an import was kept");
        if ended == [true; 2] {
            assert!(waits > 0);
            break;
        }
    }
    if db.is_postgres() {
        let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'";
        assert_eq!(number(&db, open).await, 0);
    }
}

on_both_stores!(f6_a_call_dropped_at_any_point_leaves_no_transaction_open);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lone_command_is_announced_by_its_own_commit_in_words_that_daemons_know() {
    let db = Database::postgres().await;
    let store = db.open().await;
    let id = add(&store, 1).await[0];
    let mut signals = store.store.signals(Topic::Queue);
    assert_eq!(signals.recv().await, Ok(Signal::Missed));
    let Ok(Receipt::Queued { command, .. }) = store.operate_on(&suspend(), id).await else { panic!("not queued") };
    assert_eq!(signals.recv().await, Ok(Signal::Queued(store.control.services().await.unwrap()[0].id, command.id)));
}
