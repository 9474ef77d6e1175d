//! A store that is not in UTF-8 is refused, and the guide's commands move all of it to one that is.

use super::{block, paste};
use crate::support::{Cluster, Database, Wfms};

const GUIDE: &str = "docs/troubleshooting.md";

/// Fills the store, and returns its export.
async fn fill(wfms: &Wfms) -> String {
    let order = r#"{"site": "s", "path": "/", "workflow": "order", "keys": ["müller"], "state": {"name": "Zoë"}}"#;
    wfms.run_with_input(&["import", "-"], order).await.success();
    wfms.run(&["export"]).await.success().stdout
}

async fn assert_refused(db: &Database, encoding: &str, advice: &str) {
    for command in ["serve", "migrate", "list"] {
        let refusal = Wfms::new(db).run(&[command]).await.exits_with(2).stderr;
        assert!(refusal.contains(&format!("encoding is {encoding}")) && refusal.contains(advice), "{refusal}");
    }
    assert!(db.try_open().await.is_err());
}

#[tokio::test]
async fn a_database_in_another_encoding_is_refused_and_can_be_moved() {
    let cluster = Cluster::new().await;
    let named = |name: &str| Database::at(format!("postgres://postgres@127.0.0.1:{}/{name}", cluster.port()));
    let source = Wfms::new(&cluster.database()).env("PGHOST", "127.0.0.1").env("PGUSER", "postgres");
    let source = source.env("PGPORT", cluster.port().to_string());
    let exported = fill(&source).await;
    paste(&source, "createuser wfms_owner").await;
    for encoding in ["LATIN1", "SQL_ASCII"] {
        let create = format!("createdb --encoding {encoding} --locale C --template template0 wfms");
        paste(&source, &format!("{create}; pg_dump --schema wfms | psql --set ON_ERROR_STOP=1 wfms")).await;
        assert_refused(&named("wfms"), encoding, "createdb --encoding UTF8").await;

        paste(&source, &block(GUIDE, "### Changing the encoding", "sh")).await;
        assert_eq!(Wfms::new(&named("wfms_utf8")).run(&["export"]).await.success().stdout, exported);
        paste(&source, "dropdb wfms; dropdb --force wfms_utf8").await;
    }
}

#[tokio::test]
async fn a_file_in_utf16_is_refused_and_can_be_moved() {
    let source = Wfms::new(&Database::at("sqlite:source.db"));
    let named = |name: &str| Database::at(format!("sqlite:{}", source.folder().join(name).display()));
    let exported = fill(&source).await;
    paste(&source, r#"(echo "PRAGMA encoding = 'UTF-16le';"; sqlite3 source.db .dump) | sqlite3 -bail wfms.db"#).await;
    assert_refused(&named("wfms.db"), "UTF-16le", ".dump").await;

    paste(&source, &block(GUIDE, "#### In SQLite", "sh")).await;
    assert_eq!(Wfms::new(&named("wfms-utf8.db")).run(&["export"]).await.success().stdout, exported);
}
