//! Follows the workloads on one device from window to window, each as a possible victim and as a neighbour.

use std::ops::Range;

use gpuledger_model::finding::contention::Evidence;

use super::activity::{ActivityTracker, Change, MIN_WORKING_CORES, STARTING_WINDOWS, StepDetector, Threshold};
use super::episode::Episode;
use super::neighbours::{Event, Neighbour, NeighbourId};
use super::resource::memory_capacity::MemoryGrowth;
use super::resource::throttling;
use super::victim::{Surroundings, Victim};
use super::window::{Proximity, Resident, Window};

/// How many windows a board takes to heat up.
const HEATING_WINDOWS: u64 = 60;
/// For this many windows after a neighbour has visibly begun to do more, that explains any step in the counters.
const COUNTER_LAG_WINDOWS: u64 = 2;
const LOAD_STEP: Threshold = Threshold { factor: 1.0, difference: 0.2 };
const CLOCK_STEP: Threshold = Threshold { factor: 1.05, difference: 0.0 };

/// One workload on one slice, from its arrival until it leaves.
struct TrackedWorkload {
    id: NeighbourId,
    /// The workload in the latest window.
    resident: Resident,
    /// The number of the window in which it arrived or last restarted.
    arrived_in: u64,
    /// The number of the window in which it last began to do more.
    rose_in: Option<u64>,
    activity: ActivityTracker,
    memory_growth: MemoryGrowth,
    /// These follow the busy time, the SMs, the DRAM, PCIe and NVLink around the workload.
    load_steps: [StepDetector; 5],
    clock_steps: StepDetector,
    victim: Victim,
}

/// The steps in the counters around a workload that can stand for the change of a neighbour which shows nothing.
struct CounterSteps {
    load_rise: Option<Change>,
    /// A fall of the clock at the board's power or temperature limit.
    clock_fall: Option<Change>,
}

/// Finds the slowed workloads on one device.
#[derive(Default)]
pub struct DeviceDetector {
    workloads: Vec<TrackedWorkload>,
    /// The number of the latest window. The first is 1.
    window_number: u64,
    /// The uptimes of the window before the one that is being observed.
    last_window: Range<i64>,
    last_id: NeighbourId,
    capped_tenants: Vec<String>,
    target_slowdown: f64,
}

impl TrackedWorkload {
    fn new(id: NeighbourId, resident: Resident, window: u64) -> TrackedWorkload {
        TrackedWorkload {
            id,
            resident,
            arrived_in: window,
            rose_in: None,
            activity: ActivityTracker::default(),
            memory_growth: MemoryGrowth::default(),
            load_steps: Default::default(),
            clock_steps: StepDetector::default(),
            victim: Victim::default(),
        }
    }

    /// Returns how many windows ago the workload arrived. That is unknown if it was there in the first window.
    fn age(&self, window: u64) -> Option<u64> {
        (self.arrived_in > 1).then(|| window - self.arrived_in)
    }

    fn update(&mut self, resident: Resident, window: u64) {
        let has_restarted = self.resident.process != resident.process;
        if has_restarted {
            self.arrived_in = window;
            self.victim.forget_confounder_baselines();
        }
        self.activity.observe(&resident, window, self.age(window));
        if has_restarted {
            // A new process may have another cap, or another batch size.
            self.activity.internal_change = Some(Change { up: true, window, gradual: false });
        }
        if let Some(change) = self.activity.visible_change
            && change.up
        {
            self.rose_in = Some(change.window);
        }
        self.memory_growth.observe(resident.memory_bytes);
        self.resident = resident;
    }

    fn as_neighbour_of(&self, other: &Resident, window: u64) -> Neighbour {
        let is_new = self.age(window).is_some_and(|age| age < STARTING_WINDOWS);
        Neighbour {
            id: self.id,
            owner: self.resident.owner.clone(),
            proximity: self.resident.proximity(other),
            activity: self.resident.activity,
            is_opaque: self.activity.working.is_none()
                || (is_new && self.resident.activity.is_none() && self.resident.pace.is_none()),
            is_working: self.activity.working.unwrap_or(self.resident.cpu > Some(MIN_WORKING_CORES)),
            is_new,
            rose_lately: self.rose_in.is_some_and(|rose_in| window - rose_in < HEATING_WINDOWS),
            same_tenant: self.resident.tenant().is_some() && self.resident.tenant() == other.tenant(),
        }
    }

