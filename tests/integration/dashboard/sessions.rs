//! What the cookie is, where it is sent, and when it stops working.

use reqwest::Method;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use wfms::{model::Role, provider::Retention};

use super::{Answer, Dashboard, Visitor};
use crate::support::{Database, Wfms, on_both_stores};

/// Runs a statement on the table that holds the sessions, and gives the texts that it returns.
async fn on_sessions(db: &Database, statement: &str) -> Vec<String> {
    if db.is_postgres() {
        let query = sqlx::query_scalar(AssertSqlSafe(statement.replace("records", "wfms.records")));
        return query.fetch_all(&mut PgConnection::connect(db.url()).await.unwrap()).await.unwrap();
    }
    let query = sqlx::query_scalar(AssertSqlSafe(statement));
    query.fetch_all(&mut SqliteConnection::connect(db.url()).await.unwrap()).await.unwrap()
}

fn secret(cookie: &str) -> &str {
    cookie.split_once('=').unwrap().1
}

async fn a_copied_cookie_ends_at_sign_out_on_every_daemon(db: Database) {
    let other = Wfms::new(&db);
    let dashboard = Dashboard::start(db).await;
    let _daemon = other.serve().await;
    let (operator, colleague) = (dashboard.sign_in(Role::Operator).await, dashboard.sign_in(Role::Viewer).await);
    // As a load balancer passes a request on.
    let at_other = async |visitor: &Visitor<'_>| {
        let request = dashboard.client.get(format!("{}/farm", other.api_url())).header("cookie", &visitor.cookie);
        Answer::to(request.header("host", dashboard.url.trim_start_matches("http://"))).await.status
    };
    assert_eq!(at_other(&operator).await, 200);
    assert!(operator.post("/sign-out", "").await.header("set-cookie").contains("Max-Age=0"));
    assert_eq!(at_other(&operator).await, 401);
    assert_eq!(operator.post("/act?action=delete&status=idle", "").await.status, 401);

    assert_eq!(at_other(&colleague).await, 200);
    dashboard.providers.admin.revoke_token("viewer").await.unwrap();
    assert_eq!(at_other(&colleague).await, 401);
}

async fn a_session_is_stored_as_a_hash_and_purged_after_twelve_hours(db: Database) {
    let tables = Database::at(db.url());
    let dashboard = Dashboard::start(db).await;
    let viewer = dashboard.sign_in(Role::Viewer).await;
    let stored = || on_sessions(&tables, "SELECT name || value FROM records WHERE kind = 'session'");
    assert!(matches!(&stored().await[..], [row] if !row.contains(secret(&viewer.cookie))));
    let pass_hours = async |hours: i64| {
        on_sessions(
            &tables,
            &format!("UPDATE records SET expires_at = expires_at - {} WHERE kind = 'session'", hours * 3_600_000_000),
        )
        .await
    };
    pass_hours(11).await;
    assert_eq!(viewer.get("/farm").await.status, 200);
    pass_hours(1).await;
    assert_eq!(viewer.get("/farm").await.status, 401);
    dashboard.providers.admin.purge(Retention::default()).await.unwrap();
    assert!(stored().await.is_empty());
}

on_both_stores!(
    a_copied_cookie_ends_at_sign_out_on_every_daemon,
    a_session_is_stored_as_a_hash_and_purged_after_twelve_hours,
);

#[tokio::test]
async fn the_cookie_is_no_token_and_cannot_be_traded_for_another() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let token = dashboard.token(Role::Operator).await;
    let pasted = dashboard.stranger().post("/sign-in", &format!("token=+{token}%0D%0A&next=%2Fqueue")).await;
    let operator = Visitor { dashboard: &dashboard, cookie: pasted.cookie() };
    let session = secret(&operator.cookie);
    assert!(pasted.header("location") == "/queue" && !token.contains(session) && !session.contains(&token));
    let expected = format!("{}={session}; HttpOnly; SameSite=Lax; Path=/", dashboard.cookie_name());
    assert_eq!(pasted.header("set-cookie"), expected);
    assert_eq!(Answer::to(operator.request(Method::GET, "/v1/instances").bearer_auth(session)).await.status, 401);
    for field in ["token", "ticket"] {
        assert_eq!(dashboard.stranger().post("/sign-in", &format!("{field}={session}")).await.status, 401);
    }
    assert_eq!(operator.get("/farm").await.status, 200);

    operator.post("/sign-in", &format!("token={token}")).await;
    assert_eq!(operator.get("/farm").await.status, 401, "signing in again ends the earlier session");
}

#[tokio::test]
async fn the_cookie_is_secure_unless_the_browser_says_that_it_is_on_plain_http() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let token = dashboard.token(Role::Viewer).await;
    let form = || dashboard.request(Method::POST, "/sign-in").body(format!("token={token}"));
    let form = || form().header("sec-fetch-site", "same-origin");
    let link = || dashboard.request(Method::GET, &format!("/sign-in?token={token}"));
    for request in [form().header("origin", "https://wfms.test"), form(), link(), link().header("host", "wfms.test")] {
        assert!(Answer::to(request).await.header("set-cookie").contains("; Secure"));
    }
    assert_eq!(Answer::to(link().header("sec-fetch-site", "cross-site")).await.header("set-cookie"), "");
}

#[tokio::test]
async fn the_address_that_a_link_leads_to_is_good_only_once() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let (token, stranger) = (dashboard.token(Role::Viewer).await, dashboard.stranger());
    for keeps_the_cookie in [true, false] {
        let followed = stranger.get(&format!("/sign-in?token={token}")).await;
        let next = followed.header("location");
        let ticket = next.strip_prefix("/sign-in?").unwrap();
        let as_cookie = format!("{}={}", dashboard.cookie_name(), secret(ticket));
        assert_eq!(Visitor { dashboard: &dashboard, cookie: as_cookie }.get("/farm").await.status, 401);
        let signed_in = match keeps_the_cookie {
            true => Visitor { dashboard: &dashboard, cookie: followed.cookie() }.get(next).await,
            false => stranger.post("/sign-in", ticket).await,
        };
        assert_eq!(signed_in.header("location"), "/");
        assert_eq!(stranger.post("/sign-in", ticket).await.status, 401);
    }
}

#[tokio::test]
async fn a_token_in_a_cookie_or_in_a_pages_address_opens_nothing_and_is_taken_out() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let token = dashboard.token(Role::Operator).await;
    let old = Visitor { dashboard: &dashboard, cookie: format!("wfms_session={token}") };
    for answer in [old.get("/farm").await, old.post("/act?action=delete&status=idle", "").await] {
        assert!(answer.status == 401 && answer.cookie() == "wfms_session=");
        assert!(answer.header("set-cookie").contains("Max-Age=0"));
    }
    let answer = dashboard.stranger().get(&format!("/instances?token={token}&status=idle")).await;
    assert_eq!((answer.header("location"), answer.header("set-cookie")), ("/instances?status=idle", ""));
}

#[tokio::test]
async fn without_the_store_signing_out_is_not_feigned_and_strangers_learn_nothing_of_it() {
    let db = Database::sqlite();
    let file = db.url().trim_start_matches("sqlite:").to_owned();
    let dashboard = Dashboard::start(db).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    std::fs::remove_file(&file).unwrap();
    let answer = operator.post("/sign-out", "").await;
    assert!(answer.status == 503 && answer.body.contains("may still be signed in") && answer.cookie().is_empty());
    let answer = Visitor { dashboard: &dashboard, cookie: format!("{}=any", dashboard.cookie_name()) }.get("/").await;
    assert!(answer.status == 503 && !answer.body.contains(&file), "{}", answer.body);
}
