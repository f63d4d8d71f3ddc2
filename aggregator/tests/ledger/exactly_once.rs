//! Whatever happens to batches on their way, each GPU-second is booked once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger::ingest::Committer;
use gpuledger::ledger::{Ledger, PreparedBatch};
use gpuledger::metrics::Metrics;
use gpuledger::store::DATABASE_FILE;
use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::usage::record::{Basis, Figure, Measure, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::support::*;

const NOON: &str = "2026-11-10 12:00";
const ZONE: &str = "timezone = 'Asia/Kathmandu'\n[[rate]]\nper_gpu_hour = '2.37'";

/// One use of a GPU: the device's number, the tenant's number, and the start and end in milliseconds.
type Use = (u8, u8, i64, i64);

fn span(&(device, tenant, from_ms, until_ms): &Use) -> Span {
    // Kathmandu's November ends at 18:15.
    let start = at("2026-11-30 17:00");
    let holder = user(&format!("t{tenant}"), Sharing::Exclusive);
    let mut span = span_on(&format!("H100#{device}"), Slice::whole(), holder, start + from_ms, start + until_ms);
    let record = &mut span.records[0];
    record.figures[Measure::Active] = Some(Figure { amount: record.held.amount / 4, basis: Basis::Measured });
    record.figures[Measure::Energy] =
        Some(Figure { amount: 300 * (until_ms - from_ms) as u64, basis: Basis::Measured });
    span.board_energy_mj = record.figures.amount(Measure::Energy);
    span
}

/// Generates uses that follow one another on each device, some with a gap between them.
fn uses() -> impl Strategy<Value = Vec<Use>> {
    vec((0..2_u8, 0..3_u8, prop_oneof![Just(0), 0..5 * MINUTE], 2..50 * MINUTE), 2..10).prop_map(|steps| {
        let mut clocks = [0, 0];
        let next = |(device, tenant, hole_ms, length_ms): Use| {
            let clock = &mut clocks[usize::from(device)];
            *clock += hole_ms + length_ms;
            (device, tenant, *clock - length_ms, *clock)
        };
        steps.into_iter().map(next).collect()
    })
}

fn encoded_batches(uses: &[Use]) -> Vec<EncodedBatch> {
    (1..).zip(uses).map(|(sequence, usage)| encoded_batch(1, sequence, [span(usage)])).collect()
}

/// Verifies the ledger, and returns the statements of November and December.
fn both_months(ledger: &Ledger) -> [gpuledger_billing::Statement; 2] {
    assert_eq!(ledger.verify().unwrap().faults, [""; 0]);
    ["2026-11", "2026-12"].map(|month| statement(ledger, month, ZONE))
}

fn booked_in_order(uses: &[Use]) -> Ledger {
    let ledger = Ledger::in_memory().unwrap();
    send(&ledger, &encoded_batches(uses));
    ledger
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn duplicated_or_reordered_batches_change_no_total(uses in uses(), order in vec(any::<Index>(), 40), group in 1..8_usize) {
        let originals = encoded_batches(&uses);
        let mut sent = originals.clone();
        sent.extend(order[..8].iter().map(|index| index.get(&originals).clone()));
        let count = sent.len();
        for (at, index) in order[8..].iter().enumerate().take(count) {
            sent.swap(at, index.index(count));
        }
        let ledger = Ledger::in_memory().unwrap();
        let receipts: Vec<_> = sent.chunks(group).flat_map(|group| send(&ledger, group)).collect();
        prop_assert_eq!(receipts.iter().filter(|receipt| receipt.outcome == Outcome::Duplicate).count(), 8);

        let months = both_months(&ledger);
        let mut billed = BTreeMap::new();
        let mut used = BTreeMap::new();
        for tenant in months.iter().flat_map(|month| &month.tenants) {
            *billed.entry(tenant.tenant.clone()).or_insert(0) += tenant.gpu_seconds.mantissa() as i64;
        }
        for (_, tenant, from_ms, until_ms) in &uses {
            *used.entry(format!("t{tenant}")).or_insert(0) += until_ms - from_ms;
        }
        prop_assert_eq!(billed, used);
        prop_assert_eq!(months, both_months(&booked_in_order(&uses)));
    }

    #[test]
    fn cutting_every_interval_in_two_changes_no_statement(uses in uses(), cuts in vec(any::<Index>(), 10)) {
        let halves = |(&(device, tenant, from_ms, until_ms), cut): (&Use, Index)| {
            let cut_ms = from_ms + 1 + cut.index((until_ms - from_ms - 1) as usize) as i64;
            [(device, tenant, from_ms, cut_ms), (device, tenant, cut_ms, until_ms)]
        };
        let cut: Vec<Use> = uses.iter().zip(cuts).flat_map(halves).collect();
        prop_assert_eq!(both_months(&booked_in_order(&cut)), both_months(&booked_in_order(&uses)));
    }

    #[test]
    fn overlapping_batches_book_each_second_once(periods in vec((0..200_i64, 1..60_i64), 2..9), group in 1..4_usize) {
        let ledger = Ledger::in_memory().unwrap();
        let from_own_spool = |(spool, &(from, length)): (u128, &(i64, i64))| {
            encoded_batch(spool, 1, [span(&(0, 0, from * 1_000, (from + length) * 1_000))])
        };
        let sent: Vec<_> = (1..).zip(&periods).map(from_own_spool).collect();
        for commit in sent.chunks(group) {
            send(&ledger, commit);
        }
        let seconds: BTreeSet<i64> = periods.iter().flat_map(|&(from, length)| from..from + length).collect();
        prop_assert_eq!(both_months(&ledger)[0].gpu_seconds, seconds.len().into());
    }
}

#[test]
fn the_same_name_with_other_content_is_an_error_and_is_kept() {
    let ledger = ledger_with([exclusive("H100", "a", NOON, 60)]);
    let other = encoded_batch(1, 1, [exclusive("H100", "b", "2026-11-10 13:00", 60)]);
    assert!(send(&ledger, &[other.clone(), other]).iter().all(|receipt| receipt.outcome == Outcome::Conflict));
    assert_eq!(lines(&ledger, "2026-11", ""), ["a 1 unpriced"]);
    let set_aside = ledger.verify().unwrap().set_aside;
    assert_eq!((set_aside[0].reason.as_str(), set_aside[0].batches), ("conflict", 1));
}

#[test]
fn a_second_exporters_time_is_set_aside_and_reported_and_only_what_is_new_is_booked() {
    let ledger = ledger_with([exclusive("H100", "a", NOON, 6)]);
    let receipt = &send(&ledger, &[encoded_batch(2, 1, [exclusive("H100", "a", "2026-11-10 12:03", 6)])])[0];
    assert!(receipt.detail.as_ref().unwrap().starts_with("180.000 GPU-seconds were booked already, the first on H100"));
    let basis = serde_json::json!(statement(&ledger, "2026-11", "").tenants[0].lines[0].basis);
    assert_eq!(basis, serde_json::json!({"measured": "0.100000", "estimated": "0.050000"}));
    assert_eq!(ledger.verify().unwrap().set_aside[0].reason, "overlap");
}

#[test]
fn an_invalid_batch_is_set_aside_and_holds_up_no_other() {
    let mut overfull = exclusive("H100", "a", NOON, 10);
    overfull.records[0].held.amount *= 2;
    let garbage = EncodedBatch { body: b"not arrow".to_vec(), ..encoded_batch(1, 2, []) };
    let far_ahead = encoded_batch(1, 3, [exclusive("H100", "a", "2040-01-01 00:00", 10)]);
    let ledger = Ledger::in_memory().unwrap();
    let receipts = send(
        &ledger,
        &[encoded_batch(1, 1, [overfull]), garbage, far_ahead, encoded_batch(1, 4, [exclusive("H100", "b", NOON, 60)])],
    );
    let answers: Vec<_> = receipts.iter().map(|receipt| (receipt.outcome, receipt.high_water)).collect();
    assert_eq!(answers, [(Outcome::Invalid, 1), (Outcome::Invalid, 2), (Outcome::Invalid, 3), (Outcome::Stored, 4)]);
    assert_eq!(lines(&ledger, "2026-11", ""), ["b 1 unpriced"]);
}

#[test]
fn a_restored_backup_loses_nothing() {
    let data = tempfile::tempdir().unwrap();
    let backup = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(state.path(), Default::default()).unwrap();
    let mut meter_and_deliver = |folder: &std::path::Path, minutes: std::ops::Range<i64>| {
        let ledger = Ledger::open(folder).unwrap();
        for minute in minutes {
            spool.append(&origin(), &mut vec![span(&(0, 0, minute * MINUTE, (minute + 1) * MINUTE))], None).unwrap();
            while let Some(batch) = spool.next_batch().unwrap() {
                spool.accept_receipt(&batch, &send(&ledger, std::slice::from_ref(&batch))[0]).unwrap();
            }
        }
        let verification = ledger.verify().unwrap();
        (both_months(&ledger)[0].gpu_seconds, verification.spools_behind, verification.set_aside.len())
    };
    meter_and_deliver(data.path(), 0..2);
    std::fs::copy(data.path().join(DATABASE_FILE), backup.path().join(DATABASE_FILE)).unwrap();
    meter_and_deliver(data.path(), 2..5);
    assert_eq!(meter_and_deliver(backup.path(), 5..5), (120.into(), 0, 0));
    assert_eq!(meter_and_deliver(backup.path(), 5..6), (360.into(), 0, 0));
}

#[tokio::test]
async fn batches_that_arrive_together_share_commits() {
    let ledger = Arc::new(Ledger::in_memory().unwrap());
    let metrics = Arc::new(Metrics::default());
    let (committer, _thread) = Committer::start(ledger.clone(), metrics.ingest.clone(), || ()).unwrap();
    let mut submissions = tokio::task::JoinSet::new();
    for node in 1..=100 {
        let prepared =
            PreparedBatch::decode(encoded_batch(node, 1, [exclusive(&format!("H100#{node}"), "a", NOON, 6)]), LATER)
                .unwrap();
        let committer = committer.clone();
        submissions.spawn(async move { committer.submit(prepared).await.unwrap().outcome });
    }
    assert_eq!(submissions.join_all().await, [Outcome::Stored; 100]);
    assert_eq!(lines(&ledger, "2026-11", ""), ["a 10 unpriced"]);

    let mut registry = prometheus_client::registry::Registry::default();
    let mut text = String::new();
    registry.register_collector(Box::new(metrics));
    prometheus_client::encoding::prometheus_text::encode(&mut text, &registry).unwrap();
    let commits = text.lines().find_map(|line| line.strip_prefix("gpuledger_ingest_commits_total ")).unwrap();
    assert!(commits.parse::<f64>().unwrap() < 50.0, "{commits}");
}

#[test]
fn a_group_with_more_records_than_a_row_group_is_booked_whole() {
    // Each of 32 devices is held for 4,096 quarter-hours, which ends within December.
    let backlog =
        |node| encoded_batch(node, 1, [exclusive(&format!("H100#{node}"), "a", "2026-11-02 00:00", 4_096 * 15)]);
    let ledger = Ledger::in_memory().unwrap();
    send(&ledger, &(1..=32).map(backlog).collect::<Vec<_>>());
    assert_eq!(
        both_months(&ledger).iter().map(|month| month.gpu_hours).sum::<rust_decimal::Decimal>(),
        (32 * 1_024).into()
    );
}

#[test]
fn a_repeat_is_known_however_long_ago_its_batch_came() {
    let ledger = Ledger::in_memory().unwrap();
    let sent = encoded_batches(&[(0, 0, 0, MINUTE), (0, 0, MINUTE, 2 * MINUTE)]);
    let outcomes = |batches: &[EncodedBatch], minutes: i64| {
        let prepared: Vec<_> =
            batches.iter().map(|batch| PreparedBatch::decode(batch.clone(), LATER).unwrap()).collect();
        ledger
            .ingest(&prepared, LATER + minutes * MINUTE)
            .unwrap()
            .iter()
            .map(|receipt| receipt.outcome)
            .collect::<Vec<_>>()
    };
    assert_eq!([outcomes(&sent[..1], 0), outcomes(&sent[1..], 600)], [[Outcome::Stored]; 2]);
    assert_eq!(outcomes(&sent, 601), [Outcome::Duplicate; 2]);
}
