//! What importing a file again, or a changed one, does to the ledger.

use std::process::{Command, Output};

use gpuledger::ledger::Ledger;
use tempfile::TempDir;

use super::hours;
use crate::commands::TestFolder;
use crate::support::*;

const HEADER: &str = "tenant,start,end,gpus,model\n";
const JOB: &str = "a,2026-11-10 12:00,2026-11-10 13:00,1,H100\n";

/// An empty data folder, on which `import` runs with no configuration unless a test gives one.
struct ImportFolder {
    root: TempDir,
}

impl ImportFolder {
    fn new() -> Self {
        ImportFolder { root: TempDir::new().unwrap() }
    }

    fn run(&self, name: &str, content: &str, flags: &[&str]) -> Output {
        std::fs::write(self.root.path().join(name), content).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuledger"));
        command.current_dir(self.root.path()).args(["import", name, "--data", "."]).args(flags).output().unwrap()
    }

    #[track_caller]
    fn import(&self, name: &str, content: &str, flags: &[&str], expected: &str) {
        let Output { status, stdout, stderr } = self.run(name, content, flags);
        let summary = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(status.success() && summary.contains(expected), "expected {expected:?} in: {summary}");
    }

    fn lines(&self, month: &str, config: &str) -> Vec<String> {
        lines(&Ledger::open(self.root.path()).unwrap(), month, config)
    }
}

#[test]
fn equal_rows_are_separate_jobs_and_a_renamed_resaved_or_grown_file_adds_only_what_is_new() {
    let folder = ImportFolder::new();
    let file = format!("{HEADER}{JOB}{JOB}");
    folder.import("jobs.csv", &file, &[], "2 added, 0 replaced, 0 already known");
    folder.import("copy.csv", &file, &[], "0 added, 0 replaced, 2 already known");
    let resaved = "\u{feff}Model;GPUs;Tenant;Start;End\r\nH100;1,0;a;10.11.2026 12:00;1794315600\r\n";
    folder.import("excel.csv", resaved, &[], "0 added, 0 replaced, 1 already known");
    assert_eq!(folder.lines("2026-11", ""), ["a 2 unpriced"]);

    folder.import(
        "jobs.csv",
        &format!("{HEADER}{}{JOB}{JOB}{JOB}", JOB.replace("a,", "b,")),
        &[],
        "2 added, 0 replaced, 2 already",
    );
    assert_eq!(folder.lines("2026-11", ""), ["a 3 unpriced", "b 1 unpriced"]);
}

#[test]
fn a_row_with_a_known_id_replaces_the_earlier_one() {
    let folder = ImportFolder::new();
    let longer = JOB.replace("13:00", "17:00");
    folder.import("1.csv", &format!("id,{HEADER}1,{JOB}2,{JOB},{JOB}"), &[], "3 added");
    folder.import("2.csv", &format!("id,{HEADER}1,{JOB}2,{longer},{JOB}"), &[], "0 added, 1 replaced, 2 already known");
    assert_eq!(folder.lines("2026-11", ""), ["a 7 unpriced"]);

    let longest = JOB.replace("13:00", "18:00");
    folder.import("3.csv", &format!("id,{HEADER}1,{longer}1,{longest}"), &["--replace"], "superseded 1 row");
    assert_eq!(folder.lines("2026-11", ""), ["a 12 unpriced"]);
}

#[test]
fn one_bad_row_stores_nothing() {
    let folder = ImportFolder::new();
    let output = folder.run("jobs.csv", &format!("{HEADER}{}{}", JOB.repeat(70_000), JOB.replace(",1,", ",-1,")), &[]);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(
        stderr.contains("reading: 50%") && stderr.contains("line 70002, column \"gpus\": \"-1\" is negative"),
        "{stderr}"
    );
    assert_eq!(folder.lines("2026-11", ""), [""; 0]);
}

