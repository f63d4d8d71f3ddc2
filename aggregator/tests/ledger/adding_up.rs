//! Each breakdown of a statement adds up to it: workloads, groups, and a folder of tenants' files.

use rust_decimal::Decimal;
use serde_json::Value;

use crate::commands::TestFolder;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";

fn decimal(value: &Value) -> Decimal {
    value.as_str().unwrap().parse().unwrap()
}

/// `whole` holds eight GPUs for all of October, and each of thirty jobs holds one for 421 seconds on a day of its own.
pub fn folder_with_a_long_job(rate: &str) -> TestFolder {
    let folder = TestFolder::new(&(LENIENT.to_owned() + &flat_rate(rate)), []);
    let short: String = (1..=30).map(|day| format!("short-{day},a,2025-10-{day:02}T00:00:00Z,421,1\n")).collect();
    folder.write(
        "jobs.csv",
        &format!("workload,tenant,start,duration,gpus\nwhole,a,2025-10-01T00:00:00Z,2678400,8\n{short}"),
    );
    folder.run("import jobs.csv --set model=H100");
    folder
}

#[test]
fn a_workload_costs_its_hours_times_the_price_and_the_workloads_add_up_to_the_line() {
    // 5,952 hours at each rate.
    for (rate, expected) in [("2.50", "14880.00"), ("1.0025", "5966.88")] {
        let folder = folder_with_a_long_job(rate);
        for _open_and_then_closed in 0..2 {
            let explained = &folder.json("explain --month 2025-10 --tenant a")[0];
            let holdings = explained["holdings"].as_array().unwrap();
            assert_eq!([&holdings[0]["gpu_hours"], &holdings[0]["cost"]], ["5952.000000", expected]);
            for parts in [holdings, explained["days"].as_array().unwrap()] {
                let sum: Decimal = parts.iter().map(|part| decimal(&part["cost"])).sum();
                assert_eq!(sum, decimal(&explained["line"]["cost"]));
            }
            let alone = &folder.json("explain --month 2025-10 --tenant a --workload whole")[0];
            assert_eq!((&alone["holdings"][0]["cost"], &alone["holding_count"]), (&expected.into(), &1.into()));

            let rest: Decimal = holdings[25..].iter().map(|holding| decimal(&holding["cost"])).sum();
            folder.assert_prints(
                "explain --month 2025-10 --tenant a",
                &format!("come to 0.701667 GPU-hours and a cost of {rest};"),
            );
            folder.run("close --month 2025-10");
        }
    }
}

#[test]
fn hours_that_a_reservation_covered_cost_their_workload_nothing() {
    let reservation =
        "[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2025-10-01\nuntil = 2025-10-02\n";
    let config = format!("{}{}{reservation}", tenant("a", ""), flat_rate("2"));
    let spans = [exclusive("H100#1", "a", "2025-10-01 00:00", 600), exclusive("H100#2", "a", NOON, 300)];
    let explained = TestFolder::new(&config, spans).json("explain --month 2025-10 --tenant a");
    assert_eq!([&explained[1]["holdings"][0]["cost"], &explained[1]["holdings"][1]["cost"]], ["0.00", "10.00"]);
}

fn files(folder: &TestFolder, directory: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder.path(directory)).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn splitting_again_removes_the_files_of_tenants_that_have_left_and_no_other() {
    let spans = ["a", "b", "Odd Name"].map(|name| exclusive(&format!("H100#{name}"), name, NOON, 60));
    let folder = TestFolder::new(&flat_rate("1"), spans);
    let formats = [
        ("table", "txt"),
        ("csv", "csv"),
        ("json", "json"),
        ("html", "html"),
        ("parquet", "parquet"),
        ("focus", "csv"),
        ("focus-parquet", "parquet"),
    ];
    for (format, ending) in formats {
        folder.run(&format!("report --month 2025-10 --format {format} --split {format}"));
        assert_eq!(files(&folder, format).len(), 3);
        let path = |name: &str| folder.path(&format!("{format}/{name}.{ending}"));
        std::fs::write(path("2025-10-all"), folder.bytes(&format!("report --month 2025-10 --format {format}")))
            .unwrap();
        std::fs::write(path("2025-10-notes"), "tenant\nnotes\n").unwrap();
        for copy in ["2025-09-b", "2025-10-b-as-sent"] {
            std::fs::copy(path("2025-10-b"), path(copy)).unwrap();
        }
    }
    let all_to_a = "[[tenant]]\nname = 'a'\nmatch = [{ user = '*' }]\n";
    folder.write("c.toml", &(all_to_a.to_owned() + &flat_rate("1")));
    folder.run("report --month 2025-10 --format json --split json --tenant a");
    assert_eq!(files(&folder, "json").len(), 7);
    for (format, ending) in formats {
        folder.run(&format!("report --month 2025-10 --format {format} --split {format}"));
        let mut kept = ["2025-09-b", "2025-10-a", "2025-10-all", "2025-10-b-as-sent", "2025-10-notes"]
            .map(|name| format!("{name}.{ending}"));
        kept.sort();
        assert_eq!(files(&folder, format), kept);
    }
    let remaining: Value = serde_json::from_slice(&std::fs::read(folder.path("json/2025-10-a.json")).unwrap()).unwrap();
    assert_eq!(remaining["total"], "3.00");
}

