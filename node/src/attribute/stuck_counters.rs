//! Takes stuck activity counters out of a reading.
//!
//! A counter can stick at zero on a busy GPU, most of all after an XID. Such a zero must count as unknown, and not as
//! inactivity. A zero on a slice that is in use is distrusted in two cases: the counter has not moved since an XID, or
//! another counter has shown clear activity for some seconds.

use std::collections::BTreeMap;

use gpuledger_model::ids::GpuUuid;

use crate::attribute::is_mps_server;
use crate::input::fault::{Fault, FaultKind};
use crate::input::reading::{Activity, GpuInstance, Layout, Reading, SliceUsers};
use crate::input::telemetry::{Sensor, Sensors, Telemetry, Xid};

/// One counter that shows this much contradicts another's zero.
const CLEARLY_BUSY: f64 = 0.1;
/// The counters cover different windows, so they can differ for a moment when work starts or stops.
const CONTRADICTION_GRACE_MS: i64 = 2_000;
/// A dcgm-exporter's figures can be half a minute old, or more.
const RELAYED_CONTRADICTION_GRACE_MS: i64 = 90_000;
const UTILIZATION: [Sensor; 2] = [Sensor::Utilization, Sensor::MemoryUtilization];

/// What one reading shows of a set of counters that stick together.
struct CounterSample {
    /// The value of the counter that any work would move.
    value: Option<f64>,
    /// The highest value of any other counter.
    others: f64,
    in_use: bool,
    now_ms: i64,
    /// How long this counter may lag behind the others.
    grace_ms: i64,
}

/// The reasons to distrust a set of counters.
#[derive(Clone, Copy, Default)]
struct CounterTrust {
    /// The uptime of an XID since which the counters have not been seen to move.
    xid_at_ms: Option<i64>,
    contradicted_since_ms: Option<i64>,
}

impl CounterTrust {
    /// Takes in a sample, and returns whether its value can be believed.
    fn accepts(&mut self, sample: CounterSample) -> bool {
        let CounterSample { value: Some(value), others, in_use, now_ms, grace_ms } = sample else { return true };
        if value > 0.0 || !in_use {
            // Just after an XID, a counter still shows the time before it.
            let xid_at_ms = self.xid_at_ms.filter(|at_ms| now_ms - at_ms < grace_ms || value == 0.0);
            *self = CounterTrust { xid_at_ms, contradicted_since_ms: None };
            return true;
        }
        self.contradicted_since_ms = (others >= CLEARLY_BUSY).then(|| self.contradicted_since_ms.unwrap_or(now_ms));
        self.xid_at_ms.is_none() && self.contradicted_since_ms.is_none_or(|since_ms| now_ms - since_ms < grace_ms)
    }
}

#[derive(Default)]
struct DeviceTrust {
    utilization: CounterTrust,
    /// GPM's counters, by GPU instance, or under `None` with MIG off.
    gpm: BTreeMap<Option<u32>, CounterTrust>,
}

/// Remembers, for each device, which counters cannot be believed when they read zero.
#[derive(Default)]
pub struct StuckCounterFilter {
    devices: BTreeMap<GpuUuid, DeviceTrust>,
}

fn in_use(users: &SliceUsers) -> bool {
    users.processes.as_ref().is_none_or(|processes| !processes.iter().all(is_mps_server))
}

/// Returns the highest value of any of GPM's counters.
fn highest_activity(sensors: &Sensors) -> Option<f64> {
    Sensor::ACTIVITY.iter().filter_map(|sensor| sensors.get(sensor).copied()).reduce(f64::max)
}

/// Returns the GPM counter that any work moves. Memory can show a trace of activity while the others are stuck.
fn leading_activity(sensors: &Sensors) -> Option<f64> {
    sensors.get(&Sensor::Graphics).or(sensors.get(&Sensor::Sm)).copied().or_else(|| highest_activity(sensors))
}

fn gpm_grace_ms(telemetry: &Telemetry) -> i64 {
    if telemetry.relayed { RELAYED_CONTRADICTION_GRACE_MS } else { CONTRADICTION_GRACE_MS }
}

fn discard(sensors: &mut Sensors, stuck: &[Sensor], reading: &'static str) -> Fault {
    sensors.retain(|sensor, _| !stuck.contains(sensor));
    Fault { reading: reading.into(), kind: FaultKind::Implausible, denied: false }
}

impl StuckCounterFilter {
    /// Distrusts the counters that the XID may have stopped, until they are seen to move.
    pub fn note_xid(&mut self, xid: &Xid) {
        let device = self.devices.entry(xid.gpu.clone()).or_default();
        device.utilization.xid_at_ms = Some(xid.uptime_ms);
        for (gpu_instance, trust) in &mut device.gpm {
            if gpu_instance.zip(xid.gpu_instance).is_none_or(|(id, hit_id)| id == hit_id) {
                trust.xid_at_ms = Some(xid.uptime_ms);
            }
        }
    }

    /// Takes each zero that cannot be believed out of the reading, and returns a fault for it.
    pub fn remove_stuck(&mut self, reading: &mut Reading) -> Vec<Fault> {
        let Reading { board: Some(board), telemetry, device, uptime_ms, .. } = reading else { return Vec::new() };
        let trust = self.devices.entry(device.uuid.clone()).or_default();
        match &mut board.layout {
            Layout::Whole { activity, users, .. } => trust.filter_whole(activity, users, telemetry, *uptime_ms),
            Layout::Mig { instances, .. } => trust.filter_mig(instances, telemetry, *uptime_ms),
        }
    }
}

