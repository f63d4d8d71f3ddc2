//! The requests of `gpuledger price`, on usage that is small enough to price by hand.
//!
//! The tests in `tests/real/archive` compare the command with real aggregators, through Spark.

use gpuledger_billing::link_hash;
use gpuledger_billing::price_command::{Step, answer};
use serde_json::{Value, json};

const OCTOBER_START_MS: i64 = 1_759_276_800_000;
const HOUR_MS: i64 = 3_600_000;
const NOVEMBER_START_MS: i64 = OCTOBER_START_MS + 31 * 24 * HOUR_MS;
const GPU_HOUR: i64 = 5_040_000 * HOUR_MS;

/// Vision has reserved one GPU for October's first hour at 1.00, and anything else costs 2.50.
const TERMS: &str = r#"
[[tenant]]
name = "vision"
match = [{ namespace = "vision-*" }, { labels = { team = "cv" } }, { imported_tenant = "old-lab" }]

[[reservation]]
tenant = "vision"
gpus = 1
per_gpu_hour = "1.00"
from = 2025-10-01
until = 2025-10-01T01:00:00

[[rate]]
per_gpu_hour = "2.50"
"#;

fn ask(step: Step, request: &Value) -> Result<Value, String> {
    let input = json!({"version": 1, "request": request}).to_string();
    let output = answer(step, input.as_bytes()).map_err(|error| error.to_string())?;
    Ok(serde_json::from_str(&output).expect("an answer is JSON"))
}

#[track_caller]
fn assert_refused(step: Step, request: &Value, cause: &str) {
    let message = ask(step, request).expect_err(cause);
    assert!(message.contains(cause), "{message}");
}

fn snapshot(aggregator: &str, terms: &str) -> Value {
    json!({
        "aggregator": aggregator, "snapshot": 1, "taken_ms": NOVEMBER_START_MS, "terms": terms,
        "ledger": {"settled": [], "currency_decimals": 2, "month_starts_ms": {}, "billing_version": "v2"},
        "closed_months": [], "credits": [], "reassignments": [],
    })
}

fn cell(tenant: &str, gpu_hours: i64) -> Value {
    json!({
        "period": OCTOBER_START_MS, "state": "held", "tenant": tenant, "cluster": "east", "model": "H100", "profile": "",
        "slice_parts": 5_040_000, "slurm_type": false, "basis": "measured",
        "held": gpu_hours * GPU_HOUR, "larger": gpu_hours * GPU_HOUR,
    })
}

/// In October's first hour vision held three GPUs and speech held two, and three more sent nothing.
fn statement_request() -> Value {
    let pass = json!({
        "cells": [cell("speech", 2), cell("vision", 3)],
        "hours": [{"hour": 0, "cell": 1, "held": 3 * GPU_HOUR}],
    });
    let service = json!({"booked_ms": 5 * HOUR_MS, "silent_ms": 3 * HOUR_MS, "simulated": false});
    json!({
        "month": "2025-10", "format": "json", "snapshots": [snapshot("east", TERMS)],
        "usage": {"east": {"months": {"2025-10": [pass]}, "service": service}},
    })
}

#[test]
fn the_four_steps_price_a_month() {
    let plan = ask(Step::Plan, &json!({"month": "2025-10", "snapshots": [snapshot("east", TERMS)]})).unwrap();
    let month = &plan["months"]["east"][0];
    assert_eq!([&plan["start_ms"], &plan["end_ms"]], [OCTOBER_START_MS, NOVEMBER_START_MS]);
    assert_eq!(month["periods"][0]["end_ms"], OCTOBER_START_MS + HOUR_MS);
    assert_eq!(
        month["attributes"],
        json!(["imported_tenant", "label:team", "namespace", "slurm_account", "user", "vcluster"])
    );

    let mut workloads = [
        json!({"kind": "pod", "attributes": {"namespace": "vision-1"}}),
        json!({"kind": "pod", "node_tenant": "speech", "node_tenant_source": "namespace"}),
        json!({"kind": "imported", "imported_tenant": "old-lab"}),
        json!({"kind": "slurm_job", "attributes": {"slurm_account": "vision"}, "imported_tenant": "vision"}),
        json!({"kind": "unknown"}),
    ];
    for workload in &mut workloads {
        workload["cluster"] = json!("east");
        workload["rules_from_ms"] = json!(OCTOBER_START_MS);
    }
    let payers = ask(Step::Payers, &json!({"terms": month["terms"], "workloads": workloads})).unwrap();
    assert_eq!(payers["tenants"], json!(["vision", "speech", "vision", "slurm_account:vision", null]));

    let cells = json!({"terms": month["terms"], "cells": [cell("speech", 2), cell("vision", 3)]});
    assert_eq!(ask(Step::ReservedCells, &cells).unwrap()["cells"], json!([1]));

    let answer = ask(Step::Statement, &statement_request()).unwrap();
    let statement: Value = serde_json::from_str(answer["statement"].as_str().unwrap()).unwrap();
    // Speech pays for two hours. Vision pays its fee, and for the two hours above its reservation.
    assert_eq!([&statement["tenants"][0]["cost"], &statement["tenants"][1]["cost"]], ["5.00", "6.00"]);
    assert_eq!(statement["total"], "11.00");
    assert_eq!(statement["aggregators"][0]["coverage"]["share"], "0.625000");
    assert_eq!(answer["notes"], json!([]));
}

