//! The statuses that the other layers publish, and their series.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use gpuledger_service::metrics::{Metric, Sink};

use super::catalogue::*;
use super::device::Quantity;
use crate::collect::context::Context;
use crate::collect::host;
use crate::collect::progress::ProgressStatus;
use crate::collect::shim::ShimStatus;
use crate::delivery::push::PushStatus;
use crate::delivery::spool::SpoolStatus;
use crate::enforce::ControlStatus;
use crate::system::health::{Health, Status};
use crate::system::published::Published;

/// What a scrape reads of the exporter's other parts. Each status is written by its producer alone, and stays empty in a
/// program that has no such producer.
#[derive(Debug, Default)]
pub struct Statuses {
    /// This is `None` where it is not known, or does not matter.
    pub in_host_pid_namespace: Option<bool>,
    pub progress: Published<ProgressStatus>,
    pub shim: Published<ShimStatus>,
    pub spool: Published<SpoolStatus>,
    pub push: Published<PushStatus>,
    pub control: Published<ControlStatus>,
    pub otlp: Published<OtlpStatus>,
    /// The health of the collectors' sources, such as the schedulers.
    pub collector_health: Arc<Health>,
    /// The MPS daemons, the control journal and the enforcement thread itself.
    pub control_health: Arc<Health>,
    /// The OTLP collector and the counters file.
    pub export_health: Arc<Health>,
}

/// What has come of the pushes to an OTLP collector.
#[derive(Debug, Default)]
pub struct OtlpStatus {
    /// The number of pushes, by outcome.
    pub exports: BTreeMap<&'static str, u64>,
}

impl Statuses {
    /// Makes the statuses of a program that samples this machine with the collectors of `context`.
    pub(crate) fn for_this_machine(context: &Context, has_driver: bool) -> Statuses {
        Statuses {
            // Without a driver there are no processes to be hidden.
            in_host_pid_namespace: if has_driver { host::in_host_pid_namespace() } else { None },
            shim: context.shim.status.clone(),
            collector_health: context.health.clone(),
            ..Statuses::default()
        }
    }

    /// Returns the outside sources of all layers, by name.
    pub(super) fn sources(&self) -> BTreeMap<&'static str, Status> {
        let mut sources = self.collector_health.statuses();
        sources.extend(self.control_health.statuses());
        sources.extend(self.export_health.statuses());
        sources
    }
}

pub(super) fn encode_sources(sink: &mut impl Sink, sources: &BTreeMap<&'static str, Status>) -> fmt::Result {
    SOURCE_UP.encode(sink, sources.iter().map(|(&name, status)| ([name], f64::from(status.failure.is_none()))))?;
    SOURCE_ERRORS.encode(sink, sources.iter().map(|(&name, status)| ([name], status.errors as f64)))
}

/// `without_gpu` counts, by source, the messages that the node has ignored.
pub(super) fn encode_progress(
    sink: &mut impl Sink,
    status: ProgressStatus,
    without_gpu: &BTreeMap<&'static str, u64>,
) -> fmt::Result {
    let ProgressStatus { is_listening, mut messages } = status;
    if let Some(is_listening) = is_listening {
        PROGRESS_SOCKET.encode_one(sink, f64::from(is_listening))?;
    }
    for (&source, &count) in without_gpu {
        messages.insert([source, "no_gpu"], count);
    }
    PROGRESS_MESSAGES.encode(sink, messages.into_iter().map(|(labels, count)| (labels, count as f64)))
}

pub(super) fn encode_shim(sink: &mut impl Sink, status: &ShimStatus) -> fmt::Result {
    let mut processes = BTreeMap::new();
    for process in &status.processes {
        *processes.entry(process.state.into()).or_default() += 1;
    }
    encode_outcomes(sink, &SHIM_PROCESSES, &processes)?;
    encode_outcomes(sink, &SHIM_CONNECTIONS, &status.connections)?;
    SHIM_STARTS.encode(sink, status.launches.iter().map(|(&outcome, &count)| ([outcome.into()], count as f64)))
}

pub(super) fn encode_outcomes(
    sink: &mut impl Sink,
    metric: &Metric,
    counts: &BTreeMap<&'static str, u64>,
) -> fmt::Result {
    metric.encode(sink, counts.iter().map(|(&outcome, &count)| ([outcome], count as f64)))
}

pub(super) fn encode_spool(sink: &mut impl Sink, spool: &SpoolStatus) -> fmt::Result {
    SPOOL_BYTES.encode_one(sink, spool.bytes as f64)?;
    SPOOL_PENDING.encode_one(sink, spool.pending_batches as f64)?;
    SPOOL_COARSENED.encode_one(sink, spool.losses.coarsened_records as f64)?;
    SPOOL_LOST_RECORDS.encode_one(sink, spool.losses.lost_records as f64)?;
    SPOOL_LOST.encode_one(sink, Quantity::Held.in_base_unit(spool.losses.lost_part_ms))?;
    SPOOL_DAMAGED.encode_one(sink, spool.losses.damaged_files as f64)?;
    SPOOL_ERRORS.encode_one(sink, spool.write_errors as f64)
}
