//! Which grant a charge draws on, and when each will run out.

use gpuledger_billing::GrantState;

use super::*;

#[test]
fn a_bad_grant_is_refused_with_its_line() {
    let first = tenant("a", "") + &grant("first", "a", "amount = 1");
    for (second, problem) in [
        (grant("g", "a", "amount = 1, from = 2026-02-01, until = 2026-01-01"), "line 9: this grant is never in force"),
        (grant("g", "a", "amount = 1, gpu_hours = 1"), "line 9: this grant has both"),
        (grant("g", "a", "from = 2026-01-01"), "line 9: this grant needs `amount` or `gpu_hours`"),
        (grant("first", "a", "amount = 1"), "line 9: the grant \"first\" is defined twice; the first is on line 5"),
        (grant("g", "nobody", "amount = 1"), "line 9: this grant is for \"nobody\""),
        (grant(" ", "a", "amount = 1"), "line 9: a grant's name has"),
        (grant("g", "a", "gpu_hours = 0"), "line 9: this grant gives nothing"),
        (grant("g", "a", "amount = '0.005'"), "line 9: 0.005 is not a sum of USD"),
        (grant("g", "a", "amount = 1, from = 2026-01-01T12:00:00Z"), "line 9: a grant begins and ends at midnight"),
        (grant("g", "a", "gpu_hours = -5"), "line 12: \"-5\" is not a number of GPU-hours"),
        (grant("g", "a", "amount = '1,000'"), "line 12: \"1,000\" is not a sum"),
    ] {
        let error = Config::parse(&(first.clone() + &second)).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn the_grant_that_ends_first_is_drawn_first_and_only_on_its_own_days() {
    let ledger = ledger_with([days("a", "2025-10-01", 50)]);
    let config = lab()
        + &grant("year", "a", "amount = 1000, from = 2025-10-06, until = 2026-10-01")
        + &grant("pilot", "a", "amount = 100, from = 2025-10-11, until = 2025-10-21")
        + &grant("roomy", "a", "amount = 500, from = 2025-10-29, until = 2025-11-03");
    // The 45 days from 6 October cost 1080, of which `pilot` pays 100, and `roomy` pays for its 5 days.
    assert_eq!(
        balances(&ledger, &config, "2025-12-01"),
        ["year 860 140 0", "pilot 100 0 0 2025-10-15", "roomy 120 380 0"]
    );
    assert_eq!(statement(&ledger, "2025-10", &config), statement(&ledger, "2025-10", &lab()));

    let states = |day| statuses(&ledger, &config, day).iter().map(|status| status.state).collect::<Vec<_>>();
    assert_eq!(states("2025-10-20"), [GrantState::Active, GrantState::Spent, GrantState::Upcoming]);
    assert_eq!(states("2025-10-21")[1], GrantState::Ended);
}

#[test]
fn a_team_and_its_department_share_no_charge_but_money_and_hours_do() {
    let ledger = ledger_with([days("a", "2025-10-01", 10), days("b", "2025-10-01", 10), days("c", "2025-10-01", 10)]);
    let config = lab()
        + &grant("lab", "lab", "amount = 300, until = 2026-01-01")
        + &grant("team", "a", "amount = 120, until = 2026-01-01")
        + &grant("hours", "lab", "gpu_hours = '500.5'");
    // `lab` pays 24 a day for 5 days and then 48, so that it has paid 264 after 8 days.
    let expected = ["lab 300 0 60 2025-10-09", "team 120 0 0 2025-10-05", "hours 480 20.5 0"];
    assert_eq!(balances(&ledger, &config, "2025-11-01"), expected);
}

#[test]
fn a_team_that_moves_draws_on_each_department_for_its_own_time() {
    let ledger = ledger_with([days("a", "2025-10-01", 20)]);
    let config = lab()
        + "[[parent]]\ntenant = 'a'\nparent = 'works'\nfrom = 2025-10-06T12:00:00Z\n"
        + &grant("lab", "lab", "amount = 1000")
        + &grant("works", "works", "gpu_hours = 1000");
    let expected = ["lab 132 868 0", "works 348 652 0"];
    assert_eq!(balances(&ledger, &config, "2025-11-01"), expected);
    close(&ledger, "2025-10", &config);
    assert_eq!(balances(&ledger, &config, "2025-11-01"), expected);
}

#[test]
fn a_grants_days_are_those_of_the_time_zone() {
    let ledger = ledger_with([days("a", "2025-10-10", 1)]);
    let config = "timezone = 'Asia/Kathmandu'\n".to_owned()
        + &lab()
        + &grant("before", "a", "amount = 100, until = 2025-10-11")
        + &grant("after", "a", "amount = 100, from = 2025-10-10T18:15:00Z");
    assert_eq!(balances(&ledger, &config, "2025-11-01"), ["before 18.25 81.75 0", "after 5.75 94.25 0"]);
}

#[test]
fn money_counts_discounts_and_fees_and_hours_count_neither() {
    let ledger = ledger_with([days("a", "2025-10-01", 10)]);
    let config = flat_rate("1")
        + &tenant("a", "discount = '50%'")
        + "[[reservation]]\ntenant = 'a'\nmodel = 'A100'\ngpus = 1\nper_gpu_hour = 2\nfrom = 2025-10-01\n"
        + &grant("money", "a", "amount = 5000, from = 2025-10-06, until = 2025-11-06")
        + &grant("hours", "a", "gpu_hours = 5000, from = 2025-10-06");
    // There are 5 days of usage at 12, and 31 days of the fee at 24.
    assert_eq!(balances(&ledger, &config, "2025-12-01"), ["money 804 4196 0", "hours 120 4880 0"]);
}

#[test]
fn usage_without_a_price_is_unknown_and_not_free() {
    let ledger = ledger_with([days("a", "2025-10-01", 10)]);
    let grants = tenant("a", "") + &grant("money", "a", "amount = 500") + &grant("hours", "a", "gpu_hours = 500");
    assert_eq!(balances(&ledger, &grants, "2025-11-01"), ["money unknown unknown 0", "hours 240 260 0"]);

    let partly = grants + &flat_rate("1") + "from = 2025-10-08\n";
    assert_eq!(balances(&ledger, &partly, "2025-11-01")[0], "money 72 428 0");
    let unpriced: Vec<Decimal> =
        statuses(&ledger, &partly, "2025-11-01").iter().map(|status| status.unpriced_gpu_hours).collect();
    assert_eq!(unpriced, [168.into(), Decimal::ZERO]);
}

#[test]
fn the_forecast_keeps_the_pace_of_thirty_days_and_moves_on_to_the_next_grant() {
    // A second GPU in September makes the whole history's pace differ from the recent one.
    let ledger = ledger_with([days("a", "2025-09-01", 61), exclusive("H100#2", "a", "2025-09-01 00:00", 10 * 24 * 60)]);
    let config = lab()
        + &grant("first", "a", "amount = 1800, from = 2025-09-01, until = 2025-12-01")
        + &grant("second", "a", "amount = 250, from = 2025-09-01, until = 2026-01-01")
        + &grant("ample", "a", "gpu_hours = 9000, from = 2025-10-27, until = 2026-01-01")
        + &grant("idle", "b", "amount = 10");
    let outlook = |day| {
        let shown = |status: GrantStatus| (status.per_day.map(|pace| pace.as_f64()), status.runs_out_on);
        statuses(&ledger, &config, day).into_iter().map(shown).collect::<Vec<_>>()
    };
    // 1704 is spent, so 96 lasts for 4 days. The 250 then lasts for 10 days and 10 hours.
    let expected = [
        (Some(24.0), Some("2025-11-04".to_owned())),
        (Some(0.0), Some("2025-11-15".to_owned())),
        (Some(24.0), None),
        (Some(0.0), None),
    ];
    assert_eq!(outlook("2025-11-01"), expected);
    assert_eq!(outlook("2025-10-27")[2], (None, None), "a grant has no pace on its first day");
}
