//! Measures what a cap has left of a known slowdown.
//!
//! A cap restarts the neighbour, which ends the victim's finding. What then remains is often too small for a new
//! experiment to show or for the counters to explain, yet over the target, and the cap may be tightened only for a
//! finding. So for a while after a measured slowdown, the victim beside that capped tenant is compared with the same
//! baseline as before, and the same resource is named.

use super::{Surroundings, Victim};
use crate::detect::contention::episode::Verdict;

/// The baseline is kept for this many windows after the slowdown was last seen, which is enough for a restart.
const MEMORY_WINDOWS: i64 = 40;
/// The victim's pace is taken over at most this many samples.
const SAMPLES: usize = 12;
/// A server's tail latencies are not comparable at loads that differ by this factor or more.
const MAX_LOAD_RATIO: f64 = 1.25;

/// The last verdict that the workload's progress reports measured.
pub(super) struct KnownHarm {
    pub verdict: Verdict,
    pub seen_ms: i64,
}

impl Victim {
    /// Returns a verdict if the tenant that last slowed the workload is capped, and still slows it beyond the target.
    pub(super) fn remainder_verdict(&self, around: &Surroundings) -> Option<Verdict> {
        let is_recent = |known: &&KnownHarm| around.during.end - known.seen_ms <= MEMORY_WINDOWS * around.window_ms();
        let known = &self.known_harm.as_deref().filter(is_recent)?.verdict;
        let tenant =
            known.aggressor.as_ref()?.tenant.as_ref().filter(|tenant| around.capped_tenants.contains(&tenant.name))?;
        let aggressor = around.active.iter().find(|neighbour| neighbour.owner.tenant.as_ref() == Some(tenant))?;

        let now = self.estimator().recent_level(SAMPLES)?;
        let loads = now.load.zip(known.load);
        let is_comparable = loads.is_none_or(|(now, then)| now < MAX_LOAD_RATIO * then && then < MAX_LOAD_RATIO * now);
        let slowdown = now.log_pace.exp() / known.baseline_seconds?;
        (is_comparable && slowdown > around.target_slowdown).then(|| Verdict {
            aggressor: Some(aggressor.owner.clone()),
            suspects: vec![aggressor.owner.clone()],
            slowdown: Some(slowdown),
            onset_ms: None,
            now: now.counters,
            figures: Vec::new(),
            ..known.clone()
        })
    }
}
