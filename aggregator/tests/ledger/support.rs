//! Helpers that build spans, batches and configurations, and that summarise statements for comparison.

use std::sync::Arc;

use gpuledger::ledger::{CloseCommand, CloseOutcome, Ledger, PreparedBatch};
use gpuledger_billing::Statement;
use gpuledger_model::config::Config;
use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use gpuledger_model::usage::span::{Device, Span, SpanSet};
use gpuledger_model::wire::delivery::{EncodedBatch, Receipt};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use uuid::Uuid;

/// One minute, in milliseconds.
pub const MINUTE: i64 = 60_000;
/// A time in 2030, after all the months that the tests bill.
pub const LATER: Timestamp = Timestamp(1_900_000_000_000);

/// Parses a time in UTC that is written as `2026-11-01 00:00`.
pub fn at(text: &str) -> Timestamp {
    Timestamp(chrono::NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M").unwrap().and_utc().timestamp_millis())
}

/// Returns a user's workload, whose tenant the node named after that user.
pub fn user(name: &str, sharing: Sharing) -> Holder {
    let workload = Workload::new(WorkloadKind::User, name).with(Attribute::User, name);
    let tenant = Some(Tenant { name: name.into(), source: TenantSource::User });
    Holder::Workload(Arc::new(Owner { workload, tenant }), sharing)
}

/// Returns a span in which `holder` has all of `slice`, and the rest of the device is stranded.
/// The part of `device` before any `#` is the device's model.
pub fn span_on(device: &str, slice: Slice, holder: Holder, start: Timestamp, end: Timestamp) -> Span {
    let held = |parts: u64| Figure { amount: parts * (end - start) as u64, basis: Basis::Measured };
    let mut records = vec![Record::new(holder, slice.clone(), held(slice.weight.0))];
    if slice.weight < Parts::DEVICE {
        records.push(Record::new(Holder::Stranded, Slice::whole(), held(Parts::DEVICE.0 - slice.weight.0)));
    }
    let model = device.split('#').next().unwrap().into();
    Span { device: Device { uuid: GpuUuid::new(device), model }, start, end, board_energy_mj: None, records }
}

/// Returns a span in which the user `name` has the whole device.
pub fn exclusive(device: &str, name: &str, start: &str, minutes: i64) -> Span {
    span_on(device, Slice::whole(), user(name, Sharing::Exclusive), at(start), at(start) + minutes * MINUTE)
}

pub fn origin() -> Origin {
    Origin { cluster: "east".into(), node: "n1".into(), simulated: false }
}

/// Encodes `spans` as the batch with this number in this spool.
pub fn encoded_batch(spool: u128, sequence: u64, spans: impl IntoIterator<Item = Span>) -> EncodedBatch {
    let mut set = SpanSet::default();
    set.extend(spans);
    let name = BatchName { spool: Uuid::from_u128(spool), sequence };
    EncodedBatch { name, previous: sequence - 1, body: wire::encode(&origin(), set.spans(), None).unwrap() }
}

/// Ingests `batches` in one commit.
pub fn send(ledger: &Ledger, batches: &[EncodedBatch]) -> Vec<Receipt> {
    let prepared: Vec<_> = batches.iter().map(|batch| PreparedBatch::decode(batch.clone(), LATER).unwrap()).collect();
    ledger.ingest(&prepared, LATER).unwrap()
}

/// Returns a ledger in memory in which `spans` are booked, as batch 1 of spool 1.
pub fn ledger_with(spans: impl IntoIterator<Item = Span>) -> Ledger {
    let ledger = Ledger::in_memory().unwrap();
    assert_eq!(send(&ledger, &[encoded_batch(1, 1, spans)])[0].detail, None);
    ledger
}

pub fn statement(ledger: &Ledger, month: &str, config: &str) -> Statement {
    ledger.statement(month.parse().unwrap(), &Config::parse(config).unwrap(), LATER).unwrap()
}

/// Returns each line of a month's statement as "tenant GPU-hours cost".
pub fn lines(ledger: &Ledger, month: &str, config: &str) -> Vec<String> {
    let mut shown = Vec::new();
    for tenant in statement(ledger, month, config).tenants {
        for line in tenant.lines {
            let cost = line.cost.map_or("unpriced".into(), |cost| cost.to_string());
            shown.push(format!("{} {} {cost}", tenant.tenant, line.gpu_hours.normalize()));
        }
    }
    shown
}

/// Returns the configuration of one price for every GPU-hour.
pub fn flat_rate(price: &str) -> String {
    format!("[[rate]]\nper_gpu_hour = '{price}'\n")
}

pub fn csv_of(statement: &Statement) -> Vec<u8> {
    gpuledger_billing::render::statement_sheet::lines(std::slice::from_ref(statement), false).csv().unwrap()
}

/// Returns a span of a device that is idle, down or unobserved.
pub fn unheld(device: &str, holder: Holder, start: &str, minutes: i64) -> Span {
    span_on(device, Slice::whole(), holder, at(start), at(start) + minutes * MINUTE)
}

/// Records that `amount` of `measure` was measured for the span's holder.
pub fn measured(mut span: Span, measure: Measure, amount: u64) -> Span {
    span.records[0].figures[measure] = Some(Figure { amount, basis: Basis::Measured });
    span.board_energy_mj = span.records[0].figures.amount(Measure::Energy);
    span
}

/// Records that kernels ran for this share of the span's held time.
pub fn active(span: Span, share: f64) -> Span {
    let amount = (span.records[0].held.amount as f64 * share) as u64;
    measured(span, Measure::Active, amount)
}

/// Returns a `[[tenant]]` table for the user of that name, with `more` keys.
pub fn tenant(name: &str, more: &str) -> String {
    format!("[[tenant]]\nname = '{name}'\nmatch = [{{ user = '{name}' }}]\n{more}\n")
}

/// This configuration lets a month close although its devices were watched for only a few hours.
pub const LENIENT: &str = "[billing]\nmax_unknown = '100%'\n";

/// Tries to close a month. A `reason` overrides whatever would block the close.
pub fn try_close(ledger: &Ledger, month: &str, config: &str, reason: Option<&str>) -> CloseOutcome {
    let command =
        CloseCommand { month: month.parse().unwrap(), override_reason: reason.map(str::to_owned), dry_run: false };
    ledger.close(&command, &Config::parse(config).unwrap(), config, LATER).unwrap()
}

/// Closes a month and returns its statement. It panics if the close is refused.
#[track_caller]
pub fn close(ledger: &Ledger, month: &str, config: &str) -> Statement {
    match try_close(ledger, month, config, None) {
        CloseOutcome::Closed { statement, .. } => *statement,
        other => panic!("{other:?}"),
    }
}

/// Returns each correction in a month's statement as "tenant month cause GPU-hours cost".
pub fn corrections(ledger: &Ledger, month: &str, config: &str) -> Vec<String> {
    let mut shown = Vec::new();
    for tenant in statement(ledger, month, config).tenants {
        for correction in tenant.corrections {
            let cause = <&str>::from(correction.cause);
            let cost = correction.line.cost.map_or("unpriced".into(), |cost| cost.to_string());
            shown.push(format!(
                "{} {} {cause} {} {cost}",
                tenant.tenant,
                correction.corrects.month,
                correction.line.gpu_hours.normalize()
            ));
        }
    }
    shown
}

/// Delivers `spans` as the first batch of a new spool.
pub fn deliver_late(ledger: &Ledger, spans: impl IntoIterator<Item = Span>) {
    assert_eq!(send(ledger, &[encoded_batch(Uuid::new_v4().as_u128(), 1, spans)])[0].detail, None);
}
