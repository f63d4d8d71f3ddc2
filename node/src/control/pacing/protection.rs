//! Follows the victims that a pace protects.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;

use super::PaceKind;
use crate::control::input::{Member, SliceState, Slowdown, tenant};

/// The slowdown under a pace is the mean of at most this many windows.
const MAX_SAMPLES: usize = 18;
/// A server without a latency target gets a gate if it would be busy for less than this part of its time alone.
/// Behind a busier one, a gate would leave the neighbour less than a duty cycle does.
const MAX_GATED_BUSY: f64 = 0.7;
/// A server that is busier than this has a backlog, so how busy it would be alone is unknown.
const SATURATED: f64 = 0.95;

/// One workload that a pace protects.
struct Victim {
    owner: Arc<Owner>,
    /// What [`Member::seconds`] would be without neighbours.
    baseline_seconds: f64,
}

/// The victims' slowdown under the present share.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub slowdown: f64,
    pub error: f64,
    pub windows: usize,
}

/// The workloads that a pace is for, and how they have done under it.
pub(super) struct Protection {
    victims: Vec<Victim>,
    pub kind: PaceKind,
    /// Whether a gate has been tried, and has left more harm than a duty cycle would.
    pub has_gate_failed: bool,
    /// The slowdown before any pace.
    pub unpaced_slowdown: f64,
    /// The largest slowdown among the victims, in each window since the share last changed.
    samples: VecDeque<f64>,
    /// When a victim's slowdown was last known.
    pub measured_at: Timestamp,
    /// Whether every victim did no work in the latest window.
    pub are_all_resting: bool,
}

fn needs_gate(member: &Member, config: &Config) -> bool {
    let Some(launches) = &member.launches else { return false };
    let busy_alone = launches.busy.filter(|&busy| busy < SATURATED).zip(launches.inflation());
    config.tenants.targets(tenant(&member.owner)).latency_seconds.is_some()
        || (launches.is_server && busy_alone.is_some_and(|(busy, inflation)| busy / inflation < MAX_GATED_BUSY))
}

impl Protection {
    pub fn new(cause: &Slowdown, now: Timestamp) -> Protection {
        Protection {
            victims: Vec::new(),
            kind: PaceKind::DutyCycle,
            has_gate_failed: false,
            unpaced_slowdown: cause.factor,
            samples: VecDeque::new(),
            measured_at: now,
            are_all_resting: false,
        }
    }

    /// Adds the victim of a slowdown, unless it is protected already. Returns whether it needs a gate.
    pub fn add_victim(&mut self, cause: &Slowdown, slice: &SliceState, config: &Config) -> bool {
        if !self.victims.iter().any(|victim| victim.owner.workload.is_same(&cause.victim.workload)) {
            self.victims.push(Victim { owner: cause.victim.clone(), baseline_seconds: cause.baseline_seconds });
            self.samples.clear();
        }
        slice.member(&cause.victim).is_some_and(|member| needs_gate(member, config))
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
        self.samples.clear();
    }

    /// Takes in one window. One in which the paced tenant does no work says nothing about its share.
    pub fn observe(&mut self, slice: &SliceState, aggressor: &str, now: Timestamp) {
        let members = || self.victims.iter().filter_map(|victim| Some((victim, slice.member(&victim.owner)?)));
        self.are_all_resting = members().all(|(_, member)| member.is_inactive);
        if slice.members_of(aggressor).all(|member| member.is_inactive) {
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
        let slowdown = samples().sum::<f64>() / windows as f64;
        let squares: f64 = samples().map(|sample| (sample - slowdown).powi(2)).sum();
        (windows >= 2).then(|| Measurement {
            slowdown,
            error: (squares / (windows * (windows - 1)) as f64).sqrt(),
            windows,
        })
    }
}