    fn counter_steps(&mut self, window: u64) -> CounterSteps {
        let now = &self.resident.counters;
        let mut load_rise = None;
        for (steps, value) in self.load_steps.iter_mut().zip([now.busy, now.sm, now.dram, now.pcie, now.nvlink]) {
            if let Some(change) = steps.observe(value, LOAD_STEP, window)
                && change.up
            {
                load_rise = Some(change);
            }
        }
        let clock_change = self.clock_steps.observe(now.clock_mhz, CLOCK_STEP, window);
        let clock_fall = clock_change.filter(|change| !change.up && throttling::limit(now).is_some());
        CounterSteps { load_rise, clock_fall }
    }
}

impl DeviceDetector {
    /// Notes which tenants are capped here, and the slowdown that caps aim to stay within.
    pub fn note_caps(&mut self, tenants: Vec<String>, target_slowdown: f64) {
        self.capped_tenants = tenants;
        self.target_slowdown = target_slowdown;
    }

    /// Returns the open episodes, each with its victim.
    pub fn episodes(&self) -> impl Iterator<Item = (&Resident, &Episode)> {
        self.workloads
            .iter()
            .flat_map(|workload| workload.victim.episodes().map(|episode| (&workload.resident, episode)))
    }

    /// Returns the workloads of the latest window, each with whether it is working, where anything shows that.
    pub fn residents(&self) -> impl Iterator<Item = (&Resident, Option<bool>)> {
        self.workloads.iter().map(|workload| (&workload.resident, workload.activity.working))
    }

    /// Returns whether the workload was working in the latest window, where anything shows that, and whether it had
    /// just begun to do more or less.
    pub(super) fn activity_of(&self, resident: &Resident) -> (Option<bool>, bool) {
        let known = self.workloads.iter().find(|workload| workload.resident.is_same(resident));
        known.map_or((None, false), |workload| (workload.activity.working, workload.activity.visible_change.is_some()))
    }

    /// Turns the time that has been lost since the last call into GPU time. `gpus_at_stake` gives the number of GPUs
    /// that a workload's slowdown wastes.
    pub fn weigh_losses(&mut self, gpus_at_stake: impl Fn(&Resident) -> f64) {
        for workload in &mut self.workloads {
            for tracker in workload.victim.trackers() {
                if let Some(episode) = &mut tracker.episode {
                    episode.lost_gpu_ms +=
                        std::mem::take(&mut episode.unweighed_ms) * gpus_at_stake(&workload.resident);
                }
            }
        }
    }

    /// Takes in one window, and returns the episodes that have ended, each with its victim.
    pub fn observe(&mut self, Window { during, residents }: Window) -> Vec<(Resident, Episode)> {
        self.window_number += 1;

        let mut ended = Vec::new();
        let mut departed_ids = Vec::new();
        for mut departed in self.update_workloads(residents) {
            departed_ids.push(departed.id);
            for tracker in departed.victim.trackers() {
                if let Some(episode) = tracker.end() {
                    ended.push((departed.resident.clone(), episode));
                }
            }
        }

        for index in 0..self.workloads.len() {
            let steps = self.workloads[index].counter_steps(self.window_number);
            let workload = &self.workloads[index];
            // A workload without a tenant is followed only as a neighbour.
            if workload.resident.tenant().is_none() {
                continue;
            }
            let active = self.active_neighbours(workload);
            let event = self.event(workload, &active, steps, &departed_ids, &during);
            let memory_threat = self.memory_threat(workload);
            let reports_pressure = self.reports_pressure(workload);

            let TrackedWorkload { resident, activity, victim, .. } = &mut self.workloads[index];
            let around = Surroundings {
                during: &during,
                resident,
                working: activity.working,
                event,
                active: &active,
                memory_threat,
                reports_pressure,
                capped_tenants: &self.capped_tenants,
                target_slowdown: self.target_slowdown,
            };
            ended.extend(victim.observe(around).map(|episode| (resident.clone(), episode)));
        }

        self.last_window = during;
        ended
    }

