//! Who may see and do what: signing in, the cookie, roles, and forms from other sites.

use std::fs;

use reqwest::{Certificate, Method};
use serde_json::json;
use wfms::model::{PageRequest, Role};

use super::{Answer, Dashboard, client, faulted};
use crate::support::{Database, Wfms, free_port};

#[tokio::test]
async fn nothing_is_shown_or_done_without_signing_in() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let id = dashboard.add(1, json!({"keys": ["order:private"]})).await[0];
    let stranger = dashboard.stranger();
    let front = stranger.get("/").await;
    assert!(front.status == 200 && front.body.contains("name=\"token\""));
    let pages = ["/instances", "/find?q=x", "/queue", "/errors", "/history", "/farm", "/bulk", "/bulk/1", "/progress"];
    for path in pages.into_iter().chain([format!("/instances/{id}").as_str(), "/act?action=delete&status=idle"]) {
        let answer = stranger.get(path).await;
        assert!(answer.status == 401 && answer.body.contains("name=\"token\""), "{path}");
        assert!(!answer.body.contains("order:private"), "{path}");
    }
    assert_eq!(stranger.post(&format!("/act?action=delete&id={id}"), "").await.status, 401);
    assert_eq!(dashboard.count("status", "idle").await, 1);

    for (token, status) in [("wfms_wrong".to_owned(), 401), (dashboard.token(Role::Host).await, 403)] {
        let refused = stranger.post("/sign-in", &format!("token={token}")).await;
        assert!(refused.status == status && refused.header("set-cookie").is_empty() && !refused.body.contains(&token));
        let own_cookie =
            dashboard.request(Method::GET, "/farm").header("cookie", format!("{}={token}", dashboard.cookie_name()));
        assert_eq!(Answer::to(own_cookie).await.status, 401);
    }
}

#[tokio::test]
async fn pages_are_kept_from_caches_and_other_sites() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    let page = operator.get("/farm").await;
    let policy = page.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    assert_eq!((page.header("cache-control"), page.header("referrer-policy")), ("no-store", "same-origin"));
}

#[tokio::test]
async fn a_viewer_sees_no_buttons_and_no_state_and_cannot_act() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    let id = dashboard.add(1, json!({"state": {"card": "4242-private"}})).await[0];
    let (viewer, operator) = (dashboard.sign_in(Role::Viewer).await, dashboard.sign_in(Role::Operator).await);
    let instance = format!("/instances/{id}");
    assert!(operator.wait_for(&instance, "4242-private").await.contains("/act?"));
    for path in [&instance, "/instances?status=idle"] {
        let page = viewer.wait_for(path, &id.to_string()).await;
        assert!(["4242-private", "/act?", "name=\"action\"", "name=\"id\""].iter().all(|text| !page.contains(text)));
    }
    for path in [&format!("/act?action=delete&id={id}"), "/act?action=delete&status=idle", "/bulk/1", "/progress"] {
        assert_eq!(viewer.post(path, "").await.status, 403, "{path}");
    }
    assert_eq!(dashboard.count("status", "idle").await, 1);
}

#[tokio::test]
async fn a_form_from_another_site_or_without_a_target_does_nothing() {
    let dashboard = Dashboard::start(Database::sqlite()).await;
    dashboard.add(2, faulted("bad-total")).await;
    let operator = dashboard.sign_in(Role::Operator).await;
    let delete = || operator.request(Method::POST, "/act?action=delete&status=faulted");
    for request in [
        delete(),
        delete().header("origin", "http://127.0.0.1:1"),
        delete().header("origin", "null"),
        delete().header("origin", &dashboard.url).header("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(Answer::to(request).await.status, 403);
    }
    for target in ["", "&status=", "&stauts=faulted", "&status=faulted&fault="] {
        assert_eq!(operator.post(&format!("/act?action=delete{target}"), "").await.status, 400, "{target}");
    }
    assert!(dashboard.providers.bulks.list(PageRequest::first(1)).await.unwrap().items.is_empty());
    assert_eq!(dashboard.count("status", "faulted").await, 2);
}

#[tokio::test]
async fn under_tls_the_cookie_is_secure() {
    let (db, identity) = (Database::sqlite(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let token = wfms::api::tokens::create(&db.open().await, "ada", Role::Viewer).await.unwrap();
    let wfms = Wfms::new(&db).set("api.cert_file", "cert.pem").set("api.key_file", "key.pem");
    fs::write(wfms.folder().join("cert.pem"), identity.cert.pem()).unwrap();
    fs::write(wfms.folder().join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
    let _daemon = wfms.serve().await;
    let client = client().tls_certs_only([Certificate::from_der(identity.cert.der()).unwrap()]).build().unwrap();
    let answer = Answer::to(client.get(format!("https://127.0.0.1:{}/sign-in?token={token}", wfms.api_port()))).await;
    assert!(answer.header("set-cookie").contains("; Secure"));
}

#[tokio::test]
async fn without_its_store_the_dashboard_says_so_instead_of_signing_anybody_out() {
    let wfms = Wfms::new(&Database::at(format!("postgres://wfms@127.0.0.1:{}/wfms", free_port())));
    let daemon = wfms.spawn(&["serve"]);
    daemon.wait_for_output("the API is listening").await;
    let cookie = format!("wfms_session_{}=any", wfms.api_port());
    let answer = Answer::to(client().build().unwrap().get(wfms.api_url()).header("cookie", cookie)).await;
    assert!(answer.status == 503 && answer.body.contains("The store is not answering"), "{}", answer.body);
}
