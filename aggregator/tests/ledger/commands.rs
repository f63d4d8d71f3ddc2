//! Runs the real program on a temporary data folder.

use std::path::PathBuf;
use std::process::{Command, Output};

use gpuledger::ledger::Ledger;
use gpuledger_model::usage::span::Span;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::deliver_late;

/// A temporary data folder with a ledger and the configuration file `c.toml`.
pub struct TestFolder {
    root: TempDir,
}

impl TestFolder {
    /// Creates a folder with this configuration, and a ledger in which `spans` are booked.
    pub fn new(config: &str, spans: impl IntoIterator<Item = Span>) -> TestFolder {
        let folder = TestFolder { root: TempDir::new().unwrap() };
        folder.write("c.toml", config);
        deliver_late(&folder.open_ledger(), spans);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Opens the folder's ledger. Drop it before running the program, which opens the same file.
    pub fn open_ledger(&self) -> Ledger {
        Ledger::open(self.root.path()).unwrap()
    }

    /// Builds a command for this folder. `arguments` is split at spaces, but all that follows ` :: ` is one argument.
    pub fn command(&self, arguments: &str) -> Command {
        let (words, last) = match arguments.split_once(" :: ") {
            Some((words, last)) => (words, Some(last)),
            None => (arguments, None),
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuledger"));
        command
            .current_dir(self.root.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .args(words.split(' '))
            .args(last)
            .args(["--data", ".", "--config", "c.toml"]);
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn bytes(&self, arguments: &str) -> Vec<u8> {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "{arguments}: {}", String::from_utf8_lossy(&stderr));
        stdout
    }

    /// Runs a command that must succeed, and returns its standard output as text.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.bytes(arguments)).unwrap()
    }

    /// Asserts that a command succeeds, and that its standard output contains `expected`.
    #[track_caller]
    pub fn assert_prints(&self, arguments: &str, expected: &str) {
        let printed = self.run(arguments);
        assert!(printed.contains(expected), "expected {expected:?} in: {printed}");
    }

    /// Asserts that a command fails, and that its standard error contains `expected`.
    #[track_caller]
    pub fn assert_fails(&self, arguments: &str, expected: &str) {
        let Output { status, stderr, .. } = self.command(arguments).output().unwrap();
        let printed = String::from_utf8(stderr).unwrap();
        assert!(!status.success() && printed.contains(expected), "expected {expected:?} in: {printed}");
    }

    /// Runs a command with `--format json`, and parses its output.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json"))).unwrap()
    }

    /// Runs a query, and returns each row as the values of `columns` with spaces between them.
    #[track_caller]
    pub fn rows(&self, query: &str, columns: &str) -> Vec<String> {
        let rows: Vec<Value> = serde_json::from_str(&self.run(&format!("query --format json {query}"))).unwrap();
        let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let row =
            |row: &Value| columns.split(' ').map(|name| cell(row.get(name).unwrap())).collect::<Vec<_>>().join(" ");
        rows.iter().map(row).collect()
    }
}
