//! Loads settings from real files, in surroundings that each test makes up.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;

/// A machine whose standard folders lie in a temporary one.
struct Machine {
    root: TempDir,
    surroundings: Surroundings,
}

impl Machine {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let surroundings = Surroundings {
            variables: Default::default(),
            home: Some(root.path().to_owned()),
            user_config: Some(root.path().join("config")),
            user_state: Some(root.path().join("state")),
            system_config: root.path().join("etc"),
            system_state: root.path().join("var"),
        };
        Self { root, surroundings }
    }

    fn with_file(contents: impl AsRef<[u8]>) -> Self {
        let machine = Self::new();
        machine.write("config/wfms.toml", contents);
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    fn set(&mut self, variable: &str, value: impl AsRef<Path>) {
        self.surroundings.variables.insert(variable.to_owned(), value.as_ref().into());
    }

    fn load(&self) -> Settings {
        self.load_with(Overrides::default()).unwrap()
    }

    fn load_with(&self, overrides: Overrides) -> Result<Settings, SettingsError> {
        Settings::load_in(&self.surroundings, overrides)
    }

    /// The mistakes, with the user's file called `FILE`.
    fn mistakes(&self) -> Vec<String> {
        let file = self.path("config/wfms.toml").display().to_string();
        let error = self.load_with(Overrides::default()).unwrap_err();
        error.mistakes().iter().map(|mistake| mistake.to_string().replace(&file, "FILE")).collect()
    }
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes_of).collect()
}

const SAMPLE: &str = include_str!("../../config/wfms.toml");

#[test]
fn the_sample_file_holds_the_defaults() {
    let loaded = Machine::with_file(SAMPLE).load();
    let defaults = Settings { file: loaded.file.clone(), ..Settings::for_store(loaded.store.url.expose()) };
    assert_eq!(format!("{loaded:#?}"), format!("{defaults:#?}"));
}

#[test]
fn the_examples_in_the_sample_file_are_valid() {
    let machine = Machine::with_file(SAMPLE.replace("\n#", "\n").replace("\n ", "\n# "));
    machine.write("config/store-password", "secret");
    let settings = machine.load();
    assert_eq!((settings.sites.len(), settings.store.url.scheme()), (1, "postgres"));
    assert_eq!(settings.retention.history, Some(Duration::from_hours(90 * 24)));
}

#[test]
fn the_most_specific_file_is_read() {
    let mut machine = Machine::new();
    assert_eq!(machine.load().file, None);
    for place in ["etc/wfms.toml", "config/wfms.toml", "config/wfms/wfms.toml"] {
        let file = machine.write(place, "");
        assert_eq!(machine.load().file, Some(file));
    }
    machine.set("WFMS_CONFIG", machine.write("variable.toml", "machine = 'variable'"));
    assert_eq!(machine.load().machine, "variable");
    let config = Some(machine.write("flag.toml", "machine = 'flag'"));
    assert_eq!(machine.load_with(Overrides { config, store: None }).unwrap().machine, "flag");
}

#[test]
fn a_file_asked_for_by_name_must_exist() {
    let mut machine = Machine::new();
    machine.set("WFMS_CONFIG", machine.path("config/wfms.toml"));
    assert!(machine.mistakes()[0].starts_with("FILE: cannot be read"));
}

#[test]
fn the_default_store_follows_the_kind_of_installation() {
    let mut machine = Machine::new();
    assert_eq!(machine.load().store.url.sqlite_path(), Some(machine.path("state/wfms/wfms.db")));
    machine.set("STATE_DIRECTORY", "/srv/first:/srv/second");
    assert_eq!(machine.load().store.url.expose(), "sqlite:/srv/first/wfms.db");
}

#[test]
fn the_machines_settings_give_one_store_whoever_reads_them() {
    for (contents, store) in [("", "var/wfms.db"), ("store.url = 'sqlite:a.db'", "etc/a.db")] {
        let mut machine = Machine::new();
        symlink(machine.write("etc/wfms.toml", contents), machine.path("link.toml")).unwrap();
        assert_eq!(machine.load().store.url.sqlite_path(), Some(machine.path(store)));
        for (variable, value) in
            [("STATE_DIRECTORY", "shop"), ("CREDENTIALS_DIRECTORY", "shop"), ("WFMS_CONFIG", "link.toml")]
        {
            machine.set(variable, machine.path(value));
            assert_eq!(machine.load().store.url.sqlite_path(), Some(machine.path(store)), "{variable}");
        }
    }
}

#[test]
fn a_store_in_a_services_own_folder_is_not_abandoned_silently() {
    let mut machine = Machine::new();
    machine.write("etc/wfms.toml", "");
    machine.write("var/wfms.db", "");
    machine.set("STATE_DIRECTORY", machine.path("var"));
    machine.load();
    let own = format!("sqlite:{}", machine.write("shop/wfms.db", "").display());
    machine.set("STATE_DIRECTORY", machine.path("shop"));
    assert!(machine.mistakes()[0].contains(&format!("export from {own}")));
    machine.set("WFMS_STORE__URL", &own);
    assert_eq!(machine.load().store.url.expose(), own);
}

