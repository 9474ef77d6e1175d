//! A fresh store for one run, and ways to fill it and to make its life hard.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use wfms::{
    model::{Action, Filter, InstanceId, NewBulk, NewInstance, Request, Service, Status, Timestamp},
    provider::{Imported, Providers},
};

use crate::support::{Database, Wfms};

pub const SITE: &str = "shop";

/// How many finished instances, over 100 services, every store begins with.
pub static CROWD: OnceLock<usize> = OnceLock::new();

/// Whether this run only tries the benchmarks themselves.
pub static TRIAL: OnceLock<bool> = OnceLock::new();

/// The full size, but in a trial.
pub fn sized(full: usize) -> usize {
    if TRIAL.get() == Some(&true) { full / 100 } else { full }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Postgres,
    Sqlite,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Postgres { "postgres" } else { "sqlite" }
    }
}

pub struct Fixture {
    pub providers: Providers,
    pub db: Database,
}

/// A connection of some other client's.
pub enum Outsider {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Outsider {
    pub async fn run(&mut self, script: &str) {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        match self {
            Self::Postgres(connection) => script.execute(connection).await.map(drop),
            Self::Sqlite(connection) => script.execute(connection).await.map(drop),
        }
        .unwrap();
    }

    pub async fn number(&mut self, query: &'static str) -> i64 {
        match self {
            Self::Postgres(connection) => sqlx::query_scalar(query).fetch_one(connection).await,
            Self::Sqlite(connection) => sqlx::query_scalar(query).fetch_one(connection).await,
        }
        .unwrap()
    }
}

impl Fixture {
    pub async fn new(kind: Kind) -> Self {
        let db = if kind == Kind::Postgres { Database::postgres().await } else { Database::sqlite() };
        let fixture = Self { providers: db.open().await, db };
        let finished = |number| NewInstance { status: Some(Status::Canceled), ..instance(number % 100) };
        fixture.fill(CROWD.get().copied().unwrap_or(0), finished).await;
        fixture
    }

    pub async fn outsider(&self) -> Outsider {
        if !self.db.is_postgres() {
            return Outsider::Sqlite(SqliteConnection::connect(self.db.url()).await.unwrap());
        }
        let mut outsider = Outsider::Postgres(PgConnection::connect(self.db.url()).await.unwrap());
        outsider.run("SET search_path = wfms").await;
        outsider
    }

    pub async fn on_postgres(&self, script: &str) {
        if self.db.is_postgres() {
            self.outsider().await.run(script).await;
        }
    }

    /// As the peers' benchmarks do before the clock starts.
    pub async fn vacuum(&self) {
        self.on_postgres("VACUUM ANALYZE").await;
    }

    /// Makes every flush of the log a millisecond slower, for connections opened from now on.
    pub async fn slow_flushes(&self) {
        let settings = "DO $$ BEGIN
            EXECUTE format('ALTER DATABASE %I SET commit_delay = 1000', current_database());
            EXECUTE format('ALTER DATABASE %I SET commit_siblings = 0', current_database());
        END $$";
        self.on_postgres(settings).await;
    }

    /// Keeps a snapshot open for as long as the result lives.
    pub async fn hold_snapshot(&self) -> Outsider {
        let mut outsider = self.outsider().await;
        outsider.run(if self.db.is_postgres() { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" }).await;
        outsider.number("SELECT count(*) FROM services").await;
        outsider
    }

    pub async fn fill(&self, count: usize, instance: impl Fn(usize) -> NewInstance) -> Vec<InstanceId> {
        let mut ids = Vec::with_capacity(count);
        for start in (0..count).step_by(2000) {
            let results =
                self.providers.admin.import((start..count.min(start + 2000)).map(&instance).collect()).await.unwrap();
            ids.extend(results.into_iter().map(|result| match result.unwrap() {
                Imported::Created(id) => id,
                Imported::Exists(id) => panic!("{id} was there already"),
            }));
        }
        ids
    }

    /// Queues a command for every idle instance.
    pub async fn enqueue_all(&self, action: Action) {
        let bulk = NewBulk {
            request: Request::new(action, "bench"),
            filter: with_status(Status::Idle),
            limit: None,
            rate: None,
        };
        self.providers.drive_bulk(self.providers.bulks.start(&bulk).await.unwrap().id).await.unwrap();
    }

    pub async fn count(&self, status: Status) -> usize {
        self.providers.total(&with_status(status)).await.unwrap() as usize
    }

    /// Waits until the site has no command in the queue.
    pub async fn drained(&self) {
        until(Duration::from_millis(20), async || {
            let services = self.providers.control.services().await.unwrap();
            !services.iter().any(|known| known.newest_command.is_some() && known.service.site == SITE)
        })
        .await;
    }

    /// The commands that have ended as `applied`.
    pub async fn applied(&self) -> usize {
        let activity = self.providers.query.activity(Timestamp::UNIX_EPOCH, Duration::from_secs(86_400)).await.unwrap();
        activity.iter().map(|day| day.applied as usize).sum()
    }
}

pub fn with_status(status: Status) -> Filter {
    Filter { status: vec![status], ..Filter::default() }
}

pub fn path(service: usize) -> String {
    format!("/orders-{service}")
}

pub fn instance(service: usize) -> NewInstance {
    NewInstance::new(&Service::new(SITE, &path(service)).unwrap(), "bench")
}

/// Looks every `pause` until `done`, and gives up after a quarter of an hour.
pub async fn until(pause: Duration, mut done: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !done().await {
        assert!(started.elapsed() < Duration::from_secs(900), "the work was not done");
        tokio::time::sleep(pause).await;
    }
}

/// A client of the daemon's API that sends a new token of this role.
pub async fn api_client(wfms: &Wfms, role: &str) -> reqwest::Client {
    let token = wfms.run(&["token", "create", role, "--role", role]).await.success().stdout.trim().to_owned();
    let headers = [(reqwest::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap())].into_iter().collect();
    wfms::tls::install_provider();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .default_headers(headers)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}