#[test]
fn a_time_without_a_zone_is_in_the_configurations_unless_one_is_given() {
    let folder = ImportFolder::new();
    let file = format!("{HEADER}a,2026-11-30 22:00,2026-12-01 02:00,1,H100\n");
    std::fs::write(folder.root.path().join("c.toml"), "timezone = 'Europe/Berlin'").unwrap();
    folder.import("jobs.csv", &file, &["--config", "c.toml"], "read in Europe/Berlin (the configuration's zone)");
    assert_eq!([folder.lines("2026-11", ""), folder.lines("2026-12", "")], [["a 3 unpriced"], ["a 1 unpriced"]]);

    // The same file in another zone is a correction, not a second set of jobs.
    folder.import(
        "jobs.csv",
        &file.replace('\n', "\r\n"),
        &["--config", "c.toml", "--timezone", "UTC"],
        "read in UTC (from --timezone)",
    );
    assert_eq!([folder.lines("2026-11", ""), folder.lines("2026-12", "")], [["a 2 unpriced"], ["a 2 unpriced"]]);
}

#[test]
fn fields_are_mapped_or_set_and_imports_are_priced_by_the_same_rates_and_rules() {
    let folder = ImportFolder::new();
    let file = "Cluster,Began At,duration,N\n11cb48,2026-11-10T23:00Z,7200,0.25\n";
    let flags = ["--map", "tenant=cluster", "--map", "start=began_at", "--map", "gpus=n", "--set", "model=P100"];
    folder.import("jobs.csv", file, &flags, "1 added");
    let config = "[[tenant]]\nname = 'vision'\nmatch = [{ imported_tenant = '11*' }]
        [[rate]]\nper_gpu_hour = '8'\nfrom = 2026-11-11\n[[rate]]\nmodel = 'P100'\nper_gpu_hour = '4'";
    assert_eq!(folder.lines("2026-11", config), ["vision 0.25 2.00", "vision 0.25 1.00"]);
    assert_eq!(statement(&Ledger::open(folder.root.path()).unwrap(), "2026-11", "").fleet.all.gpus, 0);
}

#[test]
fn a_file_longer_than_a_row_group_is_stored_whole() {
    let folder = ImportFolder::new();
    folder.import("jobs.csv", &format!("{HEADER}{}", JOB.repeat(130_000)), &[], "130000 added");
    assert_eq!(folder.lines("2026-11", ""), ["a 130000 unpriced"]);
}

#[test]
fn the_same_file_replaces_its_earlier_reading_whatever_the_options() {
    let folder = TestFolder::new("", []);
    folder.write(
        "jobs",
        "user,account,submitted,start,end,gpus\nu,a,2025-11-01 08:00,2025-11-01 12:00,2025-11-01 22:00,1",
    );
    for (flags, expected) in [
        ("--map tenant=user --set model=A10", "u 10"),
        ("--map tenant=account --set model=A10", "a 10"),
        ("--map tenant=account --set model=T4", "a 10"),
        ("--map tenant=account --set model=T4 --map start=submitted", "a 14"),
        ("--set tenant=b --set gpus=3 --set model=T4 --set cluster=west --set start=2025-11-01", "b 66"),
        ("--map tenant=user --set model=A10", "u 10"),
    ] {
        folder.run(&format!("import jobs {flags}"));
        assert_eq!(hours(&folder, "2025-11"), expected, "{flags}");
    }
    folder.run("imports undo 6");
    assert_eq!(hours(&folder, "2025-11"), "b 66");
}

#[test]
fn a_file_that_shares_rows_with_another_replaces_those_too_when_it_is_read_again() {
    let folder = ImportFolder::new();
    let first = format!("{HEADER}{JOB}");
    let grown = format!("{first}{}", JOB.replace("a,", "b,").replace(",1,", ",2,"));
    folder.import("first.csv", &first, &[], "1 added");
    folder.import("grown.csv", &grown, &[], "1 added");
    folder.import("grown.csv", &grown, &["--decimal", "point"], "0 added");
    folder.import("grown.csv", &grown, &["--timezone", "Asia/Tokyo"], "0 added, 2 replaced");
    folder.import("first.csv", &first, &[], "1 already known");
    assert_eq!(folder.lines("2026-11", ""), ["a 1 unpriced", "b 2 unpriced"]);
}
