//! Tests that a server archives its ledger while nodes deliver, and that a failing archive blocks nothing.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use gpuledger_tests::seeded::{deliver, usage};
use gpuledger_tests::{Daemon, MockServer, eventually, program, run};
use tempfile::TempDir;

const SNAPSHOT_TIME: &str = "gpuledger_archive_snapshot_timestamp_seconds";
const FAILURES: &str = "gpuledger_archive_failures_total";

fn folder_with_archive_config(archive: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("c.toml"),
        format!("cluster = 'east'\n[[rate]]\nper_gpu_hour = 2\n[archive]\n{archive}"),
    )
    .unwrap();
    folder
}

/// Builds a command with an empty environment, so that it has only the credentials that a test gives it.
fn gpuledger(folder: &TempDir, arguments: &str) -> Command {
    let mut command = program("gpuledger");
    command.env_clear().current_dir(folder.path()).args(arguments.split(' ')).args(["--config", "c.toml"]);
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

fn with_s3_credentials(mut command: Command) -> Command {
    command.env("AWS_ACCESS_KEY_ID", "id").env("AWS_SECRET_ACCESS_KEY", "hush");
    command
}

#[test]
fn every_snapshot_that_is_taken_during_ingest_is_a_ledger_that_balances() {
    let folder = folder_with_archive_config("location = 'a'\nevery = '1s'");
    let server = Daemon::start(&mut gpuledger(&folder, "serve --data d --listen 127.0.0.1:0"));
    let mut snapshot_times = Vec::new();
    let mut gpu = 0;
    eventually("three snapshots", || {
        deliver(&server, "east", "n1", usage(gpu..gpu + 1, "2025-10-31T20:00:00Z", 8));
        gpu += 1;
        if let Some(time) = server.scrape().sum(SNAPSHOT_TIME, &[]) {
            snapshot_times.push(time);
        }
        snapshot_times.dedup();
        (snapshot_times.len() >= 3).then_some(())
    });
    run(&mut gpuledger(&folder, "archive write by-hand --data d")).succeeded();
    assert_eq!(server.scrape().sum(FAILURES, &[]), Some(0.0));
    server.stop();

    let verdicts = [2, 3].map(|snapshot| {
        run(&mut gpuledger(&folder, &format!("restore --snapshot {snapshot} --data {snapshot}"))).succeeded();
        run(&mut gpuledger(&folder, &format!("verify --data {snapshot}"))).succeeded()
    });
    assert_ne!(verdicts[0], verdicts[1]);
    run(&mut gpuledger(&folder, "restore by-hand --data r")).succeeded();
    let statement =
        |data| run(&mut gpuledger(&folder, &format!("report --month 2025-10 --format json --data {data}"))).json();
    assert_eq!(statement("r"), statement("d"));
}

#[test]
fn a_refusal_by_the_storage_is_counted_and_ingest_continues() {
    let storage = MockServer::start(|_| (403, b"<Error><Code>AccessDenied</Code></Error>".into()));
    let folder = folder_with_archive_config(&format!("location = 's3://books/gpu'\nendpoint = '{}'", storage.url));
    run(&mut gpuledger(&folder, "archive list")).failed_with(&["s3://books", "there are no credentials"]);

    let server = Daemon::start(&mut with_s3_credentials(gpuledger(&folder, "serve --data d --listen 127.0.0.1:0")));
    assert_eq!(server.wait_for_metric(FAILURES, &[], 0.0).sum(SNAPSHOT_TIME, &[]), None);
    deliver(&server, "east", "n1", usage(0..1, "2025-10-01T00:00:00Z", 1));
    let log = server.stop();
    assert!(
        log.contains("not archived in s3://books/gpu") && log.contains("AccessDenied") && !log.contains("hush"),
        "{log}"
    );
}

#[test]
fn storage_that_hangs_does_not_delay_shutdown() {
    let storage = TcpListener::bind("127.0.0.1:0").unwrap();
    storage.set_nonblocking(true).unwrap();
    let folder = folder_with_archive_config(&format!(
        "location = 's3://books'\nendpoint = 'http://{}'",
        storage.local_addr().unwrap()
    ));
    let server = Daemon::start(&mut with_s3_credentials(gpuledger(&folder, "serve --data d --listen 127.0.0.1:0")));
    let _unanswered = eventually("a request", || storage.accept().ok());
    let began = Instant::now();
    server.stop();
    assert!(began.elapsed() < Duration::from_secs(30));
}
