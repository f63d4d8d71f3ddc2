//! Statements: months, rates, rounding and tenant rules. Every expected figure is worked out apart from the code.

use std::sync::Arc;

use gpuledger_billing::render;
use gpuledger_model::config::Config;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::support::*;

const NOON: &str = "2026-11-10 12:00";

fn hour_on(device: &str, slice: Slice, holder: Holder) -> Span {
    span_on(device, slice, holder, at(NOON), at(NOON) + 60 * MINUTE)
}

#[test]
fn the_json_has_its_fixed_keys_with_decimals_as_strings() {
    let statement = statement(&ledger_with([exclusive("H100", "a", NOON, 60)]), "2026-11", &flat_rate("1.00"));
    let json = serde_json::json!(statement);
    assert_eq!(
        [&json["month"], &json["status"], &json["currency"], &json["total"]],
        ["2026-11", "open", "USD", "1.00"]
    );
    let tenant = &json["tenants"][0];
    assert_eq!(
        [&tenant["tenant"], &tenant["gpu_hours"], &tenant["gpu_seconds"], &tenant["cost"]],
        ["a", "1.000000", "3600.000", "1.00"]
    );
}

#[test]
fn months_follow_the_zone_also_where_its_offset_is_not_a_whole_hour() {
    let ledger = ledger_with([exclusive("H100", "a", "2026-10-31 12:00", 32 * 24 * 60)]);
    for (zone, hours) in [
        ("UTC", ["12", "720", "36"]),
        ("Europe/Berlin", ["11", "720", "37"]),
        ("Asia/Kathmandu", ["6.25", "720", "41.75"]),
        // The clocks go back on 1 November.
        ("America/Los_Angeles", ["19", "721", "28"]),
    ] {
        let found =
            ["2026-10", "2026-11", "2026-12"].map(|month| lines(&ledger, month, &format!("timezone = '{zone}'")));
        assert_eq!(found, hours.map(|hours| [format!("a {hours} unpriced")]), "{zone}");
    }
}

#[test]
fn the_first_rate_in_force_wins_and_changes_at_local_midnight() {
    let config = "timezone = 'Asia/Kolkata'
        [[rate]]\nmodel = 'H1*'\nper_gpu_hour = '4'\nfrom = 2026-11-11\nuntil = 2026-11-11T02:00:00
        [[rate]]\nmodel = 'A100'\nper_gpu_hour = '100'
        [[rate]]\ncluster = 'west'\nper_gpu_hour = '100'
        [[rate]]\nsharing = 'mps'\nper_gpu_hour = '100'
        [[rate]]\nprofile = '*'\nper_gpu_hour = '100'
        [[rate]]\ncluster = 'e*'\nper_gpu_hour = '2'\nuntil = 2026-11-12";
    // Midnight in Kolkata is 18:30 UTC.
    let ledger = ledger_with([exclusive("H100", "a", NOON, 36 * 60)]);
    assert_eq!(lines(&ledger, "2026-11", config), ["a 2 8.00", "a 28.5 57.00", "a 5.5 unpriced"]);
}

#[test]
fn a_line_is_rounded_once_half_away_from_zero_and_totals_are_sums_of_lines() {
    let ledger =
        ledger_with([exclusive("A", "a", NOON, 30), exclusive("B", "a", NOON, 30), exclusive("C", "b", NOON, 29)]);
    assert_eq!(lines(&ledger, "2026-11", &flat_rate("0.05")), ["a 0.5 0.03", "a 0.5 0.03", "b 0.483333 0.02"]);
    assert_eq!(statement(&ledger, "2026-11", &flat_rate("0.05")).total.to_string(), "0.08");
    for (currency, total) in [("JPY", "8"), ("KWD", "7.417")] {
        let config = format!("currency = '{currency}'\n{}", flat_rate("5"));
        assert_eq!(statement(&ledger, "2026-11", &config).total.to_string(), total);
    }
}

#[test]
fn a_mig_profile_may_be_priced_by_the_instance() {
    let slice = Slice { id: "gi1/ci0".into(), profile: "1g.20gb".into(), weight: Parts(720_000) };
    let ledger = ledger_with([hour_on("H100", slice, user("a", Sharing::Mig))]);
    assert_eq!(lines(&ledger, "2026-11", &flat_rate("7")), ["a 0.142857 1.00"]);
    assert_eq!(
        lines(&ledger, "2026-11", "[[rate]]\nprofile = '1g.*'\nper_instance_hour = '0.90'"),
        ["a 0.142857 0.90"]
    );
}

#[test]
fn a_new_model_without_a_price_is_unpriced_in_every_format_and_never_free() {
    let ledger = ledger_with([
        exclusive("H100", "a", NOON, 60),
        exclusive("B300#1", "a", NOON, 60),
        exclusive("B300#2", "b", NOON, 120),
    ]);
    let statement = statement(&ledger, "2026-11", "[[rate]]\nmodel = 'H100'\nper_gpu_hour = '2.50'");
    let json = serde_json::json!(statement);
    assert_eq!(
        [&json["total"], &json["unpriced_gpu_hours"], &json["tenants"][0]["cost"]],
        ["2.50", "3.000000", "2.50"]
    );
    assert!(json["tenants"][1]["cost"].is_null());
    assert!(render::table::render(&statement, false).contains("3.00 GPU-hours are unpriced"));
    let csv = String::from_utf8(csv_of(&statement)).unwrap();
    assert!(csv.contains("2026-11,held,b,B300,,exclusive,2.000000,,USD,unpriced,"), "{csv}");
}

