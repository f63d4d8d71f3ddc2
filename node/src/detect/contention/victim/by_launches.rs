//! Comes to a verdict from what a workload's kernel launches show.

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};

use super::{END_SLOWDOWN, HARMFUL_SLOWDOWN, Surroundings, Victim};
use crate::detect::contention::episode::Verdict;
use crate::detect::contention::launches::LaunchSlowdown;
use crate::detect::contention::resource::{self, Conditions};
use crate::detect::contention::window::Proximity;

/// A finding starts when the slowdown is this many standard errors above a harmful one.
const STARTING_ERRORS: f64 = 2.5;
/// Beside a neighbour that is under a limit the cause is known, and fewer are needed.
const RESTARTING_ERRORS: f64 = 1.0;

impl Victim {
    fn is_harmful(&self, slowdown: &LaunchSlowdown) -> bool {
        let is_open = self.contention.evidence() == Some(Evidence::Measured);
        // A limit brings the slowdown to just under the target. That ends the finding, and any more begins another.
        let (threshold, errors) = match (is_open, slowdown.target.filter(|_| self.was_harmed)) {
            (true, Some(target)) => (target, 0.0),
            (true, None) => (END_SLOWDOWN, 0.0),
            (false, Some(target)) => (target, RESTARTING_ERRORS),
            (false, None) if slowdown.awaits_probes => return false,
            (false, None) => (HARMFUL_SLOWDOWN, STARTING_ERRORS),
        };
        slowdown.excess.value - errors * slowdown.excess.error > threshold.ln()
    }

    /// Returns a verdict if the workload's launches show that its neighbours slow it by enough for an episode.
    pub(super) fn verdict_from_launches(&self, around: &Surroundings) -> Option<Verdict> {
        let resident = around.resident;
        let launches = resident.launches.as_ref()?;
        let slowdown = launches.slowdown.as_ref().filter(|slowdown| self.is_harmful(slowdown))?;
        let excess = slowdown.excess;

        let is_suspect = |workload| slowdown.suspects.iter().any(|suspect| suspect.workload.is_same(workload));
        let suspects = around.active.iter().filter(|neighbour| is_suspect(&neighbour.owner.workload));
        let resource = resource::loaded(Conditions {
            before: slowdown.before.as_ref(),
            now: &resident.counters,
            proximity: suspects.map(|neighbour| neighbour.proximity).min().unwrap_or(Proximity::Slice),
            under_mps: resident.under_mps(),
            excess: Some(excess.value),
        });

        let evidence = if slowdown.is_confirmed { Evidence::Confirmed } else { Evidence::Measured };
        let reported_seconds = resident.pace.as_ref().and_then(|pace| pace.measured_seconds());
        Some(Verdict {
            aggressor: slowdown.aggressor.clone(),
            suspects: slowdown.suspects.clone(),
            slowdown: Some(excess.value.exp()),
            baseline_seconds: Some(reported_seconds.map_or(1.0, |seconds| seconds / excess.value.exp())),
            onset_ms: Some(launches.since_ms),
            baseline: slowdown.baseline,
            before: slowdown.before,
            is_from_launches: true,
            figures: vec![("slowdown_at_least", (excess.value - 2.0 * excess.error).exp())],
            ..Verdict::new(Kind::Contention, evidence, resource.unwrap_or(Resource::Unknown), resident.counters)
        })
    }
}
