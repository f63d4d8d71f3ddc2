//! Dropping old records changes nothing that is billed.

use gpuledger::ledger::{ExplainQuery, Ledger};
use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Measure;

use crate::support::*;

#[test]
fn ageing_changes_no_statement_and_late_usage_is_still_booked_once() {
    let text = format!(
        "timezone = 'Asia/Kathmandu'\n[ledger]\nkeep_detail = '10days'\n{LENIENT}{}per_kwh = 1",
        flat_rate("6")
    );
    let config = Config::parse(&text).unwrap();
    let now = at("2026-11-12 05:00");
    let first = || exclusive("H100", "a", "2026-10-31 18:05", 20);
    let ledger = ledger_with([
        first(),
        measured(exclusive("H100", "b", "2026-11-01 23:50", 30), Measure::Energy, 7_200_000_000),
    ]);
    close(&ledger, "2026-10", &text);
    assert_eq!(ledger.drop_old_records(&config, now).unwrap(), 0, "only this clock says that the records are old");
    deliver_late(&ledger, [exclusive("H100", "c", "2026-11-12 04:00", 5)]);
    let statements = |ledger: &Ledger| {
        let by_day = ledger.statement_by_day("2026-11".parse().unwrap(), &config, LATER).unwrap();
        serde_json::json!((statement(ledger, "2026-10", &text), statement(ledger, "2026-11", &text), by_day))
    };
    let before = statements(&ledger);
    let age = || ledger.drop_old_records(&config, now).unwrap();
    assert_eq!([age(), age(), age()], [2, 1, 0]);
    let verification = ledger.verify().unwrap();
    assert_eq!((statements(&ledger), verification.records, verification.faults), (before, 3, vec![]));

    let query = ExplainQuery {
        month: "2026-11".parse().unwrap(),
        line: None,
        tenant: Some("b".into()),
        workload: None,
        pricing: gpuledger::ledger::Pricing::AsClosed,
        max_holdings: 9,
        under: vec![],
    };
    let held = ledger.explain(&query, &config, LATER).unwrap().remove(0).holdings.remove(0).intervals;
    assert_eq!(
        held.iter().map(|interval| (interval.start, interval.end)).collect::<Vec<_>>(),
        [(at("2026-11-01 23:45"), at("2026-11-02 00:20"))]
    );

    assert!(send(&ledger, &[encoded_batch(2, 1, [first()])])[0].detail.is_some());
    deliver_late(&ledger, [exclusive("H100", "a", "2026-10-31 18:00", 5)]);
    assert_eq!((ledger.verify().unwrap().faults, age()), (vec![], 1));
    assert_eq!(corrections(&ledger, "2026-11", &text), ["a 2026-10 late_usage 0.083333 0.50"]);
}