#[test]
fn another_file_must_name_its_store_for_a_service_whose_folder_no_shell_shares() {
    let mut machine = Machine::with_file("");
    machine.set("STATE_DIRECTORY", machine.path("state/wfms"));
    assert_eq!(machine.load().store.url.sqlite_path(), Some(machine.path("state/wfms/wfms.db")));
    machine.set("STATE_DIRECTORY", "/srv/shop");
    let mistake = machine.mistakes().remove(0);
    assert!(mistake.starts_with("FILE: store.url: is missing") && mistake.contains("sqlite:/srv/shop/wfms.db"));
}

#[test]
fn a_users_file_that_others_could_have_written_is_read_only_if_named() {
    for (open, mode) in [("", 0o2770), ("config", 0o777), ("config", 0o1777), ("config/wfms.toml", 0o666)] {
        let mut machine = Machine::with_file("store.url = 'postgres://wfms@elsewhere/wfms'");
        machine.write("etc/wfms.toml", "");
        fs::set_permissions(machine.path(open), fs::Permissions::from_mode(mode)).unwrap();
        assert!(machine.mistakes()[0].starts_with("FILE: is not used, since others can write"), "{open}");
        machine.set("WFMS_CONFIG", machine.path("config/wfms.toml"));
        assert_eq!(machine.load().store.url.scheme(), "postgres");
    }
}

#[test]
fn variables_override_the_file_and_flags_override_both() {
    let mut machine = Machine::with_file("store.url = 'memory:'\n[dispatch]\nbatch_size = 2\nconcurrency = 3");
    machine.set("WFMS_DISPATCH__BATCH_SIZE", "20");
    machine.set("WFMS_MACHINE", "007");
    machine.set("WFMS_STORE__URL", "sqlite:variable.db");
    machine.set("WFMS_SERVICE_PORT", "of another program");
    let settings = machine.load();
    assert_eq!((settings.dispatch.batch_size, settings.dispatch.concurrency), (20, 3));
    assert_eq!((settings.machine.as_str(), settings.store.url.expose()), ("007", "sqlite:variable.db"));
    let flagged = machine.load_with(Overrides { config: None, store: Some("mine://x".into()) }).unwrap();
    assert_eq!(flagged.store.url.expose(), "mine://x");
}

#[test]
fn relative_paths_start_at_the_file() {
    let machine = Machine::with_file("store.url = 'sqlite://data/a.db'\n[[site]]\nname = 'shop'\nsocket = 'shop.sock'");
    let settings = machine.load();
    assert_eq!(settings.store.url.sqlite_path(), Some(machine.path("config/data/a.db")));
    assert_eq!(settings.sites[0].socket, Some(machine.path("config/shop.sock")));
    assert_eq!(settings.sites[0].url.as_str(), "http://localhost/");
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let text = "machine = \"büro\"\r\n[host]\r\non_locked = \"BasicRetry\"\r\n";
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)]
    {
        let settings = Machine::with_file(bytes).load();
        assert_eq!((settings.machine.as_str(), settings.host.on_locked), ("büro", OnLocked::BasicRetry));
    }
}

#[test]
fn the_password_comes_from_its_file_or_else_from_systemd() {
    let mut machine = Machine::with_file("store.url = 'postgres://wfms@db/wfms'");
    machine.set("CREDENTIALS_DIRECTORY", machine.path("credentials"));
    assert!(machine.load().store.password.is_none());
    machine.write("credentials/store-password", "from systemd \n");
    assert_eq!(machine.load().store.password.unwrap().expose_secret(), "from systemd ");
    machine.set("WFMS_STORE__PASSWORD_FILE", machine.path("password"));
    assert!(machine.mistakes()[0].contains("password cannot be read"));
    machine.write("password", "\u{feff}hunter2\r\n");
    assert_eq!(machine.load().store.password.unwrap().expose_secret(), "hunter2");
    assert!(!format!("{:?}", machine.load()).contains("hunter2"));
}

