//! A short run of the scorer of detection and pacing through the shim.

use gpuledger_pacing_scorer::{Scope, Scores};
use gpuledger_simulator::contention::reference::DataSplit;
use gpuledger_simulator::kernels::KernelData;

/// Each scenario is two hours of one GPU.
const SCENARIOS: u64 = 6;

#[test]
fn on_real_kernel_sequences_harm_to_unmodified_jobs_is_found_and_mended_within_the_targets() {
    let data = KernelData::load(&crate::reference(""), DataSplit::Tuning).unwrap();
    let scores = Scores::simulate(&data, 0..SCENARIOS, Scope { has_pacing: true, has_dry_run: false, threads: 2 });
    assert!(scores.missed_targets().is_empty(), "{}\n{}", scores.markdown(), scores.failures.join("\n"));
}
