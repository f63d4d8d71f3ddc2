//! Rate cards, reservations, discounts, idle cost and cost recovery. Every expected figure is worked out by hand.

use gpuledger_model::config::Config;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Holder, Measure, Sharing, Slice};
use proptest::prelude::*;
use rust_decimal::Decimal;

use crate::support::*;

const NOON: &str = "2026-11-10 12:00";

fn reservation(name: &str, gpus: f64, more: &str) -> String {
    format!(
        "[[reservation]]\ntenant = '{name}'\ngpus = {gpus}\nper_gpu_hour = '1'\nfrom = 2026-11-10T12:00:00\n{more}\n"
    )
}

#[test]
fn a_rate_can_be_for_a_priority_class() {
    let ledger = ledger_with(["a", "b", "c"].map(|name| exclusive(&format!("H100#{name}"), name, NOON, 60)));
    let config = tenant("a", "priority = 'protected'")
        + &tenant("b", "priority = 'best-effort'")
        + "[[rate]]\npriority = 'protected'\nper_gpu_hour = 5\n[[rate]]\npriority = 'best-effort'\nper_gpu_hour = 1\n"
        + &flat_rate("3");
    assert_eq!(lines(&ledger, "2026-11", &config), ["a 1 5.00", "b 1 1.00", "c 1 3.00"]);
}

#[test]
fn time_is_billed_as_held_as_active_or_as_the_larger_and_unknown_activity_as_held() {
    let half = Slice { weight: Parts(2_520_000), ..Slice::whole() };
    let hour = |start: &str| {
        span_on("H100#1", half.clone(), user("a", Sharing::TimeSlice), at(start), at(start) + 60 * MINUTE)
    };
    // The tenant holds half of the GPU for three hours. It is active for 0.1 h, for 0.8 h, and for an unknown time.
    let ledger =
        ledger_with([active(hour(NOON), 0.2), active(hour("2026-11-10 13:00"), 1.6), hour("2026-11-10 14:00")]);
    for (bill_by, cost) in [("held", "15.00"), ("active", "14.00"), ("larger", "18.00")] {
        let config = format!("[billing]\nbill_by = '{bill_by}'\n{}", flat_rate("10"));
        assert_eq!(lines(&ledger, "2026-11", &config), [format!("a 1.5 {cost}")], "{bill_by}");
    }
    assert_eq!(lines(&ledger, "2026-11", &(flat_rate("10") + "bill_by = 'active'")), ["a 1.5 14.00"]);
}

#[test]
fn memory_and_energy_are_lines_of_their_own_and_what_is_unknown_is_not_called_free() {
    let known = measured(exclusive("H100#1", "a", NOON, 120), Measure::Energy, 1_800_000_000);
    let known = measured(known, Measure::Memory, (40 << 20) * 120 * MINUTE as u64);
    let ledger = ledger_with([known, exclusive("H100#2", "a", NOON, 60), exclusive("H100#3", "b", NOON, 60)]);
    let config = flat_rate("2") + "per_gib_hour = '0.01'\nper_kwh = '0.30'";
    let json = serde_json::json!(statement(&ledger, "2026-11", &config));
    let shown = |tenant: usize, line: usize| {
        let line = &json["tenants"][tenant]["lines"][line];
        format!("{} {} {} {}", line["kind"], line["rate"]["quantity"], line["cost"], line["unknown_gpu_hours"])
            .replace('"', "")
    };
    assert_eq!([shown(0, 1), shown(0, 2)], ["memory 80.000000 0.80 1.000000", "energy 0.500000 0.15 1.000000"]);
    assert_eq!(shown(1, 2), "energy null null 1.000000");
    assert_eq!([&json["total"], &json["unpriced_gpu_hours"]], ["8.95", "0.000000"]);
}

#[test]
fn a_discount_is_inherited_and_applied_before_the_one_rounding() {
    let ledger = ledger_with([exclusive("H100", "a", NOON, 30)]);
    let config = tenant("lab", "discount = '12.5%'") + &tenant("a", "parent = 'lab'") + &flat_rate("0.07");
    // Rounded first, 0.035 would be 0.04, and still 0.04 after the discount.
    assert_eq!(lines(&ledger, "2026-11", &config), ["a 0.5 0.03"]);
}

#[test]
fn a_reservation_is_paid_whether_or_not_it_is_used_and_covers_each_hour_by_itself() {
    // Three GPUs in the first hour, none in the second, and one in the third.
    let first = (0..3).map(|index| exclusive(&format!("H100#{index}"), "a", NOON, 60));
    let ledger =
        ledger_with(first.chain([exclusive("H100#0", "a", "2026-11-10 14:00", 60), exclusive("A100", "a", NOON, 60)]));
    let config =
        tenant("a", "") + &flat_rate("4") + &reservation("a", 2.0, "model = 'H100'\nuntil = 2026-11-10T15:00:00");
    assert_eq!(lines(&ledger, "2026-11", &config), ["a 0 6.00", "a 1 4.00", "a 4 4.00"]);
    let with_burst = config.replace("match = [{ user = 'a' }]", "match = [{ user = 'a' }]\ndiscount = '50%'")
        + "burst_per_gpu_hour = '7'";
    assert_eq!(lines(&ledger, "2026-11", &with_burst), ["a 0 3.00", "a 1 2.00", "a 4 3.50"]);
    assert_eq!(statement(&ledger, "2026-11", &config).tenants[0].lines[2].reserved_gpu_hours, 3.into());
}

