//! Runs the `wfms` program as a user would, on settings of its own and apart from the real user's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::{Database, Process, free_port};

/// The beginnings of variables that would change what the program does.
const SCRUBBED: [&str; 8] =
    ["WFMS_", "XDG_", "STATE_DIRECTORY", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "RUST_LOG"];

/// One server's installation: a home folder with a `wfms.toml`. Two daemons need two, on one [`Database`].
///
/// Each of `site`, `set` and `toml` rewrites the file, so they also prepare a reload.
pub struct Wfms {
    folder: TempDir,
    api_port: u16,
    keys: BTreeMap<String, Value>,
    tables: String,
    variables: Vec<(&'static str, String)>,
    caps: Vec<String>,
}

impl Wfms {
    pub fn new(db: &Database) -> Self {
        let api_port = free_port();
        Self {
            folder: TempDir::new().unwrap(),
            api_port,
            keys: BTreeMap::new(),
            tables: String::new(),
            variables: Vec::new(),
            caps: Vec::new(),
        }
        .set("store.url", db.url())
        .set("api.listen", format!("127.0.0.1:{api_port}"))
    }

    /// Adds a site.
    pub fn site(self, name: &str, url: impl AsRef<str>) -> Self {
        self.toml(&format!("[[site]]\nname = {}\nurl = {}", Value::from(name), Value::from(url.as_ref())))
    }

    /// Sets or replaces a key, as in `set("dispatch.retry_delay", "50ms")`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.to_owned(), value.into());
        self.saved()
    }

    /// Appends TOML. It cannot open a section that `set` has keys in, such as `[store]` and `[api]`.
    pub fn toml(mut self, text: &str) -> Self {
        self.tables.extend([text, "\n"]);
        self.saved()
    }

    /// Sets an environment variable for each program that runs on this server.
    pub fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Ends a run of `wfms` that takes more memory or processor time. A busy machine changes neither.
    pub fn capped(mut self, bytes: usize, processor_time: Duration) -> Self {
        self.caps = vec![format!("--data={bytes}"), format!("--cpu={}", processor_time.as_secs()), "--core=0".into()];
        // Stacks, the allocator's reserve and the large blocks that it has given back would count too, though unused.
        self.env("TOKIO_WORKER_THREADS", "2")
            .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
            .env("MIMALLOC_ARENA_MAX_OBJECT_SIZE", "4MiB")
    }

    fn saved(self) -> Self {
        // A JSON string, number or boolean is valid TOML.
        let keys: Vec<String> = self.keys.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        fs::write(self.settings_file(), format!("{}\n{}", keys.join("\n"), self.tables)).unwrap();
        self
    }

    /// The program's home and working directory.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn settings_file(&self) -> PathBuf {
        self.folder().join("wfms.toml")
    }

    pub fn api_port(&self) -> u16 {
        self.api_port
    }

    pub fn api_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.api_port)
    }

    /// The command that the other methods run, for a test that has more to set.
    pub fn command(&self, args: &[&str]) -> Command {
        let program = env!("CARGO_BIN_EXE_wfms");
        let mut command = self.command_of(if self.caps.is_empty() { program } else { "prlimit" });
        if !self.caps.is_empty() {
            command.args(&self.caps).arg(program);
        }
        command.args(args);
        command
    }

    /// A command for another program, such as a host, that is to find the same settings.
    pub fn command_of(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars_os() {
            if SCRUBBED.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.current_dir(self.folder()).envs(self.variables.clone());
        command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"].map(|name| (name, self.folder())));
        command
    }

    pub async fn run(&self, args: &[&str]) -> Output {
        Output::of(self.spawn(args)).await
    }

    pub async fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        Output::of(Process::spawn_with_input(&mut self.command(args), input)).await
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Starts the daemon and waits until it says that it has started.
    pub async fn serve(&self) -> Process {
        let daemon = self.spawn(&["serve"]);
        daemon.wait_for_output("daemon started").await;
        daemon
    }
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Waits for `process` to exit.
    pub async fn of(process: Process) -> Self {
        Self { status: process.wait_exit().await, stdout: process.stdout(), stderr: process.stderr() }
    }

    /// Asserts the exit status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// The one object that `--json` printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not one JSON value ({error}): {self:?}"))
    }

    /// The list that `--json` printed, an object a line.
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON ({error}): {line}"));
        self.stdout.lines().map(parse).collect()
    }
}
