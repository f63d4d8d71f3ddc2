//! Charges that several cost centres share, and whom their corrections fall on.

use gpuledger_billing::link_hash;
use gpuledger_billing::price_command::{Step, answer};
use proptest::prelude::*;
use rust_decimal::Decimal;
use serde_json::json;

use super::*;
use crate::support::*;

fn funding(keys: &str) -> String {
    format!("[[funding]]\ntenant = 'maple'\n{keys}\n")
}

fn maple(keys: &str) -> String {
    format!("[[tenant]]\nname = 'maple'\n{keys}\n")
}

/// Returns each cost centre of a month's statement as "name cost".
#[track_caller]
pub(super) fn centres(folder: &TestFolder, month: &str) -> Vec<String> {
    centres_in(&folder.json(&format!("report --month {month}")))
}

fn centres_in(statement: &serde_json::Value) -> Vec<String> {
    let show = |centre: &serde_json::Value| {
        format!("{} {}", centre["name"].as_str().unwrap_or("-"), centre["cost"].as_str().unwrap())
    };
    statement["cost_centres"].as_array().unwrap().iter().map(show).collect()
}

#[test]
fn all_of_a_tenants_lines_are_divided_as_one_sum_by_largest_remainder() {
    let config = maple("cost_centre = 'old'") + &flat_rate("0.01") + &funding("shares = { a = 1, b = 1, c = 1 }");
    let jobs = ["T4", "L4", "A10", "A40"].map(|model| format!("maple,2025-10-10,1h,{model}"));
    let folder = with_jobs(&config, &jobs.each_ref().map(String::as_str));
    assert_eq!(centres(&folder, "2025-10"), ["a 0.02", "b 0.01", "c 0.01"]);
}

#[test]
fn no_part_of_a_small_line_is_negative() {
    // By largest remainder, `c` gets two cents of ten, but only one of eleven.
    let config = maple("") + &flat_rate("0.01") + &funding("shares = { a = 6, b = 6, c = 2 }");
    let folder = with_jobs(&config, &["maple,2025-10-10,10h,A10", "maple,2025-10-10,1h,T4"]);
    assert_eq!(centres(&folder, "2025-10"), ["a 0.05", "b 0.05", "c 0.01"]);

    let october = folder.json("report --month 2025-10");
    for line in october["tenants"][0]["lines"].as_array().unwrap() {
        for centre in line["payer"]["cost_centres"].as_array().unwrap() {
            assert!(!centre["cost"].as_str().unwrap().starts_with('-'), "{line}");
        }
    }
}

#[test]
fn a_correction_and_a_credit_follow_the_shares_of_the_month_that_they_correct() {
    let october = maple("") + &flat_rate("1") + &funding("shares = { '0417' = 60, '4712' = 40 }");
    let folder = with_jobs(&october, &["maple,2025-10-10,10h,T4", "maple,2025-11-10,1h,T4"]);
    folder.run("close --month 2025-10");
    assert_eq!(centres(&folder, "2025-10"), ["0417 6.00", "4712 4.00"]);

    folder.write("c.toml", &(maple("cost_centre = 'new'") + &flat_rate("1")));
    import(&folder, &["maple,2025-10-20,5h,T4"]);
    assert_eq!(centres(&folder, "2025-11"), ["0417 3.00", "4712 2.00", "new 1.00"]);
    folder.run("credit --month 2025-10 --tenant maple --amount 1 --reason outage");
    folder.run("close --month 2025-11");
    assert_eq!(centres(&folder, "2025-11"), ["0417 2.40", "4712 1.60", "new 1.00"]);

    folder.run("imports undo 2");
    assert_eq!(centres(&folder, "2025-12"), ["0417 -3.00", "4712 -2.00"]);
    folder.run("verify");
}

