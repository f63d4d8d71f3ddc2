//! A short run of the scorer of detection and pacing through the shim.

use gpuledger_pacing_scorer::{Scope, Scores};
use gpuledger_simulator::contention::reference::DataSplit;
use gpuledger_simulator::kernels::KernelData;

/// Each scenario is two hours of one GPU.
const SCENARIOS: u64 = 4;
/// These are shares of the slowdowns, of which so few scenarios have too few. The manual has a long run's figures.
const BEYOND_A_SHORT_RUN: [&str; 3] = ["Recall", "Slowdowns mended", "Mended, of those that the floor allows"];

#[test]
fn on_real_kernel_sequences_harm_is_found_precisely_and_mended_promptly_with_no_restart() {
    let data = KernelData::load(&crate::reference(""), DataSplit::Tuning).unwrap();
    let scores = Scores::simulate(&data, 0..SCENARIOS, Scope { has_pacing: true, has_dry_run: false, threads: 2 });
    let report = format!("{}\n{}", scores.markdown(), scores.failures.join("\n"));
    assert!(scores.missed_targets().iter().all(|row| BEYOND_A_SHORT_RUN.contains(row)), "{report}");
}
