//! Last month's figure, the budget, the grants and the top lists, for each reader of a statement.

use gpuledger::ledger::{Ledger, Pricing, ReportQuery};
use gpuledger_model::config::Config;
use serde_json::json;

use super::*;
use crate::grants::grant;

/// Returns the JSON of a month for `scope`. Only the whole fleet's is not in full.
fn report(ledger: &Ledger, month: &str, config: &str, scope: &[&str]) -> Value {
    let month = month.parse().unwrap();
    let query = ReportQuery { month, pricing: Pricing::AsClosed, with_days: false, in_full: !scope.is_empty() };
    let scope: Vec<String> = scope.iter().map(|&name| name.to_owned()).collect();
    json!(ledger.report(&query, &scope, &Config::parse(config).unwrap(), LATER).unwrap().statement)
}

fn overview_of<'a>(statement: &'a Value, tenant: &str) -> &'a Value {
    &statement["tenants"].as_array().unwrap().iter().find(|total| total["tenant"] == tenant).unwrap()["overview"]
}

/// Returns each entry of a top list as "name cost".
fn top(list: &Value, name: &str) -> Vec<String> {
    let describe = |entry: &Value| format!("{} {}", entry[name].as_str().unwrap(), entry["cost"].as_str().unwrap());
    list.as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn a_month_without_a_predecessor_is_unknown_and_a_tenant_absent_from_one_had_nothing() {
    let ledger = ledger_with(usage());
    assert_eq!(report(&ledger, "2025-09", TERMS, &["vision"])["overview"]["last_month"], Value::Null);
    let last_month = |tenant| report(&ledger, "2025-10", TERMS, &[tenant])["overview"]["last_month"].clone();
    let september =
        json!({"month": "2025-09", "status": "open", "currency": "USD", "gpu_hours": "4.000000", "cost": "8.00"});
    assert_eq!(last_month("vision"), september);
    assert_eq!(last_month("speech")["cost"], "0.00");
}

#[test]
fn a_closed_month_shows_its_frozen_budget_and_the_fleets_statement_stays_the_same() {
    let ledger = ledger_with(usage());
    let hash = close(&ledger, "2025-10", TERMS).closed.unwrap().hash;
    let before = report(&ledger, "2025-10", TERMS, &[]);
    let budget = json!({"amount": "25.00", "used": "26.00", "remaining": "-1.00"});
    assert_eq!(before, json!(statement(&ledger, "2025-10", TERMS)));

    close(&ledger, "2025-09", TERMS);
    let raised = TERMS.replace("'25'", "'500'");
    assert_eq!(report(&ledger, "2025-10", &raised, &[]), before);
    assert_eq!(report(&ledger, "2025-10", &raised, &["vision"])["overview"]["budget"], budget);
    assert_eq!(before["closed"]["hash"], hash);
    assert!(!json!(statement(&ledger, "2025-10", TERMS)).to_string().contains("overview"));
}

#[test]
fn a_department_sees_only_the_part_of_a_team_that_was_its_own() {
    let mut spans = usage();
    spans.push(exclusive("H100#1", "listener", "2025-09-10 00:00", 60));
    let ledger = ledger_with(spans);
    let moved = format!("{TERMS}[[parent]]\ntenant = 'vision'\nparent = 'product'\nfrom = 2025-10-16\n");
    let [research, product, vision] =
        ["research", "product", "vision"].map(|name| report(&ledger, "2025-10", &moved, &[name]));

    assert_eq!(top(&research["overview"]["top_users"], "user"), ["trainer 20.00", "listener 17.50"]);
    assert_eq!(top(&overview_of(&research, "vision")["top_jobs"], "workload"), ["trainer 20.00"]);
    assert_eq!(top(&product["overview"]["top_jobs"], "workload"), ["tuner 6.00"]);
    assert_eq!(top(&vision["overview"]["top_jobs"], "workload"), ["trainer 20.00", "tuner 6.00"]);

    let last_month = [&research, &product, &vision].map(|statement| &statement["overview"]["last_month"]["cost"]);
    assert_eq!(last_month, ["10.00", "0.00", "8.00"]);
    assert_eq!(research["overview"]["budget"]["used"], "37.50");
    // The team's budget would tell each head what the other has paid.
    for statement in [&research, &product] {
        assert!(!statement.to_string().contains("26.00"), "{statement}");
    }
}

#[test]
fn the_top_lists_have_the_five_that_cost_most_and_split_files_have_them_too() {
    let spans =
        (1..=7).map(|hours| exclusive(&format!("H100#{hours}"), &format!("u{hours}"), "2025-10-05 00:00", 60 * hours));
    let config = format!("{}[[tenant]]\nname = 'lab'\nmatch = [{{ user = 'u*' }}]", flat_rate("1.50"));
    let folder = TestFolder::new(&config, spans);
    folder.run("report --month 2025-10 --format json --split files");
    let file: Value = serde_json::from_slice(&std::fs::read(folder.path("files/2025-10-lab.json")).unwrap()).unwrap();
    assert_eq!(top(&file["overview"]["top_users"], "user"), ["u7 10.50", "u6 9.00", "u5 7.50", "u4 6.00", "u3 4.50"]);
    assert_eq!(file, folder.json("report --month 2025-10 --tenant lab"));
    for format in ["table", "html"] {
        folder.assert_prints(&format!("report --month 2025-10 --tenant lab --format {format}"), "Top users");
    }
}

#[test]
fn a_statement_shows_the_grants_of_its_month_as_they_stood_at_its_end() {
    let mut spans = usage();
    spans.push(exclusive("H100#1", "trainer", "2025-11-10 00:00", 600));
    let config = TERMS.to_owned()
        + &grant("year", "vision", "amount = 100, from = 2025-01-01, until = 2026-01-01")
        + &grant("spring", "vision", "amount = 5, until = 2025-06-01")
        + &grant("other", "speech", "amount = 77");
    let folder = TestFolder::new(&config, spans);
    folder.run("close --month 2025-10");

    // September has cost 8.00, and October 26.00.
    let grants = &folder.json("report --month 2025-10 --tenant vision")["overview"]["grants"];
    assert_eq!(json!([grants[0]["name"], grants[0]["remaining"], grants[1]]), json!(["year", "66.00", null]));
    for format in ["table", "html"] {
        let arguments = format!("report --month 2025-10 --tenant vision --format {format}");
        folder.assert_prints(&arguments, "34.00 of 100.00 USD used, 66.00 left");
    }
}

#[test]
fn a_correction_does_not_show_a_former_department_how_the_teams_balances_stand() {
    let ledger = ledger_with(usage());
    let config = format!("{TERMS}[[parent]]\ntenant = 'vision'\nparent = 'product'\nfrom = 2025-10-01\n")
        + &grant("year", "vision", "amount = 100, from = 2025-01-01, until = 2026-01-01");
    for month in ["2025-09", "2025-10"] {
        close(&ledger, month, &config);
    }
    deliver_late(&ledger, [exclusive("H100#9", "trainer", "2025-09-20 00:00", 60)]);

    // Of the 36.00 that the grant has paid by November, 26.00 are from the team's time in `product`.
    let [research, vision] = ["research", "vision"].map(|name| report(&ledger, "2025-11", &config, &[name]));
    assert_eq!(vision["overview"]["grants"][0]["used"], "36.00");
    assert_eq!(research["total"], "2.00");
    let shown = overview_of(&research, "vision");
    assert!(shown["grants"][0].is_null() && shown["budget"].is_null(), "{shown}");

    let product = report(&ledger, "2025-10", &config, &["product"]);
    assert_eq!(overview_of(&product, "vision")["grants"][0]["name"], "year");
}
