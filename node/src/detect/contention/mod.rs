//! Finds workloads that are slowed, by whom, and through which resource.
//!
//! A busy GPU does not prove that anyone is slowed, so the detectors rest on the workloads' own progress reports or
//! on their kernel `launches`, and use the device's counters to name the resource. They work in windows of a few seconds:
//!
//! 1. `gather` sums a device's readings into a [`Window`], and [`pace`] sums each workload's reports.
//! 2. `activity` notices when a workload begins to do more or less, and `device` tells its neighbours of that.
//! 3. `slowdown` treats each such change as an experiment on the neighbours' pace, and `blame` adds up the results.
//! 4. `victim` comes to the window's verdicts, with `resource` to name what is short.
//! 5. `episode` joins the verdicts of many windows, and `describe` turns an episode into a finding.
//!
//! `docs/concepts/noisy-neighbours.md` states the rules in words.

mod activity;
mod blame;
mod causes;
mod describe;
mod device;
mod episode;
mod gather;
mod launches;
mod level;
mod neighbours;
pub mod pace;
mod resource;
mod slowdown;
#[cfg(test)]
mod tests;
mod victim;
mod window;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::wire::Origin;
use gpuledger_model::workload::Workload;

pub use self::device::DeviceDetector;
pub use self::episode::{Episode, Verdict};
use self::gather::WindowBuilder;
use self::launches::LaunchDetector;
pub use self::launches::{LaunchSlowdown, LaunchSummary};
use self::pace::{Pace, PaceTracker};
pub(crate) use self::resource::is_shared_by_board;
pub use self::window::{Counters, Resident, Window};
use crate::attribute::Share;
use crate::goodput::stream::Report;
use crate::input::host::HostUse;
use crate::input::launches::LaunchReport;
use crate::input::progress::Source;
use crate::input::reading::{ProcessId, Reading};
use crate::input::time::{Now, gap_ms};

/// One GPU's open window and its detector.
#[derive(Default)]
struct Device {
    window: WindowBuilder,
    launches: LaunchDetector,
    detector: DeviceDetector,
    /// The uptime of the last reading.
    read_at_ms: i64,
    /// The uptime at which the device's open window began.
    since_ms: i64,
    /// Whether the device was read in the last window that closed.
    was_read: bool,
}

/// The detectors of one node.
#[derive(Default)]
pub struct ContentionDetectors {
    devices: BTreeMap<GpuUuid, Device>,
    pace_trackers: HashMap<Workload, PaceTracker>,
    /// The uptime at which the open window began.
    since_ms: Option<i64>,
    /// The findings that were open when the last window closed.
    pub open_findings: Vec<Finding>,
}

/// A workload that reports its progress, over one window and all the node's devices.
struct ReportingWorkload {
    pace: Pace,
    held_gpus: f64,
}

/// Returns the workload without its attributes, which may be learnt later and so cannot be part of a key.
fn key(workload: &Workload) -> Workload {
    Workload::new(workload.kind, &workload.id)
}

impl ContentionDetectors {
    /// Adds a reading of a device, with the shares that attribution found in it, to the open window.
    pub fn note_reading(&mut self, reading: &Reading, shares: &[Share]) {
        let since_ms = *self.since_ms.get_or_insert(reading.uptime_ms);
        let device =
            self.devices.entry(reading.device.uuid.clone()).or_insert_with(|| Device { since_ms, ..Device::default() });
        device.window.add(reading, shares);
        device.read_at_ms = reading.uptime_ms;
    }

    /// Adds a workload's progress report to the open window.
    pub fn note_report(&mut self, owner: &Owner, report: &Report) {
        self.pace_trackers.entry(key(&owner.workload)).or_default().add(report);
    }

    /// Adds a report from the shim in one of the processes that `owner` has on a slice.
    pub fn note_launches(&mut self, gpu: &GpuUuid, slice: &Arc<str>, owner: &Arc<Owner>, report: &LaunchReport) {
        if let Some(device) = self.devices.get_mut(gpu) {
            device.launches.add(slice, owner, report);
        }
    }

    /// Returns how many times longer the workload's work stayed on the device in the last window than it would have
    /// without its neighbours, if its launches show that.
    pub fn launch_inflation(&self, gpu: &GpuUuid, workload: &Workload) -> Option<f64> {
        let mut residents = self.devices.get(gpu)?.detector.residents();
        let (resident, _) = residents.find(|(resident, _)| resident.owner.workload.is_same(workload))?;
        resident.launches.as_ref()?.inflation()
    }

    /// Notes which tenants are capped on each device, and the slowdown that caps aim to stay within.
    pub fn note_caps(&mut self, capped_on: impl Fn(&GpuUuid) -> Vec<String>, target_slowdown: f64) {
        for (uuid, device) in &mut self.devices {
            device.detector.note_caps(capped_on(uuid), target_slowdown);
        }
    }

