//! Mistakes that users have reported of other cost tools, each in a month whose clocks change.
//!
//! In Berlin, 26 October 2025 has 25 hours: those from 00:00 to 02:00 UTC are both "two o'clock".

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use gpuledger::demo;
use gpuledger::ledger::Ledger;
use gpuledger_model::config::Config;
use gpuledger_model::usage::record::{Holder, Sharing, Slice};
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node};

use crate::commands::TestFolder;
use crate::support::*;

fn berlin(rates: &str) -> String {
    format!("timezone = 'Europe/Berlin'\n{LENIENT}{rates}")
}

#[test]
fn four_gpus_for_30_minutes_then_one_for_20_are_2_33_gpu_hours() {
    let four = (0..4).map(|index| exclusive(&format!("H100#{index}"), "a", "2025-10-26 00:40", 30));
    let ledger = ledger_with(four.chain([exclusive("H100#0", "a", "2025-10-26 01:10", 20)]));
    assert_eq!(lines(&ledger, "2025-10", &berlin(&flat_rate("3"))), ["a 2.333333 7.00"]);
}

#[test]
fn a_clock_hour_is_exactly_3600_seconds_and_at_a_price_of_one_costs_one() {
    for start in ["2025-10-26 00:00", "2025-10-26 01:00", "2025-03-30 00:30"] {
        let ledger = ledger_with([exclusive("H100", "a", start, 60), unheld("H100#2", Holder::Idle, start, 600)]);
        let tenant = statement(&ledger, &start[..7], &berlin(&flat_rate("1.00"))).tenants.remove(0);
        let figures = [tenant.gpu_seconds, tenant.lines[0].rate.as_ref().unwrap().price, tenant.cost.unwrap()];
        assert_eq!(figures.map(|figure| figure.to_string()), ["3600.000", "1.00", "1.00"]);
    }
}

#[test]
fn a_30_second_pod_is_30_seconds_within_one_sample() {
    let start = at("2025-10-26 00:59");
    let config = berlin("[meter]\ninterval = '1s'\nflush = '7s'");
    let job = Job { during: start.0 + 44_400..start.0 + 74_400, ..Job::new(1, "a", 1_000, 0.5) };
    let node = Node::new("n1", start.0 - MINUTE, vec![Device { jobs: vec![job], ..Device::new(Model::H100, 0) }]);
    let ledger = Ledger::in_memory().unwrap();
    demo::run(&ledger, &[node], start..start + 2 * MINUTE, &Config::parse(&config).unwrap(), LATER).unwrap();
    let seconds = statement(&ledger, "2025-10", &config).gpu_seconds;
    assert!((seconds.as_f64() - 30.0).abs() <= 1.0, "{seconds}");
}

#[test]
fn usage_is_clipped_to_a_window_that_it_overlaps_by_76_seconds() {
    // November begins at 23:00 UTC, where October began at 22:00.
    let edge = at("2025-10-31 23:00");
    let config = berlin("");
    let metered = span_on("H100", Slice::whole(), user("a", Sharing::Exclusive), edge + -60 * MINUTE, edge + 76_000);
    let folder = TestFolder::new(&config, [metered]);
    folder.write("jobs.csv", "tenant,start,end,gpus,model\nb,2025-10-31 23:58:44,2025-11-01 05:00,1,H100");
    folder.run("import jobs.csv --unmetered");
    let seconds =
        |month, tenant: usize| statement(&folder.open_ledger(), month, &config).tenants[tenant].gpu_seconds.to_string();
    assert_eq!([seconds("2025-11", 0), seconds("2025-10", 1)], ["76.000"; 2]);
}

#[test]
fn a_new_model_without_a_price_is_listed_as_unpriced_and_the_close_is_refused() {
    let config = berlin("[[rate]]\nmodel = 'H100'\nper_gpu_hour = 2");
    let folder = TestFolder::new(&config, ["H100", "B300"].map(|model| exclusive(model, "a", "2025-10-26 00:00", 120)));
    let line = &folder.json("report --month 2025-10")["tenants"][0]["lines"][0];
    assert!(line["model"] == "B300" && line["cost"].is_null());
    folder.assert_prints("report --month 2025-10 --format html", "2.00 GPU-hours have no price");
    let focus = folder.command("report --month 2025-10 --format focus").output().unwrap();
    assert!(String::from_utf8(focus.stderr).unwrap().contains("1 unpriced lines are left out"));
    folder.assert_fails("close --month 2025-10", "2 GPU-hours of B300 are unpriced");
}

