//! `SELECT wfms.post(…)` inside an application's own transaction.

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use wfms::Settings;

use super::*;
use crate::support::Database;

async fn run(connection: &mut PgConnection, script: &str) -> Result<(), String> {
    sqlx::raw_sql(AssertSqlSafe(script)).execute(connection).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_post_shares_its_transactions_fate_and_needs_one_right() {
    let db = Database::postgres().await;
    let host = Family::host(&Settings::for_store(db.url())).pull().start().await.unwrap();
    let (store, sql) = (host.providers(), &mut PgConnection::connect(db.url()).await.unwrap());
    let role = format!("app_{}", fastrand::u64(..));
    let post = |message: &str| {
        format!("SELECT wfms.post(workflow => 'family', key => 'a', message => {message}, start => true);")
    };
    run(sql, &format!("CREATE ROLE {role}; GRANT USAGE ON SCHEMA wfms TO {role}; SET ROLE {role}")).await.unwrap();
    assert!(run(sql, &post("'1'")).await.unwrap_err().contains("permission denied"));
    run(sql, &format!("RESET ROLE; GRANT EXECUTE ON FUNCTION wfms.post TO {role}; SET ROLE {role}")).await.unwrap();

    run(sql, &format!("BEGIN; {}", post(r#"'{"note": "rolled back"}'"#))).await.unwrap();
    host.client().post(&start("a", note("meanwhile"))).await.unwrap();
    drained(store).await;
    run(sql, "ROLLBACK").await.unwrap();
    run(sql, &[r#"'{"note": "text"}'"#, "jsonb_build_object('note', 'jsonb')"].map(post).concat()).await.unwrap();
    drained(store).await;
    assert_eq!(Family::read(store, "a").await.notes, ["meanwhile", "text", "jsonb"]);

    for (call, cause) in [
        ("'famly', 'a', '1'", "no host has declared"),
        ("'family', '', '1'", "each name has"),
        ("'family', 'a', '{'", "json"),
        ("'family', 'a', to_json(repeat('x', 2000000))", "the limit is"),
        ("'family', 'a', repeat('[', 100) || repeat(']', 100)", "nested over 99"),
        (r"'family', 'a', '1', start => true, path => '/a\..'", "not a virtual path"),
    ] {
        let error = run(sql, &format!("SELECT wfms.post({call})")).await.unwrap_err();
        assert!(error.contains(cause), "{call}: {error}");
    }
    run(sql, &format!("RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}")).await.unwrap();
}
