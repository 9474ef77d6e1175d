//! The parameters of a PostgreSQL URL: TLS, passwords, and mistakes that must not be passed over.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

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
async fn the_servers_certificate_is_checked_as_the_url_asks() {
    let cluster = Cluster::new().await;
    let issue = || rcgen::generate_simple_self_signed(["db.example".to_owned()]).unwrap();
    let (own, other) = (issue(), issue());
    let server_user = fs::metadata(cluster.folder()).unwrap().uid();
    for (name, pem) in [("server.crt", own.cert.pem()), ("server.key", own.signing_key.serialize_pem())] {
        let file = cluster.folder().join(name);
        fs::write(&file, pem).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&file, Some(server_user), None).unwrap();
    }
    execute(&mut connect(&cluster.database()).await, "ALTER SYSTEM SET ssl = on").await;
    cluster.stop().await;
    cluster.start().await;

    for (query, accepted) in [
        ("sslmode=require", true),
        ("sslmode=require&sslrootcert=own.pem", true),
        ("sslmode=require&sslrootcert=other.pem", false),
        ("sslmode=verify-full&sslrootcert=own.pem", false),
        ("sslmode=verify-full&sslrootcert=own.pem&host=db.example&hostaddr=127.0.0.1", true),
        ("sslrootcert=system", false),
    ] {
        let wfms = Wfms::new(&Database::at(format!("{}?{query}", cluster.url())));
        fs::write(wfms.folder().join("own.pem"), own.cert.pem()).unwrap();
        fs::write(wfms.folder().join("other.pem"), other.cert.pem()).unwrap();
        let ended = wfms.run(&["migrate"]).await;
        let refused = ended.status.code() == Some(2) && ended.stderr.contains("invalid peer certificate");
        assert!(if accepted { ended.status.success() } else { refused }, "{query}: {ended:?}");
    }
}
