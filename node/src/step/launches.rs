//! What the node does with a report from the CUDA shim.

use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::Owner;

use super::{LaunchGain, Node, Observation, Output};
use crate::attribute::claims;
use crate::attribute::inventory::DeviceState;
use crate::control::SliceId;
use crate::input::launches::LaunchReport;

/// Returns whether `device` is the UUID of this GPU or of one of its MIG instances, without its prefix.
fn is_named(state: &DeviceState, device: &str) -> bool {
    let instances = state.instances.iter().flatten().filter_map(|instance| instance.uuid.as_deref());
    let mut uuids = instances.chain([state.device.uuid.as_str()]);
    uuids.any(|uuid| uuid.split_once('-').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(device)))
}

impl Node {
    /// Returns the GPU that a report is about, and the owner of its process. The slice is known only while the driver
    /// shows that process, or its workload, on that GPU.
    fn locate(&self, report: &LaunchReport) -> Option<(GpuUuid, Arc<Owner>, Option<SliceId>)> {
        let state = self.inventory.devices.values().find(|state| is_named(state, &report.device))?;
        let gpu = state.device.uuid.clone();
        let sender = &report.sender.workload;
        let workload = claims::describe(sender, &self.views).map_or(sender, |(described, _)| described);

        let by_process = state.holders().find(|(share, _)| share.processes.contains(&report.process));
        let holder = by_process.or_else(|| state.holders().find(|(_, owner)| owner.workload.is_same(workload)));
        if let Some((share, owner)) = holder {
            return Some((gpu.clone(), owner.clone(), Some(SliceId { gpu, slice: share.slice.id.clone() })));
        }
        let date = self.time_at(report.uptime_ms).wall;
        let tenant = self.config.tenants.name_on_node(&self.config.cluster, workload, date);
        Some((gpu, Arc::new(Owner { workload: workload.clone(), tenant }), None))
    }

    pub(super) fn note_launches(&mut self, report: &LaunchReport) -> Output {
        let Some((gpu, owner, slice_id)) = self.locate(report) else {
            return Output::from_observation(Observation::LaunchesWithoutGpu);
        };
        if let Some(slice_id) = &slice_id {
            self.contention.note_launches(&slice_id.gpu, &slice_id.slice, &owner, report);
        }
        let gain = LaunchGain { gpu, owner, launches: report.launches };
        Output::from_observation(Observation::Launches(gain))
    }
}
