//! Follows what can be seen of a workload from outside, and says when it begins to do more or less.
//!
//! Under MPS the driver does not say which client uses the GPU, so several figures are followed: the workload's share
//! of the time where there is one, its memory, its CPU time and its own reports. A lasting step in any is a change.

use std::cmp::Reverse;

use super::window::Resident;

/// A workload begins to work above this share of the GPU's time, or above this many CPU cores.
const MIN_WORKING_ACTIVITY: f64 = 0.01;
pub(super) const MIN_WORKING_CORES: f64 = 0.03;
/// It goes on working above this part of those thresholds.
const WORKING_HYSTERESIS: f64 = 0.6;
/// For how many windows a new workload may still be starting.
pub(super) const STARTING_WINDOWS: u64 = 12;
/// In a device's first windows, the detector is only learning what its workloads do.
const LEARNING_WINDOWS: u64 = 2;
/// A level follows its figure for this many windows and then stays, so that a slow drift adds up to a step.
const SETTLING_WINDOWS: f64 = 6.0;
/// The recent value is a moving average over about this many windows.
const RECENT_WINDOWS: f64 = 4.0;
/// A step is gradual if the recent value had already gone more than this part of the way.
const GRADUAL_PART: f64 = 0.6;

const MEMORY_STEP: Threshold = Threshold { factor: 1.1, difference: (256 << 20) as f64 };
const LOAD_STEP: Threshold = Threshold { factor: 1.35, difference: 0.0 };
const ACTIVITY_STEP: Threshold = Threshold { factor: 1.3, difference: 0.04 };
const RATE_STEP: Threshold = Threshold { factor: 2.5, difference: 0.0 };
const CPU_STEP: Threshold = Threshold { factor: 1.3, difference: MIN_WORKING_CORES };

/// A lasting change in what a workload does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Change {
    /// Whether the workload does more than before.
    pub up: bool,
    /// The number of the window in which the change began.
    pub window: u64,
    /// Whether most of the change had come about before that window.
    pub gradual: bool,
}

/// How far apart two values must be to be a step. They must exceed both the factor and the difference.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    pub factor: f64,
    pub difference: f64,
}

/// Finds the steps of one figure that last for two windows.
#[derive(Clone, Copy, Default)]
pub(super) struct StepDetector {
    /// The mean of the first windows since the last step.
    level: Option<f64>,
    /// How many windows that mean is over.
    level_windows: f64,
    /// A moving average of the windows that were at this level.
    recent: f64,
    /// If the last window was off the level, whether it was above it.
    pending_up: Option<bool>,
}

impl StepDetector {
    fn starting_at(value: f64) -> StepDetector {
        StepDetector { level: Some(value), level_windows: 1.0, recent: value, pending_up: None }
    }

    /// Takes in one window's value, and returns the step that it confirms, if any.
    pub fn observe(&mut self, value: Option<f64>, threshold: Threshold, window: u64) -> Option<Change> {
        let value = value?;
        let Some(level) = self.level else {
            *self = StepDetector::starting_at(value);
            return None;
        };

        let is_above = |high: f64, low: f64| high > low * threshold.factor && high - low > threshold.difference;
        if !is_above(value, level) && !is_above(level, value) {
            self.pending_up = None;
            if self.level_windows < SETTLING_WINDOWS {
                self.level_windows += 1.0;
                self.level = Some(level + (value - level) / self.level_windows);
            }
            self.recent += (value - self.recent) / RECENT_WINDOWS;
            return None;
        }

        let up = value > level;
        if self.pending_up != Some(up) {
            self.pending_up = Some(up);
            return None;
        }
        let gradual = (self.recent - level) / (value - level) > GRADUAL_PART;
        *self = StepDetector::starting_at(value);
        Some(Change { up, window: window - 1, gradual })
    }
}

