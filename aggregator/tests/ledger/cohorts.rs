//! A statement from cohorts is the one that single workloads give, whether those are taken at once or day by day.

use std::sync::Arc;

use gpuledger::ledger::{CloseOrder, Closing, Ledger, ReassignOrder};
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::config::Config;
use gpuledger_model::usage::record::{Holder, Owner, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::support::*;

/// Twelve pods in two namespaces, each for an hour of its own.
fn pods() -> Vec<Span> {
    let pod = |number: i64| {
        let workload =
            Workload::new(WorkloadKind::Pod, format!("uid-{number}")).with(Attribute::Pod, format!("pod-{number}"));
        let workload = workload.with(Attribute::Namespace, format!("ns-{}", number % 2));
        let (holder, start) = (
            Holder::Workload(Arc::new(Owner { workload, tenant: None }), Sharing::Exclusive),
            at("2026-11-01 00:00") + number * 500 * MINUTE,
        );
        active(span_on(&format!("H100#{}", number % 3), Slice::whole(), holder, start, start + 60 * MINUTE), 0.5)
    };
    (0..12).map(pod).collect()
}

fn rule(name: &str, entry: &str) -> String {
    format!("[[tenant]]\nname = '{name}'\nmatch = [{{ {entry} }}]\n")
}

#[test]
fn jobs_that_are_alike_are_one_cohort_which_gives_way_to_a_rule_that_tells_them_apart() {
    let folder = tempfile::tempdir().unwrap();
    let store = Ledger::open(folder.path()).unwrap();
    pods().into_iter().for_each(|own| deliver_late(&store, [own]));
    let usual = format!("{}{}", rule("even", "namespace = 'ns-0'"), flat_rate("1"));
    assert_eq!(lines(&store, "2026-11", &usual), ["even 6 6.00"]);
    assert_eq!(
        lines(&store, "2026-11", &format!("{}{usual}", rule("one", "pod = 'pod-1*'"))),
        ["even 5 5.00", "one 3 3.00"]
    );

    let reserved = "[[reservation]]\ntenant = 'even'\ngpus = 0.5\nper_gpu_hour = 1\nfrom = 2026-11-02\n";
    let dated = rule("odd", "namespace = 'ns-1', from = 2026-11-03T01:15:00Z");
    for text in [format!("timezone = 'Asia/Kolkata'\n{dated}{usual}{reserved}"), format!("{usual}bill_by = 'active'")] {
        let by_workload =
            store.statement_by_day("2026-11".parse().unwrap(), &Config::parse(&text).unwrap(), LATER).unwrap().0;
        assert_eq!(statement(&store, "2026-11", &text), by_workload);
    }
    drop(store);

    let database = duckdb::Connection::open(folder.path().join(DATABASE_FILE)).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM cohort_series", [], |row| row.get::<_, i64>(0)).unwrap(), 2);
    database
        .execute_batch("UPDATE series SET cohort_id = NULL; DELETE FROM cohort_series; DELETE FROM cohort_day")
        .unwrap();
    drop(database);
    let store = Ledger::open(folder.path()).unwrap();
    assert_eq!(
        (lines(&store, "2026-11", &usual), store.verify().unwrap().faults),
        (vec!["even 6 6.00".to_owned()], vec![])
    );
}

#[test]
fn months_that_are_too_large_for_memory_close_to_the_same_hashes() {
    let reserved = "[[reservation]]\ntenant = 'even'\ngpus = 0.5\nper_gpu_hour = 1\nfrom = 2026-11-02\n";
    let tenants = rule("odd", "namespace = 'ns-1', from = 2026-11-03T01:15:00Z") + &rule("even", "namespace = 'ns-0'");
    let text = format!("timezone = 'Asia/Kolkata'\n{LENIENT}{tenants}{}{reserved}", flat_rate("1.01"));
    let books = |memory: u64| {
        let mut config = Config::parse(&text).unwrap();
        config.ledger.memory = memory;
        let (mut early, store) = (pods(), Ledger::in_memory().unwrap());
        let late = early.split_off(7);
        let close = |month: &str, dry_run| {
            let order = CloseOrder { month: month.parse().unwrap(), override_reason: Some("a test".into()), dry_run };
            match store.close(&order, &config, &text, LATER).unwrap() {
                Closing::Closed { statement, .. } => statement,
                other => panic!("{other:?}"),
            }
        };
        deliver_late(&store, early);
        let (tried, november) = (close("2026-11", true), close("2026-11", false));
        assert_eq!(tried.tenants, november.tenants);

        deliver_late(&store, late);
        deliver_late(
            &store,
            pods().into_iter().map(|own| Span {
                start: own.start + 43_200 * MINUTE,
                end: own.end + 43_200 * MINUTE,
                ..own
            }),
        );
        for month in ["2026-11", "2026-12"].map(|own| own.parse().unwrap()) {
            let [workload, to, reason] = ["ns-0/pod-4", "odd", "a test"].map(String::from);
            let order = ReassignOrder { month, workload, cluster: None, from: None, to, reason };
            store.reassign(&order, &config, LATER).unwrap().unwrap();
        }
        let open = store.statement("2026-12".parse().unwrap(), &config, LATER).unwrap();
        let december = close("2026-12", false);
        assert!(december.tenants.iter().any(|own| own.corrections.len() > 1));
        assert_eq!(store.verify().unwrap().faults, [""; 0]);
        (november, open, december)
    };
    assert_eq!(books(1), books(1 << 30));
}
