//! Imports and bills Microsoft's Philly trace (Jeon et al., ATC 2019; CC BY 4.0), which has 82,247 real jobs.

use std::collections::BTreeMap;

use gpuledger_tests::run;
use serde_json::Value;

use crate::{gpuledger, reference};

/// Each month's GPU-seconds in two time zones. They were worked out apart from this project, with integer arithmetic.
const GPU_SECONDS: [(&str, [u64; 4]); 2] = [
    ("UTC", [488_105_285, 1_591_443_406, 1_065_166_823, 376_366_988]),
    ("America/Los_Angeles", [505_878_805, 1_590_738_572, 1_062_113_886, 362_351_239]),
];

const IMPORT: &str =
    "import --map start=timestamp --map gpus=num_gpus --map tenant=cluster --set model=P100 --timezone UTC";

#[test]
fn all_four_months_match_to_the_second_in_both_zones() {
    let folder = tempfile::tempdir().unwrap();
    let gpuledger = |arguments: &str| gpuledger(&folder, arguments);
    for ((zone, expected), summary) in
        GPU_SECONDS.into_iter().zip(["82247 added", "0 added, 0 replaced, 82247 already known"])
    {
        // At this price a GPU-second costs a cent.
        std::fs::write(folder.path().join("c.toml"), format!("timezone = '{zone}'\n[[rate]]\nper_gpu_hour = 36"))
            .unwrap();
        assert!(run(gpuledger(IMPORT).arg(reference("philly/philly.csv"))).succeeded().contains(summary));

        for (month, seconds) in (9..=12).zip(expected) {
            let statement = run(&mut gpuledger(&format!("report --format json --month 2017-{month:02}"))).json();
            assert_eq!(statement["gpu_seconds"], format!("{seconds}.000"), "{zone}, month {month}");
            assert_eq!(statement["total"], format!("{}.{:02}", seconds / 100, seconds % 100));
        }
    }
    run(&mut gpuledger("verify")).succeeded();
}

/// Adds each tenant's cents in the statement, corrections included, to `all`.
fn add_cents(all: &mut BTreeMap<String, i64>, statement: &Value) {
    for tenant in statement["tenants"].as_array().unwrap() {
        let cents: i64 = tenant["cost"].as_str().unwrap().replace('.', "").parse().unwrap();
        *all.entry(tenant["tenant"].as_str().unwrap().to_owned()).or_default() += cents;
    }
}

#[test]
fn closed_months_stay_and_with_their_corrections_come_to_the_full_bill() {
    let trace = std::fs::read_to_string(reference("philly/philly.csv")).unwrap();
    let (header, rows) = trace.split_once('\n').unwrap();
    let busiest = "6214e9";
    assert!(rows.contains(busiest));
    // The price changes in the month whose clocks go back, and that month's second half is a pool.
    let config = format!(
        "timezone = 'America/Los_Angeles'
         [[tenant]]\nname = '{busiest}'\ndiscount = '7.5%'
         [[reservation]]\ntenant = '{busiest}'\ngpus = 150\nper_gpu_hour = '0.61'\nburst_per_gpu_hour = '1.43'
         from = 2017-09-20\nuntil = 2017-11-10
         [[rate]]\nper_gpu_hour = '0.937'\nuntil = 2017-11-15
         [[rate]]\nrecover_per_month = '333333.33'\nuntil = 2017-12-01
         [[rate]]\nper_gpu_hour = '1.111'"
    );
    let whole = tempfile::tempdir().unwrap();
    let late = tempfile::tempdir().unwrap();
    let report =
        |folder, month: &str| run(&mut gpuledger(folder, &format!("report --format json --month {month}"))).json();
    // A file has the first `of_twenty` of every twenty rows, so each file contains the one before.
    let import = |folder: &tempfile::TempDir, of_twenty: usize| {
        let kept = rows.lines().enumerate().filter(|(index, _)| index % 20 < of_twenty).map(|(_, row)| row);
        std::fs::write(folder.path().join("jobs.csv"), [header].into_iter().chain(kept).collect::<Vec<_>>().join("\n"))
            .unwrap();
        std::fs::write(folder.path().join("c.toml"), &config).unwrap();
        run(gpuledger(folder, IMPORT).arg("jobs.csv")).succeeded();
    };
    let months = ["2017-09", "2017-10", "2017-11", "2017-12"];

    let mut closed = Vec::new();
    for (month, of_twenty) in months.into_iter().zip(16..) {
        import(&late, of_twenty);
        run(&mut gpuledger(&late, &format!("close --month {month}"))).succeeded();
        closed.push(report(&late, month));
    }
    import(&late, 20);
    std::fs::write(late.path().join("c.toml"), "timezone = 'America/Los_Angeles'\n[[rate]]\nper_gpu_hour = 99")
        .unwrap();
    let mut billed = BTreeMap::new();
    let mut full = BTreeMap::new();
    for (month, at_close) in months.iter().zip(&closed) {
        assert_eq!((&report(&late, month), &at_close["status"]), (at_close, &"closed".into()));
        assert_eq!(at_close["corrections_total"] == "0.00", *month == months[0]);
        add_cents(&mut billed, at_close);
    }
    import(&whole, 20);
    for month in months {
        add_cents(&mut full, &report(&whole, month));
    }
    assert_ne!(billed, full);
    add_cents(&mut billed, &report(&late, "2018-01"));
    assert_eq!(billed, full);
    run(&mut gpuledger(&late, "verify")).succeeded();
}

/// The trace has jobs that come every hour with one length, and batches that start in one second.
#[test]
fn the_next_months_file_and_another_teams_need_no_flag_and_one_in_another_zone_is_refused() {
    let trace = std::fs::read_to_string(reference("philly/philly.csv")).unwrap();
    let (header, rows) = trace.split_once('\n').unwrap();
    let month_of_end = |row: &str| {
        let cells: Vec<&str> = row.split(',').collect();
        let start = chrono::NaiveDateTime::parse_from_str(cells[0], "%Y-%m-%d %H:%M:%S").unwrap();
        (start + chrono::Duration::seconds(cells[1].parse::<f64>().unwrap() as i64)).format("%Y-%m").to_string()
    };
    let team =
        |row: &str| ["6214e9", "11cb48"].into_iter().find(|team| row.ends_with(team)).unwrap_or("rest").to_owned();
    for file_of in [&month_of_end as &dyn Fn(&str) -> String, &team] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("c.toml"), "").unwrap();
        let mut files: BTreeMap<String, String> = BTreeMap::new();
        for row in rows.lines().filter(|row| !row.is_empty()) {
            *files.entry(file_of(row)).or_insert_with(|| header.to_owned()) += &format!("\n{row}");
        }
        for (name, text) in &files {
            std::fs::write(folder.path().join(name), text).unwrap();
            run(gpuledger(&folder, IMPORT).arg(name)).succeeded();
        }
        let in_another_zone = IMPORT.replace("UTC", "Asia/Kolkata");
        run(gpuledger(&folder, &in_another_zone).arg(reference("philly/philly.csv"))).failed_with(&["5h 30m earlier"]);
        let statement = run(&mut gpuledger(&folder, "report --format json --month 2017-10")).json();
        let (_, [_, october, ..]) = GPU_SECONDS[0];
        assert_eq!(statement["gpu_seconds"], format!("{october}.000"));
    }
}
