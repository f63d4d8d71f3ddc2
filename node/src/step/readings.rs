//! What the node does with a reading, an XID and a progress message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuledger_model::workload::Workload;

use super::{Event, Flushing, Node, Observation, Output, Sample, Tenancy, XidHit};
use crate::attribute::inventory::DeviceState;
use crate::attribute::{self, Share};
use crate::input::progress::ProgressMessage;
use crate::input::reading::Reading;
use crate::input::telemetry::Xid;

impl Node {
    /// Divides the device among its holders, and books the time since its last reading.
    pub(super) fn book_reading(&mut self, mut reading: Box<Reading>) -> Output {
        // An old reading comes from a thread that was stuck in the driver while another took its device over.
        let known = self.inventory.devices.get(&reading.device.uuid);
        if known.is_some_and(|device| device.read_at_ms > reading.uptime_ms) {
            return Output::default();
        }

        let faults = self.stuck_counters.remove_stuck(&mut reading);
        let shares = self.divide(&mut reading);

        // A released device with no claim is left to a gap, over which its processes can be bridged.
        let is_gap = reading.telemetry.driver_released && shares.iter().all(|share| share.declared.is_none());
        let span = if is_gap { None } else { self.meter.observe_divided(&reading, shares) };

        let device = &self.inventory.devices[&reading.device.uuid];
        self.reported.note_span(span.as_ref(), device, &self.config.meter);
        if let Some(span) = &span {
            self.goodput.book(span, device, &self.config);
            if self.flushing != Flushing::Never {
                self.unspooled.spans.add(span.clone());
            }
        }
        let sample = Sample { reading, faults, span, profiles: profiles(device), tenancies: tenancies(device) };
        Output::from_observation(Observation::Sample(sample))
    }

    /// Fills in the reading's owners and claims, and returns each holder's share of the device.
    fn divide(&mut self, reading: &mut Reading) -> Vec<Share> {
        // The reading ends a half-open interval, so the tenant rules are those of the millisecond before it.
        let last_moment = self.time_at(reading.uptime_ms).wall + -1;
        self.inventory.note_layout(reading);
        self.joiner.join(reading, &self.inventory, &self.views, &self.config, last_moment);

        let mut shares = attribute::divide_reading(reading, &self.config.meter);
        // The detectors take the driver's word, so what they find does not depend on how the operator bills.
        self.contention.note_reading(reading, &shares);

        let gpu = &reading.device.uuid;
        let inflation = |workload: &Workload| self.contention.launch_inflation(gpu, workload);
        self.reported.rebalance(gpu, &mut shares, reading.uptime_ms, &self.config.meter, inflation);
        self.inventory.note_shares(gpu, &shares);
        shares
    }

    pub(super) fn note_xid(&mut self, xid: Xid) -> Output {
        self.stuck_counters.note_xid(&xid);

        let slack_ms = self.config.meter.interval.as_millis() as i64 / 2;
        let mut tenants = BTreeSet::new();
        for owner in self.inventory.owners_hit(&xid, xid.since_ms - slack_ms) {
            self.goodput.note_fault(&owner.workload);
            if let Some(tenant) = &owner.tenant {
                tenants.insert(tenant.name.clone());
            }
        }

        let identity = (xid.code, xid.uptime_ms);
        let is_repeat = self.last_xids.insert(xid.gpu.clone(), identity) == Some(identity);
        let hit = XidHit { at: self.time_at(xid.uptime_ms).wall, xid, tenants };
        let events = if is_repeat { Vec::new() } else { vec![Event::Xid(hit.clone())] };
        Output { events, ..Output::from_observation(Observation::Xid(hit)) }
    }

    pub(super) fn note_progress(&mut self, progress: ProgressMessage) -> Output {
        let Some(owner) = self.holder_of(progress.source, &progress.sender.workload) else {
            return Output::from_observation(Observation::ProgressWithoutGpu(progress.source));
        };
        let date = self.time_at(progress.uptime_ms).wall;
        let slowdown = self.contention.slowdown(&owner.workload);
        if let Some(report) = self.goodput.add_message(&owner, progress, slowdown, &self.config, date) {
            self.contention.note_report(&owner, &report);
        }
        Output::default()
    }
}

fn profiles(device: &DeviceState) -> Option<BTreeMap<u32, Arc<str>>> {
    let instances = device.instances.as_ref()?;
    Some(instances.iter().map(|instance| (instance.gpu_instance, gpu_instance_profile(&instance.profile))).collect())
}

/// A compute instance's profile, such as `1c.3g.40gb`, is that of its GPU instance behind its own size.
fn gpu_instance_profile(compute_profile: &Arc<str>) -> Arc<str> {
    match compute_profile.split_once("c.") {
        Some((_, profile)) => profile.into(),
        None => compute_profile.clone(),
    }
}

fn tenancies(device: &DeviceState) -> Vec<Tenancy> {
    let tenancy = |share: &Share| Tenancy {
        gpu_instance: share.instance_ids().map(|(gpu_instance, _)| gpu_instance),
        owner: share.holder.owner().cloned(),
        memory_bytes: share.memory_bytes,
        activity: share.activity,
    };
    device.shares.iter().map(tenancy).collect()
}
