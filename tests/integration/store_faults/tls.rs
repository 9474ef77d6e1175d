//! Which servers a PostgreSQL URL trusts, tried on real ones with certificates.

use std::{fs, os::unix::fs::PermissionsExt};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, KeyIdMethod,
    KeyPair, RevokedCertParams, date_time_ymd,
};
use wfms::provider::protocol::{Signal, Topic};

use super::steps::*;
use crate::support::{Cluster, Database, Output, PATIENCE, Process, Wfms, eventually};

const SERIAL: u64 = 7;
/// Connects to loopback, but under the name in the certificate.
const BY_NAME: &str = "host=db.example&hostaddr=127.0.0.1";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        // Under TLS 1.2, PostgreSQL takes a client's key only on its own curve.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.serial_number = Some(SERIAL.into());
        params.distinguished_name.push(DnType::CommonName, name);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn revoke(&self, serial: u64) -> String {
        let revocation_time = date_time_ymd(2020, 1, 1);
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: revocation_time,
            next_update: date_time_ymd(2200, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }
}

/// `db.example`, which takes only TLS, and asks `postgres` for a password in clear and `app` for a certificate.
struct Server {
    cluster: Cluster,
    signer: Authority,
}

impl Server {
    async fn new(settings: &str) -> Self {
        let (cluster, signer) = (Cluster::new().await, Authority::new("signer"));
        let roles = "ALTER ROLE postgres PASSWORD 'hunter2'; CREATE ROLE app SUPERUSER LOGIN";
        execute(&mut connect(&cluster.database()).await, roles).await;
        let (certificate, key) = signer.issue("db.example");
        let access = "hostssl all postgres all password\nhostssl all app all cert\n";
        let files =
            [("server.crt", &*certificate), ("server.key", &key), ("ca.crt", &signer.0.pem()), ("pg_hba.conf", access)];
        cluster
            .reconfigure(&format!("ssl = on\nssl_ca_file = 'ca.crt'\nlog_connections = on\n{settings}"), &files)
            .await;
        Self { cluster, signer }
    }

    fn database(&self, query: &str) -> Database {
        Database::at(format!("{}?{query}&password=hunter2", self.cluster.url()))
    }

    /// A machine that trusts the authority in `system`, which is `signer.pem` or `other.pem`.
    fn client(&self, query: &str, system: &str) -> Wfms {
        let wfms = Wfms::new(&self.database(query));
        let (certificate, key) = self.signer.issue("app");
        for (name, contents) in [
            ("signer.pem", self.signer.0.pem()),
            ("other.pem", Authority::new("other").0.pem()),
            ("revoked.crl", self.signer.revoke(SERIAL)),
            ("valid.crl", self.signer.revoke(SERIAL + 1)),
            ("app.crt", certificate),
            ("app.key", key),
        ] {
            fs::write(wfms.folder().join(name), contents).unwrap();
        }
        let system = wfms.folder().join(system).display().to_string();
        wfms.env("SSL_CERT_FILE", system).env("SSL_CERT_DIR", "")
    }

    fn passwords_received(&self) -> usize {
        fs::read_to_string(self.cluster.folder().join("server.log")).unwrap().matches("method=password").count()
    }

    async fn assert_trusted(&self, wfms: &Wfms, trusted: bool) {
        let before = self.passwords_received();
        let ended = wfms.run(&["migrate"]).await;
        let refused = ended.status.code() == Some(2) && ended.stderr.contains("invalid peer certificate");
        assert!(if trusted { ended.status.success() } else { refused }, "{ended:?}");
        assert_eq!(self.passwords_received() > before, trusted, "{ended:?}");
    }
}

/// Puts one of the client's files where `psql` would find it.
fn install(wfms: &Wfms, file: &str, name: &str) {
    fs::create_dir_all(wfms.folder().join(".postgresql")).unwrap();
    fs::copy(wfms.folder().join(file), wfms.folder().join(".postgresql").join(name)).unwrap();
}

#[tokio::test]
async fn the_password_goes_only_to_a_server_that_passes_the_urls_checks() {
    let server = Server::new("").await;
    for (query, system, trusted) in [
        ("sslmode=allow", "other.pem", true),
        ("sslmode=require", "other.pem", true),
        ("sslmode=require&sslrootcert=signer.pem", "other.pem", true),
        ("sslmode=require&sslrootcert=other.pem", "signer.pem", false),
        ("sslmode=verify-ca&sslrootcert=other.pem", "signer.pem", false),
        ("sslrootcert=other.pem", "signer.pem", false),
        ("sslmode=verify-full&sslrootcert=signer.pem", "signer.pem", false),
        ("sslmode=verify-full&sslrootcert=signer.pem&NAME", "other.pem", true),
        ("sslmode=verify-full&sslrootcert=other.pem&NAME", "signer.pem", false),
        ("sslmode=verify-full&NAME", "signer.pem", true),
        ("sslrootcert=system&NAME", "signer.pem", true),
        ("sslrootcert=system&NAME", "other.pem", false),
        ("sslmode=require&channel_binding=require&NAME", "signer.pem", true),
        ("sslmode=require&channel_binding=require&NAME", "other.pem", false),
        ("sslmode=require&channel_binding=require", "signer.pem", false),
        ("sslrootcert=signer.pem&sslcrl=valid.crl", "other.pem", true),
        ("sslrootcert=signer.pem&sslcrl=revoked.crl", "other.pem", false),
        ("sslmode=verify-full&sslcrl=revoked.crl&NAME", "signer.pem", false),
    ] {
        server.assert_trusted(&server.client(&query.replace("NAME", BY_NAME), system), trusted).await;
    }
}