#[test]
fn an_open_month_follows_a_corrected_rule() {
    let pod = Workload::new(WorkloadKind::Pod, "p").with(Attribute::PodUid, "1234");
    let ownerless = Holder::Workload(Arc::new(Owner { workload: pod, tenant: None }), Sharing::Exclusive);
    let ledger = ledger_with([
        exclusive("A#1", "alice", NOON, 60),
        exclusive("A#2", "lab", NOON, 120),
        hour_on("A#3", Slice::whole(), ownerless),
    ]);
    assert_eq!(lines(&ledger, "2026-11", ""), ["alice 1 unpriced", "lab 2 unpriced"]);
    assert_eq!(statement(&ledger, "2026-11", "").fleet.all.unattributed_gpu_hours, 1.into());

    let config = "[[tenant]]\nname = 'lab'\nmatch = [{ user = 'ali*', cluster = 'east' }, { pod_uid = '1234' }]";
    assert_eq!(lines(&ledger, "2026-11", config), ["lab 2 unpriced", "user:lab 2 unpriced"]);
    assert_eq!(statement(&ledger, "2026-11", config).fleet.all.unattributed_gpu_hours, 0.into());
}

#[test]
fn silence_is_unobserved_so_a_dead_node_cannot_look_like_full_coverage() {
    let ledger = ledger_with([exclusive("H100", "a", NOON, 60), exclusive("H100", "a", "2026-11-10 15:00", 60)]);
    let balance = |month: &str, now| {
        let fleet = ledger.statement(month.parse().unwrap(), &Config::default(), at(now)).unwrap().fleet.all;
        [fleet.held_gpu_hours, fleet.unobserved_gpu_hours, fleet.capacity_gpu_hours]
            .map(|hours| hours.normalize().to_string())
    };
    assert_eq!(balance("2026-11", "2026-11-10 16:01"), ["2", "2", "4"], "the next report is not yet overdue");
    assert_eq!(balance("2026-11", "2026-11-11 12:00"), ["2", "22", "24"]);
    assert_eq!(balance("2026-12", "2027-02-01 00:00"), ["0", "744", "744"]);
    assert_eq!(balance("2026-10", "2027-02-01 00:00"), ["0", "0", "0"]);
}

#[test]
fn a_line_says_how_its_figures_were_obtained_and_keeps_unknown_apart_from_zero() {
    let mut watched = exclusive("A", "a", NOON, 60);
    let mut bridged = exclusive("A", "a", "2026-11-10 13:00", 30);
    watched.records[0].figures[Measure::Active] = Some(Figure { amount: 0, basis: Basis::Measured });
    bridged.records[0].held.basis = Basis::Bridged;
    let json =
        serde_json::json!(statement(&ledger_with([watched, bridged, exclusive("B", "b", NOON, 60)]), "2026-11", ""));
    let [known, unknown] = [0, 1].map(|tenant| &json["tenants"][tenant]["lines"][0]);
    assert_eq!(known["basis"], serde_json::json!({"measured": "1.000000", "bridged": "0.500000"}));
    assert_eq!([&known["active_gpu_hours"], &known["activity_unknown_gpu_hours"]], ["0.000000", "0.500000"]);
    assert!(unknown["active_gpu_hours"].is_null() && unknown["energy_kwh"].is_null());
}

#[test]
fn a_name_stays_text_in_sql_a_spreadsheet_and_a_terminal() {
    let name = "=cmd()'); DROP TABLE usage; --\x1b[2J\n\"";
    let statement = statement(&ledger_with([exclusive("@model", name, NOON, 60)]), "2026-11", "");
    assert_eq!(statement.tenants[0].tenant, name);
    assert!(render::table::render(&statement, false).contains("--\\u{1b}[2J\\n\""));
    let csv = csv_of(&statement);
    let row = csv::Reader::from_reader(&csv[..]).records().next().unwrap().unwrap();
    assert_eq!((&row[2], &row[3]), (format!("'{name}").as_str(), "'@model"));
}

#[test]
fn a_workload_that_changes_hands_in_mid_month_is_billed_to_each_tenant_for_its_own_time() {
    let ledger = ledger_with([exclusive("H100", "svc", "2026-11-14 22:00", 180)]);
    let config = flat_rate("1")
        + "[[tenant]]\nname = 'old'\nmatch = [{ user = 'svc', until = 2026-11-15 }]\n\
           [[tenant]]\nname = 'new'\nparent = 'research'\ncost_centre = '=4711'\nmatch = [{ user = 'svc' }]";
    assert_eq!(lines(&ledger, "2026-11", &config), ["new 1 1.00", "old 2 2.00"]);
    let statement = statement(&ledger, "2026-11", &config);
    assert_eq!(
        (statement.fleet.all.held_gpu_hours, statement.tenants[0].parent.as_deref()),
        (3.into(), Some("research"))
    );
    let csv = String::from_utf8(csv_of(&statement)).unwrap();
    assert!(csv.lines().nth(1).unwrap().contains(",research,'=4711"), "{csv}");
}
