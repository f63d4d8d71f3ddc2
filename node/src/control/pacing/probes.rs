//! Schedules probes: short spells in which a tenant is held, so that its neighbours can be measured without it.
//!
//! A tenant earns the time for its probes as it works, at a fixed part of that time and never in advance. So probes
//! cost it less than that part of any run, however short. Each probe begins at a random instant, so that it cannot
//! keep in step with anything that a workload does.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use gpuledger_model::config::Config;

use crate::control::input::{SliceState, tenant};
use crate::control::{CapKey, gate};

/// Probes take this part of a tenant's time while it is unclear whether it slows a neighbour, and this part after that.
const SEARCHING_SHARE: f64 = 0.016;
const WATCHING_SHARE: f64 = 0.004;
/// A probe lasts for this part of a window, within these bounds.
const LENGTH_PART: f64 = 0.031;
const LENGTH_US: [f64; 2] = [100e3, 1e6];
/// A probe begins in this part of the next window, whose edges count for less in the comparison.
const START_PART: Range<f64> = 0.2..0.75;
/// The detectors join shorter windows until they are about this long.
const MIN_WINDOW_US: f64 = 1e6;

/// The shim holds a launch that would run on into a probe, for at most this long before the probe.
/// Launches vary in length, so this many of their mean are budgeted.
const LEAD_LAUNCHES: f64 = 2.0;
const MAX_LEAD_US: f64 = 400e3;

/// What a tenant's probes may cost it.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// The part of its time that they may take.
    share: f64,
    /// For how long before each probe it may be held already.
    lead_us: f64,
}

/// The probes of one tenant on one slice.
#[derive(Default)]
struct Schedule {
    earned_us: f64,
    latest_us: Range<i64>,
}

/// The probes of all tenants that are being probed.
#[derive(Default)]
pub(super) struct Probes {
    schedules: BTreeMap<CapKey, Schedule>,
    planned_at_ms: Option<i64>,
}

/// Returns a number that cannot be foreseen without the seed.
pub(super) fn random(seed: u64, subject: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, subject).hash(&mut hasher);
    hasher.finish()
}

/// Returns the budget for the tenant's probes on the slice, if it is to be probed there.
pub(super) fn budget(slice: &SliceState, name: &str, config: &Config) -> Option<Budget> {
    let is_working = slice.members_of(name).any(|member| member.launches.is_some() && !member.is_inactive);
    if !config.control.probes || !is_working || !gate::is_cappable(config, name) {
        return None;
    }
    let others = slice.members.iter().filter(|member| !["", name].contains(&tenant(&member.owner)));
    let measurable = others.filter_map(|member| member.launches.as_ref()).filter(|launches| launches.is_working);
    let shares = measurable.map(|launches| if launches.is_unclear() { SEARCHING_SHARE } else { WATCHING_SHARE });
    let launch_seconds = slice.members_of(name).filter_map(|member| member.launches.as_ref()?.launch_seconds);
    Some(Budget {
        share: shares.reduce(f64::max)?,
        lead_us: (LEAD_LAUNCHES * launch_seconds.fold(0.0, f64::max) * 1e6).min(MAX_LEAD_US),
    })
}

impl Probes {
    /// Plans the probes of the window that begins at `uptime_ms`, for the tenants that have a budget.
    pub fn plan(&mut self, budgets: BTreeMap<CapKey, Budget>, uptime_ms: i64, seed: u64, config: &Config) {
        let window_us = config.detect.window.max(config.meter.interval).as_micros() as f64;
        let passed_us =
            self.planned_at_ms.replace(uptime_ms).map_or(0.0, |before_ms| (uptime_ms - before_ms) as f64 * 1e3);
        let passed_us = passed_us.clamp(0.0, window_us);
        let window_us = window_us.max(MIN_WINDOW_US);
        let length_us = (LENGTH_PART * window_us).clamp(LENGTH_US[0], LENGTH_US[1]);
        let now_us = uptime_ms * 1_000;

        self.schedules.retain(|key, _| budgets.contains_key(key));
        for (key, Budget { share, lead_us }) in budgets {
            let chance = random(seed, (uptime_ms, &key.tenant)) as f64 / u64::MAX as f64;
            let Some(schedule) = self.schedules.get_mut(&key) else {
                // The tenant may have begun to work only at the end of the last window.
                self.schedules.insert(key, Schedule::default());
                continue;
            };
            schedule.earned_us += share * passed_us;
            let cost_us = length_us + lead_us;
            if schedule.earned_us >= cost_us && schedule.latest_us.end <= now_us {
                schedule.earned_us = (schedule.earned_us - cost_us).min(cost_us);
                let start_us =
                    now_us + (window_us * (START_PART.start + chance * (START_PART.end - START_PART.start))) as i64;
                schedule.latest_us = start_us..start_us + length_us as i64;
            }
        }
    }

    /// Cancels the probes of the tenants whose keys match.
    pub fn cancel(&mut self, matches: impl Fn(&CapKey) -> bool) {
        self.schedules.retain(|key, _| !matches(key));
    }

    /// Returns the tenant's probe, if it has one that was not over when the probes were last planned.
    pub fn upcoming(&self, key: &CapKey) -> Option<Range<i64>> {
        let probe_us = self.schedules.get(key)?.latest_us.clone();
        (probe_us.end > self.planned_at_ms? * 1_000).then_some(probe_us)
    }
}