#[test]
fn reservations_add_up_cover_descendants_and_run_only_up_to_now() {
    let ledger = ledger_with((0..3).map(|index| exclusive(&format!("H100#{index}"), "a", NOON, 120)));
    let config =
        tenant("lab", "") + &tenant("a", "parent = 'lab'") + &reservation("lab", 2.0, "") + &reservation("a", 1.0, "");
    let statement =
        ledger.statement("2026-11".parse().unwrap(), &Config::parse(&config).unwrap(), at("2026-11-10 16:30")).unwrap();
    let costs: Vec<String> =
        statement.tenants.iter().map(|tenant| format!("{} {}", tenant.tenant, tenant.cost.unwrap())).collect();
    assert_eq!(
        (costs, statement.unpriced_gpu_hours),
        (vec!["a 4.50".to_owned(), "lab 9.00".to_owned()], Decimal::ZERO)
    );
    // November has 492 hours from noon on the 10th, and December 744.
    assert_eq!(lines(&ledger, "2026-11", &config), ["a 0 492.00", "a 6 0.00", "lab 0 984.00"]);
    assert_eq!(lines(&ledger, "2026-12", &config), ["a 0 744.00", "lab 0 1488.00"]);
}

#[test]
fn nothing_is_charged_for_a_device_that_is_down_not_even_as_a_reservation_or_as_idle_cost() {
    let config = "[billing]\nidle = 'proportional'\n".to_owned() + &tenant("a", "") + &flat_rate("4");
    let config = config + &reservation("a", 2.0, "until = 2026-11-10T14:00:00");
    let spans = [exclusive("H100#1", "a", NOON, 120), unheld("H100#2", Holder::Down, NOON, 120)];
    assert_eq!(lines(&ledger_with(spans.clone()), "2026-11", &config), ["a 0 2.00", "a 2 0.00"]);
    // With a third GPU free for an hour, the tenant could have had what it reserved then.
    let ledger = ledger_with(spans.into_iter().chain([unheld("H100#3", Holder::Idle, NOON, 60)]));
    assert_eq!(lines(&ledger, "2026-11", &config), ["a 0 3.00", "a 2 0.00"]);
}

#[test]
fn idle_cost_stays_with_the_operator_or_is_spread_to_the_cent() {
    let used = [("a", 60), ("b", 120), ("c", 240)]
        .map(|(name, minutes)| exclusive(&format!("H100#{name}"), name, NOON, minutes));
    let idle = [unheld("H100#idle", Holder::Idle, NOON, 60), unheld("A100", Holder::Idle, NOON, 180)];
    let ledger = ledger_with(used.into_iter().chain(idle));
    for (policy, costs, operator) in [
        ("idle = 'operator'", vec!["1.00", "2.00", "4.00"], "4.00"),
        // Nobody used the A100, so its cost has nobody to fall on.
        ("idle = 'proportional'", vec!["1.14", "2.29", "4.57"], "3.00"),
        ("idle = 'even'", vec!["1.34", "2.33", "4.33"], "3.00"),
        ("idle = 'fixed'\nidle_shares = { a = 2, d = 1 }", vec!["3.67", "2.00", "4.00", "1.33"], "0.00"),
    ] {
        let config =
            format!("[billing]\n{policy}\n{}{}{}", tenant("a", ""), tenant("d", "discount = '50%'"), flat_rate("1"));
        let statement = statement(&ledger, "2026-11", &config);
        assert_eq!(
            statement.tenants.iter().map(|tenant| tenant.cost.unwrap().to_string()).collect::<Vec<_>>(),
            costs,
            "{policy}"
        );
        assert_eq!(
            (statement.operator.cost.to_string(), statement.total + statement.operator.cost),
            (operator.into(), 11.into())
        );
    }
}

#[test]
fn a_pools_cost_is_recovered_to_the_minor_unit() {
    let used = ["a", "b", "c"].map(|name| exclusive(&format!("H100#{name}"), name, NOON, 60));
    let ledger = ledger_with(used.into_iter().chain([unheld("H100#idle", Holder::Idle, NOON, 60)]));
    let pool = "[[rate]]\nmodel = 'H100'\nrecover_per_month = 1000\n";
    assert_eq!(lines(&ledger, "2026-11", pool), ["a 1 333.34", "b 1 333.33", "c 1 333.33"]);
    assert_eq!(lines(&ledger, "2026-11", &format!("currency = 'JPY'\n{pool}")), ["a 1 334", "b 1 333", "c 1 333"]);

    let narrowed = format!(
        "[billing]\nidle = 'even'\n{}{pool}priority = 'protected'\n{}",
        tenant("a", "priority = 'protected'"),
        flat_rate("1")
    );
    assert_eq!(
        lines(&ledger, "2026-11", &narrowed),
        ["a 1 1000.00", "b 1 1.00", "c 1 1.00"],
        "its idle time is paid for"
    );

    let discounted = statement(&ledger, "2026-11", &(tenant("a", "discount = '50%'") + pool));
    assert_eq!((discounted.pools[0].per_gpu_hour, discounted.tenants[0].cost), (Some(400.into()), Some(200.into())));
    assert_eq!((discounted.total, discounted.operator.cost), (1_000.into(), 0.into()));

    let reserved = tenant("a", "") + pool + &reservation("a", 1.0, "model = 'H100'\nuntil = 2026-11-11T12:00:00");
    assert_eq!(lines(&ledger, "2026-11", &reserved), ["a 0 24.00", "a 1 0.00", "b 1 488.00", "c 1 488.00"]);
    assert_eq!(statement(&ledger, "2026-11", &format!("{pool}until = 2026-11-16")).total, 500.into());
    assert_eq!(statement(&ledger, "2026-12", pool).operator.cost, 1_000.into(), "nobody used it");
}

