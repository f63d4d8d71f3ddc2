//! The SQL reports, what `query` refuses, and backups.

use std::process::Stdio;

use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Holder, Measure, Sharing, Slice};

use crate::commands::TestFolder;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";
const H100: &str = "NVIDIA H100 80GB HBM3";

/// Returns a folder in which `busy` trains on a whole GPU for 24 hours, `lazy` barely uses one for 10, and both share
/// a T4 for 2.
fn sample_folder() -> TestFolder {
    let holding = |name: &str, minutes: i64, share: f64, gib: u64| {
        let mut span = active(exclusive(&format!("{H100}#{name}"), name, NOON, minutes), share);
        span.records[0].memory_peak_bytes = Some(gib << 30);
        measured(span, Measure::Energy, 500 * (minutes * MINUTE) as u64)
    };
    let half = |name| {
        let slice = Slice { weight: Parts(2_520_000), ..Slice::whole() };
        active(span_on("T4", slice, user(name, Sharing::TimeSlice), at(NOON), at(NOON) + 120 * MINUTE), 0.5)
    };
    let mut shared = half("busy");
    shared.records[1] = half("lazy").records.remove(0);
    let idle =
        measured(unheld(&format!("{H100}#lazy"), Holder::Idle, "2025-10-10 22:00", 120), Measure::Energy, 720_000_000);
    let config = format!(
        "{LENIENT}{}{}{}",
        tenant("busy", "fair_share = 1\nbudget = 700\ngpu_quota = 2"),
        tenant("lazy", "fair_share = 1"),
        flat_rate("7")
    );
    TestFolder::new(&config, [holding("busy", 24 * 60, 0.9, 70), holding("lazy", 600, 0.02, 12), shared, idle])
}

#[test]
fn each_report_gives_what_is_worked_out_by_hand_both_before_and_after_the_close() {
    let folder = sample_folder();
    for _ in 0..2 {
        for (report, columns, expected) in [
            ("monthly_chargeback", "tenant gpu_hours total", vec!["busy 25.000000 175.00", "lazy 11.000000 77.00"]),
            (
                "daily_cost",
                "day tenant cost",
                vec!["2025-10-10 busy 91.00", "2025-10-10 lazy 77.00", "2025-10-11 busy 84.00"],
            ),
            ("top_workloads --set top=1", "workload gpu_hours cost", vec!["busy 25.000000 175.00"]),
            ("idle_but_held", "workload active_percent idle_cost", vec!["lazy 6.4 72.10"]),
            (
                "goodput",
                "tenant active_percent sm_active_percent cost_per_active_gpu_hour",
                vec!["busy 88.4 null 7.9186", "lazy 6.4 null 110.0000"],
            ),
            (
                "energy",
                "tenant energy_kwh watts_per_gpu unknown_gpu_hours",
                vec!["busy 12.000000 500.0 1.000000", "lazy 5.000000 500.0 1.000000", "null 0.200000 null null"],
            ),
            (
                "quota_and_fair_share",
                "tenant budget_percent average_gpus borrowed_gpu_hours lent_gpu_hours",
                vec!["busy 25.0 0.034 7.000000 0.000000", "lazy null 0.015 0.000000 7.000000"],
            ),
            ("contention", "gpu_uuid tenants shared_gpu_hours active_percent", vec!["T4 busy, lazy 2.000000 50.0"]),
            // Three GPUs were in service for 516 hours each, and watched for 38 in all.
            ("coverage", "node coverage_percent unobserved_gpu_hours", vec!["n1 2.45 1510.000000"]),
            // 12 GiB and headroom do not fit 1g.10gb, and a seventh of 70.00 is 10.00.
            ("right_sizing", "workload would_fit saving", vec!["lazy 1g.20gb 60.00"]),
        ] {
            assert_eq!(folder.rows(&format!("{report} --month 2025-10"), columns), expected, "{report}");
        }
        folder.run("close --month 2025-10");
        folder.write("c.toml", &flat_rate("1000"));
    }
}

