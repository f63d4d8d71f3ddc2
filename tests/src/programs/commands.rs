//! Finds and runs the workspace's programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The folder that holds the built programs.
///
/// Cargo builds only a test's own package for it, so the rest of the workspace is brought up to date here. After a
/// plain `cargo test` there is nothing left to build. `GPULEDGER_PROGRAMS` names a build to use instead.
static BUILD_FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("GPULEDGER_PROGRAMS") {
        return folder.into();
    }
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bins", "--tests", "--target-dir"]).arg(folder.parent().unwrap());
    if !folder.ends_with("debug") {
        cargo.arg("--release");
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));

    // Some build scripts watch these variables, and would rebuild if they saw this test's values.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.status().unwrap().success(), "cannot build the workspace");
    folder
});

/// Builds a command for one of the programs, as a user would start it: without Cargo's library path.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(BUILD_FOLDER.join(name));
    command.env_remove("LD_LIBRARY_PATH").env_remove("GPULEDGER_CONFIG").env_remove("KUBERNETES_SERVICE_HOST");
    // No test may ask the metadata service of the machine that runs it.
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    // No test may push to a collector that is set up for the machine that runs it.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("OTEL_") || name.starts_with("DCGM_")) {
            command.env_remove(name);
        }
    }
    command
}

/// Returns the path of the stand-in NVML library.
pub fn stand_in_library() -> PathBuf {
    BUILD_FOLDER.join(Path::new("deps/libgpuledger_nvml_stand_in.so"))
}

/// Returns the path of the stand-in CUDA library.
pub fn stand_in_cuda_library() -> PathBuf {
    BUILD_FOLDER.join(Path::new("deps/libgpuledger_cuda_stand_in.so"))
}

/// Whether a finished command succeeded, and what it printed.
#[derive(Debug)]
pub struct CommandOutput {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput { success: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl CommandOutput {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.success, "{self:#?}");
        self.stdout
    }

    /// Asserts that the command succeeded, and parses its standard output as JSON.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeded()).unwrap()
    }

    /// Asserts that the command failed, printed no result, and wrote each of `parts` to standard error.
    #[track_caller]
    pub fn failed_with(self, parts: &[&str]) {
        let has_all_parts = parts.iter().all(|part| self.stderr.contains(part));
        assert!(!self.success && self.stdout.is_empty() && has_all_parts, "expected {parts:?} in {self:#?}");
    }
}
