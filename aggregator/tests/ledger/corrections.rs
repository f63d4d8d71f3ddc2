//! What changes a month after it has closed, and what the next open month then carries.

use crate::commands::TestFolder;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";
const NONE: [&str; 0] = [];

fn priced(price: &str) -> String {
    LENIENT.to_owned() + &flat_rate(price)
}

#[test]
fn late_usage_is_billed_once_at_the_frozen_rate_in_the_next_open_month() {
    let ledger = ledger_with([exclusive("H100#1", "a", NOON, 20)]);
    let october = close(&ledger, "2025-10", &priced("1"));
    assert_eq!(corrections(&ledger, "2025-11", &priced("9")), NONE);

    // 0.33 was billed, and the month now comes to 0.67.
    deliver_late(&ledger, [exclusive("H100#2", "a", NOON, 20), exclusive("H100#3", "b", NOON, 60)]);
    assert_eq!(
        corrections(&ledger, "2025-11", &priced("9")),
        ["a 2025-10 late_usage 0.333334 0.34", "b 2025-10 late_usage 1 1.00"]
    );
    assert_eq!(corrections(&ledger, "2025-12", &priced("9")), NONE);
    let november = close(&ledger, "2025-11", &priced("9"));
    assert_eq!(november.tenants[0].corrections[0].corrects.line.as_ref(), Some(&october.tenants[0].lines[0].id));
    assert_eq!((november.total.to_string(), november.gpu_hours.is_zero()), ("1.34".to_owned(), true));
    assert_eq!(corrections(&ledger, "2025-12", &priced("9")), NONE);

    deliver_late(&ledger, [exclusive("H100#4", "a", NOON, 20), exclusive("H100#4", "a", "2025-11-02 00:00", 60)]);
    assert_eq!(
        corrections(&ledger, "2025-12", ""),
        ["a 2025-10 late_usage 0.333333 0.33", "a 2025-11 late_usage 1 9.00"]
    );
    assert_eq!([statement(&ledger, "2025-10", ""), statement(&ledger, "2025-11", "")], [october, november]);
}

#[test]
fn months_may_close_out_of_order() {
    let ledger = ledger_with([exclusive("H100#1", "a", NOON, 60)]);
    close(&ledger, "2025-12", &priced("1"));
    close(&ledger, "2025-10", &priced("2"));
    deliver_late(&ledger, [exclusive("H100#2", "a", NOON, 60), exclusive("H100#2", "a", "2025-12-01 00:00", 60)]);
    let carried = ["a 2025-10 late_usage 1 2.00", "a 2025-12 late_usage 1 1.00"];
    assert_eq!(corrections(&ledger, "2026-01", ""), carried);
    assert!(close(&ledger, "2025-11", &priced("3")).tenants.is_empty());
    assert_eq!(corrections(&ledger, "2026-01", ""), carried);
    assert_eq!(ledger.verify().unwrap().faults, NONE);
}

#[test]
fn late_usage_in_a_pool_or_a_reservation_is_the_month_worked_out_again() {
    let config = format!(
        "{LENIENT}{}[[rate]]\nmodel = 'A100'\nrecover_per_month = 100\n{}[[reservation]]\ntenant = 'a'\nmodel = 'H100'\ngpus = 1
         per_gpu_hour = 1\nfrom = 2025-10-10T12:00:00\nuntil = 2025-10-10T14:00:00",
        tenant("a", ""),
        flat_rate("5")
    );
    let ledger = ledger_with([exclusive("A100#1", "a", NOON, 60), exclusive("H100#1", "a", NOON, 60)]);
    close(&ledger, "2025-10", &config);
    deliver_late(&ledger, [exclusive("A100#2", "b", NOON, 180), exclusive("H100#2", "a", NOON, 120)]);
    assert_eq!(
        corrections(&ledger, "2025-11", ""),
        ["a 2025-10 repriced 0 -75.00", "a 2025-10 late_usage 2 5.00", "b 2025-10 late_usage 3 75.00"]
    );
}

#[test]
fn usage_that_closed_without_a_price_is_billed_once_when_it_gets_one() {
    let ledger = ledger_with([exclusive("B300", "a", NOON, 60)]);
    try_close(&ledger, "2025-10", LENIENT, Some("the price is not agreed yet"));
    assert_eq!(corrections(&ledger, "2025-11", LENIENT), NONE);
    assert_eq!(
        corrections(&ledger, "2025-11", &priced("7")),
        ["a 2025-10 repriced 1 7.00", "a 2025-10 repriced -1 unpriced"]
    );
    close(&ledger, "2025-11", &priced("7"));
    deliver_late(&ledger, [exclusive("B300#2", "a", NOON, 60)]);
    assert_eq!(corrections(&ledger, "2025-12", &priced("8")), ["a 2025-10 late_usage 1 7.00"]);
}

