//! Grants in the command, the SQL view and the metrics.

use gpuledger::metrics::Metrics;
use prometheus_client::registry::Registry;
use serde_json::json;

use super::*;
use crate::commands::TestFolder;

#[test]
fn the_manuals_example_is_what_the_command_prints() {
    let page = include_str!("../../../../docs/concepts/grants.md");
    let block = |start: &str| page.split_once(start).unwrap().1.split_once("```").unwrap().0;
    let folder = TestFolder::new(block("```toml\n"), []);
    folder.write("usage.csv", "tenant,start,end,gpus,model\nvision,2025-10-01T00:00:00Z,2025-11-10T00:00:00Z,2,H100\n");
    folder.run("import usage.csv");
    assert_eq!(folder.run("grants --at 2025-11-01"), block("$ gpuledger grants --at 2025-11-01\n"));
}

#[test]
fn json_csv_and_the_view_have_the_same_figures() {
    let config =
        lab() + &grant("=pilot", "a", "amount = 200, until = 2025-12-01") + &grant("b's", "b", "gpu_hours = 5");
    let folder = TestFolder::new(&config, [days("a", "2025-10-27", 10)]);

    let expected = json!([{
        "name": "=pilot", "tenant": "a", "unit": "USD", "from": null, "until": "2025-12-01", "state": "ended",
        "amount": "200.00", "used": "200.00", "remaining": "0.00", "overdrawn": "40.00", "unpriced_gpu_hours": "0.000000",
        "unconverted_currencies": [], "per_day": null, "ran_out_on": "2025-11-04", "runs_out_on": null, "simulated": false,
    }]);
    assert_eq!(folder.json("grants --tenant a"), expected);
    let csv = folder.run("grants --format csv");
    let row = "'=pilot,a,USD,,2025-12-01,ended,200.00,200.00,0.00,40.00,0.000000,,,2025-11-04,,false";
    assert_eq!((csv.lines().nth(1), csv.lines().count()), (Some(row), 3));

    let query = ":: SELECT used::INT AS used, runs_out_on - DATE '2025-11-01' AS days FROM grants WHERE tenant = 'a'";
    assert_eq!(folder.run(&format!("query --format csv {query}")), "used,days\n200,\n");
    assert_eq!(folder.run(&format!("query --format csv --month 2025-10 {query}")), "used,days\n120,3\n");

    folder.write("c.toml", &lab());
    assert_eq!(folder.json("grants"), json!([]));
}

#[test]
fn the_grants_in_force_are_metrics() {
    let config = lab()
        + &grant("pilot", "a", "amount = 300")
        + &grant("hours", "a", "gpu_hours = 200")
        + &grant("over", "a", "amount = 1, until = 2025-01-01");
    let review =
        ledger_with([days("a", "2025-10-01", 10)]).review(&Config::parse(&config).unwrap(), at("2025-10-11 00:00"));
    let metrics = Metrics::default();
    metrics.set_review(review.unwrap());
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();

    let runs_out = at("2025-10-13 00:00").0 / 1_000;
    for series in [
        "gpuledger_grant_limit{grant=\"pilot\",tenant=\"a\",unit=\"USD\"} 300\n",
        "gpuledger_grant_used{grant=\"pilot\",tenant=\"a\",unit=\"USD\"} 240\n",
        "gpuledger_grant_remaining{grant=\"pilot\",tenant=\"a\",unit=\"USD\"} 60\n",
        "gpuledger_grant_overdrawn{grant=\"hours\",tenant=\"a\",unit=\"GPU-hours\"} 40\n",
        &format!("gpuledger_grant_run_out_timestamp_seconds{{grant=\"pilot\",tenant=\"a\"}} {runs_out}\n"),
    ] {
        assert!(text.contains(series), "{series} in {text}");
    }
    assert!(!text.contains("grant=\"over\""));
}
