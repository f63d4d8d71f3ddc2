//! Activity counters can stick at zero on a busy GPU, most of all after an XID. Such a zero is unknown, not idle.
//! It is pure.

use std::collections::BTreeMap;

use gpuledger_model::ids::GpuUuid;

use crate::attribute::is_mps_server;
use crate::input::fault::{Fault, FaultKind};
use crate::input::reading::{Activity, Layout, Reading, Users};
use crate::input::telemetry::{Sensor, Sensors, Xid};

/// One counter that shows this much contradicts another's zero.
const CLEARLY_BUSY: f64 = 0.1;
/// The counters cover different windows, so they can differ for a moment when work starts or stops.
const CONTRADICTED_MS: i64 = 2_000;
/// A dcgm-exporter's figures can be half a minute old, or more.
const RELAYED_CONTRADICTED_MS: i64 = 90_000;
const UTILIZATION: [Sensor; 2] = [Sensor::Utilization, Sensor::MemoryUtilization];

/// Of one set of counters that stick together.
#[derive(Clone, Copy, Default)]
struct Trust {
    /// The uptime of an XID since which they have not been seen to move.
    shaken_at_ms: Option<i64>,
    contradicted_since_ms: Option<i64>,
}

impl Trust {
    /// Whether `value`, which is the leading counter's, can be believed. `others` is the most that any other shows.
    fn accepts(&mut self, value: Option<f64>, others: f64, in_use: bool, (now_ms, lag_ms): (i64, i64)) -> bool {
        let Some(value) = value else { return true };
        if value > 0.0 || !in_use {
            // Just after an XID, a counter still shows the time before it.
            let shaken_at_ms = self.shaken_at_ms.filter(|at_ms| now_ms - at_ms < lag_ms || value == 0.0);
            *self = Trust { shaken_at_ms, contradicted_since_ms: None };
            return true;
        }
        self.contradicted_since_ms = (others >= CLEARLY_BUSY).then(|| self.contradicted_since_ms.unwrap_or(now_ms));
        self.shaken_at_ms.is_none() && self.contradicted_since_ms.is_none_or(|since_ms| now_ms - since_ms < lag_ms)
    }
}

#[derive(Default)]
struct Device {
    utilization: Trust,
    /// By GPU instance, or `None` with MIG off.
    counters: BTreeMap<Option<u32>, Trust>,
}

#[derive(Default)]
pub struct StuckCounterFilter(BTreeMap<GpuUuid, Device>);

fn in_use(users: &Users) -> bool {
    users.processes.as_ref().is_none_or(|processes| !processes.iter().all(is_mps_server))
}

/// The most that any of GPM's counters shows.
fn most_active(sensors: &Sensors) -> Option<f64> {
    Sensor::ACTIVITY.iter().filter_map(|sensor| sensors.get(sensor).copied()).reduce(f64::max)
}

/// The counter that any work moves. Memory can show a trace of activity while the rest are stuck.
fn leading(sensors: &Sensors) -> Option<f64> {
    sensors.get(&Sensor::Graphics).or(sensors.get(&Sensor::Sm)).copied().or_else(|| most_active(sensors))
}

fn forget(sensors: &mut Sensors, stuck: &[Sensor], reading: &'static str, faults: &mut Vec<Fault>) {
    sensors.retain(|sensor, _| !stuck.contains(sensor));
    faults.push(Fault { reading: reading.into(), kind: FaultKind::Implausible, denied: false });
}

impl StuckCounterFilter {
    pub fn raise(&mut self, xid: &Xid) {
        let device = self.0.entry(xid.gpu.clone()).or_default();
        let hit =
            device.counters.iter_mut().filter(|(id, _)| id.zip(xid.gpu_instance).is_none_or(|(own, hit)| own == hit));
        hit.map(|(_, trust)| trust)
            .chain([&mut device.utilization])
            .for_each(|own| own.shaken_at_ms = Some(xid.uptime_ms));
    }

