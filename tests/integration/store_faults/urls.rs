//! The parameters of a PostgreSQL URL: the destination, passwords, and mistakes that must not be passed over.

use std::fs;

use super::steps::{connect, execute};
use crate::support::{Cluster, Database, Wfms, free_port};

#[tokio::test]
async fn a_mistake_among_the_parameters_ends_the_start_and_shows_no_password() {
    for (query, cause) in [
        ("sslmod=verify-full", r#"parameter 1 of the URL is unknown; did you mean "sslmode"?"#),
        ("Password=hunter2", r#"did you mean "password"?"#),
        ("password=my&hunter2", "parameter 2 of the URL is unknown"),
        ("sslmode=verify-full&sslrootcert=missing.pem", "the file in sslrootcert cannot be read"),
        ("sslkey=missing.pem", "the file in sslkey cannot be read"),
        ("host=127.0.0.1,127.0.0.1", "a list of hosts"),
        ("statement-cache-capacity=0", "cannot be 0"),
        ("service=prod", "service is not supported; remove it: write the service's host"),
        ("passfile=passwords", "set store.password_file"),
        ("sslmode=verify-ca", "needs sslrootcert or sslmode=verify-full"),
        ("sslmode=require&sslcrl=revoked.pem", "sslcrl needs sslrootcert"),
        ("sslmode=require&sslrootcert=wfms.toml", "holds nothing of that kind"),
        ("sslmode=require&sslrootcert=", "cannot be read"),
        ("sslmode=disable&channel_binding=require", "needs TLS"),
        ("sslmode=disable&sslrootcert=system", "does not go with"),
        ("sslcrldir=lists", "name it with sslcrl"),
        ("sslcertmode=require", "not supported except as allow, disable"),
        ("gssencmode=require", "encrypt with sslmode=verify-full"),
        ("requirepeer=postgres", "not supported"),
        ("require_auth=scram", "must list some of"),
        ("require_auth=md5,!password", "must list some of"),
        ("ssl_max_protocol_version=TLSv1.1", "must allow TLSv1.2"),
        ("target_session_attrs=standby", "needs the primary"),
        ("replication=database", "an ordinary session"),
        ("oauth_client_secret=hunter2", "signs in with a password"),
    ] {
        let db = Database::at(format!("postgres://wfms@127.0.0.1:{}/wfms?{query}", free_port()));
        let refusal = Wfms::new(&db).run(&["serve"]).await.exits_with(2).stderr;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
async fn parameters_for_other_clients_are_logged_by_name_only() {
    let db = Database::postgres().await;
    let mut url = url::Url::parse(db.url()).unwrap();
    url.query_pairs_mut().append_pair("connect_timeout", "5").append_pair("sslpassword", "hunter2");
    let wfms = Wfms::new(&Database::at(url));
    let log = wfms.serve().await.output();
    assert!(log.contains("sslpassword of the store's URL has no effect") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn a_password_parameter_comes_before_the_password_file() {
    let cluster = Cluster::new().await;
    execute(&mut connect(&cluster.database()).await, "ALTER ROLE postgres PASSWORD 'a&b c+d'").await;
    cluster.stop().await;
    fs::write(cluster.folder().join("pg_hba.conf"), "host all all 127.0.0.1/32 scram-sha-256\n").unwrap();
    cluster.start().await;
    let wfms = Wfms::new(&Database::at(format!("{}?password=a%26b%20c+d", cluster.url())));
    fs::write(wfms.folder().join("password"), "of another role").unwrap();
    wfms.set("store.password_file", "password").run(&["migrate"]).await.success();
}

#[tokio::test]
async fn a_variable_that_cannot_be_honoured_is_refused_by_name() {
    for (variable, value) in [
        ("PGSERVICE", "prod"),
        ("PGSSLMODE", "verify_full"),
        ("PGHOSTADDR", "localhost"),
        ("PGHOSTADDR", "127.0.0.1,127.0.0.1"),
        ("PGGSSENCMODE", "require"),
        ("PGCHANNELBINDING", "required"),
        ("PGTARGETSESSIONATTRS", "read-only"),
    ] {
        let db = Database::at(format!("postgres://wfms@127.0.0.1:{}/wfms", free_port()));
        let refusal = Wfms::new(&db).env(variable, value).run(&["migrate"]).await.exits_with(2).stderr;
        assert!(refusal.contains(&format!("the variable {variable} ")), "{refusal}");
    }
}

#[tokio::test]
async fn a_url_must_lead_to_one_database_on_one_server() {
    let server = format!("127.0.0.1:{}", free_port());
    for (url, cause) in [
        (format!("postgres://wfms:hunter2@{server},{server}/wfms"), "a list of hosts"),
        (format!("postgres://{server}"), "names no database"),
    ] {
        let wfms = Wfms::new(&Database::at(url)).env("PGUSER", "").env("PGDATABASE", "");
        let refusal = wfms.run(&["migrate"]).await.exits_with(2).stderr;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
async fn the_url_comes_before_the_variables_and_may_ask_for_the_primary() {
    let cluster = Cluster::new().await;
    let query = "sslmode=disable&target_session_attrs=read-write&gssencmode=disable&pgbouncer=true&supa=base-pooler.x";
    let wfms = Wfms::new(&Database::at(format!("{}?{query}", cluster.url())));
    wfms.env("PGSSLMODE", "require").env("PGPORT", "1,2").run(&["migrate"]).await.success();
}

#[tokio::test]
async fn the_password_is_given_only_by_a_method_that_require_auth_allows() {
    let cluster = Cluster::new().await;
    let roles =
        "CREATE ROLE clear SUPERUSER LOGIN PASSWORD 'hunter2'; CREATE ROLE scram SUPERUSER LOGIN PASSWORD 'hunter2'";
    execute(&mut connect(&cluster.database()).await, roles).await;
    let access = "host all clear all password\nhost all scram all scram-sha-256\nhost all postgres all trust\n";
    cluster.reconfigure("log_connections = on", &[("pg_hba.conf", access)]).await;
    let migrate = async |role: &str, methods: &str| {
        let url = cluster.url().replace("postgres@", &format!("{role}:hunter2@"));
        Wfms::new(&Database::at(format!("{url}?require_auth={methods}"))).run(&["migrate"]).await
    };
    for (role, methods) in [("clear", "scram-sha-256"), ("clear", "!password,!md5"), ("postgres", "scram-sha-256")] {
        let refusal = migrate(role, methods).await.exits_with(2).stderr;
        assert!(refusal.contains("require_auth rules out"), "{refusal}");
    }
    let authenticated =
        || fs::read_to_string(cluster.folder().join("server.log")).unwrap().contains("identity=\"clear\"");
    assert!(!authenticated());
    for (role, methods) in [("scram", "scram-sha-256"), ("scram", "!none"), ("clear", "password"), ("postgres", "none")]
    {
        migrate(role, methods).await.success();
    }
    assert!(authenticated());
}