#[test]
fn the_same_data_twice_changes_nothing_however_it_arrives() {
    let spans = [exclusive("H100", "a", "2025-10-26 00:00", 120), unheld("H100", Holder::Idle, "2025-10-26 02:00", 60)];
    let folder = TestFolder::new(&berlin(&flat_rate("1")), spans.clone());
    let once = folder.json("report --month 2025-10");
    send(
        &folder.open_ledger(),
        &[encoded_batch(1, 1, spans.clone()), encoded_batch(1, 1, spans.clone()), encoded_batch(2, 1, spans)],
    );
    folder.write("jobs", "JobID|Account|Start|End|Elapsed|NodeList|AllocTRES\n1|a|2025-10-26T02:00:00|2025-10-26T03:00:00|02:00:00|n1|gres/gpu=1");
    folder.assert_prints("import jobs", "Clipped 2.000000");
    assert_eq!(
        (&folder.json("report --month 2025-10"), &once["total"], &once["operator"]["cost"]),
        (&once, &"2.00".into(), &"1.00".into())
    );
}

#[test]
fn days_are_local_and_add_up_to_the_total() {
    let folder =
        TestFolder::new(&berlin(&flat_rate("0.0333")), [exclusive("H100", "a", "2025-09-30 00:00", 33 * 24 * 60)]);
    let days = folder.rows("daily_cost --month 2025-10", "day gpu_hours cost");
    assert_eq!(
        (days.len(), &days[0][..20], &days[25][..20], &days[30][..20]),
        (31, "2025-10-01 24.000000", "2025-10-26 25.000000", "2025-10-31 24.000000")
    );
    // Rounded each by itself, the days would come to 24.83.
    let cents: u32 = days.iter().map(|day| day[21..].replace('.', "").parse::<u32>().unwrap()).sum();
    assert_eq!((cents, &folder.json("report --month 2025-10")["total"]), (2_481, &"24.81".into()));
}

#[test]
fn an_error_in_a_closed_month_is_corrected_in_the_next() {
    let folder = TestFolder::new(&berlin(&flat_rate("1")), []);
    let import = |gpus: u32| {
        folder.write("jobs.csv", &format!("id,tenant,start,end,gpus,model\n7,a,2025-10-26,2025-10-27,{gpus},H100"));
        folder.run("import jobs.csv");
    };
    import(8);
    folder.run("close --month 2025-10");
    import(1);
    assert_eq!(folder.json("report --month 2025-10")["total"], "200.00");
    assert_eq!(corrections(&folder.open_ledger(), "2025-11", ""), ["a 2025-10 withdrawn_usage -175 -175.00"]);
}

#[test]
fn a_month_of_years_ago_is_still_there_to_the_interval() {
    let folder = TestFolder::new(
        &berlin(&flat_rate("1")),
        [exclusive("H100", "a", "2021-10-31 00:00", 120), exclusive("H100", "a", "2026-10-01 00:00", 1)],
    );
    assert_eq!(folder.json("report --month 2021-10")["total"], "2.00");
    folder.assert_prints("explain --month 2021-10 --tenant a", "2021-10-31T00:00:00Z  2021-10-31T02:00:00Z");
}

#[test]
fn a_days_export_of_100_000_workloads_streams_in_bounded_memory() {
    let folder = TestFolder::new(&berlin(&flat_rate("1")), []);
    let jobs: String = (0..100_000)
        .map(|number| format!("trainer-{number},team-{},{}\n", number % 500, number % 80_000 + 1))
        .collect();
    folder.write("jobs.csv", &format!("workload,tenant,duration\n{jobs}"));
    folder.run("import jobs.csv --set start=2025-10-26 --set gpus=1 --set model=H100");

    let mut export = folder
        .command("query --month 2025-10 --format csv :: FROM daily_usage")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut rows = BufReader::new(export.stdout.take().unwrap()).lines();
    // The export has done all its other work, and is still alive because its last rows do not fit in the pipe.
    let early = rows.by_ref().take(95_000).count();
    let status = std::fs::read_to_string(format!("/proc/{}/status", export.id())).unwrap();
    let peak_kib: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(early + rows.count() == 100_001 && export.wait().unwrap().success());
    assert!(peak_kib < 1 << 20, "{peak_kib} KiB");
}