    /// Takes out of the reading each zero that cannot be believed.
    pub fn sift(&mut self, reading: &mut Reading) -> Vec<Fault> {
        let (Reading { board: Some(board), telemetry, device, uptime_ms, .. }, mut faults) = (reading, Vec::new())
        else {
            return Vec::new();
        };
        let (device, now_ms) = (self.0.entry(device.uuid.clone()).or_default(), *uptime_ms);
        let lag_ms = if telemetry.relayed { RELAYED_CONTRADICTED_MS } else { CONTRADICTED_MS };
        match &mut board.layout {
            Layout::Whole { activity, users, .. } => {
                let (sensors, in_use) = (&mut telemetry.board, in_use(users));
                let (utilization, counters) = (sensors.get(&Sensor::Utilization).copied(), most_active(sensors));
                let sampled: f64 = users.processes.iter().flatten().filter_map(|own| own.sampled_activity).sum();
                let own_counters = counters.filter(|_| !telemetry.relayed).unwrap_or(0.0);
                if !device.utilization.accepts(
                    utilization,
                    own_counters.max(sampled),
                    in_use,
                    (now_ms, CONTRADICTED_MS),
                ) {
                    forget(sensors, &UTILIZATION, "utilization", &mut faults);
                }
                let others = utilization.unwrap_or(0.0).max(sampled).max(counters.unwrap_or(0.0));
                if !device.counters.entry(None).or_default().accepts(leading(sensors), others, in_use, (now_ms, lag_ms))
                {
                    forget(sensors, &Sensor::ACTIVITY, "gpm", &mut faults);
                }
                if !faults.is_empty() {
                    *activity = Activity::from_telemetry(sensors, telemetry.relayed);
                    // The samples come from the same counter as the utilisation.
                    for process in
                        users.processes.iter_mut().flatten().filter(|_| sampled == 0.0 && activity.busy != Some(0.0))
                    {
                        (process.sampled_activity, process.recent_activity) = (None, None);
                    }
                }
            }
            Layout::Mig { instances, .. } => {
                device.counters.retain(|id, _| instances.iter().any(|own| Some(own.id) == *id));
                for instance in instances {
                    let Some(sensors) = telemetry.instances.get_mut(&instance.id) else { continue };
                    let in_use = instance.compute_instances.iter().any(|own| in_use(&own.users));
                    let trust = device.counters.entry(Some(instance.id)).or_default();
                    if !trust.accepts(leading(sensors), most_active(sensors).unwrap_or(0.0), in_use, (now_ms, lag_ms)) {
                        forget(sensors, &Sensor::ACTIVITY, "gpm", &mut faults);
                        instance.activity = Activity::default();
                        instance.compute_instances.iter_mut().for_each(|own| own.activity = Activity::default());
                    }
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

    /// The busy and the SM ratio that are left of a reading at `second`.
    fn sifted(
        doubts: &mut StuckCounterFilter,
        second: i64,
        utilization: f64,
        sm: f64,
        running: bool,
    ) -> [Option<f64>; 2] {
        let sensors = Sensors::from([(Sensor::Utilization, utilization), (Sensor::Sm, sm), (Sensor::Dram, 0.000_1)]);
        let processes = running.then(|| process(1, "a", 1, Some(utilization))).into_iter().collect();
        let layout = Layout::Whole { memory: None, activity: Activity::of(&sensors), users: users(processes, vec![]) };
        let mut reading = reading(second * 1_000, None, layout);
        reading.telemetry.board = sensors;
        doubts.sift(&mut reading);
        let Some(Layout::Whole { activity, users, .. }) = reading.board.map(|own| own.layout) else { unreachable!() };
        assert_eq!(activity.sm, reading.telemetry.board.get(&Sensor::Sm).copied());
        assert!(users.processes.unwrap().iter().all(|own| own.sampled_activity == activity.busy));
        [activity.busy, activity.sm]
    }

    fn xid_at(second: i64) -> Xid {
        let gpu = reading(0, None, whole(None, Users::default())).device.uuid;
        Xid { gpu, code: 31, gpu_instance: None, compute_instance: None, since_ms: 0, uptime_ms: second * 1_000 }
    }

    #[test]
    fn after_an_xid_a_zero_beside_processes_is_unknown_until_the_counter_has_moved() {
        let doubts = &mut StuckCounterFilter::default();
        assert_eq!(sifted(doubts, 0, 0.0, 0.0, true), [Some(0.0); 2]);
        doubts.raise(&xid_at(1));
        assert_eq!(sifted(doubts, 2, 0.4, 0.3, true), [Some(0.4), Some(0.3)]);
        assert_eq!(sifted(doubts, 3, 0.0, 0.0, true), [None; 2]);
        assert_eq!(sifted(doubts, 4, 0.0, 0.0, false), [Some(0.0); 2]);
        assert_eq!(sifted(doubts, 600, 0.0, 0.0, true), [None; 2]);
        assert_eq!(sifted(doubts, 601, 0.05, 0.0, true), [Some(0.05), None]);
        assert_eq!(sifted(doubts, 602, 0.9, 0.7, true), [Some(0.9), Some(0.7)]);
        assert_eq!(sifted(doubts, 603, 0.0, 0.0, true), [Some(0.0); 2]);
    }

    #[test]
    fn without_an_xid_a_zero_is_unknown_once_another_counter_has_gone_on_contradicting_it() {
        let doubts = &mut StuckCounterFilter::default();
        let sm = [(0, 0.9), (1, 0.0), (2, 0.9), (3, 0.9), (4, 0.9), (5, 0.0)]
            .map(|(at, busy)| sifted(doubts, at, busy, 0.0, true)[1]);
        assert_eq!(sm, [Some(0.0), Some(0.0), Some(0.0), Some(0.0), None, Some(0.0)]);
    }
}
