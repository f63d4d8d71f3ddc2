//! What the ledger knows a batch's parts by. It is worked out as the batch arrives, since only one thread commits.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Holder, Owner, Record};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{Batch, Origin};

use super::key;

/// A row's columns as text, which DuckDB casts.
pub(super) type Cells<'a> = [Option<&'a str>];

#[derive(Debug, Default)]
pub struct Keys {
    /// Of each record of each span.
    pub(super) series: Vec<Vec<i128>>,
    /// With its JSON, which lacks what has a table or a column of its own, and so seldom changes.
    pub(super) report: Option<(i128, Box<str>)>,
}

impl Keys {
    /// Moves the report's holdings out of `batch`, since the JSON has them in a fraction of the memory.
    pub fn take_from(batch: &mut Batch) -> Keys {
        let report = batch.report.as_mut().ok().and_then(Option::as_mut).map(|own| {
            let holdings = std::mem::take(&mut own.holdings);
            let json = text(&NodeReport {
                at: Timestamp(0),
                findings: Vec::new(),
                goodput: Vec::new(),
                holdings,
                ..own.clone()
            });
            (key(Digest::of(json.as_bytes())), json.as_str().into())
        });
        Keys { series: of_series(&batch.origin, &batch.spans), report }
    }
}

fn text(value: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("every map in a batch has text for its keys")
}

/// Ledgers keep these keys, so the recipe is fixed.
pub(super) fn of(cells: &Cells) -> i128 {
    key(Digest::of(text(cells).as_bytes()))
}

pub(super) fn of_series(origin: &Origin, spans: &[Span]) -> Vec<Vec<i128>> {
    // The records of a batch share their workload, whose attributes may be long.
    let mut workloads: HashMap<*const Owner, String> = HashMap::new();
    let mut of_record = |span, record: &Record| {
        let workload_key = match &record.holder {
            Holder::Workload(owner, _) => Some(
                &**workloads.entry(Arc::as_ptr(owner)).or_insert_with(|| with_workload(origin, owner, of).to_string()),
            ),
            _ => None,
        };
        with_series(origin, span, record, workload_key, of)
    };
    spans.iter().map(|span| span.records.iter().map(|record| of_record(span, record)).collect()).collect()
}

/// In the order of the columns of `workload`.
pub(super) fn with_workload<T>(origin: &Origin, owner: &Owner, work: impl FnOnce(&Cells) -> T) -> T {
    let tenant = owner.tenant.as_ref();
    work(&[
        Some(&origin.cluster),
        Some(owner.workload.kind.into()),
        Some(&owner.workload.id),
        Some(&text(&owner.workload.attributes)),
        tenant.map(|tenant| tenant.name.as_str()),
        tenant.map(|tenant| tenant.source.into()),
    ])
}

/// In the order of the columns of `series`.
pub(super) fn with_series<T>(
    origin: &Origin,
    span: &Span,
    record: &Record,
    workload_key: Option<&str>,
    work: impl FnOnce(&Cells) -> T,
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
        assert_eq!(of_series(&origin, &[span]), [[-149742152129349270062627555716501314919]]);
    }
}