#[test]
fn a_focus_file_says_how_many_hours_it_has_no_row_for() {
    let rate = "[[rate]]\nmodel = 'H100'\nper_gpu_hour = 1";
    let folder = TestFolder::new(rate, [exclusive("H100", "a", NOON, 60), exclusive("T4", "b", NOON, 90)]);
    let focus = folder.run("report --month 2025-10 --format focus");
    let last_cells: Vec<&str> = focus.lines().map(|row| row.rsplit(',').next().unwrap()).collect();
    assert_eq!(last_cells, ["x_UnpricedGpuHoursLeftOut", "1.500000"]);
}

#[test]
fn a_closed_line_is_explained_as_it_was_closed_and_names_its_correction() {
    let folder =
        TestFolder::new(&(LENIENT.to_owned() + &tenant("b", "") + &flat_rate("1")), [exclusive("H100", "a", NOON, 60)]);
    folder.run("close --month 2025-10");
    let explain = "explain --month 2025-10 --tenant a";
    let before = folder.bytes(explain);
    folder.run("reassign a --month 2025-10 --to b --reason mistake");
    let correction = folder.json("report --month 2025-11")["tenants"][0]["corrections"][0]["id"].clone();
    let after = folder.command(explain).output().unwrap();
    assert_eq!(after.stdout, before);
    let note = String::from_utf8(after.stderr).unwrap();
    assert!(note.contains(&format!("explain --month 2025-11 {}", correction.as_str().unwrap())), "{note}");
}

/// DuckDB stores 122,880 rows in a group, and has lost inserts that were larger.
#[test]
fn an_open_month_with_more_workloads_than_a_row_group_keeps_all_its_detail() {
    let folder = TestFolder::new(&flat_rate("2.50"), [exclusive("H100", "earlier", "2025-09-30 00:00", 60)]);
    let short: String = (0..125_000).map(|number| format!("short-{number},a,2025-10-05T00:00:00Z,36,1\n")).collect();
    let jobs = format!("workload,tenant,start,duration,gpus\nwhole,a,2025-10-01T00:00:00Z,2678400,8\n{short}");
    folder.write("jobs.csv", &jobs);
    folder.run("import jobs.csv --set model=H100");
    // 1,250 hours of short jobs, and 5,952 of the long one.
    let explained = folder.run("explain --month 2025-10 --tenant a");
    for expected in ["18,005.00 USD", "5,952.000000  14,880.00", "124976 more pairs"] {
        assert!(explained.contains(expected), "{explained}");
    }
    assert_eq!(folder.rows(":: SELECT sum(cost) AS cost FROM daily_cost WHERE tenant = 'a'", "cost"), ["18005.00"]);
}

#[test]
fn splitting_from_a_folder_with_no_ledger_removes_nothing() {
    let folder = TestFolder::new(&flat_rate("1"), [exclusive("H100", "a", NOON, 60)]);
    folder.run("report --month 2025-10 --split out");
    std::fs::remove_file(folder.path(gpuledger::store::DATABASE_FILE)).unwrap();
    folder.assert_fails("report --month 2025-10 --split out", "holds no ledger");
    assert_eq!(files(&folder, "out").len(), 1);
}