/// Follows one workload's figures from window to window.
#[derive(Default)]
pub(super) struct ActivityTracker {
    memory: StepDetector,
    activity: StepDetector,
    cpu: StepDetector,
    rate: StepDetector,
    load: StepDetector,
    /// The least and the most CPU cores that the workload has used.
    core_range: Option<(f64, f64)>,
    /// Whether the workload was working, when its reports last showed that.
    reported_working: Option<bool>,
    /// Whether the workload is working. This is `None` where nothing shows it.
    pub working: Option<bool>,
    /// Only the workload's reports show that it has just begun to work.
    pub began_by_report: bool,
    /// The change in this window that may affect the workload's neighbours.
    pub visible_change: Option<Change>,
    /// A change of the workload's memory or load in this window, which may affect its own pace. It is `up` if nothing
    /// can say by how much.
    pub internal_change: Option<Change>,
}

impl ActivityTracker {
    /// Takes in one window. `age` is how many windows ago the workload arrived, if its arrival was seen.
    pub fn observe(&mut self, resident: &Resident, window: u64, age: Option<u64>) {
        let switched_to = self.update_working(resident, window);
        let start_or_stop = (age == Some(0) || switched_to.is_some()).then_some(Change {
            up: switched_to != Some(false),
            window,
            gradual: false,
        });

        // Work of another size may be heavier whether the memory grows or shrinks.
        let memory = self.memory.observe(resident.memory_bytes, MEMORY_STEP, window);
        let memory = memory.map(|change| Change { up: true, ..change });

        let pace = resident.pace.as_ref();
        let load = self.load.observe(pace.and_then(|pace| pace.load), LOAD_STEP, window);
        let activity = self.activity.observe(resident.activity, ACTIVITY_STEP, window);

        // The rate of work counts only where there is no better figure. A fall does not count at all, since the
        // workload may be slowed, or may do heavier work.
        let pace = pace.filter(|pace| pace.load.is_none() && pace.rate > 0.0 && resident.activity.is_none());
        let rate = self.rate.observe(pace.map(|pace| pace.rate), RATE_STEP, window).filter(|change| change.up);

        // A new workload needs less CPU once it has finished loading, which is when it begins to use the GPU.
        let is_starting = age.is_some_and(|age| age < STARTING_WINDOWS);
        let cpu = match self.cpu.observe(resident.cpu, CPU_STEP, window) {
            Some(change) if resident.activity.is_none() => Some(Change { up: change.up || is_starting, ..change }),
            _ => None,
        };

        // A rise wins over a fall, and an earlier change over a later one.
        self.visible_change = [start_or_stop, memory, load, activity, rate, cpu]
            .into_iter()
            .flatten()
            .filter(|change| !change.up || self.may_be_working())
            .max_by_key(|change| (change.up, Reverse(change.window)));

        let sudden_load = load.filter(|change| !change.gradual).map(|change| Change { up: false, ..change });
        self.internal_change = memory.or(sudden_load);
    }

    /// Decides whether the workload is working, and returns the answer if it has just changed.
    fn update_working(&mut self, resident: &Resident, window: u64) -> Option<bool> {
        if let Some(now) = resident.cpu {
            self.core_range = Some(self.core_range.map_or((now, now), |(least, most)| (least.min(now), most.max(now))));
        }
        // A CPU time that has never varied says nothing about whether the workload is working.
        let cpu_varies = self.core_range.is_some_and(|(least, most)| most > 2.0 * (least + MIN_WORKING_CORES / 2.0));
        let cpu = if cpu_varies { resident.cpu } else { None };
        self.reported_working = resident.pace.as_ref().and_then(|pace| pace.working.or(self.reported_working));

        let hysteresis = if self.working == Some(true) { WORKING_HYSTERESIS } else { 1.0 };
        let by_activity = resident.activity.map(|activity| activity > hysteresis * MIN_WORKING_ACTIVITY);
        let by_cpu = cpu.map(|cores| cores > hysteresis * MIN_WORKING_CORES);
        let by_launches = resident.launches.as_ref().map(|launches| launches.is_working);
        // The workload may have other processes, which lack the shim.
        let working =
            by_launches.filter(|&working| working).or(by_activity).or(self.reported_working).or(by_launches).or(by_cpu);

        let switched_to = if working != self.working && window > LEARNING_WINDOWS { working } else { None };
        self.working = working;
        self.began_by_report = switched_to == Some(true) && resident.activity.or(cpu).is_none();
        switched_to
    }

    pub fn may_be_working(&self) -> bool {
        self.working != Some(false)
    }
}
