//! A data folder with its configuration, and the real program to run on it.

use std::path::PathBuf;
use std::process::{Command, Output};

use gpuledger::ledger::Ledger;
use gpuledger_model::usage::span::Span;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::deliver_late;

pub struct Books(TempDir);

impl Books {
    pub fn new(config: &str, spans: impl IntoIterator<Item = Span>) -> Books {
        let books = Books(TempDir::new().unwrap());
        books.write("c.toml", config);
        deliver_late(&books.store(), spans);
        books
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn store(&self) -> Ledger {
        Ledger::open(self.0.path()).unwrap()
    }

    /// Arguments are set apart by spaces, but for the last, which may follow `::`.
    pub fn command(&self, arguments: &str) -> Command {
        let (words, last) = arguments.split_once(" :: ").map_or((arguments, None), |own| (own.0, Some(own.1)));
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuledger"));
        command
            .current_dir(self.0.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .args(words.split(' '))
            .args(last)
            .args(["--data", ".", "--config", "c.toml"]);
        command
    }

    #[track_caller]
    pub fn bytes(&self, arguments: &str) -> Vec<u8> {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "{arguments}: {}", String::from_utf8_lossy(&stderr));
        stdout
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        String::from_utf8(self.bytes(arguments)).unwrap()
    }

    #[track_caller]
    pub fn says(&self, arguments: &str, expected: &str) {
        let said = self.run(arguments);
        assert!(said.contains(expected), "expected {expected:?} in: {said}");
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, expected: &str) {
        let Output { status, stderr, .. } = self.command(arguments).output().unwrap();
        let said = String::from_utf8(stderr).unwrap();
        assert!(!status.success() && said.contains(expected), "expected {expected:?} in: {said}");
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json"))).unwrap()
    }

    /// Each row of a query as the values of `columns`, with spaces between.
    #[track_caller]
    pub fn rows(&self, query: &str, columns: &str) -> Vec<String> {
        let rows: Vec<Value> = serde_json::from_str(&self.run(&format!("query --format json {query}"))).unwrap();
        let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let row =
            |row: &Value| columns.split(' ').map(|name| cell(row.get(name).unwrap())).collect::<Vec<_>>().join(" ");
        rows.iter().map(row).collect()
    }
}
