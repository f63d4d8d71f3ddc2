//! Divides a slice's busy time among its workloads by what their CUDA shims report, which the driver cannot do under
//! MPS.
//!
//! A shim says at random instants whether its process has work outstanding. Those reports and the driver's readings
//! come on timers of their own, so each reading's interval waits here until the reports have caught up with it. It is
//! then *settled*: `split` divides each of its instants among the workloads that had work outstanding, and scales the
//! result to the busy time that the driver measured.
//!
//! A tenant can forge all of this. So it goes only to the metrics and to goodput, unless `meter.mps_weight` lets
//! `rebalance` move held time by it.

mod client;
mod inflation;
mod rebalance;
mod slice;
mod split;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::config::{Meter, MpsWeight};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::Workload;

use self::slice::SliceActivity;
use super::Share;
use super::inventory::DeviceState;
use crate::input::launches::LaunchReport;
use crate::input::reading::ProcessId;
use crate::input::time::gap_ms;

/// What the shims show of one workload on one slice, over the interval of one reading.
pub struct SettledUse {
    pub gpu: GpuUuid,
    pub owner: Arc<Owner>,
    /// Its share of the slice's busy time, in parts × milliseconds.
    pub busy: u64,
    /// This is known only if the workload held a part of the slice, and all its processes there have reported.
    pub held: Option<HeldUse>,
}

/// What a workload did with the time that it held.
pub struct HeldUse {
    pub dates: Range<Timestamp>,
    /// The uptime at which the interval began.
    pub from_ms: i64,
    pub parts: Parts,
    pub processes: Vec<ProcessId>,
    /// The fraction of the interval in which it had work outstanding.
    pub outstanding: f64,
    /// The fraction in which it had none, because the shim held its launches back.
    pub paced: f64,
    /// The uptime at which one of its processes first reported a launch.
    pub first_launch_ms: Option<i64>,
    /// How long it had gone without trying to launch, at the interval's end.
    pub quiet_ms: i64,
}

/// What the shims on a node have reported.
#[derive(Default)]
pub struct ReportedActivity {
    /// The slices on which a shim reports, by their GPU and their id. A node without shims has none.
    slices: BTreeMap<(GpuUuid, Arc<str>), SliceActivity>,
    /// The dates that each device's latest reading has booked, unless they were a gap.
    latest_dates: BTreeMap<GpuUuid, Range<Timestamp>>,
}

impl ReportedActivity {
    /// Takes in a report from a process that `owner` has on a slice of `device`.
    pub fn note_report(
        &mut self,
        device: &DeviceState,
        slice_id: &Arc<str>,
        owner: &Arc<Owner>,
        report: &LaunchReport,
        settings: &Meter,
    ) {
        let gpu = &device.device.uuid;
        let slice = self.slices.entry((gpu.clone(), slice_id.clone())).or_insert_with(|| {
            // The first report on a slice is mostly about time that has been booked already.
            let mut slice = SliceActivity::default();
            if let Some(dates) = self.latest_dates.get(gpu) {
                slice.add_interval(dates.clone(), device, slice_id);
            }
            slice
        });
        slice.add_report(owner, report, gap_ms(settings));
    }

    /// Takes in the span that the latest reading of `device` has booked. A gap is left out, since nobody watched it.
    pub fn note_span(&mut self, span: Option<&Span>, device: &DeviceState, settings: &Meter) {
        let was_watched = |span: &&Span| {
            span.end - span.start <= gap_ms(settings)
                && span.records.iter().all(|record| record.held.basis != Basis::Bridged)
        };
        let Some(span) = span.filter(was_watched) else {
            self.latest_dates.remove(&device.device.uuid);
            return;
        };
        self.latest_dates.insert(span.device.uuid.clone(), span.start..span.end);
        for ((_, slice_id), slice) in self.slices.iter_mut().filter(|((gpu, _), _)| *gpu == span.device.uuid) {
            slice.add_interval(span.start..span.end, device, slice_id);
        }
    }

    /// Settles the intervals that the reports have caught up with, and those that have waited for long enough.
    pub fn settle(&mut self, now_ms: i64, settings: &Meter) -> Vec<SettledUse> {
        let mut settled = Vec::new();
        self.slices.retain(|(gpu, _), slice| {
            settled.extend(slice.settle(gpu, now_ms, gap_ms(settings)));
            slice.has_clients()
        });
        settled
    }

    /// Moves time among the MPS clients that report, if the operator has chosen that. `shares` are those of a reading
    /// at `now_ms`. `inflation` says how many times longer than alone a workload's work stays on the device.
    pub fn rebalance(
        &self,
        gpu: &GpuUuid,
        shares: &mut [Share],
        now_ms: i64,
        settings: &Meter,
        inflation: impl Fn(&Workload) -> Option<f64>,
    ) {
        if settings.mps_weight != MpsWeight::Reported {
            return;
        }
        for shares in shares.chunk_by_mut(|first, second| first.slice.id == second.slice.id) {
            let Some(slice) = self.slices.get(&(gpu.clone(), shares[0].slice.id.clone())) else { continue };
            let recent_use = |share: &Share| {
                let workload = &share.holder.owner()?.workload;
                slice.recent_use(workload, &share.processes, now_ms - gap_ms(settings), inflation(workload))
            };
            rebalance::rebalance(shares, settings.shared_weight, recent_use);
        }
    }
}
