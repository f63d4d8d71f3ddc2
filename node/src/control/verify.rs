//! Follows the victim that a cap is for, by its own progress against the baseline of its finding.

use std::collections::VecDeque;

use gpuledger_model::config::{Config, Waits};
use gpuledger_model::time::Timestamp;

use super::history::MOST_DOUBLINGS;
use super::scene::{Complaint, Site, tenant};
use crate::statistics::median;

const FEWEST_SAMPLES: usize = 3;
const MOST_SAMPLES: usize = 30;
/// At a load that differs by more than this factor, a server's tail is not comparable.
const SAME_LOAD: f64 = 1.25;
/// A victim that is over the target and has no finding may have changed its work. It holds a cap this much longer.
const DOUBTFUL_WAIT: i64 = 4;

#[derive(Clone, Debug)]
pub(super) struct Case {
    complaint: Complaint,
    /// The slowdown before any cap.
    pub uncapped: f64,
    /// Slowdowns and loads, since the cap last changed.
    samples: VecDeque<(f64, Option<f64>)>,
    /// The last step helped, so what is over the target from now on is what it has left.
    pub unfinished: bool,
    pub well_since: Timestamp,
    pub relaxed: bool,
    /// How often the harm has come back after the cap was relaxed.
    pub relapses: u32,
}

impl Case {
    pub fn new(complaint: &Complaint, earlier: Option<&Case>, now: Timestamp) -> Case {
        Case {
            complaint: complaint.clone(),
            uncapped: earlier.map_or(0.0, |own| own.uncapped).max(complaint.slowdown),
            samples: VecDeque::new(),
            unfinished: false,
            well_since: now,
            relaxed: false,
            relapses: earlier.map_or(0, |own| own.relapses + u32::from(own.relaxed)),
        }
    }

    pub fn victim(&self) -> &str {
        tenant(&self.complaint.victim)
    }

    pub fn forget_samples(&mut self) {
        self.samples.clear();
    }

    /// A window in which the aggressor does nothing says nothing of its cap.
    pub fn note(&mut self, site: &Site, aggressor: &str, now: Timestamp) {
        if site.complains_of(aggressor) {
            self.well_since = now;
        }
        let victim = site.member(&self.complaint.victim).filter(|_| site.members_of(aggressor).any(|own| !own.idle));
        self.samples.extend(victim.and_then(|own| Some((own.seconds? / self.complaint.usual_seconds, own.load))));
        self.samples.drain(..self.samples.len().saturating_sub(MOST_SAMPLES));
    }

    pub fn slowdown(&self) -> Option<f64> {
        let loads = median(self.samples.iter().filter_map(|own| own.1)).zip(self.complaint.load);
        let comparable = loads.is_none_or(|(now, then)| now < SAME_LOAD * then && then < SAME_LOAD * now);
        median(self.samples.iter().map(|own| own.0)).filter(|_| comparable && self.samples.len() >= FEWEST_SAMPLES)
    }

    pub fn is_over(&self, config: &Config) -> bool {
        self.slowdown() > Some(config.control.target_slowdown)
    }

    /// The harm that a step has left, which can be too small for a finding of its own.
    pub fn what_remains(&self, site: &Site, aggressor: &str, config: &Config) -> Option<Complaint> {
        let is_left = self.unfinished && self.is_over(config) && !site.complains_of(aggressor);
        Some(Complaint {
            aggressor: Some(site.members_of(aggressor).next().filter(|_| is_left)?.owner.clone()),
            slowdown: self.slowdown()?,
            now: site.counters,
            ..self.complaint.clone()
        })
    }

    pub fn may_relax(&self, now: Timestamp, config: &Config, waits: Waits) -> bool {
        let wait = waits.relax_after << self.relapses.min(MOST_DOUBLINGS);
        now - self.well_since >= if self.is_over(config) { DOUBTFUL_WAIT * wait } else { wait }
    }
}
