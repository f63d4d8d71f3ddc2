//! Follows the victims that a pace protects.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

use super::PaceKind;
use crate::control::input::{SliceState, Slowdown};
use crate::detect::contention::LaunchSummary;
use crate::statistics::median;

/// The slowdown under a pace is taken over at most this many windows.
const MAX_SAMPLES: usize = 18;

/// One workload that a pace protects.
struct Victim {
    owner: Arc<Owner>,
    /// What the workload's pace would be without neighbours.
    baseline_seconds: f64,
}

/// The victims' slowdown under the present share.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    /// The median, which a window in which the paced tenant rested for a while does not lower.
    pub slowdown: f64,
    pub error: f64,
    pub largest: f64,
    pub windows: usize,
}

/// The workloads that a pace is for, and how they have done under it.
pub(super) struct Protection {
    victims: Vec<Victim>,
    pub kind: PaceKind,
    /// Whether the kind has yet to be chosen for the present victims and aggressor.
    pub is_kind_open: bool,
    aggressor: Option<Arc<Owner>>,
    /// The slowdown before any pace.
    pub unpaced_slowdown: f64,
    /// The largest slowdown among the victims, in each window since the share last changed.
    samples: VecDeque<f64>,
    /// What the victims' launches showed in the latest window.
    summaries: Vec<Arc<LaunchSummary>>,
    /// Whether windows are so short that the detectors join several, and repeat one summary meanwhile.
    has_short_windows: bool,
    /// Whether the next summary then covers some time under the old share.
    is_next_mixed: bool,
    /// When a victim's slowdown was last known.
    pub measured_at: Timestamp,
    /// Whether the holds have checked what the launches of every victim show.
    pub is_checked_by_holds: bool,
    /// Whether any victim is a server.
    pub has_server: bool,
    /// Whether every victim did no work in the latest window.
    pub are_all_resting: bool,
}

impl Protection {
    pub fn new(cause: &Slowdown, now: Timestamp) -> Protection {
        Protection {
            victims: Vec::new(),
            kind: PaceKind::DutyCycle,
            is_kind_open: true,
            aggressor: None,
            unpaced_slowdown: cause.factor,
            samples: VecDeque::new(),
            measured_at: now,
            is_checked_by_holds: false,
            summaries: Vec::new(),
            has_short_windows: false,
            is_next_mixed: false,
            has_server: false,
            are_all_resting: false,
        }
    }

    /// Adds the victim of a slowdown, unless it is protected already.
    pub fn add_victim(&mut self, cause: &Slowdown) {
        if !self.victims.iter().any(|victim| victim.owner.workload.is_same(&cause.victim.workload)) {
            self.victims.push(Victim { owner: cause.victim.clone(), baseline_seconds: cause.baseline_seconds });
            self.samples.clear();
            self.is_kind_open = true;
        }
        self.is_kind_open |= std::mem::replace(&mut self.aggressor, cause.aggressor.clone()) != cause.aggressor;
    }

    pub fn victims(&self) -> impl Iterator<Item = &Arc<Owner>> {
        self.victims.iter().map(|victim| &victim.owner)
    }

    /// Stops protecting the victims that `is_kept` refuses, and returns whether any is left.
    pub fn retain(&mut self, is_kept: impl Fn(&Owner) -> bool) -> bool {
        self.victims.retain(|victim| is_kept(&victim.owner));
        !self.victims.is_empty()
    }

    pub fn forget_samples(&mut self) {
        self.is_next_mixed = true;
        self.samples.clear();
    }

    /// Takes in one window. One in which the paced tenant does no work says nothing about its share.
    pub fn observe(&mut self, slice: &SliceState, aggressor: &str, now: Timestamp) {
        let members = || self.victims.iter().filter_map(|victim| Some((victim, slice.member(&victim.owner)?)));
        self.are_all_resting = members().all(|(_, member)| member.is_inactive);
        self.is_checked_by_holds = members().all(|(_, member)| {
            let slowdown = member.launches.as_ref().and_then(|launches| launches.slowdown.as_ref());
            slowdown.is_some_and(|slowdown| slowdown.is_checked_by_holds)
        });
        self.has_server |=
            members().any(|(_, member)| member.launches.as_ref().is_some_and(|launches| launches.is_server));

        let summaries: Vec<_> = members().filter_map(|(_, member)| member.launches.clone()).collect();
        let is_repeat = summaries.iter().zip(&self.summaries).any(|(new, old)| Arc::ptr_eq(new, old));
        self.summaries = summaries;
        self.has_short_windows |= is_repeat;
        let is_stale = is_repeat || (std::mem::take(&mut self.is_next_mixed) && self.has_short_windows);
        if is_stale || slice.members_of(aggressor).all(|member| member.is_inactive) {
            return;
        }

        let slowdowns = members().filter(|(_, member)| !member.is_inactive).map(|(victim, member)| {
            let by_launches = member.launches.as_ref().and_then(|launches| launches.latest_slowdown());
            by_launches.or(member.seconds.map(|seconds| seconds / victim.baseline_seconds))
        });
        // While the slowdown of a working victim is unknown, nothing shows that the share may rise.
        let slowdowns: Option<Vec<f64>> = slowdowns.collect();
        if let Some(largest) = slowdowns.into_iter().flatten().reduce(f64::max) {
            self.samples.push_back(largest);
            self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
            self.measured_at = now;
        }
    }

    /// Returns the slowdown over at most this many of the latest windows, if there are two.
    pub fn measurement(&self, max_windows: usize) -> Option<Measurement> {
        let samples = || self.samples.iter().rev().take(max_windows);
        let windows = samples().count();
        let slowdown = median(samples().copied())?;
        let squares: f64 = samples().map(|sample| (sample - slowdown).powi(2)).sum();
        let largest = samples().copied().fold(slowdown, f64::max);
        (windows >= 2).then(|| Measurement {
            slowdown,
            error: (squares / (windows * (windows - 1)) as f64).sqrt(),
            largest,
            windows,
        })
    }
}