#[test]
fn a_token_is_read_only_when_asked_for() {
    let machine = Machine::with_file("[[site]]\nname = 'shop'\nurl = 'http://shop'\ntoken_file = 'token'");
    let site = machine.load().sites.remove(0);
    assert!(site.token().unwrap_err().to_string().starts_with(r#"token_file of site "shop": "#));
    machine.write("config/token", utf16("abc\r\n", u16::to_le_bytes));
    assert_eq!(site.token().unwrap().unwrap().expose_secret(), "abc");
}

#[test]
fn every_mistake_is_reported_at_once_with_its_place() {
    let mut machine = Machine::with_file("[dispatch]\nbatch_sise = 1\nconcurrency = 0\n[logs]\nlevel = 'info'");
    machine.set("WFMS_HOST__LEAS", "1s");
    machine.set("WFMS_SITE__URL", "http://shop");
    machine.set("WFMS_STORE_URL", "memory:");
    assert_eq!(
        machine.mistakes(),
        [
            "WFMS_SITE__URL: sites can be set only in the settings file",
            r#"FILE: dispatch.concurrency: must be a whole number from 1 to 10000, not "0""#,
            r#"FILE: dispatch.batch_sise: unknown key; did you mean "dispatch.batch_size"?"#,
            r#"WFMS_HOST__LEAS: unknown key; did you mean "WFMS_HOST__LEASE"?"#,
            r#"FILE: logs.level: unknown key; did you mean "log.level"?"#,
            r#"WFMS_STORE_URL: two underscores must follow the section; did you mean "WFMS_STORE__URL"?"#,
        ]
    );
}

#[test]
fn each_kind_of_mistake_gets_one_message_that_says_why_and_shows_no_password() {
    for (text, expected) in [
        ("store.url = \"postgres://wfms:hunter2@db", "FILE: line 1, column 40: not valid TOML"),
        ("\nstore.url = postgres://wfms:hunter2@db", "FILE: line 2"),
        ("store.url = ['postgres://wfms:hunter2@db']", "store.url: must be one value"),
        ("store.url = 'host=db password=hunter2'", "store.url: must be a URL"),
        ("store = 'postgres://wfms:hunter2@db'", "store: is a section"),
        ("store.password = 'hunter2'", r#"did you mean "store.password_file"?"#),
        (r#"store.url = "sqlite:C:\Users\wfms.db""#, "single quotes"),
        (r#"store.url = "sqlite:C:\temp\new.db""#, "single quotes"),
        ("store.url = 'sqlite:a.db?mode=rwc'", "only a path"),
        ("store.url = 'sqlite::memory:'", r#"write "memory:""#),
        ("store.url = 'sqlite:~/a.db'", "~ is not expanded"),
        ("store.url = 'sqlite:'", "the path is empty"),
        ("machine = “web”", "straight quotes"),
        ("log.machine = 'web'", r#"did you mean "machine"?"#),
        ("dispatch.lock_timeout = '10s'", "lock_timeout: request_timeout (1m) must be below lock_timeout (10s)"),
        ("[dispatch]\nlock_timeout = '10s'\nrequest_timeout = 5", "request_timeout: must be a duration with a unit"),
        ("dispatch.poll_interval = '0s'", "must be from 1ms to 1day"),
        ("retention.finished = '0s'", "must be from 1ms to 100years"),
        ("api.listen = '0.0.0.0:7420'", "beyond loopback"),
        ("api.listen = 7420", "an IP address and a port"),
        ("api.cert_file = 'a.pem'", "needs api.key_file"),
        ("host.on_locked = 'agressive-retry'", r#"did you mean "aggressive-retry"?"#),
        ("log.level = 'info,wfms=warning'", r#"did you mean "warn"?"#),
        ("[site]\nname = 'a'\nurl = 'http://a'", "[[site]]"),
        ("[[sites]]\nname = 'a'\nurl = 'http://a'", r#"did you mean "site"?"#),
        ("[[site]]\nname = 'a'", "site[1].url: is missing"),
        ("[[site]]\nurl = 'http://a'", "site[1].name: is missing"),
        ("site = [{name = 'a', url = 'localhost:8080'}]", "an http or https URL"),
        ("site = [{name = 'a', url = 'http://u:hunter2@a'}]", "use token_file"),
        ("site = [{name = 'a', url = 'http://a/?x'}]", "query"),
        ("site = [{name = 'a', url = 'http://a', ca_file = 'ca.pem'}]", "https://"),
        ("site = [{name = 'Ä', socket = 'a'}, {name = 'ä', socket = 'b'}]", "already names site[1]"),
    ] {
        let mistakes = Machine::with_file(text).mistakes();
        assert!(matches!(&mistakes[..], [only] if only.contains(expected)), "{text}: {mistakes:?}");
        assert!(!mistakes[0].contains("hunter2"), "{mistakes:?}");
    }
}

#[test]
fn files_that_are_not_settings_are_refused() {
    assert_eq!(Machine::with_file(b"machine = 'b\xfcro'").mistakes(), ["FILE: is not Unicode text; save it as UTF-8"]);
    assert_eq!(Machine::with_file(vec![b'#'; 2 << 20]).mistakes(), ["FILE: is larger than the limit of 1 MiB"]);
}

#[test]
fn listening_beyond_loopback_is_allowed_with_tls_or_by_choice() {
    for permission in ["plain_http = true", "cert_file = 'a.pem'\nkey_file = 'a.key'"] {
        assert_eq!(Machine::with_file(format!("[api]\nlisten = '[::]:80'\n{permission}")).load().api.listen.port(), 80);
    }
}

#[test]
fn lock_policies_are_read_in_both_spellings_and_written_in_one() {
    for text in ["aggressive-retry", "AggressiveRetry"] {
        assert_eq!(text.parse(), Ok(OnLocked::AggressiveRetry));
        assert_eq!(serde_json::from_value::<OnLocked>(text.into()).unwrap(), OnLocked::AggressiveRetry);
    }
    assert_eq!(OnLocked::NoRetry.to_string(), "no-retry");
    assert_eq!(serde_json::to_value(OnLocked::NoRetry).unwrap(), "no-retry");
}
