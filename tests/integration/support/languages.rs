//! Programs that use the Python and TypeScript libraries of this checkout.

use std::{path::Path, process::Command};

use super::{
    process::Process,
    waiting::{PATIENCE, eventually_within},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    TypeScript,
}

impl Language {
    pub const ALL: [Self; 2] = [Self::Python, Self::TypeScript];

    /// Installs what the library needs, and compiles it. That is quick if it has been done.
    pub async fn prepare(self) {
        let function = if self == Self::Python { "install_python_tools" } else { "build_typescript" };
        let script = format!("source scripts/lib.sh && {function}");
        let process = Process::spawn(Command::new("bash").args(["-c", &script]).current_dir(root()));
        eventually_within(10 * PATIENCE, "the library is ready", || async { !process.is_running() }).await;
        assert!(process.wait_exit().await.success(), "{}", process.output());
    }

    /// `program` is a path in the checkout, without its extension.
    pub fn command(self, program: &str, url: &str, token: &str) -> Command {
        let (interpreter, extension) = match self {
            Self::Python => (root().join("target/tools/python/bin/python"), "py"),
            Self::TypeScript => ("node".into(), "mjs"),
        };
        let mut command = Command::new(interpreter);
        command.arg(format!("{program}.{extension}")).current_dir(root()).env("PYTHONPATH", "sdk/python/src");
        command.env("WFMS_URL", url).env("WFMS_TOKEN", token);
        command
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}