#[test]
fn late_usage_falls_on_whoever_paid_on_its_day_and_a_credit_on_each_payer_in_proportion() {
    let config = maple("cost_centre = 'a'") + &flat_rate("1") + &funding("cost_centre = 'b'\nfrom = 2025-10-16");
    let folder = with_jobs(&config, &["maple,2025-10-10,10h,T4", "maple,2025-10-20,30h,T4"]);
    folder.run("credit --month 2025-10 --tenant maple --amount 4 --reason outage");
    folder.run("close --month 2025-10");
    assert_eq!(centres(&folder, "2025-10"), ["a 9.00", "b 27.00"]);

    import(&folder, &["maple,2025-10-01,2h,T4"]);
    assert_eq!(centres(&folder, "2025-11"), ["a 2.00"]);
    let entered = folder.run("credit --month 2025-10 --tenant maple --amount 2 --reason goodwill");
    let id = entered.split(' ').next().unwrap();
    folder.assert_prints(&format!("explain --month 2025-11 {id}"), "-0.50");
    assert_eq!(centres(&folder, "2025-11"), ["a 1.50", "b -1.50"]);
    folder.run("close --month 2025-11");
    assert!(carried(&folder, "2025-12").is_empty());
    folder.run("verify");
}

#[test]
fn a_credit_for_late_usage_falls_on_whoever_paid_for_that_usage() {
    let config = maple("cost_centre = 'a'") + &flat_rate("1") + &funding("cost_centre = 'b'\nfrom = 2025-10-16");
    for on_time in ["maple,2025-10-10,10h,T4", "birch,2025-10-10,10h,T4"] {
        let folder = with_jobs(&config, &[on_time]);
        folder.run("close --month 2025-10");
        import(&folder, &["maple,2025-10-20,5h,T4"]);
        let november = folder.json("report --month 2025-11");
        let late = november["tenants"][0]["corrections"][0]["id"].as_str().unwrap();
        // Where the month has no line of the tenant, the credit need not name one.
        let line = if on_time.starts_with("maple") { format!(" --line {late}") } else { String::new() };

        folder.run(&format!("credit --month 2025-10 --tenant maple --amount 1 --reason outage{line}"));
        assert_eq!(centres(&folder, "2025-11"), ["b 4.00"]);
        folder.run("close --month 2025-11");
        folder.run(&format!("credit --month 2025-10 --tenant maple --amount 2 --reason outage{line}"));
        assert_eq!(centres(&folder, "2025-12"), ["b -2.00"]);
    }
}

#[test]
fn the_spark_job_divides_a_credit_for_a_month_whose_usage_has_not_changed() {
    let config = maple("cost_centre = 'a'") + &flat_rate("1") + &funding("cost_centre = 'b'\nfrom = 2025-10-16");
    let folder = with_jobs(&config, &["maple,2025-10-10,10h,T4", "maple,2025-10-20,30h,T4"]);
    folder.run("close --month 2025-10");
    let october = folder.json("report --month 2025-10").to_string();

    let start_ms = at("2025-10-01 00:00").0;
    let end_ms = at("2025-11-01 00:00").0;
    let closed_month = json!({
        "link": 1, "month": "2025-10", "start_ms": start_ms, "end_ms": end_ms,
        "config": config, "statement": october, "detail_sha256": "", "hash": link_hash(&config, &october, ""),
    });
    let credit = json!({
        "id": "K1", "made_ms": end_ms, "month": "2025-10", "tenant": "maple", "amount": "4.00", "currency": "USD",
        "reason": "outage",
    });
    let snapshot = json!({
        "aggregator": "east", "snapshot": 1, "taken_ms": end_ms, "terms": config,
        "ledger": {"settled": ["2025-10"], "currency_decimals": 2, "month_starts_ms": {}, "billing_version": "v2"},
        "closed_months": [closed_month], "credits": [credit], "reassignments": [],
    });
    let usage = json!({
        "months": {"2025-11": [{"cells": [], "hours": []}]},
        "service": {"booked_ms": 0, "silent_ms": 0, "simulated": false},
    });
    let request = json!({"month": "2025-11", "format": "json", "snapshots": [snapshot], "usage": {"east": usage}});
    let input = json!({"version": 1, "request": request}).to_string();

    let output: serde_json::Value = serde_json::from_str(&answer(Step::Statement, input.as_bytes()).unwrap()).unwrap();
    let november: serde_json::Value = serde_json::from_str(output["statement"].as_str().unwrap()).unwrap();
    assert_eq!(centres_in(&november), ["a -1.00", "b -3.00"]);
}