#[test]
fn late_usage_without_a_price_keeps_the_next_month_from_closing() {
    let config = format!("{LENIENT}[[rate]]\nmodel = 'H100'\nper_gpu_hour = 1");
    let folder = TestFolder::new(&config, [exclusive("H100", "a", NOON, 60)]);
    folder.run("close --month 2025-10");
    deliver_late(&folder.open_ledger(), [exclusive("B300", "a", NOON, 60)]);
    folder.assert_fails("close --month 2025-11", "1 GPU-hours of B300 in 2025-10 are unpriced");
}

#[test]
fn a_reassigned_workload_moves_in_an_open_month_and_is_corrected_in_a_closed_one() {
    let spans = [
        exclusive("H100#1", "a", NOON, 60),
        exclusive("H100#2", "b", NOON, 120),
        exclusive("H100#1", "a", "2025-11-10 00:00", 60),
    ];
    let folder = TestFolder::new(&priced("2"), spans);
    folder.run("close --month 2025-10");
    folder.assert_fails("reassign nothing --month 2025-10 --to b --reason x", "no such workload");
    folder.assert_fails("reassign a --month 2025-10 --to typo --reason x", "\"typo\" is no [[tenant]]");
    folder.assert_prints("reassign a --month 2025-10 --to b --reason :: it ran for b", "in the statement of 2025-11");
    folder.assert_prints("reassign a --month 2025-10 --to b --reason again", "has the workload already");
    deliver_late(&folder.open_ledger(), [exclusive("H100#3", "b", NOON, 30)]);
    let expected =
        ["a 2025-10 reassignment -1 -2.00", "b 2025-10 late_usage 0.5 1.00", "b 2025-10 reassignment 1 2.00"];
    assert_eq!(corrections(&folder.open_ledger(), "2025-11", ""), expected);

    let explained = folder.json("explain --month 2025-11 --tenant b");
    assert_eq!([&explained[0]["holdings"][0]["gpu_uuid"], &explained[1]["holdings"][0]["workload"]], ["H100#3", "a"]);
    assert_eq!(explained[1]["correction"]["reason"], "it ran for b");

    folder.run("reassign a --month 2025-11 --to b --reason :: so did this");
    assert_eq!(lines(&folder.open_ledger(), "2025-11", &priced("2")), ["b 1 2.00"]);
    let ids = folder.json("amendments")["reassignments"].clone();
    folder.run(&format!("amendments undo {}", ids[1]["id"].as_str().unwrap()));
    folder.assert_prints("close --month 2025-11", "3.00 USD for 2 tenants, with 1.00 of corrections");
    folder.assert_fails(&format!("amendments undo {}", ids[0]["id"].as_str().unwrap()), "was billed in 2025-11");
    assert_eq!(corrections(&folder.open_ledger(), "2025-12", ""), NONE);
}

#[test]
fn a_credit_points_at_its_line_and_is_given_once() {
    let folder = TestFolder::new(&priced("2"), [exclusive("H100", "a", NOON, 600)]);
    folder.run("close --month 2025-10");
    let line = folder.json("report --month 2025-10")["tenants"][0]["lines"][0]["id"].as_str().unwrap().to_owned();
    let credit = format!("credit --month 2025-10 --tenant a --line {line} --amount 5 --reason outage");
    folder.assert_prints(&credit, "credits a 5.00 USD for 2025-10, in the statement of 2025-11");
    folder.assert_prints(&credit, "had it already");
    for (valid, invalid, fault) in [
        ("--amount 5", "--amount 5.001", "which has 2 decimal places"),
        ("--amount 5", "--amount 0", "a credit of nothing"),
        ("--tenant a", "--tenant z", "has no tenant \"z\""),
        (line.as_str(), "L0", "has no line \"L0\""),
    ] {
        folder.assert_fails(&credit.replace(valid, invalid), fault);
    }
    let november = folder.json("report --month 2025-11");
    assert_eq!(
        [
            &november["total"],
            &november["tenants"][0]["cost"],
            &november["tenants"][0]["corrections"][0]["corrects"]["line"]
        ],
        ["-5.00", "-5.00", &line]
    );

    folder.run("close --month 2025-11");
    folder.assert_prints(&credit, "in the statement of 2025-11. The ledger had it already");
    folder
        .assert_prints("credit --month 2025-10 --tenant a --amount -2 --reason :: too generous", "charges a 2.00 USD");
    assert_eq!(corrections(&folder.open_ledger(), "2025-12", ""), ["a 2025-10 credit 0 2.00"]);
}

