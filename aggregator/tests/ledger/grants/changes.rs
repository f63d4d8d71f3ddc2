//! What closes, corrections, credits and a new currency do to a grant. Each test asks one ledger again after every
//! change, so it would also notice a month that is remembered for too long.

use gpuledger::ledger::ReassignCommand;

use super::*;

/// Returns `lab` with three grants of `a`: for the first ten days of October, for the rest of it, and from November on.
fn by_period() -> String {
    lab()
        + &grant("early", "a", "amount = 1000, from = 2025-10-01, until = 2025-10-11")
        + &grant("late", "a", "amount = 1000, from = 2025-10-11, until = 2025-11-01")
        + &grant("next", "a", "amount = 1000, from = 2025-11-01")
}

fn used(ledger: &Ledger, config: &str) -> Vec<f64> {
    statuses(ledger, config, "2026-01-15").iter().map(|status| status.used.unwrap().as_f64()).collect()
}

#[test]
fn a_closed_month_counts_as_it_was_billed_and_an_open_one_follows_its_usage_and_the_rates() {
    let ledger = ledger_with([days("a", "2025-10-06", 28)]);
    assert_eq!(used(&ledger, &by_period()), [120.0, 504.0, 48.0]);
    deliver_late(&ledger, [days("a", "2025-11-20", 1)]);
    assert_eq!(used(&ledger, &by_period()), [120.0, 504.0, 72.0]);

    close(&ledger, "2025-10", &by_period());
    let dearer = by_period().replace("per_gpu_hour = '1'", "per_gpu_hour = '2'");
    assert_eq!(used(&ledger, &dearer), [120.0, 504.0, 144.0]);
}

#[test]
fn late_usage_counts_for_its_own_days_before_and_after_it_is_billed() {
    let ledger = ledger_with([days("a", "2025-10-11", 10)]);
    close(&ledger, "2025-10", &by_period());
    assert_eq!(used(&ledger, &by_period()), [0.0, 240.0, 0.0]);

    deliver_late(&ledger, [days("a", "2025-10-03", 2)]);
    assert_eq!(corrections(&ledger, "2025-11", &by_period()), ["a 2025-10 late_usage 48 48.00"]);
    assert_eq!(used(&ledger, &by_period()), [48.0, 240.0, 0.0]);
    close(&ledger, "2025-11", &by_period());
    assert_eq!(used(&ledger, &by_period()), [48.0, 240.0, 0.0]);

    let config = Config::parse(&by_period()).unwrap();
    let on_the_fourth = ledger.grant_statuses(&config, at("2025-10-04 00:00"), LATER).unwrap();
    assert_eq!(on_the_fourth[0].used, Some(24.into()));
}

#[test]
fn a_credit_is_spread_over_the_days_of_its_month_and_never_enlarges_a_grant() {
    let ledger = ledger_with([days("a", "2025-10-06", 20)]);
    assert_eq!(used(&ledger, &by_period()), [120.0, 360.0, 0.0]);
    credit(&ledger, &by_period(), "2025-10", "a", "40");
    assert_eq!(used(&ledger, &by_period()), [110.0, 330.0, 0.0]);

    close(&ledger, "2025-10", &by_period());
    credit(&ledger, &by_period(), "2025-10", "a", "80");
    assert_eq!(used(&ledger, &by_period()), [90.0, 270.0, 0.0]);
    credit(&ledger, &by_period(), "2025-10", "a", "5000");
    assert_eq!(used(&ledger, &by_period()), [0.0, 0.0, 0.0]);
}