#[test]
fn statements_roll_up_by_parent_and_cost_centre() {
    let ledger = ledger_with(
        [("a", 60), ("b", 120), ("c", 240), ("lab", 480)].map(|(name, minutes)| exclusive(name, name, NOON, minutes)),
    );
    let config = tenant("lab", "parent = 'research'\ncost_centre = '1'") + &tenant("a", "parent = 'lab'");
    let statement = statement(
        &ledger,
        "2026-11",
        &(config + &tenant("b", "parent = 'research'\ncost_centre = '2'") + &flat_rate("1")),
    );
    let shown = |groups: &[gpuledger_billing::Group]| {
        groups
            .iter()
            .map(|group| format!("{} {}", group.name.as_deref().unwrap_or("-"), group.cost.unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(shown(&statement.parents), ["lab 9.00", "research 11.00", "- 4.00"]);
    assert_eq!(shown(&statement.cost_centres), ["1 9.00", "2 2.00", "- 4.00"]);
}

#[test]
fn a_mistake_in_the_terms_is_an_error_with_its_line() {
    for (config, expected) in [
        (tenant("a", "discount = 10"), "line 4: \"10\" is not a percentage"),
        (tenant("a", "discount = '101%'"), "line 4"),
        (format!("currency = 'JPY'\n{}", tenant("a", "budget = '10.50'")), "line 5: 10.5 is not a sum of JPY"),
        (reservation("nobody", 1.0, ""), "line 1: this reservation is for \"nobody\""),
        (tenant("a", "") + &reservation("a", 0.0, ""), "gpus is a number above 0"),
        (tenant("a", "") + "[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1", "needs `from`"),
        ("[billing]\nidle = 'fixed'".to_owned(), "needs idle_shares"),
        (
            "[billing]\nidle = 'fixed'\nidle_shares = { b = 1 }".to_owned(),
            "\"b\", which is not a configured [[tenant]]",
        ),
        (flat_rate("1") + "recover_per_month = 5", "or else recover_per_month"),
    ] {
        let error = Config::parse(&config).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_terms_the_days_add_up_and_cutting_by_day_changes_no_line(
        jobs in prop::collection::vec((0..3_usize, 0..40_000_i64, 1..3_000_i64, 0.0..1.0_f64), 1..8),
        bill_by in prop::sample::select(vec!["held", "active", "larger"]),
        reserved in any::<bool>(),
    ) {
        let spans = jobs.iter().enumerate().flat_map(|(index, &(owner, start, minutes, busy))| {
            let device = format!("{}#{index}", ["H100", "A100"][index % 2]);
            let start = at("2026-11-01 00:07") + start * MINUTE;
            let end = start + minutes * MINUTE + 7;
            let held = span_on(&device, Slice::whole(), user(["a", "b", "c"][owner], Sharing::Exclusive), start, end);
            let idle = span_on(&device, Slice::whole(), Holder::Idle, end, end + 99 * MINUTE);
            [measured(active(held, busy), Measure::Energy, 7_777_777), idle]
        });
        let config = format!(
            "timezone = 'America/St_Johns'\n[billing]\nidle = 'proportional'\nbill_by = '{bill_by}'\n{}{}\
             [[rate]]\nmodel = 'A100'\nrecover_per_month = '999.99'\n[[rate]]\nper_gpu_hour = '2.37'\nper_kwh = 91\nuntil = 2026-11-13T09:15:00\n{}",
            tenant("a", "discount = '7%'"), if reserved { reservation("a", 0.3, "") } else { String::new() }, flat_rate("3.11"),
        );
        let ledger = ledger_with(spans);
        let parsed = Config::parse(&config).unwrap();
        let (by_day, days) = ledger.statement_by_day("2026-11".parse().unwrap(), &parsed, LATER).unwrap();
        prop_assert_eq!(&by_day, &statement(&ledger, "2026-11", &config));
        for tenant in &by_day.tenants {
            let tenants_days = days.iter().filter(|day| day.tenant == tenant.tenant);
            prop_assert_eq!(Some(tenants_days.filter_map(|day| day.cost).sum()), tenant.cost);
        }
    }
}
