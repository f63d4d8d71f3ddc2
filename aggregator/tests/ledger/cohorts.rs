//! A statement made from cohorts equals one made from single workloads, whether for the whole month or day by day.

use std::sync::Arc;

use gpuledger::ledger::{CloseCommand, CloseOutcome, Ledger, ReassignCommand};
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::config::Config;
use gpuledger_model::usage::record::{Holder, Owner, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::support::*;

/// Returns the spans of twelve pods in two namespaces. Each pod runs for a different hour.
fn pods() -> Vec<Span> {
    let pod = |number: i64| {
        let workload =
            Workload::new(WorkloadKind::Pod, format!("uid-{number}")).with(Attribute::Pod, format!("pod-{number}"));
        let workload = workload.with(Attribute::Namespace, format!("ns-{}", number % 2));
        let holder = Holder::Workload(Arc::new(Owner { workload, tenant: None }), Sharing::Exclusive);
        let start = at("2026-11-01 00:00") + number * 500 * MINUTE;
        active(span_on(&format!("H100#{}", number % 3), Slice::whole(), holder, start, start + 60 * MINUTE), 0.5)
    };
    (0..12).map(pod).collect()
}

fn rule(name: &str, condition: &str) -> String {
    format!("[[tenant]]\nname = '{name}'\nmatch = [{{ {condition} }}]\n")
}

#[test]
fn jobs_that_are_alike_form_one_cohort_unless_a_rule_tells_them_apart() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    for span in pods() {
        deliver_late(&ledger, [span]);
    }
    let usual = format!("{}{}", rule("even", "namespace = 'ns-0'"), flat_rate("1"));
    assert_eq!(lines(&ledger, "2026-11", &usual), ["even 6 6.00"]);
    assert_eq!(
        lines(&ledger, "2026-11", &format!("{}{usual}", rule("one", "pod = 'pod-1*'"))),
        ["even 5 5.00", "one 3 3.00"]
    );

    let reserved = "[[reservation]]\ntenant = 'even'\ngpus = 0.5\nper_gpu_hour = 1\nfrom = 2026-11-02\n";
    let dated = rule("odd", "namespace = 'ns-1', from = 2026-11-03T01:15:00Z");
    for text in [format!("timezone = 'Asia/Kolkata'\n{dated}{usual}{reserved}"), format!("{usual}bill_by = 'active'")] {
        let (by_workload, _) =
            ledger.statement_by_day("2026-11".parse().unwrap(), &Config::parse(&text).unwrap(), LATER).unwrap();
        assert_eq!(statement(&ledger, "2026-11", &text), by_workload);
    }
    drop(ledger);

    let database = duckdb::Connection::open(folder.path().join(DATABASE_FILE)).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM cohort_series", [], |row| row.get::<_, i64>(0)).unwrap(), 2);
    database
        .execute_batch("UPDATE series SET cohort_id = NULL; DELETE FROM cohort_series; DELETE FROM cohort_day")
        .unwrap();
    drop(database);
    let ledger = Ledger::open(folder.path()).unwrap();
    assert_eq!(
        (lines(&ledger, "2026-11", &usual), ledger.verify().unwrap().faults),
        (vec!["even 6 6.00".to_owned()], vec![])
    );
}

#[test]
fn months_that_are_too_large_for_memory_close_to_the_same_hashes() {
    let reserved = "[[reservation]]\ntenant = 'even'\ngpus = 0.5\nper_gpu_hour = 1\nfrom = 2026-11-02\n";
    let tenants = rule("odd", "namespace = 'ns-1', from = 2026-11-03T01:15:00Z") + &rule("even", "namespace = 'ns-0'");
    let text = format!("timezone = 'Asia/Kolkata'\n{LENIENT}{tenants}{}{reserved}", flat_rate("1.01"));
    let statements_with_memory = |memory: u64| {
        let mut config = Config::parse(&text).unwrap();
        config.ledger.memory = memory;
        let mut early = pods();
        let ledger = Ledger::in_memory().unwrap();
        let late = early.split_off(7);
        let close = |month: &str, dry_run| {
            let command =
                CloseCommand { month: month.parse().unwrap(), override_reason: Some("a test".into()), dry_run };
            match ledger.close(&command, &config, &text, LATER).unwrap() {
                CloseOutcome::Closed { statement, .. } => statement,
                other => panic!("{other:?}"),
            }
        };
        deliver_late(&ledger, early);
        let tried = close("2026-11", true);
        let november = close("2026-11", false);
        assert_eq!(tried.tenants, november.tenants);

        deliver_late(&ledger, late);
        deliver_late(
            &ledger,
            pods().into_iter().map(|span| Span {
                start: span.start + 43_200 * MINUTE,
                end: span.end + 43_200 * MINUTE,
                ..span
            }),
        );
        for month in ["2026-11", "2026-12"].map(|month| month.parse().unwrap()) {
            let command = ReassignCommand {
                month,
                workload: "ns-0/pod-4".into(),
                cluster: None,
                from: None,
                to: "odd".into(),
                reason: "a test".into(),
            };
            ledger.reassign(&command, &config, LATER).unwrap().unwrap();
        }
        let open = ledger.statement("2026-12".parse().unwrap(), &config, LATER).unwrap();
        let december = close("2026-12", false);
        assert!(december.tenants.iter().any(|tenant| tenant.corrections.len() > 1));
        assert_eq!(ledger.verify().unwrap().faults, [""; 0]);
        (november, open, december)
    };
    assert_eq!(statements_with_memory(1), statements_with_memory(1 << 30));
}
