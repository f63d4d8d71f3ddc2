//! The hashes by which the ledger finds a batch's series, workloads and report among its rows.
//!
//! Only one thread commits, so the hashes are worked out earlier, on the thread that receives the batch.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Holder, Owner, Record};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{Batch, Origin};

/// A row's columns as text, which DuckDB casts.
pub(super) type TextRow<'a> = [Option<&'a str>];

/// The keys of one batch's rows.
#[derive(Debug, Default)]
pub(crate) struct RowKeys {
    /// The key of the series of each record of each span.
    pub(super) series: Vec<Vec<i128>>,
    pub(super) report: Option<ReportText>,
}

/// A node's report as it is stored. It lacks whatever has a table or a column of its own, and so it seldom changes.
#[derive(Debug)]
pub(super) struct ReportText {
    pub key: i128,
    pub json: Box<str>,
}

impl RowKeys {
    /// Works out the keys. It moves the report's holdings out of `batch`, since their JSON takes far less memory.
    pub fn take_from(batch: &mut Batch) -> RowKeys {
        let report = batch.report.as_mut().ok().and_then(Option::as_mut).map(|report| {
            let holdings = std::mem::take(&mut report.holdings);
            let json = to_json(&NodeReport {
                at: Timestamp(0),
                findings: Vec::new(),
                goodput: Vec::new(),
                holdings,
                ..report.clone()
            });
            ReportText { key: digest_key(Digest::sha256(json.as_bytes())), json: json.as_str().into() }
        });
        RowKeys { series: series_keys(&batch.origin, &batch.spans), report }
    }
}

fn to_json(value: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("every map in a batch has text for its keys")
}

/// Returns the first half of a SHA-256, which is as much as one of DuckDB's integers holds.
pub(crate) fn digest_key(digest: Digest) -> i128 {
    i128::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}

/// Hashes a row. Ledgers keep these keys, so the recipe must never change.
pub(super) fn row_key(row: &TextRow) -> i128 {
    digest_key(Digest::sha256(to_json(row).as_bytes()))
}

/// Returns the key of the series of each record of each span.
pub(super) fn series_keys(origin: &Origin, spans: &[Span]) -> Vec<Vec<i128>> {
    // Many records of a batch share one workload, whose attributes may be long, so each workload is hashed only once.
    let mut workloads: HashMap<*const Owner, String> = HashMap::new();
    let mut record_key = |span, record: &Record| {
        let workload_key = match &record.holder {
            Holder::Workload(owner, _) => Some(
                &**workloads
                    .entry(Arc::as_ptr(owner))
                    .or_insert_with(|| with_workload(origin, owner, row_key).to_string()),
            ),
            _ => None,
        };
        with_series(origin, span, record, workload_key, row_key)
    };
    spans.iter().map(|span| span.records.iter().map(|record| record_key(span, record)).collect()).collect()
}

/// Calls `work` with the row of a workload, in the order of the columns of `workload`.
pub(super) fn with_workload<T>(origin: &Origin, owner: &Owner, work: impl FnOnce(&TextRow) -> T) -> T {
    let tenant = owner.tenant.as_ref();
    work(&[
        Some(&origin.cluster),
        Some(owner.workload.kind.into()),
        Some(&owner.workload.id),
        Some(&to_json(&owner.workload.attributes)),
        tenant.map(|tenant| tenant.name.as_str()),
        tenant.map(|tenant| tenant.source.into()),
    ])
}

/// Calls `work` with the row of a record's series, in the order of the columns of `series`.
pub(super) fn with_series<T>(
    origin: &Origin,
    span: &Span,
    record: &Record,
    workload_key: Option<&str>,
    work: impl FnOnce(&TextRow) -> T,
) -> T {
    let [active, sm, tensor, dram, energy, memory] = record.figures.bases().map(|basis| basis.map(Into::into));
    work(&[
        workload_key,
        Some(&origin.cluster),
        Some(&origin.node),
        Some(if origin.simulated { "true" } else { "false" }),
        Some(span.device.uuid.as_str()),
        Some(&span.device.model),
        Some(&record.slice.id),
        Some(&record.slice.profile),
        Some(&record.slice.weight.0.to_string()),
        Some(record.holder.state()),
        record.holder.sharing().map(Into::into),
        Some(record.held.basis.into()),
        active,
        sm,
        tensor,
        dram,
        energy,
        memory,
    ])
}

#[cfg(test)]
mod tests {
    use gpuledger_model::ids::GpuUuid;
    use gpuledger_model::usage::record::{Basis, Figure, Sharing, Slice};
    use gpuledger_model::usage::span::Device;
    use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

    use super::*;

    #[test]
    fn a_series_has_the_key_that_stored_ledgers_know_it_by() {
        let workload = Workload::new(WorkloadKind::Pod, "p").with(Attribute::Namespace, "é");
        let holder = Holder::Workload(Owner { workload, tenant: None }.into(), Sharing::Exclusive);
        let records = vec![Record::new(holder, Slice::whole(), Figure { amount: 0, basis: Basis::Measured })];
        let device = Device { uuid: GpuUuid::new("GPU-1"), model: "H100".into() };
        let span = Span { device, start: Timestamp(0), end: Timestamp(1), board_energy_mj: None, records };
        let origin = Origin { cluster: "c".into(), node: "n".into(), simulated: false };
        assert_eq!(series_keys(&origin, &[span]), [[-149742152129349270062627555716501314919]]);
    }
}
