//! Sending statements and alerts to a stand-in mail server, and the overview that a statement has.

mod contents;
mod once;
mod overview;
mod smtp;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use gpuledger_model::usage::span::Span;
use serde_json::Value;

use self::smtp::MailServer;
use crate::commands::TestFolder;
use crate::support::*;

const HEAD: &str = "research-head@example.org";
const SPEECH: &str = "speech-lead@example.org";
const VISION: &str = "vision-lead@example.org";
const SEND: &str = "send --month 2025-10";

/// The teams `vision` and `speech` are part of `research`. The team `zebra` stands alone, and has no owner.
const TERMS: &str = "
[billing]
max_unknown = '100%'
[[rate]]
per_gpu_hour = '2.00'
[[tenant]]
name = 'research'
owners = ['research-head@example.org']
budget = '100'
[[tenant]]
name = 'vision'
parent = 'research'
match = [{ user = 'trainer' }, { user = 'tuner' }]
owners = ['vision-lead@example.org']
budget = '25'
[[tenant]]
name = 'speech'
parent = 'research'
match = [{ user = 'listener' }]
owners = ['speech-lead@example.org']
";

/// In September `vision` costs 8.00. In October it costs 20.00 + 6.00, `speech` 17.50, and `zebra` 93.00.
fn usage() -> Vec<Span> {
    vec![
        exclusive("H100#0", "trainer", "2025-09-10 00:00", 240),
        exclusive("H100#0", "trainer", "2025-10-05 00:00", 600),
        exclusive("H100#0", "tuner", "2025-10-20 00:00", 180),
        exclusive("H100#1", "listener", "2025-10-05 00:00", 525),
        exclusive("H100#2", "zebra", "2025-10-05 00:00", 1_395),
        exclusive("H100#3", "zebra", "2025-10-05 00:00", 1_395),
    ]
}

fn config(server: &MailServer, more: &str) -> String {
    let mail = format!("[mail]\nserver = '{}'\nsender = 'GPU billing <billing@example.org>'\n", server.address);
    format!("{TERMS}{more}\n{mail}tls = 'none'\n[alerts]\nretry = '50ms'\n")
}

/// Returns a mail server, and a folder in which September and October are closed.
fn closed_october(more: &str) -> (MailServer, TestFolder) {
    let server = MailServer::start();
    let config = config(&server, more);
    let folder = TestFolder::new(&config, usage());
    let ledger = folder.open_ledger();
    for month in ["2025-09", "2025-10"] {
        close(&ledger, month, &config);
    }
    (server, folder)
}

/// Runs `send` for October. Returns whether it succeeded, and each message as "recipient outcome".
fn outcomes(folder: &TestFolder, flags: &str) -> (bool, Vec<String>) {
    let output = folder.command(format!("{SEND} --format json {flags}").trim_end()).output().unwrap();
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let describe = |row: &Value| format!("{} {}", row["to"].as_str().unwrap(), row["outcome"].as_str().unwrap());
    (output.status.success(), summary["messages"].as_array().unwrap().iter().map(describe).collect())
}

/// Polls until `is_true`. The timeout only keeps a failing test from hanging.
#[track_caller]
fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

/// A program that runs in the background, and is killed when this is dropped.
struct Background(Child);

impl Background {
    fn start(folder: &TestFolder, arguments: &str) -> Background {
        Background(folder.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn serve(folder: &TestFolder) -> Background {
        let server = Background::start(folder, "serve --listen 127.0.0.1:0");
        eventually("the server", || std::os::unix::net::UnixStream::connect(folder.path("gpuledger.sock")).is_ok());
        server
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