    /// Matches a window's workloads with those that are known, and returns the ones that have left.
    fn update_workloads(&mut self, residents: Vec<Resident>) -> Vec<TrackedWorkload> {
        let mut unmatched = std::mem::take(&mut self.workloads);
        self.workloads.reserve_exact(residents.len());
        for mut resident in residents {
            resident.counters.time_share = resident.activity;
            let mut workload = match unmatched.iter().position(|known| known.resident.is_same(&resident)) {
                Some(index) => unmatched.remove(index),
                None => {
                    self.last_id += 1;
                    TrackedWorkload::new(self.last_id, resident.clone(), self.window_number)
                }
            };
            workload.update(resident, self.window_number);
            self.workloads.push(workload);
        }
        unmatched
    }

    /// Returns the other workloads on the device that may be working.
    fn active_neighbours(&self, workload: &TrackedWorkload) -> Vec<Neighbour> {
        self.workloads
            .iter()
            .filter(|other| !other.resident.owner.workload.is_same(&workload.resident.owner.workload))
            .filter(|other| other.activity.may_be_working())
            .map(|other| other.as_neighbour_of(&workload.resident, self.window_number))
            .collect()
    }

    /// Gathers all that has changed around a workload in this window into one event, if anything has.
    fn event(
        &self,
        workload: &TrackedWorkload,
        active: &[Neighbour],
        steps: CounterSteps,
        departed: &[NeighbourId],
        during: &Range<i64>,
    ) -> Option<Event> {
        let mut event = Event { fell: departed.to_vec(), ..Event::default() };
        let mut changes = Vec::new();
        if let Some(change) = workload.activity.internal_change {
            event.victim_changed = change.up;
            changes.push(change);
        }

        for other in self.workloads.iter().filter(|other| other.id != workload.id) {
            let Some(change) = other.activity.visible_change else { continue };
            changes.push(change);
            let neighbour = other.as_neighbour_of(&workload.resident, self.window_number);
            if !change.up {
                event.fell.push(other.id);
            } else if neighbour.same_tenant {
                event.victim_changed |= neighbour.proximity != Proximity::Board;
            } else {
                event.by_report |= other.activity.began_by_report;
                event.rose.push(neighbour);
            }
        }

        if !self.has_neighbour_just_risen(workload) {
            changes.extend(event.infer_from_counters(steps.load_rise, active, |neighbour| neighbour.is_opaque));
            changes.extend(event.infer_from_counters(steps.clock_fall, active, |neighbour| neighbour.rose_lately));
        }

        if changes.is_empty() && departed.is_empty() {
            return None;
        }
        let began_earlier = changes.iter().any(|change| change.window < self.window_number);
        event.during = if began_earlier { self.last_window.clone() } else { during.clone() };
        event.gradual = !changes.is_empty() && changes.iter().all(|change| change.gradual);
        Some(event)
    }

    /// The counters step a window after a neighbour that shows its change, and that change then explains them.
    fn has_neighbour_just_risen(&self, workload: &TrackedWorkload) -> bool {
        self.workloads.iter().any(|other| {
            other.id != workload.id
                && other.rose_in.is_some_and(|rose_in| rose_in + COUNTER_LAG_WINDOWS >= self.window_number)
        })
    }

    /// Returns the neighbour whose growing memory threatens the workload most, and by how many bytes it has grown.
    fn memory_threat(&self, workload: &TrackedWorkload) -> Option<(Neighbour, f64)> {
        let resident = &workload.resident;
        let near = self.workloads.iter().filter(|other| other.resident.proximity(resident) != Proximity::Board);
        let threats = near.filter_map(|other| Some((other, other.memory_growth.threat(&resident.counters)?)));
        let (grower, grown_bytes) = threats.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        let neighbour = grower.as_neighbour_of(resident, self.window_number);
        // A workload that itself grows at least half as much is no victim.
        let is_victim = workload.memory_growth.threat(&resident.counters) < Some(grown_bytes / 2.0);
        (!neighbour.same_tenant && is_victim).then_some((neighbour, grown_bytes))
    }

    /// Returns whether pressure is reported in this workload's name. One such finding is enough for a GPU instance, so
    /// it goes to the workload that has been there longest, and to none while another has a stronger finding.
    fn reports_pressure(&self, workload: &TrackedWorkload) -> bool {
        !self.workloads.iter().filter(|other| other.id != workload.id).any(|other| {
            let has_stronger_finding = other.victim.contention.evidence() > Some(Evidence::Pressure);
            let comes_first =
                other.id < workload.id && other.activity.may_be_working() && other.resident.tenant().is_some();
            has_stronger_finding || (comes_first && other.resident.proximity(&workload.resident) != Proximity::Board)
        })
    }
}