    fn episodes(&self) -> impl Iterator<Item = (&Resident, &Episode)> {
        self.devices.values().flat_map(|device| device.detector.episodes())
    }

    /// Returns the largest slowdown that neighbours are measured to cause the workload now.
    pub fn slowdown(&self, workload: &Workload) -> Option<f64> {
        self.episodes()
            .filter(|(resident, episode)| {
                episode.verdict.kind == Kind::Contention && resident.owner.workload.is_same(workload)
            })
            .filter_map(|(_, episode)| episode.slowdown())
            .reduce(f64::max)
    }

    /// Returns the detectors of the devices that were read in the window that has just closed.
    pub fn detectors(&self) -> impl Iterator<Item = (&GpuUuid, &DeviceDetector)> {
        self.devices.iter().filter(|(_, device)| device.was_read).map(|(uuid, device)| (uuid, &device.detector))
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
        self.devices.values().flat_map(|device| device.window.processes()).collect()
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
        let describe = |uuid: &GpuUuid, resident: &Resident, episode: &Episode, ended: bool| {
            let location = FindingLocation {
                cluster: Some(&origin.cluster),
                node: Some(&origin.node),
                gpu_uuid: Some(uuid.as_str()),
            };
            let wall_time = |uptime_ms| now.wall + (uptime_ms - now.uptime_ms);
            Finding { simulated: origin.simulated, ..describe::finding(resident, episode, ended, location, wall_time) }
        };

        let silent_since_ms = now.uptime_ms - gap_ms(&config.meter);
        let mut reporting = HashMap::new();
        let mut ended = Vec::new();
        let mut is_any_late = false;
        for (uuid, device) in &mut self.devices {
            device.was_read = device.read_at_ms > device.since_ms;
            // A reading that is a little late does not mean that every workload has left, so that window stays open.
            if (silent_since_ms..=device.since_ms).contains(&device.read_at_ms) {
                is_any_late = true;
                continue;
            }

            let mut window = device.window.close(device.since_ms..during.end, &mut read_host);
            device.since_ms = during.end;
            for resident in &mut window.residents {
                resident.targets = resident.tenant().map(|tenant| config.tenants.targets(tenant)).unwrap_or_default();
                add_pace(resident, &during, &mut self.pace_trackers, &mut reporting);
            }
            device.launches.observe(&mut window, &device.detector, config);
            for (resident, episode) in device.detector.observe(window) {
                ended.push(describe(uuid, &resident, &episode, true));
            }
        }
        self.pace_trackers.retain(|workload, _| is_any_late || reporting.contains_key(workload));
        self.devices.retain(|_, device| device.read_at_ms >= silent_since_ms || device.read_at_ms >= during.start);
        self.weigh_losses(&reporting);

        self.open_findings.clear();
        for (uuid, device) in &self.devices {
            for (resident, episode) in device.detector.episodes() {
                self.open_findings.push(describe(uuid, resident, episode, false));
            }
        }
        Some(ended)
    }

    /// A slowed workload wastes all the GPUs that it holds on this node. It does so only once, so the GPUs are divided
    /// among its episodes.
    fn weigh_losses(&mut self, reporting: &HashMap<Workload, ReportingWorkload>) {
        let mut episode_counts: HashMap<Workload, f64> = HashMap::new();
        for (resident, episode) in self.episodes() {
            if episode.slowdown().is_some() {
                *episode_counts.entry(key(&resident.owner.workload)).or_default() += 1.0;
            }
        }
        let gpus_at_stake = |resident: &Resident| {
            let key = key(&resident.owner.workload);
            let held_gpus = reporting.get(&key).map_or(resident.held_gpus, |workload| workload.held_gpus);
            held_gpus / episode_counts.get(&key).unwrap_or(&1.0)
        };
        for device in self.devices.values_mut() {
            device.detector.weigh_losses(gpus_at_stake);
        }
    }
}

/// Gives a resident its workload's pace. A workload on several devices has its window closed once, in `reporting`.
fn add_pace(
    resident: &mut Resident,
    during: &Range<i64>,
    trackers: &mut HashMap<Workload, PaceTracker>,
    reporting: &mut HashMap<Workload, ReportingWorkload>,
) {
    let key = key(&resident.owner.workload);
    let Some(tracker) = trackers.get_mut(&key) else { return };
    if tracker.only_of.is_some_and(|source| source != Source::Process(resident.process)) {
        return;
    }
    let workload = reporting.entry(key).or_insert_with(|| ReportingWorkload {
        pace: tracker.close_window(during.clone(), resident.targets.quantile()),
        held_gpus: 0.0,
    });
    workload.held_gpus += resident.held_gpus;
    resident.pace = Some(workload.pace.clone());
}
