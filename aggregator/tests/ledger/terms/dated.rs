//! Dated discounts, negotiated rates and moves between parents. Every expected figure is worked out by hand.

use gpuledger_billing::{Group, Statement};
use gpuledger_model::usage::record::Holder;

use crate::support::*;

/// Returns each group as "name within GPU-hours cost".
fn shown(groups: &[Group]) -> Vec<String> {
    let show = |group: &Group| {
        let [name, within] = [&group.name, &group.within].map(|name| name.as_deref().unwrap_or("-"));
        format!("{name} {within} {} {}", group.gpu_hours.normalize(), group.cost.unwrap())
    };
    groups.iter().map(show).collect()
}

fn narrowed(statement: &Statement, tenant: &str) -> Statement {
    let mut narrowed = statement.clone();
    narrowed.narrow_to(tenant);
    narrowed
}

#[test]
fn a_discount_begins_at_its_local_midnight_and_leaves_earlier_days_alone() {
    // Midnight on the 16th in Kathmandu is 18:15 UTC on the 15th.
    let ledger = ledger_with([
        exclusive("H100#1", "vision", "2026-09-15 17:00", 60),
        exclusive("H100#1", "vision", "2026-10-15 17:00", 240),
        exclusive("H100#2", "speech", "2026-10-15 17:00", 240),
    ]);
    let config = format!(
        "timezone = 'Asia/Kathmandu'\n{}{}[[discount]]\ntenant = 'vision'\npercent = '15%'\nfrom = 2026-10-16",
        tenant("vision", "discount = '10%'"),
        flat_rate("10")
    );
    assert_eq!(lines(&ledger, "2026-09", &config), ["vision 1 9.00"]);
    assert_eq!(lines(&ledger, "2026-10", &config), ["speech 4 40.00", "vision 1.25 11.25", "vision 2.75 23.38"]);
}

#[test]
fn a_dated_discount_applies_to_a_reservations_fee_and_to_a_pool() {
    let ledger = ledger_with([
        exclusive("H100#1", "vision", "2026-11-10 23:00", 120),
        exclusive("T4#1", "vision", "2026-11-10 23:00", 120),
        exclusive("T4#2", "speech", "2026-11-10 23:00", 90),
    ]);
    let config = tenant("vision", "")
        + "[[rate]]\nmodel = 'T4'\nrecover_per_month = '300'\n\
           [[reservation]]\ntenant = 'vision'\nmodel = 'H100'\ngpus = 1\nper_gpu_hour = '2'\n\
           from = 2026-11-10\nuntil = 2026-11-12\n\
           [[discount]]\ntenant = 'vision'\npercent = '50%'\nfrom = 2026-11-11";
    // The pool's weights are 1.5, 1 and 0.5 hours.
    let expected =
        ["speech 1.5 150.00", "vision 0 48.00", "vision 0 24.00", "vision 2 0.00", "vision 1 100.00", "vision 1 50.00"];
    assert_eq!(lines(&ledger, "2026-11", &config), expected);
}

#[test]
fn a_tenants_own_rate_comes_before_its_parents_and_the_general_one_wherever_it_is_written() {
    let names = ["speech", "vision", "web"];
    let ledger = ledger_with(names.map(|name| exclusive(&format!("H100#{name}"), name, "2026-11-10 23:00", 120)));
    let config = tenant("vision", "parent = 'research'")
        + &tenant("speech", "parent = 'research'")
        + &flat_rate("10")
        + "[[rate]]\ntenant = 'research'\nper_gpu_hour = '8'\n\
           [[rate]]\ntenant = 'vision'\nper_gpu_hour = '5'\nfrom = 2026-11-11";
    assert_eq!(lines(&ledger, "2026-11", &config), ["speech 2 16.00", "vision 1 8.00", "vision 1 5.00", "web 2 20.00"]);

    let hidden = config + "\n[[rate]]\ntenant = 'research'\nmodel = 'H100'\nper_gpu_hour = '7'";
    let error = gpuledger_model::config::Config::parse(&hidden).unwrap().check_effect().unwrap_err();
    assert!(error.to_string().contains("can never apply"), "{error}");
}

