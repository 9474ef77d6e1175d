//! Runs a jq program in a process of its own, which can be killed, and which alone dies if memory or the stack runs out.
//!
//! Each line to that process is a JSON string: first the program, then one state after another. It answers each with an
//! [`Answer`] on one line.

use std::{path::PathBuf, process::Stdio, sync::OnceLock, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::model::{Code, Error, Json, Result};

/// The hidden subcommand of `wfms` that is that process.
pub(crate) const SUBCOMMAND: &str = "jq";
/// The `wfms` program, if this process is one.
pub(crate) static EXECUTABLE: OnceLock<PathBuf> = OnceLock::new();
/// For one state.
const TIME: Duration = Duration::from_secs(5);

/// The new state, or what went wrong.
pub(crate) type Answer = Result<String, String>;

pub(super) struct Program {
    /// `None` once it has been killed or has died.
    process: Option<(Child, ChildStdin, BufReader<ChildStdout>)>,
}

impl Program {
    /// Fails with `invalid` if it does not compile.
    pub(super) async fn start(text: &str) -> Result<Self> {
        let executable =
            EXECUTABLE.get().ok_or_else(|| Error::invalid("only the wfms program runs jq; use a merge patch"))?;
        let mut command = Command::new(executable);
        // The allocator's reserve would count against the limit on memory.
        command.arg(SUBCOMMAND).env_clear().env("MIMALLOC_ARENA_EAGER_COMMIT", "0").kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut child = spawned.map_err(|error| Error::new(Code::Internal, format!("cannot start jq: {error}")))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let mut program = Self { process: pipes.map(|(input, output)| (child, input, BufReader::new(output))) };
        program.ask(text).await.map(|_| program)
    }

    pub(super) async fn run(&mut self, state: &Json) -> Result<Json> {
        Json::from_text(self.ask(state.text()).await?)
    }

    pub(super) fn is_alive(&self) -> bool {
        self.process.is_some()
    }

    async fn ask(&mut self, text: &str) -> Result<String> {
        let exchange = async {
            let (_, input, output) = self.process.as_mut()?;
            input.write_all(format!("{}\n", serde_json::Value::from(text)).as_bytes()).await.ok()?;
            let mut line = String::new();
            output.read_line(&mut line).await.ok()?;
            serde_json::from_str::<Answer>(&line).ok()
        };
        let problem = match timeout(TIME, exchange).await {
            Ok(Some(answer)) => return answer.map_err(|problem| Error::invalid(format!("jq: {problem}"))),
            Ok(None) => "ran out of memory, or recursed too deeply".to_owned(),
            Err(_) => format!("ran for over {} seconds", TIME.as_secs()),
        };
        self.process = None;
        Err(Error::new(Code::TooLarge, format!("the jq program {problem}")))
    }
}
