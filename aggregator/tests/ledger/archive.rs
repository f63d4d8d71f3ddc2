//! Snapshots in a folder are complete or absent, are written only where they differ, and belong to one ledger.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use gpuledger::archive::{ArchivePrefix, Storage, write};
use gpuledger::ipc::{DataFolder, LedgerClient};
use gpuledger_model::config::{Config, Location};
use gpuledger_service::config::ConfigFile;
use serde_json::Value;

use crate::commands::TestFolder;
use crate::support::*;

/// Makes a ledger with usage in October and November 2025. `settings` has further lines for its configuration.
pub fn two_months(settings: &str) -> TestFolder {
    let spans = [exclusive("H100#1", "a", "2025-10-10 12:00", 90), exclusive("H100#1", "b", "2025-11-03 00:00", 60)];
    TestFolder::new(&format!("{LENIENT}{}{settings}", flat_rate("2")), spans)
}

fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { [path].into() }).collect()
}

/// Returns the files in the archive `a` whose path contains `part`.
pub fn files(folder: &TestFolder, part: &str) -> BTreeSet<PathBuf> {
    files_under(&folder.path("a")).into_iter().filter(|path| path.to_string_lossy().contains(part)).collect()
}

/// Returns the aggregator and the number of each snapshot in the archive `a`.
fn snapshots(folder: &TestFolder) -> Vec<String> {
    let describe = |row: &Value| format!("{} {}", row["aggregator"].as_str().unwrap(), row["snapshot"]);
    folder.json("archive list a").as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn only_what_has_changed_is_written_again() {
    let folder = two_months("");
    folder.assert_prints("archive write a", "Wrote snapshot 1 of default");
    let first = files(&folder, ".parquet");
    folder.assert_prints("archive write a", "New: 0 files");
    assert_eq!(files(&folder, ".parquet"), first);

    deliver_late(&folder.open_ledger(), [exclusive("H100#1", "b", "2025-11-04 00:00", 60)]);
    folder.run("archive write a");
    let count = |period: &str| files(&folder, &format!("/tables/usage_quarter/period={period}/")).len();
    assert_eq!([count("2025-10"), count("2025-11")], [1, 2]);
    assert_eq!(snapshots(&folder), ["default 1", "default 2", "default 3"]);
    assert!(folder.run("archive list a").ends_with('\n'));
    folder.assert_prints("archive check a", "Snapshot 3 of default is intact");
    assert!(
        !fs::read_dir(folder.path("")).unwrap().any(|entry| entry
            .unwrap()
            .path()
            .to_string_lossy()
            .contains("scratch"))
    );
}

#[test]
fn a_write_that_fails_halfway_shows_nothing_and_the_next_clears_up_after_it() {
    let folder = two_months("[archive]\nkeep = '0s'");
    folder.run("archive write a");
    deliver_late(&folder.open_ledger(), [exclusive("H100#1", "b", "2025-12-04 00:00", 60)]);
    let obstacle = folder.path("a/aggregator=default/tables/usage_quarter/period=2025-12");
    let foreign = folder.path("a/aggregator=default/tables/usage/1-mine.parquet");
    fs::write(&obstacle, "").unwrap();
    fs::write(&foreign, "").unwrap();
    folder.assert_fails("archive write a", "cannot write a/aggregator=default/tables/usage_quarter/period=2025-12/");

    // A writer that is killed leaves an unfinished file like this one.
    let written = files(&folder, "/0000000002-").pop_first().unwrap();
    fs::write(format!("{}#1", written.display()).replace("/0000000002-", "/0000000001-"), "").unwrap();
    let orphans = &files(&folder, "/0000000002-") | &files(&folder, "#1");
    assert_eq!(snapshots(&folder), ["default 1"]);
    folder.run("archive check a");

    fs::remove_file(obstacle).unwrap();
    folder.run("archive write a");
    folder.run("archive check a");
    assert_eq!(snapshots(&folder), ["default 2"]);
    assert!(orphans.iter().all(|path| !path.exists()) && foreign.exists());
    assert_eq!(folder.json("archive list a")[0]["files"], files(&folder, ".parquet").len() - 1);
}

#[test]
fn of_two_writers_at_once_the_first_to_finish_wins() {
    let folder = two_months("");
    let config = ConfigFile::default();
    let location = Location::Folder(folder.path("a"));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let storage = runtime.block_on(Storage::open(&location, &config.config.archive, true)).unwrap();
    let prefix = ArchivePrefix { storage, name: "default".parse().unwrap() };

    let overtaken = write(&prefix, &config, false, |command| {
        folder.run("archive write a");
        LedgerClient::open(DataFolder::existing(&folder.path(""))?, Some(config.clone()), false)?.export(command)
    });
    let error = runtime.block_on(overtaken).err().unwrap();
    assert!(error.to_string().contains("another writer has made snapshot 1 of default"), "{error}");
    folder.assert_prints("archive check a", "Snapshot 1 of default is intact");
}

#[test]
fn another_ledger_or_an_older_one_continues_an_archive_only_with_replace() {
    let folder = two_months("");
    folder.run("backup early.duckdb");
    folder.run("close --month 2025-10");
    folder.run("archive write a");
    let write = |flags: &str| format!("archive write{flags} :: {}", folder.path("a").display());

    let empty = TestFolder::new("", []);
    let busier = TestFolder::new("", [exclusive("A100", "c", "2025-10-01 00:00", 600)]);
    empty.assert_fails(&write(""), "it lacks 2.500 metered GPU-hours");
    busier.assert_fails(&write(""), "it lacks some of the metered usage");
    fs::remove_file(empty.path("ledger.duckdb")).unwrap();
    empty.run(&format!("restore :: {}", folder.path("early.duckdb").display()));
    empty.assert_fails(&write(""), "it lacks the close of 2025-10 and the last change that an administrator made");
    assert_eq!(snapshots(&folder), ["default 1"]);

    busier.run(&write(" --name west"));
    empty.run(&write(" --replace"));
    empty.run(&write(""));
    assert_eq!(snapshots(&folder), ["default 1", "default 2", "default 3", "west 1"]);
}

#[test]
fn damage_is_found_and_repaired() {
    let folder = two_months("");
    folder.run("archive write a");
    let file = |table: &str| files(&folder, &format!("/tables/{table}/")).pop_first().unwrap();
    let faults = || {
        let output = folder.command("archive check a").output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    fs::remove_file(file("series")).unwrap();
    fs::write(file("workload"), "PAR1").unwrap();
    assert!(faults().contains("it is missing") && faults().contains("is damaged: it has 4 bytes"), "{}", faults());
    folder.assert_prints("archive write a", "New: 2 files");
    folder.run("archive check a");

    let mut bytes = fs::read(file("usage_day")).unwrap();
    bytes[20] ^= 1;
    fs::write(file("usage_day"), bytes).unwrap();
    assert!(faults().contains("/usage_day/period=2025-10/") && faults().contains("does not match its SHA-256"));
    let manifest = files(&folder, ".jsonl").pop_last().unwrap();
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("per_gpu_hour", "per_gpu_year")).unwrap();
    folder.assert_fails("archive write a", "0000000002.jsonl is damaged");
    folder.run("archive write a --replace");
    folder.assert_prints("archive check a", "Snapshot 3 of default is intact");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = two_months("");
    folder.run("archive write a");
    folder.write("a/aggregator=default/snapshots/0000000002.jsonl", "{\"gpuledger_archive\":2}\nanything");
    let before = files(&folder, "");
    for command in ["archive write a", "archive write a --replace", "archive list a", "restore a"] {
        folder.assert_fails(command, "0000000002.jsonl has format version 2, and this program knows up to 1");
    }
    assert_eq!(files(&folder, ""), before);
}

#[test]
fn a_wrong_location_or_name_is_refused_with_its_cause() {
    let folder = two_months("");
    folder.assert_fails("archive write", "name the archive");
    folder.assert_fails("archive write a --name ../b", "cannot name an aggregator");
    folder.assert_fails("archive write gs://bucket", "a folder, or s3://BUCKET/PREFIX");
    folder.assert_fails("archive write s3://bucket/a/../b", "has a part that is empty");
    folder.assert_fails("archive list a", "cannot open the archive a");
    folder.assert_fails("archive check .", "holds no snapshot");
    folder.write("c.toml", "cluster = 'eu west'");
    folder.assert_fails("archive write a", "set archive.name");
    let error = Config::parse("[archive]\nendpoint = 'https://me:word@s3.example.com'").unwrap_err().to_string();
    assert!(error.starts_with("line 2") && !error.contains("word@"), "{error}");
}

#[test]
fn a_manifest_past_the_limit_is_refused_without_being_read() {
    let folder = two_months("");
    folder.run("archive write a");
    let manifest = files(&folder, "/snapshots/").pop_first().unwrap();
    fs::File::options().write(true).open(manifest).unwrap().set_len((256 << 20) + 1).unwrap();
    folder.assert_fails("archive write a", "a manifest has at most 268435456");
}
