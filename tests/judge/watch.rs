//! Runs a script through the production code, from a workload's messages to the detectors' episodes.

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::usage::record::Owner;
use gpuledger_node::detect::contention::Detector;
use gpuledger_simulator::contention::Frame;
use gpuledger_simulator::contention::script::Script;

use super::sight::{Sight, WINDOW_MS};

/// What stands of one tenant in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub evidence: Evidence,
    /// The window in which its episode is said to have begun.
    pub start: usize,
    pub aggressor: Option<usize>,
    /// It holds now, and is not just waiting to clear.
    pub holds: bool,
}

/// By tenant and window.
pub fn claims(script: &Script, frames: &[Frame], target: Option<f64>, with_progress: bool) -> Vec<Vec<Option<Claim>>> {
    let mut sight = Sight::new(script.mode, script.has_gpm, script.actors.len());
    sight.templates[0].targets.latency_seconds = target;
    let (mut detector, mut claims) = (Detector::default(), vec![vec![None; frames.len()]; script.actors.len()]);
    let index = |owner: &Owner| owner.workload.id.parse::<usize>().ok();
    for (window, frame) in frames.iter().enumerate() {
        detector.observe(sight.window(window, frame, with_progress));
        for (resident, episode) in detector.episodes() {
            let verdict = &episode.verdict;
            if let Some(victim) = index(&resident.owner)
                .filter(|_| verdict.kind == Kind::Contention && verdict.resource != Resource::MemoryCapacity)
            {
                claims[victim][window] = Some(Claim {
                    evidence: verdict.evidence.min(Evidence::Measured),
                    start: (episode.start_ms / WINDOW_MS) as usize,
                    aggressor: verdict.aggressor.as_deref().and_then(index),
                    holds: episode.held_ms == (window as i64 + 1) * WINDOW_MS,
                });
            }
        }
    }
    claims
}