#[test]
fn a_closed_line_is_explained_by_what_it_billed() {
    let spans = [
        exclusive("H100#1", "a", NOON, 36 * 60),
        exclusive("H100#1", "a", "2025-10-20 00:00", 60),
        exclusive("H100#2", "a", NOON, 20),
    ];
    let folder = TestFolder::new(&priced("1"), spans);
    folder.run("close --month 2025-10");
    deliver_late(&folder.open_ledger(), [exclusive("H100#3", "a", NOON, 60)]);
    let line = folder.json("report --month 2025-10")["tenants"][0]["lines"][0].clone();
    let explained = &folder.json(&format!("explain --month 2025-10 {}", &line["id"].as_str().unwrap()[..5]))[0];
    assert_eq!((&explained["line"], &explained["holding_count"]), (&line, &2.into()));
    let holdings = &explained["holdings"];
    assert_eq!(
        [&holdings[0]["gpu_uuid"], &holdings[0]["cost"], &holdings[1]["cost"], &line["cost"]],
        ["H100#1", "37.00", "0.33", "37.33"]
    );
    let intervals = serde_json::json!([
        {"start": "2025-10-10T12:00:00Z", "end": "2025-10-12T00:00:00Z"},
        {"start": "2025-10-20T00:00:00Z", "end": "2025-10-20T01:00:00Z"},
    ]);
    assert_eq!(holdings[0]["intervals"], intervals);
    folder.assert_prints("explain --month 2025-10 --tenant a", "[[rate]] number 1");
    folder.assert_fails("explain --month 2025-10 Lzz", "no such line");
}

#[test]
fn late_usage_beyond_a_reservation_is_unpriced_and_not_free() {
    let reserved = format!(
        "{LENIENT}{}[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2025-10-01\nuntil = 2025-11-01\n",
        tenant("a", "")
    );
    let ledger = ledger_with([exclusive("H100#1", "a", NOON, 60)]);
    close(&ledger, "2025-10", &reserved);
    deliver_late(&ledger, [exclusive("H100#2", "a", NOON, 60)]);
    assert_eq!(corrections(&ledger, "2025-11", LENIENT), ["a 2025-10 late_usage 1 unpriced"]);
    try_close(&ledger, "2025-11", LENIENT, Some("no price yet"));
    assert_eq!(statement(&ledger, "2025-12", &priced("2")).total, 2.into());
}

#[test]
fn a_price_that_comes_for_idle_time_or_for_a_reassigned_workload_is_billed_at_once() {
    let ledger = ledger_with([
        exclusive("H100#1", "a", NOON, 60),
        unheld("H100#2", gpuledger_model::usage::record::Holder::Idle, NOON, 120),
    ]);
    let only_for_a = format!(
        "{LENIENT}idle = 'even'\n{}[[rate]]\npriority = 'protected'\nper_gpu_hour = 1\n",
        tenant("a", "priority = 'protected'")
    );
    try_close(&ledger, "2025-10", &only_for_a, Some("idle time has no price"));
    assert_eq!(corrections(&ledger, "2025-11", &priced("3")), ["a 2025-10 repriced 0 6.00"]);

    let folder = TestFolder::new(
        &(only_for_a.replace("even", "operator") + &tenant("b", "")),
        [exclusive("H100", "a", NOON, 60)],
    );
    for command in
        ["close --month 2025-10", "reassign a --month 2025-10 --to b --reason x", "close --month 2025-11 --override x"]
    {
        folder.run(command);
    }
    assert_eq!(statement(&folder.open_ledger(), "2025-12", &priced("3")).total, 3.into());
    folder.assert_prints(
        "credit --month 2025-10 --tenant b --amount 1 --reason :: it has only corrections",
        "credits b 1.00",
    );
}

#[test]
fn only_the_named_tenants_part_of_a_divided_workload_moves() {
    let rules = "[[tenant]]\nname = 'old'\nmatch = [{ user = 'a', until = 2025-10-11 }]\n[[tenant]]\nname = 'new'\nmatch = [{ user = 'a' }]\n";
    let config = priced("1") + rules + &tenant("c", "");
    let folder = TestFolder::new(&config, [exclusive("H100", "a", NOON, 36 * 60)]);
    folder.assert_fails("reassign a --month 2025-10 --to c --reason x", "choose with --from");
    folder.run("reassign a --month 2025-10 --to c --from old --reason x");
    assert_eq!(lines(&folder.open_ledger(), "2025-10", &config), ["c 12 12.00", "new 24 24.00"]);
    folder.run("reassign a --month 2025-10 --to old --from new --reason x");
    assert_eq!(lines(&folder.open_ledger(), "2025-10", &config), ["c 12 12.00", "old 24 24.00"]);
}