#[test]
fn a_team_that_moves_gets_one_statement_and_each_parent_only_its_own_days() {
    let ledger = ledger_with([
        exclusive("H100#1", "vision", "2026-11-15 23:00", 180),
        exclusive("H100#2", "speech", "2026-11-20 00:00", 60),
    ]);
    let config = tenant("vision", "parent = 'research'\ncost_centre = '0417'")
        + &tenant("speech", "parent = 'research'")
        + &flat_rate("0.333")
        + "[[parent]]\ntenant = 'vision'\nparent = 'product'\nfrom = 2026-11-16\n\
           [[funding]]\ntenant = 'vision'\ncost_centre = '9000'\nfrom = 2026-11-16";
    let whole = statement(&ledger, "2026-11", &config);

    // The three hours are rounded as one line to 1.00, which is then divided.
    assert_eq!(lines(&ledger, "2026-11", &config), ["speech 1 0.33", "vision 1 0.33", "vision 2 0.67"]);
    assert_eq!(shown(&whole.parents), ["product - 2 0.67", "research - 2 0.66"]);
    assert_eq!(shown(&whole.cost_centres), ["0417 - 1 0.33", "9000 - 2 0.67", "- - 1 0.33"]);
    assert_eq!(narrowed(&whole, "vision").total.to_string(), "1.00");

    for (parent, total, hidden) in
        [("research", "0.66", ["product", "9000"]), ("product", "0.67", ["research", "0417"])]
    {
        let own = narrowed(&whole, parent);
        assert_eq!([own.total.to_string(), own.gpu_hours.to_string()], [total, "2.000000"]);
        let json = serde_json::json!(own).to_string();
        assert!(hidden.iter().all(|name| !json.contains(&format!("{name:?}"))), "{json}");
    }
}

#[test]
fn a_department_that_moves_is_in_each_of_its_parents_groups_for_its_time() {
    let ledger = ledger_with([exclusive("H100#1", "vision", "2026-11-15 23:00", 180)]);
    let config = tenant("vision", "parent = 'research'")
        + &flat_rate("1")
        + "[[parent]]\ntenant = 'research'\nparent = 'labs'\nfrom = 2026-11-16";
    let parents = statement(&ledger, "2026-11", &config).parents;
    assert_eq!(shown(&parents), ["labs - 2 2.00", "research - 1 1.00", "research labs 2 2.00"]);
}

#[test]
fn a_team_has_its_parents_reservation_and_discount_only_while_it_belongs_to_it() {
    let ledger = ledger_with([
        exclusive("H100#1", "vision", "2026-11-15 23:00", 180),
        unheld("H100#1", Holder::Idle, "2026-11-16 02:00", 60),
    ]);
    let config = tenant("vision", "")
        + &tenant("research", "discount = '50%'")
        + &flat_rate("10")
        + "[[parent]]\ntenant = 'vision'\nparent = 'research'\nfrom = 2026-11-16\n\
           [[reservation]]\ntenant = 'research'\ngpus = 1\nper_gpu_hour = '2'\n\
           from = 2026-11-15T23:00:00\nuntil = 2026-11-16T01:00:00";
    assert_eq!(lines(&ledger, "2026-11", &config), ["research 0 2.00", "vision 1 10.00", "vision 2 5.00"]);
}

#[test]
fn dated_terms_are_frozen_by_a_close() {
    let ledger = ledger_with([exclusive("H100#1", "vision", "2026-10-20 00:00", 60)]);
    let plain = LENIENT.to_owned() + &tenant("vision", "") + &flat_rate("10");
    close(&ledger, "2026-10", &(plain.clone() + "[[discount]]\ntenant = 'vision'\npercent = '15%'\nfrom = 2026-10-16"));

    deliver_late(&ledger, [exclusive("H100#2", "vision", "2026-10-15 23:00", 120)]);
    let expected = ["vision 2026-10 late_usage 1 10.00", "vision 2026-10 late_usage 1 8.50"];
    assert_eq!(corrections(&ledger, "2026-11", &plain), expected);
}