#[test]
fn every_report_has_a_header_is_listed_and_runs_on_an_empty_ledger() {
    let folder = TestFolder::new("", []);
    let listed = folder.run("query");
    let manual = include_str!("../../../docs/reference/sql.md");
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../queries")).unwrap() {
        let file = entry.unwrap().path();
        let name = file.file_stem().unwrap().to_str().unwrap();
        if file.is_file() && name != "verify" {
            assert!(
                std::fs::read_to_string(&file).unwrap().contains("\n-- Parameters")
                    && listed.contains(name)
                    && manual.contains(&format!("`{name}`")),
                "{name}"
            );
            assert_eq!(folder.run(&format!("query {name} --format json")), "[]\n");
        }
    }
    // The views are a stable interface, so each column must be in the manual.
    for view in folder.rows(
        ":: SELECT table_name, list(column_name) AS names FROM duckdb_columns WHERE NOT internal GROUP BY ALL",
        "table_name names",
    ) {
        let mut names = view.split([' ', '[', ']', ',']).filter(|name| !name.is_empty());
        let row = manual
            .lines()
            .find(|line| line.starts_with(&format!("| `{}` | One row", view.split(' ').next().unwrap())))
            .expect(&view);
        assert!(row.contains("statements.md#csv") || names.all(|name| row.contains(&format!("`{name}`"))), "{view}");
    }
}

#[test]
fn a_query_can_only_read_and_reaches_no_file() {
    let folder = sample_folder();
    folder.write("secret.csv", "a\n1\n");
    for (sql, fault) in [
        ("FROM 'secret.csv'", "no access to files"),
        ("FROM read_blob('ledger.duckdb')", "no access to files"),
        ("FROM glob('*')", "no access to files"),
        ("COPY statements TO 'out.csv'", "only one read-only statement"),
        ("ATTACH 'other.duckdb'", "only one read-only statement"),
        ("SET enable_external_access = true", "only one read-only statement"),
        ("SELECT 1; DELETE FROM statements", "only one read-only statement"),
        ("SELECT 1'); DELETE FROM statements; --", "the query failed"),
        ("SELECT missing FROM statements", "missing"),
        ("SELECT CASE WHEN range = 999999 THEN error('halfway') END FROM range(1000000)", "halfway"),
    ] {
        folder.assert_fails(&format!("query --month 2025-10 --format csv :: {sql}"), fault);
    }
    folder.assert_fails("query montly", "the reports are monthly_chargeback");
    folder.assert_fails("query top_workloads --set most=3", "no parameter \"most\"");
    let left: Vec<_> = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left.len(), 3, "{left:?}");
}

#[test]
fn a_backup_restores_to_the_same_ledger_and_goes_on_from_there() {
    let folder = sample_folder();
    folder.run("close --month 2025-10");
    folder.run("backup copy.duckdb");
    folder.assert_fails("backup copy.duckdb", "exists already");
    let restored = TestFolder::new("", []);
    std::fs::copy(folder.path("copy.duckdb"), restored.path("ledger.duckdb")).unwrap();
    assert_eq!(
        [restored.run("verify"), restored.run("report --month 2025-10")],
        [folder.run("verify"), folder.run("report --month 2025-10")]
    );

    deliver_late(&restored.open_ledger(), [exclusive("T4#2", "late", NOON, 60)]);
    assert_eq!(corrections(&restored.open_ledger(), "2025-11", ""), ["late 2025-10 late_usage 1 7.00"]);
    restored.run("backup again.duckdb");
    restored.run("verify");
}

#[test]
fn a_reader_that_has_seen_enough_gets_no_error() {
    let folder = TestFolder::new("", []);
    for format in ["csv", "json"] {
        let mut command = folder.command(&format!("query --format {format} :: FROM range(100000)"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap(), "", "{format}");
    }
}
