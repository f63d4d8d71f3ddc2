//! Runs a script through the production code, from a workload's messages to the detectors' episodes.

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::usage::record::Owner;
use gpuledger_node::detect::contention::DeviceDetector;
use gpuledger_simulator::contention::Frame;
use gpuledger_simulator::contention::script::Script;

use super::observer::{Observer, WINDOW_MS};

/// An open finding of contention about one tenant, in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub evidence: Evidence,
    /// The window in which the finding says that its episode began.
    pub start: usize,
    pub aggressor: Option<usize>,
    /// Whether the condition holds in this window. If it does not, the finding is only waiting to clear.
    pub holds: bool,
}

/// Returns the detectors' verdicts, by tenant and then by window.
pub fn detect(
    script: &Script,
    frames: &[Frame],
    latency_target: Option<f64>,
    with_progress: bool,
) -> Vec<Vec<Option<Verdict>>> {
    let mut observer = Observer::new(script.mode, script.has_gpm, script.jobs.len());
    observer.templates[0].targets.latency_seconds = latency_target;
    let mut detector = DeviceDetector::default();
    let mut verdicts = vec![vec![None; frames.len()]; script.jobs.len()];
    let tenant_index = |owner: &Owner| owner.workload.id.parse::<usize>().ok();

    for (window, frame) in frames.iter().enumerate() {
        detector.observe(observer.window(window, frame, with_progress));
        for (resident, episode) in detector.episodes() {
            let verdict = &episode.verdict;
            if verdict.kind == Kind::Contention
                && verdict.resource != Resource::MemoryCapacity
                && let Some(victim) = tenant_index(&resident.owner)
            {
                verdicts[victim][window] = Some(Verdict {
                    evidence: verdict.evidence.min(Evidence::Measured),
                    start: (episode.start_ms / WINDOW_MS) as usize,
                    aggressor: verdict.aggressor.as_deref().and_then(tenant_index),
                    holds: episode.held_ms == (window as i64 + 1) * WINDOW_MS,
                });
            }
        }
    }
    verdicts
}