#[tokio::test]
async fn variables_and_the_files_in_the_home_folder_count_as_they_do_for_psql() {
    let server = Server::new("").await;
    let client = |system| server.client(&format!("sslmode=require&{BY_NAME}"), system);
    for (variable, value, system, trusted) in [
        ("PGSSLROOTCERT", "other.pem", "signer.pem", false),
        ("PGSSLROOTCERT", "signer.pem", "other.pem", true),
        ("PGSSLROOTCERT", "system", "other.pem", false),
        ("PGSSLROOTCERT", "system", "signer.pem", true),
        ("PGCHANNELBINDING", "require", "other.pem", false),
    ] {
        server.assert_trusted(&client(system).env(variable, value), trusted).await;
    }
    let wfms = client("signer.pem");
    for (file, name, trusted) in
        [("other.pem", "root.crt", false), ("signer.pem", "root.crt", true), ("revoked.crl", "root.crl", false)]
    {
        install(&wfms, file, name);
        server.assert_trusted(&wfms, trusted).await;
    }
    fs::set_permissions(wfms.folder().join(".postgresql"), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(wfms.run(&["migrate"]).await.exits_with(2).stderr.contains("others can write"));
}

#[tokio::test]
async fn a_relative_path_in_the_url_starts_at_the_settings_file() {
    let server = Server::new("").await;
    let (wfms, elsewhere) =
        (server.client("sslmode=verify-ca&sslrootcert=other.pem", "other.pem"), tempfile::tempdir().unwrap());
    fs::write(elsewhere.path().join("other.pem"), server.signer.0.pem()).unwrap();
    let process = Process::spawn(wfms.command(&["migrate"]).current_dir(elsewhere.path()));
    assert!(Output::of(process).await.exits_with(2).stderr.contains("invalid peer certificate"));
}

#[tokio::test]
async fn a_client_certificate_and_the_versions_of_tls_are_honoured() {
    let server = Server::new("ssl_max_protocol_version = 'TLSv1.2'").await;
    for (query, at_home, status) in [
        ("user=app&sslcert=app.crt&sslkey=app.key", false, 0),
        ("user=app", true, 0),
        ("user=app&sslcertmode=disable", true, 1),
        ("ssl_min_protocol_version=TLSv1.2", false, 0),
        ("ssl_min_protocol_version=TLSv1.3", false, 2),
    ] {
        let wfms = server.client(query, "other.pem");
        if at_home {
            install(&wfms, "app.crt", "postgresql.crt");
            install(&wfms, "app.key", "postgresql.key");
        }
        wfms.run(&["migrate"]).await.exits_with(status);
    }
}

#[tokio::test]
async fn a_server_without_tls_is_refused_by_all_that_ask_for_it() {
    let cluster = Cluster::new().await;
    for query in ["channel_binding=require", "requiressl=1", "ssl=true", "sslrootcert=ca.pem"] {
        let wfms = Wfms::new(&Database::at(format!("{}?{query}", cluster.url())));
        fs::write(wfms.folder().join("ca.pem"), Authority::new("signer").0.pem()).unwrap();
        assert!(wfms.run(&["migrate"]).await.exits_with(2).stderr.contains("does not support TLS"), "{query}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_with_an_authority_of_its_own_carries_large_states_and_signals_across_a_crash() {
    let server = Server::new("").await;
    let authority = server.cluster.folder().join("ca.crt");
    let store =
        server.database(&format!("sslmode=verify-full&{BY_NAME}&sslrootcert={}", authority.display())).open().await;
    let (id, owner, large) = (add(&store, 1).await[0], owner(&store).await, "x".repeat(8 << 20));
    step(&store, owner, id, &large).await.unwrap();
    let mut signals = store.store.signals(Topic::Queue);
    let mut next_signal = async || tokio::time::timeout(PATIENCE, signals.recv()).await.unwrap().unwrap();
    assert_eq!(next_signal().await, Signal::Missed);

    server.cluster.crash().await;
    eventually("the outage shows", || async { store.query.now().await.is_err_and(|error| error.is_transient()) }).await;
    server.cluster.start().await;
    assert_eq!(next_signal().await, Signal::Missed);
    persist(async || store.operate_on(&suspend(), id).await).await;
    assert_ne!(next_signal().await, Signal::Missed);
    assert_eq!(state(&store, id).await.len(), large.len() + 2);
}
