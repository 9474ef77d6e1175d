//! The short steps on a store that the fault tests share.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use wfms::provider::protocol::*;
use wfms::{
    model::*,
    provider::{Imported, Providers},
};

use crate::support::{Database, eventually};

pub const LONG: Duration = Duration::from_secs(3600);

pub fn counter() -> NewInstance {
    NewInstance::new(&Service::new("shop", "/counters").unwrap(), "counter")
}

pub fn counters() -> Filter {
    Filter { workflow: Some("counter".into()), ..Filter::default() }
}

pub async fn add(store: &Providers, count: usize) -> Vec<InstanceId> {
    let mut ids = Vec::new();
    while ids.len() < count {
        let results = store.admin.import(vec![counter(); (count - ids.len()).min(2000)]).await.unwrap();
        ids.extend(results.into_iter().map(|result| {
            let (Imported::Created(id) | Imported::Exists(id)) = result.unwrap();
            id
        }));
    }
    ids
}

/// New instances, each with a suspend in the queue.
pub async fn backlog(store: &Providers, count: usize) -> Vec<InstanceId> {
    let ids = add(store, count).await;
    for chunk in ids.chunks(2000) {
        assert!(store.control.operate(&suspend(), chunk).await.unwrap().iter().all(Result::is_ok));
    }
    ids
}

pub fn suspend() -> Request {
    Request::new(Action::Suspend, "alice")
}

pub async fn owner(store: &Providers) -> OwnerId {
    let id = OwnerId::generate();
    store.store.register_owner(&Owner { serves: None, id, machine: "web-01".into(), lease: LONG }).await.unwrap();
    id
}

pub fn lock_request(owner: OwnerId, id: InstanceId) -> LockRequest {
    LockRequest::new(owner, Target::Id(id), Purpose::Message { id: None })
}

pub async fn take(store: &Providers, request: &LockRequest) -> Result<Held> {
    match store.store.lock(request).await? {
        Attempt::Taken(held) => Ok(*held),
        Attempt::Busy(busy) => Err(busy.into()),
    }
}

pub fn save_of(held: &Held, state: &impl serde::Serialize) -> Save {
    held.prepare(Changes { state: Some(Json::of(state).unwrap()), ..Changes::default() }).unwrap()
}

/// Locks, saves and releases.
pub async fn step(store: &Providers, owner: OwnerId, id: InstanceId, state: &impl serde::Serialize) -> Result<Saved> {
    store.store.save(&save_of(&take(store, &lock_request(owner, id)).await?, state)).await
}

pub async fn state(store: &Providers, id: InstanceId) -> String {
    store.query.get(id, true).await.unwrap().instance.state.unwrap().text().to_owned()
}

pub async fn claim_request(store: &Providers) -> ClaimRequest {
    let KnownService { service, .. } = store.control.services().await.unwrap().remove(0);
    let (after, machine) = (CommandId(0), "daemon-01".into());
    ClaimRequest { service, after, retries_until: None, limit: 10, lock_for: LONG, max_attempts: 5, machine }
}

/// A daemon's verdict on a 2xx.
pub fn unless_applied() -> Verdict {
    Verdict::Retry(Failure::new("not-applied", "nothing was saved"), LONG)
}

/// Repeats a call for as long as the store is unavailable, as hosts and daemons do.
pub async fn persist<T>(call: impl AsyncFn() -> Result<T>) -> T {
    let answer = std::cell::RefCell::new(None);
    eventually("the store answers", || async {
        let result = call().await;
        assert!(result.as_ref().err().is_none_or(Error::is_transient), "{:?}", result.err());
        answer.replace(result.ok());
        answer.borrow().is_some()
    })
    .await;
    answer.take().unwrap()
}

pub async fn wait_until_applied(store: &Providers, id: InstanceId) {
    eventually("the command is applied", || async {
        let history = store.query.history(Some(id), PageRequest::first(10)).await;
        history.is_ok_and(|page| page.items.iter().map(|entry| entry.outcome).eq([Outcome::Applied]))
    })
    .await;
}

pub async fn connect(db: &Database) -> PgConnection {
    PgConnection::connect(db.url()).await.unwrap()
}

pub async fn execute(connection: &mut PgConnection, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.unwrap();
}

/// The number that a query gives, on a connection of its own.
pub async fn number(db: &Database, sql: &str) -> i64 {
    let mut connection = connect(db).await;
    let number = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    number
}