#[test]
fn the_notes_name_usage_that_is_not_in_the_total() {
    let mut request = statement_request();
    request["snapshots"][0]["terms"] = json!("");
    request["snapshots"][0]["taken_ms"] = json!(OCTOBER_START_MS + HOUR_MS + 250);
    let notes = [
        "note: east is billed up to its snapshot of 2025-10-01T01:00:00Z",
        "warning: 5.000000 GPU-hours have no price, and are not in the total",
    ];
    assert_eq!(ask(Step::Statement, &request).unwrap()["notes"], json!(notes));
}

#[test]
fn input_of_another_version_or_that_is_not_json_is_refused() {
    for (input, cause) in [
        (r#"{"version": 2, "query": []}"#, "the request has version 2, and this program takes version 1"),
        (r#"{"request": {}}"#, "missing field `version`"),
        (r#"{"version": 1, "request": {"months": "2025-10"}}"#, "unknown field `months`"),
        ("", "the request cannot be read"),
    ] {
        let message = answer(Step::Plan, input.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn usage_that_does_not_fit_the_plan_is_refused() {
    let pass = "/usage/east/months/2025-10/0";
    for (path, value, cause) in [
        (format!("{pass}/cells/0/state"), json!("lent"), "cell 0 has the unknown state \"lent\""),
        (format!("{pass}/cells/0/state"), json!("idle"), "cell 0 has a tenant, but is idle"),
        (format!("{pass}/cells/0/period"), json!(7), "is not the start of a planned period"),
        (format!("{pass}/cells/0/held"), json!(-1), "is negative or too large"),
        (format!("{pass}/hours/0/cell"), json!(2), "names cell 2, which does not exist"),
        (format!("{pass}/hours/0/hour"), json!(744), "hour 744 is outside the month"),
        (format!("{pass}/hours/0/held"), json!(4 * GPU_HOUR), "add up to more than the cell"),
        ("/usage/east/months".to_owned(), json!({}), "the number of passes is 0, and the plan has 1"),
        ("/usage/east/service".to_owned(), Value::Null, "the usage of east has no `service`"),
        ("/snapshots".to_owned(), json!([]), "it has no snapshot"),
        ("/snapshots".to_owned(), json!([snapshot("east", ""), snapshot("east", "")]), "two snapshots of east"),
        ("/snapshots/0/ledger/currency_decimals".to_owned(), json!(3), "cannot price USD with 3 decimal places"),
    ] {
        let mut request = statement_request();
        *request.pointer_mut(&path).unwrap() = value;
        assert_refused(Step::Statement, &request, cause);
    }
}

#[test]
fn usage_that_would_be_left_out_of_the_bill_is_refused() {
    let mut request = statement_request();
    request["usage"]["east"]["months"]["2025-09"] = json!([]);
    assert_refused(Step::Statement, &request, "usage of east for 2025-09, which is not planned");

    let mut request = statement_request();
    request["usage"]["west"] = request["usage"]["east"].clone();
    assert_refused(Step::Statement, &request, "usage of west, but no snapshot of it");
}

#[test]
fn a_closed_month_must_match_its_hash() {
    let mut east = snapshot("east", "");
    east["ledger"]["settled"] = json!(["2025-09"]);
    east["closed_months"] = json!([{
        "link": 1, "month": "2025-09", "start_ms": OCTOBER_START_MS - 720 * HOUR_MS, "end_ms": OCTOBER_START_MS,
        "config": "", "statement": "{}", "detail_sha256": "", "hash": link_hash("", "{}", ""),
    }]);
    let mut request = json!({"month": "2025-10", "snapshots": [east]});
    assert_eq!(ask(Step::Plan, &request).unwrap()["start_ms"], OCTOBER_START_MS);

    request["snapshots"][0]["closed_months"][0]["config"] = json!("currency = 'EUR'");
    assert_refused(Step::Plan, &request, "the closed month 2025-09 of east does not match its hash");
}

#[test]
fn a_pool_in_two_aggregators_is_refused_unless_it_is_allowed() {
    let pool = "[[rate]]\nrecover_per_month = 900\n";
    let west = format!("[[rate]]\nmodel = 'T4'\nper_gpu_hour = 1\n{pool}");
    let mut request = json!({"month": "2025-10", "snapshots": [snapshot("east", pool), snapshot("west", &west)]});
    assert_refused(Step::Plan, &request, "east and west each charge all of the same entry (rate 1 and rate 2)");

    request["allow_repeated_terms"] = json!(true);
    assert_eq!(ask(Step::Plan, &request).unwrap()["months"]["west"][0]["month"], "2025-10");
}
