//! An empty database for one test, on PostgreSQL or SQLite.

use std::error::Error;

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, postgres::PgConnectOptions};
use tempfile::TempDir;
use tokio::sync::OnceCell;
use url::Url;
use wfms::provider::{Open, Providers, Registry};
use wfms::settings::{StoreSettings, StoreUrl};

use super::{Cluster, PATIENCE};

/// A database that is removed when this is dropped.
pub struct Database {
    url: String,
    home: Home,
}

enum Home {
    Server { url: String, name: String },
    Folder { _removed_on_drop: TempDir },
    Elsewhere,
}

impl Database {
    /// A new database on the server at `DATABASE_URL`, or else on one that lasts as long as the test process.
    pub async fn postgres() -> Self {
        static THROWAWAY: OnceCell<Cluster> = OnceCell::const_new();
        let server = match std::env::var("DATABASE_URL") {
            Ok(url) if !url.is_empty() => url,
            _ => THROWAWAY.get_or_init(Cluster::new).await.url(),
        };
        let name = format!("wfms_test_{}", uuid::Uuid::now_v7().simple());
        let mut url = Url::parse(&server).expect("DATABASE_URL is not a URL");
        url.set_path(&name);
        let create = format!("CREATE DATABASE {name} TEMPLATE template0");
        execute(&server, create).await.expect("cannot create a database for the test");
        Self { url: url.into(), home: Home::Server { url: server, name } }
    }

    /// A SQLite file, not yet created, in a folder of its own.
    pub fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: format!("sqlite:{}", folder.path().join("wfms.db").display()),
            home: Home::Folder { _removed_on_drop: folder },
        }
    }

    /// A database that something else removes, such as one reached through a proxy.
    pub fn at(url: impl Into<String>) -> Self {
        Self { url: url.into(), home: Home::Elsewhere }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Opens it in this process, creating its tables if need be.
    pub async fn open(&self) -> Providers {
        self.try_open().await.unwrap()
    }

    pub async fn try_open(&self) -> wfms::model::Result<Providers> {
        Registry::default().open(&StoreSettings { url: StoreUrl::new(&self.url), password: None }, Open::Create).await
    }

    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Home::Server { url, name } = &self.home else { return };
        // On a thread of its own, since the test's runtime cannot be blocked on from within.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                if let Err(error) = runtime.block_on(execute(url, format!("DROP DATABASE {name} WITH (FORCE)"))) {
                    eprintln!("cannot drop the database {name}: {error}");
                }
            });
        });
    }
}

async fn execute(url: &str, statement: String) -> Result<(), Box<dyn Error + Send + Sync>> {
    let executing = async {
        // The server may be PgBouncer, which refuses that parameter.
        let mut connection = url.parse::<PgConnectOptions>()?.extra_float_digits(None).connect().await?;
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
        connection.close().await
    };
    Ok(tokio::time::timeout(PATIENCE, executing).await??)
}

/// Turns each `async fn name(db: Database)` into the tests `name::postgres` and `name::sqlite`.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$test($crate::support::Database::postgres().await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test($crate::support::Database::sqlite()).await;
            }
        }
    )+};
}
pub(crate) use on_both_stores;