impl DeviceTrust {
    fn filter_whole(
        &mut self,
        activity: &mut Activity,
        users: &mut SliceUsers,
        telemetry: &mut Telemetry,
        now_ms: i64,
    ) -> Vec<Fault> {
        let grace_ms = gpm_grace_ms(telemetry);
        let sensors = &mut telemetry.board;
        let in_use = in_use(users);
        let utilization = sensors.get(&Sensor::Utilization).copied();
        let gpm = highest_activity(sensors).unwrap_or(0.0);
        let sampled: f64 = users.processes.iter().flatten().filter_map(|process| process.sampled_activity).sum();
        let mut faults = Vec::new();

        // A dcgm-exporter's figures are too old to contradict the driver's.
        let fresh_gpm = if telemetry.relayed { 0.0 } else { gpm };
        let others = fresh_gpm.max(sampled);
        let sample = CounterSample { value: utilization, others, in_use, now_ms, grace_ms: CONTRADICTION_GRACE_MS };
        if !self.utilization.accepts(sample) {
            faults.push(discard(sensors, &UTILIZATION, "utilization"));
        }

        let others = utilization.unwrap_or(0.0).max(sampled).max(gpm);
        let sample = CounterSample { value: leading_activity(sensors), others, in_use, now_ms, grace_ms };
        if !self.gpm.entry(None).or_default().accepts(sample) {
            faults.push(discard(sensors, &Sensor::ACTIVITY, "gpm"));
        }

        if !faults.is_empty() {
            *activity = Activity::from_telemetry(sensors, telemetry.relayed);
            // The processes' samples come from the same counter as the utilisation.
            if sampled == 0.0 && activity.busy != Some(0.0) {
                for process in users.processes.iter_mut().flatten() {
                    process.sampled_activity = None;
                    process.recent_activity = None;
                }
            }
        }
        faults
    }

    fn filter_mig(&mut self, instances: &mut [GpuInstance], telemetry: &mut Telemetry, now_ms: i64) -> Vec<Fault> {
        let grace_ms = gpm_grace_ms(telemetry);
        let mut faults = Vec::new();
        self.gpm.retain(|id, _| instances.iter().any(|instance| Some(instance.id) == *id));
        for instance in instances {
            let Some(sensors) = telemetry.instances.get_mut(&instance.id) else { continue };
            let sample = CounterSample {
                value: leading_activity(sensors),
                others: highest_activity(sensors).unwrap_or(0.0),
                in_use: instance.compute_instances.iter().any(|compute| in_use(&compute.users)),
                now_ms,
                grace_ms,
            };
            if !self.gpm.entry(Some(instance.id)).or_default().accepts(sample) {
                faults.push(discard(sensors, &Sensor::ACTIVITY, "gpm"));
                instance.activity = Activity::default();
                for compute in &mut instance.compute_instances {
                    compute.activity = Activity::default();
                }
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{process, reading, users, whole};

    /// Returns the busy ratio and the SM ratio that the filter leaves of a reading at `second`.
    fn filtered(
        filter: &mut StuckCounterFilter,
        second: i64,
        utilization: f64,
        sm: f64,
        running: bool,
    ) -> [Option<f64>; 2] {
        let sensors = Sensors::from([(Sensor::Utilization, utilization), (Sensor::Sm, sm), (Sensor::Dram, 0.000_1)]);
        let processes = if running { vec![process(1, "a", 1, Some(utilization))] } else { Vec::new() };
        let layout =
            Layout::Whole { memory: None, activity: Activity::from_sensors(&sensors), users: users(processes, vec![]) };
        let mut reading = reading(second * 1_000, None, layout);
        reading.telemetry.board = sensors;
        filter.remove_stuck(&mut reading);
        let Some(Layout::Whole { activity, users, .. }) = reading.board.map(|board| board.layout) else {
            unreachable!()
        };
        assert_eq!(activity.sm, reading.telemetry.board.get(&Sensor::Sm).copied());
        assert!(users.processes.unwrap().iter().all(|process| process.sampled_activity == activity.busy));
        [activity.busy, activity.sm]
    }

    fn xid_at(second: i64) -> Xid {
        let gpu = reading(0, None, whole(None, SliceUsers::default())).device.uuid;
        Xid { gpu, code: 31, gpu_instance: None, compute_instance: None, since_ms: 0, uptime_ms: second * 1_000 }
    }

    #[test]
    fn after_an_xid_a_zero_beside_processes_is_unknown_until_the_counter_has_moved() {
        let filter = &mut StuckCounterFilter::default();
        assert_eq!(filtered(filter, 0, 0.0, 0.0, true), [Some(0.0); 2]);
        filter.note_xid(&xid_at(1));
        assert_eq!(filtered(filter, 2, 0.4, 0.3, true), [Some(0.4), Some(0.3)]);
        assert_eq!(filtered(filter, 3, 0.0, 0.0, true), [None; 2]);
        assert_eq!(filtered(filter, 4, 0.0, 0.0, false), [Some(0.0); 2]);
        assert_eq!(filtered(filter, 600, 0.0, 0.0, true), [None; 2]);
        assert_eq!(filtered(filter, 601, 0.05, 0.0, true), [Some(0.05), None]);
        assert_eq!(filtered(filter, 602, 0.9, 0.7, true), [Some(0.9), Some(0.7)]);
        assert_eq!(filtered(filter, 603, 0.0, 0.0, true), [Some(0.0); 2]);
    }

    #[test]
    fn without_an_xid_a_zero_is_unknown_once_another_counter_has_gone_on_contradicting_it() {
        let filter = &mut StuckCounterFilter::default();
        let sm = [(0, 0.9), (1, 0.0), (2, 0.9), (3, 0.9), (4, 0.9), (5, 0.0)]
            .map(|(at, busy)| filtered(filter, at, busy, 0.0, true)[1]);
        assert_eq!(sm, [Some(0.0), Some(0.0), Some(0.0), Some(0.0), None, Some(0.0)]);
    }
}