#[test]
fn a_correction_of_a_month_without_cost_centres_takes_only_one_that_is_in_force_for_that_month() {
    let folder = with_jobs(&flat_rate("1"), &["maple,2025-10-10,10h,T4"]);
    folder.run("close --month 2025-10");
    import(&folder, &["maple,2025-10-20,5h,T4"]);
    folder.write("c.toml", &(maple("cost_centre = 'a'") + &flat_rate("1")));
    assert_eq!(centres(&folder, "2025-11"), ["a 5.00"]);
    folder.write("c.toml", &(maple("") + &flat_rate("1") + &funding("cost_centre = 'a'\nfrom = 2025-11-01")));
    assert_eq!(centres(&folder, "2025-11"), ["- 5.00"]);
}

#[test]
fn an_exchanged_correction_keeps_its_cost_centres() {
    let folder =
        with_jobs(&(maple("") + &flat_rate("1") + &funding("shares = { a = 3, b = 1 }")), &["maple,2025-10-10,1h,T4"]);
    folder.run("close --month 2025-10");
    import(&folder, &["maple,2025-10-20,4h,T4"]);
    let in_yen = "currency = 'JPY'\n[billing]\nexchange_rates = { USD = 150 }\n";
    folder.write("c.toml", &format!("{in_yen}{}{}", maple("cost_centre = 'new'"), flat_rate("100")));
    assert_eq!(centres(&folder, "2025-11"), ["a 450", "b 150"]);
}

#[test]
fn days_without_a_cost_centre_keep_a_month_from_closing_where_the_others_have_one() {
    let others = "[[tenant]]\nname = 'birch'\ncost_centre = 'b'\n[[tenant]]\nname = 'cedar'\ncost_centre = 'c'\n";
    let config = maple("") + others + &flat_rate("1") + &funding("shares = { a = 1, b = 1 }\nfrom = 2025-10-16");
    let folder = with_jobs(&config, &["maple,2025-10-10,1h,T4", "maple,2025-10-20,1h,T4", "maple,2025-11-20,1h,T4"]);
    folder.assert_fails("close --month 2025-10", "there is none for \"maple\"");
    folder.run("close --month 2025-11");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    #[test]
    fn who_pays_never_changes_what_is_paid(
        minutes in proptest::collection::vec(1..3_000_i64, 3),
        weights in proptest::collection::vec(1..100_u32, 3),
    ) {
        let spans = minutes.iter().enumerate().map(|(index, &minutes)| {
            exclusive(&format!("model {index}#1"), "maple", "2026-11-15 20:00", minutes)
        });
        let ledger = ledger_with(spans);
        let plain = tenant("maple", "cost_centre = 'old'") + &flat_rate("1.37");
        let shares = format!("shares = {{ a = {}, b = {}, c = {} }}", weights[0], weights[1], weights[2]);
        let whole = statement(&ledger, "2026-11", &plain);
        let split = statement(&ledger, "2026-11", &(plain + &funding(&format!("{shares}\nfrom = 2026-11-16"))));

        prop_assert_eq!(split.total, whole.total);
        prop_assert_eq!(split.cost_centres.iter().filter_map(|centre| centre.cost).sum::<Decimal>(), whole.total);
        prop_assert_eq!(split.cost_centres.iter().map(|centre| centre.gpu_hours).sum::<Decimal>(), whole.gpu_hours);
        let tenant = &split.tenants[0];
        for line in &tenant.lines {
            prop_assert_eq!(Some(tenant.parts_of(line).iter().filter_map(|part| part.cost).sum()), line.cost);
        }
    }
}