#[test]
fn a_reassignment_moves_money_and_hours_to_the_other_tenants_grants() {
    let config = lab()
        + &grant("of a", "a", "amount = 1000")
        + &grant("of b", "b", "amount = 1000, from = 2025-10-08")
        + &grant("hours of b", "b", "gpu_hours = 1000");
    for is_closed in [false, true] {
        let ledger = ledger_with([days("a", "2025-10-01", 10)]);
        if is_closed {
            close(&ledger, "2025-10", &config);
        }
        assert_eq!(used(&ledger, &config), [240.0, 0.0, 0.0]);
        let command: ReassignCommand =
            serde_json::from_str(r#"{"month": "2025-10", "workload": "a", "to": "b", "reason": "a loan"}"#).unwrap();
        ledger.reassign(&command, &Config::parse(&config).unwrap(), LATER).unwrap();
        assert_eq!(used(&ledger, &config), [0.0, 72.0, 240.0]);
    }
}

#[test]
fn usage_that_is_taken_back_leaves_no_cent_on_a_grant() {
    let config = lab() + &grant("of a", "a", "amount = 10") + &grant("of b", "b", "amount = 10");
    let ledger = ledger_with([exclusive("H100#a", "a", "2025-10-01 00:00", 20)]);
    close(&ledger, "2025-10", &config);
    deliver_late(&ledger, [exclusive("H100#a", "a", "2025-10-02 00:00", 20)]);

    // The two days were charged 0.33 and 0.34, and the reassignment takes back 0.34 and 0.33.
    let command: ReassignCommand =
        serde_json::from_str(r#"{"month": "2025-10", "workload": "a", "to": "b", "reason": "a loan"}"#).unwrap();
    ledger.reassign(&command, &Config::parse(&config).unwrap(), LATER).unwrap();
    assert_eq!(balances(&ledger, &config, "2026-01-15"), ["of a 0 10 0", "of b 0.67 9.33 0"]);
}

#[test]
fn the_corrections_of_a_month_that_was_closed_without_parents_count_where_its_charges_did() {
    let ledger = ledger_with([days("a", "2025-10-05", 10)]);
    close(&ledger, "2025-10", &lab().replace("parent = 'lab'", ""));
    let config = lab() + &grant("money", "a", "amount = 1000") + &grant("hours", "lab", "gpu_hours = 1000");
    assert_eq!(used(&ledger, &config), [240.0, 0.0]);

    credit(&ledger, &config, "2025-10", "a", "40");
    assert_eq!(used(&ledger, &config), [200.0, 0.0]);
    deliver_late(&ledger, [days("a", "2025-10-20", 1)]);
    assert_eq!(used(&ledger, &config), [224.0, 0.0]);
}

#[test]
fn usage_that_was_closed_without_a_price_counts_once_it_has_one() {
    let ledger = ledger_with([days("a", "2025-10-09", 4)]);
    let unpriced = by_period().replace(&flat_rate("1"), "");
    try_close(&ledger, "2025-10", &unpriced, Some("no price yet"));
    assert_eq!(statuses(&ledger, &unpriced, "2026-01-15")[0].unpriced_gpu_hours, 48.into());

    assert_eq!(used(&ledger, &by_period()), [48.0, 48.0, 0.0]);
    assert!(statuses(&ledger, &by_period(), "2026-01-15").iter().all(|status| !status.is_incomplete()));
}

#[test]
fn an_earlier_currency_is_converted_once_or_else_is_unknown() {
    let ledger = ledger_with([days("a", "2025-10-01", 10), days("a", "2025-11-01", 1)]);
    close(&ledger, "2025-10", &lab());
    credit(&ledger, &lab(), "2025-10", "a", "40");

    let in_yen = "currency = 'JPY'\n".to_owned() + &lab() + &grant("year", "a", "amount = 100000");
    let status = statuses(&ledger, &in_yen, "2026-01-15").remove(0);
    assert_eq!((status.used, status.unconverted_currencies), (Some(24.into()), vec!["USD".to_owned()]));

    let with_rate = in_yen.replace("[billing]\n", "[billing]\nexchange_rates = { USD = '150' }\n");
    assert_eq!(balances(&ledger, &with_rate, "2026-01-15"), ["year 30024 69976 0"]);
}
