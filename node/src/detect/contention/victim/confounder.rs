//! Measures the causes of a slowdown that are no neighbour's fault: starved input and a cooling fault.

use std::collections::VecDeque;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};

use super::{END_SLOWDOWN, PRESSURE_WINDOWS, START_SLOWDOWN, Surroundings};
use crate::detect::contention::episode::{Episode, EpisodeTracker, Verdict};
use crate::statistics::median;

/// The pace without the confounder is the median of at least and at most this many samples.
const MIN_BASELINE_SAMPLES: usize = 5;
const MAX_BASELINE_SAMPLES: usize = 12;
/// The pace with the confounder is the median of at least and at most this many.
const MIN_AFFECTED_SAMPLES: usize = 3;
const MAX_AFFECTED_SAMPLES: usize = 5;
/// For how many windows a measured slowdown must hold to start an episode.
const MEASURED_WINDOWS: u32 = 2;

/// Something other than a neighbour that can slow a workload. Its effect is the pace while it is present, divided by
/// the pace when it was last absent.
#[derive(Default)]
pub(super) struct Confounder {
    pub tracker: EpisodeTracker,
    baseline_seconds: VecDeque<f64>,
    affected_seconds: VecDeque<f64>,
}

impl Confounder {
    pub fn forget_baseline(&mut self) {
        self.baseline_seconds.clear();
    }

    /// Takes in one window, and returns the episode that has ended, if one has. `resource` is given while the
    /// confounder is present. `counters_suffice` says whether it is then suspected even without a measured slowdown.
    pub fn observe(
        &mut self,
        around: &Surroundings,
        kind: Kind,
        resource: Option<Resource>,
        counters_suffice: bool,
    ) -> Option<Episode> {
        let seconds = around.resident.pace.as_ref().filter(|pace| pace.demand).and_then(|pace| pace.measured_seconds());
        let Some(resource) = resource else {
            add_sample(&mut self.baseline_seconds, seconds, MAX_BASELINE_SAMPLES);
            self.affected_seconds.clear();
            return self.tracker.observe(None, PRESSURE_WINDOWS, around.during);
        };
        add_sample(&mut self.affected_seconds, seconds, MAX_AFFECTED_SAMPLES);

        let threshold = if self.tracker.evidence() == Some(Evidence::Measured) { END_SLOWDOWN } else { START_SLOWDOWN };
        let verdict = |evidence| Verdict::new(kind, evidence, resource, around.resident.counters);
        let (verdict, min_windows) = match self.slowdown() {
            Some(slowdown) if slowdown > threshold => {
                let measured = Verdict { slowdown: Some(slowdown), baseline: "earlier", ..verdict(Evidence::Measured) };
                (Some(measured), MEASURED_WINDOWS)
            }
            // Waiting that is measured to do no harm is no finding, but a cooling fault is worth knowing of early.
            Some(_) if kind != Kind::CoolingFault => (None, PRESSURE_WINDOWS),
            _ => (counters_suffice.then(|| verdict(Evidence::Suspected)), PRESSURE_WINDOWS),
        };
        self.tracker.observe(verdict, min_windows, around.during)
    }

    fn slowdown(&self) -> Option<f64> {
        if self.affected_seconds.len() < MIN_AFFECTED_SAMPLES || self.baseline_seconds.len() < MIN_BASELINE_SAMPLES {
            return None;
        }
        Some(median(self.affected_seconds.iter().copied())? / median(self.baseline_seconds.iter().copied())?)
    }
}

fn add_sample(samples: &mut VecDeque<f64>, seconds: Option<f64>, max_samples: usize) {
    samples.extend(seconds);
    samples.drain(..samples.len().saturating_sub(max_samples));
}
