//! Tests that batches survive encoding, and that damaged or unbalanced ones are refused.

use std::sync::Arc;

use super::*;
use crate::finding::{Finding, FindingLocation, Kind};
use crate::ids::GpuUuid;
use crate::tenant::{Tenant, TenantSource};
use crate::time::{QUARTER_MS, Timestamp};
use crate::units::Parts;
use crate::usage::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use crate::usage::span::{Device, SpanError};
use crate::workload::{Attribute, Workload, WorkloadKind};

fn batch() -> Batch {
    let measured = |amount| Figure { amount, basis: Basis::Measured };
    let owner = Owner {
        workload: Workload::new(WorkloadKind::User, "7").with(Attribute::User, "a\"b\n"),
        tenant: Some(Tenant { name: "vision".into(), source: TenantSource::Rule }),
    };
    let slice = Slice { id: "gi2/ci0".into(), profile: "3g.40gb".into(), weight: Parts(2_160_000) };
    let mut held = Record::new(Holder::Workload(Arc::new(owner), Sharing::Mps), slice, measured(2_160_000_000));
    held.figures[Measure::Active] = Some(Figure { amount: 0, basis: Basis::Estimated });
    held.figures[Measure::Energy] = Some(measured(70));
    held.memory_peak_bytes = Some(5);
    let start = Timestamp(1_793_491_200_000);
    let span = Span {
        device: Device { uuid: GpuUuid::new("GPU-1"), model: "H100".into() },
        start,
        end: start + 1_000,
        board_energy_mj: Some(70),
        records: vec![held, Record::new(Holder::Stranded, Slice::whole(), measured(2_880_000_000))],
    };
    let later = Span { start: start + 1_000, end: start + 2_000, ..span.clone() };
    Batch {
        origin: Origin { cluster: "c".into(), node: "n".into(), simulated: true },
        spans: vec![span, later],
        report: Ok(None),
    }
}

fn bytes(batch: &Batch) -> Vec<u8> {
    encode(&batch.origin, &batch.spans, batch.report.as_ref().unwrap().as_ref()).unwrap()
}

#[test]
fn a_batch_round_trips_and_keeps_zero_apart_from_unknown() {
    assert_eq!(decode(&bytes(&batch())).unwrap(), batch());
}

#[test]
fn a_span_that_breaks_the_rules_is_refused() {
    type Change = fn(&mut Span);
    let cases: [(Change, SpanError); 6] = [
        (
            |span| span.records[0].held.amount += 1,
            SpanError::Unbalanced { held: 5_040_000_001, capacity: 5_040_000_000 },
        ),
        (|span| span.board_energy_mj = Some(71), SpanError::Energy),
        (|span| span.end = span.start, SpanError::Time),
        (|span| span.start = Timestamp(i64::MIN), SpanError::Time),
        (|span| span.end = span.start + QUARTER_MS + 1, SpanError::CrossesQuarter),
        (
            |span| span.records[0].figures[Measure::Active] = Some(Figure { amount: u64::MAX, basis: Basis::Sampled }),
            SpanError::TooLarge("active_part_ms"),
        ),
    ];
    for (change, expected) in cases {
        let mut batch = batch();
        change(&mut batch.spans[0]);
        let error = decode(&bytes(&batch)).unwrap_err();
        assert!(matches!(&error, DecodeError::Span { fault, .. } if *fault == expected), "{error}");
    }
}

/// Finds the digit of a batch's version. It is in a FlatBuffers string: its length, its bytes and a NUL.
fn find_version(body: &[u8], digit: u8) -> Option<usize> {
    body.windows(6).position(|window| window == [1, 0, 0, 0, digit, 0]).map(|at| at + 4)
}

#[test]
fn a_newer_version_is_distinguished_from_damage() {
    let mut body = bytes(&batch());
    let at = find_version(&body, b'1').unwrap();
    body[at] = b'3';
    assert!(matches!(decode(&body), Err(DecodeError::NewerVersion(3))));
}

#[test]
fn only_reported_held_time_needs_version_2_and_only_mps_can_have_it() {
    let mut batch = batch();
    batch.spans[0].records[0].figures[Measure::Active] = Some(Figure { amount: 0, basis: Basis::Reported });
    assert!(find_version(&bytes(&batch), b'1').is_some());

    batch.spans[0].records[0].held.basis = Basis::Reported;
    let body = bytes(&batch);
    assert!(find_version(&body, b'1').is_none() && find_version(&body, b'2').is_some());
    assert_eq!(decode(&body).unwrap(), batch);

    batch.spans[0].records[1].held.basis = Basis::Reported;
    assert!(matches!(decode(&bytes(&batch)), Err(DecodeError::Span { fault: SpanError::Basis, .. })));
}

#[test]
fn damage_anywhere_gives_an_error_or_a_batch_that_still_balances() {
    let whole = bytes(&batch());
    let mut refused = 0;
    for at in 0..whole.len() {
        let mut body = whole.clone();
        body[at] ^= 0xff;
        match decode(&body) {
            Ok(batch) => assert!(batch.spans.iter().all(|span| span.check().is_ok())),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > whole.len() / 2);
    assert!(decode(&whole[..whole.len() - 20]).is_err());
    assert!(decode(b"").is_err());
}

#[test]
fn a_report_travels_with_the_usage_and_a_bad_one_loses_none_of_it() {
    let finding =
        Finding::new(Kind::IdleClaim, FindingLocation::default(), "", "idle".into(), Timestamp(1_793_491_200_123));
    let report = |at| NodeReport {
        at,
        exporter_version: "1".into(),
        node_kind: None,
        control: None,
        goodput: Vec::new(),
        rules_digest: "d".into(),
        overdue_after_ms: 1,
        problems: Vec::new(),
        devices: Vec::new(),
        holdings: Vec::new(),
        findings: vec![finding.clone()],
    };
    let valid = Batch { report: Ok(Some(report(finding.start))), ..batch() };
    assert_eq!(decode(&bytes(&valid)).unwrap(), valid);
    let undated = decode(&bytes(&Batch { report: Ok(Some(report(Timestamp(0)))), ..batch() })).unwrap();
    assert!(undated.report.is_err() && undated.spans == batch().spans);
}

#[test]
fn a_large_batch_round_trips_and_an_error_names_its_row_in_the_whole_batch() {
    let mut large = batch();
    let mut span = large.spans[0].clone();
    // With three records each, some spans are cut between two tables.
    span.records[1].held.amount /= 2;
    span.records.push(Record { holder: Holder::Idle, ..span.records[1].clone() });
    let at = |second: i64| span.start + second * 1_000;
    large.spans = (0..200).map(|second| Span { start: at(second), end: at(second + 1), ..span.clone() }).collect();
    assert_eq!(decode(&bytes(&large)).unwrap(), large);
    large.spans[199].device.model = "x".repeat(100_000).into();
    assert!(matches!(decode(&bytes(&large)), Err(DecodeError::Cell { row: 598, column: "model", .. })));
}
