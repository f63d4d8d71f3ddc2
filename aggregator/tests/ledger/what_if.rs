//! A closed month under another configuration, and under the ledger's own after that has changed.

use std::process::Command;

use serde_json::Value;

use crate::commands::TestFolder;
use crate::support::*;

const OTHER: &str = "--month 2025-10 --config other.toml";

/// Returns a folder with ten hours that were closed at 1.00 with `c.toml`. The price in `other.toml` is 3.00.
fn closed_folder() -> TestFolder {
    let folder =
        TestFolder::new(&(LENIENT.to_owned() + &flat_rate("1")), [exclusive("H100", "a", "2025-10-10 00:00", 600)]);
    folder.run("close --month 2025-10");
    folder.write("other.toml", &flat_rate("3"));
    folder
}

/// The exit status and output of a command.
struct CommandOutput {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

/// Runs a command in the folder. Unlike [`TestFolder::run`], it adds no `--config`.
fn run(folder: &TestFolder, arguments: &str, environment: &[(&str, &str)]) -> CommandOutput {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    command.current_dir(folder.path("")).args(arguments.split(' ')).args(["--data", "."]);
    let output = command.env_remove("GPULEDGER_CONFIG").envs(environment.iter().copied()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    CommandOutput { succeeded: output.status.success(), stdout, stderr }
}

fn json(folder: &TestFolder, arguments: &str) -> Value {
    let output = run(folder, &format!("{arguments} --format json"), &[]);
    assert!(output.succeeded, "{arguments}: {}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn another_file_gives_a_what_if_that_is_marked_in_every_form_and_changes_nothing() {
    let folder = closed_folder();
    let bill = folder.json("report --month 2025-10");
    let what_if = json(&folder, &format!("report {OTHER}"));
    assert_eq!([&what_if["total"], &what_if["status"]], ["30.00", "what-if"]);
    assert_eq!(what_if["closed"], Value::Null);
    for command in [
        "report",
        "report --by parent",
        "report --format csv",
        "report --format csv --by cost-centre",
        "report --format html",
        "report --format html --tenant a",
        "report --format json --tenant a",
        "explain --tenant a",
        "explain --tenant a --format json",
        "query daily_cost",
        "query daily_cost --format csv",
        "query monthly_chargeback --format json",
    ] {
        let CommandOutput { stdout, stderr, .. } = run(&folder, &format!("{command} {OTHER}"), &[]);
        assert!(stdout.to_lowercase().contains("what-if") && stdout.contains("30.00"), "{command}: {stdout}{stderr}");
        assert!(!stdout.contains(bill["closed"]["hash"].as_str().unwrap()) && stderr.contains("--as-closed"));
    }
    for form in ["--format focus", "--format focus-parquet", "--split out"] {
        let output = run(&folder, &format!("report {OTHER} {form}"), &[]);
        assert!(
            !output.succeeded && output.stdout.is_empty() && output.stderr.contains("taken for its bill"),
            "{}",
            output.stderr
        );
    }
    assert_eq!(json(&folder, &format!("report {OTHER} --as-closed")), bill);
    assert_eq!(folder.json("report --month 2025-10"), bill);
    folder.assert_prints("verify", bill["closed"]["hash"].as_str().unwrap());
}

#[test]
fn the_ledgers_own_file_gives_the_bill_after_it_has_changed_and_says_how_to_apply_its_terms() {
    let folder = closed_folder();
    let report = "report --month 2025-10 --format json";
    let bill = run(&folder, &format!("{report} --config c.toml"), &[]);
    assert_eq!(bill.stderr, "");
    let assert_bill = |arguments: &str, environment: &[(&str, &str)]| {
        let output = run(&folder, &format!("{report}{arguments}"), environment);
        assert_eq!(output.stdout, bill.stdout, "{arguments}");
        assert!(output.stderr.contains("differ; --what-if applies them"), "{arguments}: {}", output.stderr);
    };
    folder.write("c.toml", &flat_rate("5"));
    folder.write("copy.toml", &flat_rate("5"));
    assert_bill(" --config ./c.toml", &[]);
    assert_bill(" --config copy.toml", &[]);
    assert_bill("", &[("GPULEDGER_CONFIG", "other.toml")]);
    assert_eq!(folder.json("report --month 2025-10 --what-if")["total"], "50.00");

    let every_month = run(&folder, "query monthly_chargeback --config other.toml", &[]);
    assert!(every_month.stdout.contains("10.00") && every_month.stderr.contains("--month 2025-10 --what-if"));
    folder.assert_fails("query monthly_chargeback --what-if", "name it with --month");

    // Once the file of the close is gone, any other may be the same one under a new name.
    std::fs::remove_file(folder.path("c.toml")).unwrap();
    assert_bill(" --config other.toml", &[]);
}

#[test]
fn a_what_if_keeps_the_corrections_that_its_month_carried() {
    let folder = closed_folder();
    deliver_late(
        &folder.open_ledger(),
        [exclusive("H100#2", "a", "2025-10-20 00:00", 60), exclusive("H100", "a", "2025-11-02 00:00", 120)],
    );
    folder.assert_prints("close --month 2025-11", "3.00 USD");
    let november = "--month 2025-11 --config other.toml";
    let what_if = json(&folder, &format!("report {november}"));
    assert_eq!([&what_if["total"], &what_if["corrections_total"]], ["7.00", "1.00"]);
    let days = json(&folder, &format!("query daily_cost {november}"));
    assert_eq!([&days[0]["cost"], &days[1]["cost"]], ["6.00", "1.00"]);
}
