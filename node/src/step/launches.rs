//! What the node does with a report from the CUDA shim.

use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::Owner;

use super::{LaunchGain, Node, Observation, Output};
use crate::attribute::claims;
use crate::attribute::inventory::{DeviceState, Instance};
use crate::control::SliceId;
use crate::input::launches::LaunchReport;

/// A report on a device that has not been read yet waits this long for it, as after a start or for a new MIG instance.
const UNLOCATED_WAIT_MS: i64 = 60_000;
/// This many processes can wait so.
const MAX_UNLOCATED: usize = 1_024;
/// A tick may be dated this long after its report, since a page is read while its process runs on.
const MAX_TICK_LEAD_MS: i64 = 1_000;

/// Whose a report is, and where its process runs.
struct Location {
    gpu: GpuUuid,
    owner: Arc<Owner>,
    /// The slice's id. It is unknown for an unlisted process that names a MIG device by its parent's UUID.
    slice: Option<Arc<str>>,
    /// The driver shows the process, or its workload, on that slice.
    is_listed: bool,
}

fn is_named(uuid: &str, device: &str) -> bool {
    uuid.split_once('-').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(device))
}

fn named_instance<'a>(state: &'a DeviceState, device: &str) -> Option<&'a Instance> {
    state.instances.iter().flatten().find(|instance| instance.uuid.as_ref().is_some_and(|uuid| is_named(uuid, device)))
}

/// Returns the id of the slice of this GPU that `device` names, if it names just one.
fn named_slice(state: &DeviceState, device: &str) -> Option<Arc<str>> {
    if state.instances.is_none() {
        return Some(Arc::default());
    }
    let instance = named_instance(state, device)?;
    let share = state.shares.iter().find(|share| share.instance_ids() == Some((instance.gpu_instance, instance.id)))?;
    Some(share.slice.id.clone())
}

/// Returns how long the shim has held the process, unless the report cannot tell.
fn paced_us(report: &LaunchReport) -> Option<u64> {
    (!report.ticks.is_empty()).then(|| report.ticks.iter().map(|tick| u64::from(tick.held_us)).sum())
}

impl Node {
    fn named_device(&self, device: &str) -> Option<&DeviceState> {
        let mut states = self.inventory.devices.values();
        states.find(|state| is_named(state.device.uuid.as_str(), device) || named_instance(state, device).is_some())
    }

    /// Returns whether the node has read the device that a report would name in this way.
    pub fn has_device(&self, device: &str) -> bool {
        self.named_device(device).is_some()
    }

    fn locate(&self, report: &LaunchReport) -> Option<Location> {
        let state = self.named_device(&report.device)?;
        let gpu = state.device.uuid.clone();
        let slice = named_slice(state, &report.device);
        let sender = &report.sender.workload;
        let workload = claims::describe(sender, &self.views).map_or(sender, |(described, _)| described);

        let holders = || state.holders().filter(|(share, _)| slice.as_ref().is_none_or(|id| *id == share.slice.id));
        let by_process = state.holders().find(|(share, _)| share.processes.contains(&report.process));
        let holder = by_process.or_else(|| holders().find(|(_, owner)| owner.workload.is_same(workload)));
        if let Some((share, owner)) = holder {
            return Some(Location { gpu, owner: owner.clone(), slice: Some(share.slice.id.clone()), is_listed: true });
        }
        let date = self.time_at(report.uptime_ms).wall;
        let tenant = self.config.tenants.name_on_node(&self.config.cluster, workload, date);
        Some(Location { gpu, owner: Arc::new(Owner { workload: workload.clone(), tenant }), slice, is_listed: false })
    }

    pub(super) fn note_launches(&mut self, report: &mut LaunchReport) -> Output {
        // A tenant can forge any time, and the difference of two wild ones would overflow.
        let plausible_us = 0..(report.uptime_ms + MAX_TICK_LEAD_MS) * 1_000;
        report.ticks.retain(|tick| plausible_us.contains(&tick.at_us));

        let Some(Location { gpu, owner, slice, is_listed }) = self.locate(report) else {
            self.keep_unlocated(report);
            return Output::from_observation(Observation::LaunchesWithoutGpu);
        };
        if let Some(slice) = &slice {
            self.shim_clients.note(SliceId { gpu: gpu.clone(), slice: slice.clone() }, &owner, report);
            self.reported.note_report(&self.inventory.devices[&gpu], slice, &owner, report, &self.config.meter);
            if is_listed {
                self.contention.note_launches(&gpu, slice, &owner, report);
            }
        }
        let gain = LaunchGain { gpu, owner, launches: Some(report.launches), paced_us: paced_us(report), busy: None };
        Output::from_observation(Observation::Launches(gain))
    }

    /// Keeps the report's count of launches, in case its device is yet to be read.
    fn keep_unlocated(&mut self, report: &LaunchReport) {
        let is_same = |kept: &&mut LaunchReport| kept.process == report.process && kept.device == report.device;
        if let Some(kept) = self.unlocated_launches.iter_mut().find(is_same) {
            kept.launches = kept.launches.saturating_add(report.launches);
        } else if self.unlocated_launches.len() < MAX_UNLOCATED {
            let count = LaunchReport { mix: Vec::new(), ticks: Vec::new(), holds: Vec::new(), ..report.clone() };
            self.unlocated_launches.push(count);
        }
    }

    /// Hands goodput what the reports now show, and returns what they add to the metrics.
    pub(super) fn settle_launches(&mut self, now_ms: i64) -> Vec<LaunchGain> {
        let mut gains = Vec::new();
        for report in std::mem::take(&mut self.unlocated_launches) {
            if let Some(Location { gpu, owner, .. }) = self.locate(&report) {
                gains.push(LaunchGain { gpu, owner, launches: Some(report.launches), paced_us: None, busy: None });
            } else if now_ms - report.uptime_ms < UNLOCATED_WAIT_MS {
                self.unlocated_launches.push(report);
            }
        }

        for settled in self.reported.settle(now_ms, &self.config.meter) {
            if let Some(held) = &settled.held {
                let workload = &settled.owner.workload;
                self.goodput.add_launches(workload, held, self.contention.slowdown(workload), &self.config);
            }
            let busy = Some(settled.busy);
            gains.push(LaunchGain { gpu: settled.gpu, owner: settled.owner, launches: None, paced_us: None, busy });
        }
        gains
    }
}
