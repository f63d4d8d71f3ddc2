//! Finds workloads that are slowed, by whom and through what.
//! `docs/concepts/noisy-neighbours.md` states the rules in words.

mod blame;
mod causes;
mod describe;
mod device;
mod episode;
mod gather;
mod level;
mod neighbours;
pub mod pace;
mod resource;
mod signs;
mod slowdown;
#[cfg(test)]
mod tests;
mod victim;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::wire::Origin;
use gpuledger_model::workload::Workload;

pub use self::device::Detector;
pub use self::episode::{Episode, Verdict};
use self::gather::Gatherer;
use self::pace::Pacer;
pub use self::window::{Counters, Resident, Window};
use crate::attribute::Share;
use crate::goodput::stream::Report;
use crate::input::host::HostUse;
use crate::input::progress::Source;
use crate::input::reading::{ProcessId, Reading};
use crate::input::time::{Now, gap_ms};

#[derive(Default)]
struct Device {
    gatherer: Gatherer,
    detector: Detector,
    read_at_ms: i64,
    /// The uptime at which its open window began.
    since_ms: i64,
    /// In the last window that closed.
    was_read: bool,
}

/// The detectors of one node.
#[derive(Default)]
pub struct Contention {
    devices: BTreeMap<GpuUuid, Device>,
    pacers: HashMap<Workload, Pacer>,
    /// The uptime at which the open window began.
    since_ms: Option<i64>,
    pub standing: Vec<Finding>,
}

/// Without the attributes, which may be learnt later.
fn key(workload: &Workload) -> Workload {
    Workload::new(workload.kind, &workload.id)
}

impl Contention {
    pub fn note_reading(&mut self, reading: &Reading, shares: &[Share]) {
        let since_ms = *self.since_ms.get_or_insert(reading.uptime_ms);
        let device =
            self.devices.entry(reading.device.uuid.clone()).or_insert_with(|| Device { since_ms, ..Device::default() });
        device.gatherer.add(reading, shares);
        device.read_at_ms = reading.uptime_ms;
    }

    pub fn note_report(&mut self, owner: &Owner, report: &Report) {
        self.pacers.entry(key(&owner.workload)).or_default().add(report);
    }

    fn slowed(&self) -> impl Iterator<Item = (&Resident, &Episode, f64)> {
        let episodes = self.devices.values().flat_map(|own| own.detector.episodes());
        episodes.filter_map(|(resident, episode)| Some((resident, episode, episode.slowdown()?)))
    }

    /// What neighbours are measured to do to the workload now.
    pub fn slowdown(&self, workload: &Workload) -> Option<f64> {
        let own =
            self.slowed().filter(|own| own.1.verdict.kind == Kind::Contention && own.0.owner.workload.is(workload));
        own.map(|own| own.2).reduce(f64::max)
    }

    /// Of the devices that were read in the window that has just closed.
    pub fn detectors(&self) -> impl Iterator<Item = (&GpuUuid, &Detector)> {
        self.devices.iter().filter(|own| own.1.was_read).map(|(uuid, own)| (uuid, &own.detector))
    }

    /// Returns the uptimes that the open window covers, if it is long enough to be closed.
    fn due_window(&self, config: &Config, uptime_ms: i64) -> Option<Range<i64>> {
        let window_ms = config.detect.window.as_millis() as i64;
        let interval_ms = config.meter.interval.as_millis() as i64;
        let since_ms = self.since_ms?;
        (uptime_ms - since_ms >= (window_ms - interval_ms / 2).max(interval_ms / 2)).then_some(since_ms..uptime_ms)
    }

    /// Returns the processes whose host figures a review at this uptime needs. There are none until a window is due.
    pub fn processes_to_read(&self, config: &Config, uptime_ms: i64) -> BTreeSet<ProcessId> {
        if self.due_window(config, uptime_ms).is_none() {
            return BTreeSet::new();
        }
        self.devices.values().flat_map(|device| device.gatherer.processes()).collect()
    }

    /// Closes the window if it is due, and returns the findings that have ended with it.
    pub fn review(
        &mut self,
        config: &Config,
        origin: &Origin,
        now: Now,
        mut read_host: impl FnMut(ProcessId) -> HostUse,
    ) -> Option<Vec<Finding>> {
        let during = self.due_window(config, now.uptime_ms)?;
        self.since_ms = Some(now.uptime_ms);
        let (mut paces, mut held, mut ended) = (HashMap::new(), HashMap::<Workload, f64>::new(), Vec::new());
        let describe = |uuid: &GpuUuid, resident: &Resident, episode: &Episode, ended: bool| {
            let place =
                Place { cluster: Some(&origin.cluster), node: Some(&origin.node), gpu_uuid: Some(uuid.as_str()) };
            let date = |uptime_ms| now.wall + (uptime_ms - now.uptime_ms);
            Finding { simulated: origin.simulated, ..describe::finding(resident, episode, ended, place, date) }
        };
        let silent_since_ms = now.uptime_ms - gap_ms(&config.meter);
        let mut skipped = false;
        for (uuid, device) in &mut self.devices {
            device.was_read = device.read_at_ms > device.since_ms;
            // A reading that is a little late is no departure of everyone.
            if (silent_since_ms..=device.since_ms).contains(&device.read_at_ms) {
                skipped = true;
                continue;
            }
            let mut window =
                device.gatherer.take(std::mem::replace(&mut device.since_ms, during.end)..during.end, &mut read_host);
            for resident in &mut window.residents {
                let name = key(&resident.owner.workload);
                resident.targets = resident.tenant().map(|tenant| config.tenants.targets(tenant)).unwrap_or_default();
                let is_its =
                    |pacer: &&mut Pacer| pacer.only_of.is_none_or(|own| own == Source::Process(resident.process));
                if let Some(pacer) = self.pacers.get_mut(&name).filter(is_its) {
                    let pace = paces
                        .entry(name.clone())
                        .or_insert_with(|| pacer.take(during.clone(), resident.targets.quantile()));
                    resident.pace = Some(pace.clone());
                    *held.entry(name).or_default() += resident.held;
                }
            }
            ended.extend(
                device
                    .detector
                    .observe(window)
                    .iter()
                    .map(|(resident, episode)| describe(uuid, resident, episode, true)),
            );
        }
        self.pacers.retain(|name, _| skipped || paces.contains_key(name));
        self.devices.retain(|_, device| device.read_at_ms >= silent_since_ms || device.read_at_ms >= during.start);

        // A slowed workload wastes all that it holds here, once, however many causes it has.
        let mut causes: HashMap<Workload, f64> = HashMap::new();
        self.slowed().for_each(|own| *causes.entry(key(&own.0.owner.workload)).or_default() += 1.0);
        let stake = |resident: &Resident| {
            let name = key(&resident.owner.workload);
            held.get(&name).unwrap_or(&resident.held) / causes.get(&name).unwrap_or(&1.0)
        };
        self.devices.values_mut().for_each(|device| device.detector.weigh_losses(stake));
        let standing =
            self.devices.iter().flat_map(|(uuid, own)| own.detector.episodes().map(move |episode| (uuid, episode)));
        self.standing = standing.map(|(uuid, (resident, episode))| describe(uuid, resident, episode, false)).collect();
        Some(ended)
    }
}
